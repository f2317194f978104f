# A small decoder that learns a table of prompts and completions from scratch, in a minute or two.
task: table
model_type: llama
num_layers: 2
num_heads: 4
hidden_size: 128
initializer_range: 0.06
optim: muon
learning_rate: 6.0e-3
lr_scheduler_type: cosine
warmup_steps: 50
max_grad_norm: 1.0
adam_beta2: 0.98
batch_size: 32
max_steps: 1000
num_evals: 1
