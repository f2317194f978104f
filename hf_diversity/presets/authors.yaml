# The model and optimiser that the authors of "Stats or Facts" train in their notebook.
task: ssdm
positions: relative
dropout: 0.1
learning_rate: 1.0e-4
adam_beta2: 0.95
weight_decay: 1.0e-3
max_steps: 50000
num_evals: 40
