# A small GPT-2 that learns to reduce circuits step by step.
task: traces
trace_style: compact
num_layers: 3
num_heads: 4
hidden_size: 64
learning_rate: 3.0e-3
lr_scheduler_type: cosine
warmup_steps: 50
max_grad_norm: 1.0
max_steps: 1000
num_evals: 12
test_size: 500
