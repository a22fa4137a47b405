"""Chooses how each matrix product runs."""

from solder.matmul import heuristics  # noqa: F401  # Importing them registers them.
from solder.matmul.choose import choose_matmuls, offered, timed_templates

__all__ = ["choose_matmuls", "offered", "timed_templates"]
