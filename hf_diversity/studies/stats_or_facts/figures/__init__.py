"""Our version of each of the paper's figures."""
