"""The reproduction of *Data Diversity for Compositional Generalization*."""
