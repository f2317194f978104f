# The data and model of "Stats or Facts" at 30 times its rate, which shows the same phenomena in far fewer steps.
task: ssdm
learning_rate: 3.0e-3
max_steps: 3000
