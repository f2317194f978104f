# GPT-2-XL on the circuits of the data diversity paper's section 4.1.2. The paper gives no training settings; these are ours.
task: circuits
model_name_or_path: openai-community/gpt2-xl
depth: 4
component_depth: 2
budget: 4500
num_realizations: 10
test_size: 500
num_train_epochs: 3
learning_rate: 5.0e-4
warmup_steps: 20
