"""Training: one run under `Trainer`, or a grid of runs in stacks."""
