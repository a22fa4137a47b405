"""Measures, fits and scores the constants of `solder/matmul/prologue_cost.py`."""
