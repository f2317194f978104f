"""The models that the recipes train from scratch."""
