# A small Llama that learns to reduce circuits step by step. With absolute positions and AdamW, half the runs do not.
task: traces
trace_style: compact
model_type: llama
num_layers: 3
num_heads: 8 # with fewer, a run can stay stuck on one operand of one structure
hidden_size: 64
mlp_ratio: 1
initializer_range: 0.06
optim: muon
learning_rate: 8.0e-3
lr_scheduler_type: linear
warmup_steps: 50
weight_decay: 0.1
max_grad_norm: 1.0
adam_beta1: 0.7 # with more momentum, the plateau before the model learns to add lasts longer
adam_beta2: 0.98
batch_size: 32
max_steps: 1800
num_evals: 12
test_size: 500
