# The settings of "Stats or Facts", appendix D, on a stock GPT-2.
task: ssdm
learning_rate: 1.0e-4
max_steps: 50000
num_evals: 40
