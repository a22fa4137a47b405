"""From an ATen graph to a program in which every operation is still a step of its own."""

# Importing a module of rules registers them.
from solder.lower import (  # noqa: F401
    activations,
    bits,
    creation,
    dropout,
    indexing,
    matmul,
    movement,
    ordering,
    pointwise,
    pooling,
    reductions,
    scatter,
)
from solder.lower.graph import lower

__all__ = ["lower"]
