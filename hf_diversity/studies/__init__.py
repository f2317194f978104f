"""Reproducing papers: the machinery here, and each paper's grids, claims and figures in a package of its own."""
