"""The results around some points of a series, as a matrix with a row for each point."""

import numpy as np

from kernelwatch.analysis.ragged import Flags, Floats, Ints, Rows


def windows_around(values: Floats, series: Rows, points: Ints, reach: int) -> tuple[Floats, Flags]:
    """A row of the values on both sides of each point, and which exist. Beyond its ends, a series is mirrored."""
    row = series.row[points]
    first, last = series.starts[row][:, None], series.stops[row][:, None] - 1
    index = points[:, None] + np.arange(-reach, reach)
    inside = index.clip(first, last)
    return values[(2 * inside - index).clip(first, last)], inside == index


def count_runs(flags: Flags) -> Ints:
    """How many runs of flags each row has."""
    runs: Ints = (np.diff(flags.astype(np.int8), prepend=0) > 0).sum(axis=1)
    return runs
