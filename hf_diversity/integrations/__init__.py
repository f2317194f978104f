"""What `datasets.load_dataset` and `evaluate.load` hand to users."""
