# A small GPT-2 that learns to reduce circuits step by step.
task: traces
trace_style: compact
num_layers: 3
num_heads: 4
hidden_size: 64
initializer_range: 0.1 # from GPT-2's 0.02, a model this narrow does not learn the task in time
learning_rate: 3.0e-3
lr_scheduler_type: cosine
warmup_steps: 50
max_grad_norm: 1.0
adam_beta2: 0.98
max_steps: 2000
num_evals: 12
test_size: 500
