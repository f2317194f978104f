"""The small-scale data model of *Stats or Facts*: its options, world, sampler, scores and oracle."""
