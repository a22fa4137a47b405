"""How close change points may lie to each other, and to the ends of a series."""

import numpy as np

from kernelwatch.analysis.ragged import Flags, Floats, Ints, Rows

SHORTEST_SEGMENT = 3


def has_room(rows: Rows) -> Flags:
    """Whether a change at each point would leave a segment on both sides."""
    return (rows.column >= SHORTEST_SEGMENT) & (rows.column <= rows.repeat(rows.sizes - SHORTEST_SEGMENT))


def best_of_neighbours(points: Ints, scores: Floats) -> Ints:
    """Of points too close for a segment between them, the best one. `points` are sorted."""
    neighbours = Rows.split_at(np.diff(points, prepend=-SHORTEST_SEGMENT) >= SHORTEST_SEGMENT)
    return points[neighbours.argmax(scores)]
