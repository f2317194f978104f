"""SCAN (Lake and Baroni, 2018), generated from its published grammar."""
