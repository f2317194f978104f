# A small pretrained model on small circuits, which takes minutes on a CPU.
task: circuits
model_name_or_path: HuggingFaceTB/SmolLM2-135M
depth: 2
budget: 400
num_realizations: 80
test_size: 50
num_train_epochs: 2
batch_size: 8
learning_rate: 1.0e-3
warmup_steps: 5
