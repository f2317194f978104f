# The encoder of "Data Diversity for Compositional Generalization", tables 1 and 2.
task: classify
num_layers: 1
num_heads: 16
hidden_size: 32
batch_size: 128
learning_rate: 1.0e-3
weight_decay: 0.01
num_train_epochs: 100
