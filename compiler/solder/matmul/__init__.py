"""Chooses how each matrix product runs."""

from solder.matmul import heuristics  # noqa: F401  # Importing them registers them.
from solder.matmul.choose import choose_matmuls, proposed_candidates, timed_templates

__all__ = ["choose_matmuls", "proposed_candidates", "timed_templates"]
