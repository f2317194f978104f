"""Measure the two diversities of a dataset, and spend a budget on them."""
