"""Chooses how each matmul runs."""
