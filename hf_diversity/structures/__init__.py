"""Find the structure of each row without labels: what is left of it when its names and values are blanked."""
