"""*Stats or Facts* (Behnia, Deora and Thrampoulidis): its grids, claims and figures. `paper.py` joins them."""
