"""Chooses how each matmul runs."""

from solder.matmul import heuristics  # noqa: F401  Registered first, so that a user's replace them.
