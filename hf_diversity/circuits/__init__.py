"""Algebraic circuits: arithmetic expressions whose number of structures and of realisations are set apart."""
