"""Measures, fits and scores the constants of `solder/matmul/cost.py`."""
