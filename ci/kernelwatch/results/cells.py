"""A benchmark's row of an asv result file, as a cell for each series that can be changed alone."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from kernelwatch.harnesses.reading import Reading
from kernelwatch.results.register import natural_order, one_axis

_STATISTICS = ("stats_ci_99_a", "stats_ci_99_b", "stats_q_25", "stats_q_75", "stats_number", "stats_repeat")
COLUMNS = ("result", "params", "version", "started_at", "duration", *_STATISTICS, "samples", "profile")
_OF_A_CELL = ("result", *_STATISTICS, "samples")
_Z_99 = statistics.NormalDist().inv_cdf(0.995)

Cell = dict[str, Any]
"""By column, without the nulls. So a failure is empty."""
Row = dict[str, Any]
Samples = tuple[float, ...]


def cells_of(row: Row) -> dict[str, Cell]:
    """By the joined reprs of their parameters."""
    keys = [", ".join(values) for values in itertools.product(*row.get("params") or [])]
    cells: dict[str, Cell] = {key: {} for key in keys}
    for column in _OF_A_CELL:
        for key, value in zip(keys, row.get(column) or [None] * len(keys), strict=True):
            if value is not None:
                cells[key][column] = value
    return cells


def with_cells(row: Row, cells: Mapping[str, Cell]) -> Row:
    """A grid that asv wrote stays a grid while it holds the same series."""
    keys = list(cells_of(row)) if row else []
    if set(keys) != set(cells):
        keys = sorted(cells, key=natural_order)
        row = row | {"params": one_axis(keys)}
    columns = {column: [cells[key].get(column) for key in keys] for column in _OF_A_CELL}
    return row | {column: None if all(one is None for one in own) else own for column, own in columns.items()}


def samples_of(reading: Reading) -> Samples:
    """Empty unless it has a value."""
    is_valid = not reading.failure and all(map(math.isfinite, reading.samples))
    return tuple(map(float, reading.samples)) if is_valid else ()


def is_skipped(reading: Reading) -> bool:
    return bool(reading.skipped) and not reading.failure and not reading.samples


def valueless_cell(skipped: bool) -> Cell:
    return {"result": math.nan} if skipped else {}


def cell_of(samples: Samples) -> Cell:
    ordered = sorted(samples)
    quartiles = statistics.quantiles(ordered, n=4, method="inclusive") if len(ordered) > 1 else ordered * 3
    figures = (*_interval(ordered), quartiles[0], quartiles[2], 1, len(ordered))
    described = dict(zip(_STATISTICS, figures, strict=True))
    return {"result": statistics.median(ordered), **described, "samples": list(samples)}


def _interval(ordered: Sequence[float]) -> tuple[float, float]:
    """The median's 99% interval, from the ranks. A few samples give their whole range, and one gives no bound."""
    count = len(ordered)
    if count == 1:
        return -math.inf, math.inf
    outside = max(math.floor((count - 1 - _Z_99 * math.sqrt(count)) / 2), 0)
    return ordered[outside], ordered[-1 - outside]
