"""Shifts: many series that move together at one commit, each by too little to be reported alone.

The mean of a group of series is far less noisy than any of them, so its steps show where to look. The series that
moved there then make the event.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernelwatch.analysis.candidates import margin
from kernelwatch.analysis.detect import detect_changes
from kernelwatch.analysis.observations import Observations
from kernelwatch.analysis.ragged import Flags, Floats, Ints, Rows, slices
from kernelwatch.results.history import History

_MANY = 5
_FEWEST, _HALF_WINDOW = 4, 20
"""Results on each side."""
_LEAST_SHARE = 1 / 4
"""Of the slowdown to catch: what a series must move by to count."""
_MEAN_THRESHOLD = 1e-4
_LEAST_ERRORS = 1.5
_REACH = 3


class _Moves(NamedTuple):
    """What some series did at one commit."""

    point: Ints
    points: Ints
    old: Floats
    delta: Floats
    error: Floats
    least: Floats
    row: Ints
    size: Floats
    """`delta`, positive where it goes the way of the mean."""

    @property
    def is_clear(self) -> Flags:
        return np.abs(self.size) > np.maximum(self.least, _LEAST_ERRORS * self.error)

    @property
    def goes_along(self) -> Flags:
        return self.is_clear & (self.size > 0)

    @property
    def strength(self) -> float:
        return float(np.sum(self.size / np.maximum(self.error, self.least / 10)))


def find_shifts(values: Floats, observations: Observations, history: History, detected: pd.DataFrame) -> pd.DataFrame:
    """Rows of `Detection.changes`, beside those `detected` already."""
    stretches, is_level = _stretches(observations.rows, detected)
    row = observations.rows.row_of(stretches.starts)
    costs = _costs(values, stretches, observations.threshold[row]) * stretches.repeat(observations.worse_sign[row])
    found = [pd.DataFrame(columns=_Moves._fields, dtype=np.int64)]
    for members, commits, steps in _steps_of_means(costs, stretches, is_level, row, observations, history):
        found += _shifts_of_group(
            partial(_moves, values, observations, stretches), members, row[members], commits, steps
        )
    table = pd.concat(found).drop_duplicates("point").sort_values("point")
    # The mean of a suite and that of its machine may place one shift a little apart.
    table = table[table["point"].diff().fillna(_FEWEST) >= _FEWEST]
    # A step that may lie at a shift is that series' part in it.
    suspects = detected[detected["is_step"]]
    nearest = np.searchsorted(suspects["latest"].cummax(), table["point"])
    table = table[np.r_[suspects["earliest"], len(values)][nearest] > table["point"]]
    half_width = np.minimum(margin(table["error"].to_numpy(), table["points"].to_numpy() + 2), table["delta"].abs() / 2)
    table = table[["point", "points", "old", "delta"]].assign(margin=half_width, is_step=True, is_tip=False)
    shifts: pd.DataFrame = table.assign(earliest=table["point"], latest=table["point"])
    return shifts


def _shifts_of_group(
    moves_of: Callable[..., _Moves], members: Ints, rows: Ints, commits: Ints, steps: Floats
) -> Iterator[pd.DataFrame]:
    """At each step of a group's mean, the series that moved with it, if they are many more than moved against it."""
    moved = np.empty(0, np.int64)
    for first, commit, stop, direction in zip(commits, commits[1:], commits[2:], np.sign(steps), strict=False):
        moves_at = partial(moves_of, direction, first, stop)
        moves = moves_at(members, commit)
        along, against = moves.goes_along.sum(), (moves.is_clear & ~moves.goes_along).sum()
        if along - against < max(_MANY, 3 * np.sqrt(along + against) if against else 0):
            continue
        # The series that moved place the shift better than the mean of all does.
        movers = members[np.isin(rows, moves.row[moves.goes_along])]
        nearby = range(max(commit - _REACH, first), min(commit + _REACH + 1, stop))
        moves = moves_at(members, nearby[np.argmax([moves_at(movers, at).strength for at in nearby])])
        # A series that took part in one shift needs less to take part in the next, which may be its recovery.
        takes_part = moves.goes_along | (np.isin(moves.row, moved) & (moves.size > moves.least / 2))
        moved = np.union1d(moved, moves.row[takes_part])
        yield pd.DataFrame(moves._asdict())[takes_part]


def _stretches(series: Rows, detected: pd.DataFrame) -> tuple[Rows, Flags]:
    """The stretches between changes, and which of them are long enough and no drift."""
    drifts = detected[~detected["is_step"]]
    edges = np.unique(np.r_[0, series.stops, detected["point"], drifts["earliest"]])
    return Rows(np.diff(edges)), (np.diff(edges) >= 2 * _FEWEST) & ~np.isin(edges[:-1], drifts["earliest"])


def _costs(values: Floats, stretches: Rows, thresholds: Floats) -> Floats:
    """Each value's distance from the level of its stretch, cut off so that outliers count for little."""
    limit = stretches.repeat(thresholds)
    distances = values - stretches.repeat(stretches.quantiles(values, 0.5)[0])
    return distances.clip(-limit, limit, out=distances)


def _steps_of_means(
    costs: Floats, stretches: Rows, is_level: Flags, row: Ints, observations: Observations, history: History
) -> Iterator[tuple[Ints, Ints, Floats]]:
    """For each group: its stretches; the commits at which its mean starts, steps and stops; and the steps' sizes."""
    series = history.series.iloc[observations.series]
    suites = series["benchmark"].map(lambda name: name.partition(".")[0])
    count = len(history.commits)
    # A quiet series says more than a noisy one.
    weights = is_level / (stretches.sum(costs**2) / stretches.sizes + (observations.threshold[row] / 6) ** 2)
    weighted = costs * stretches.repeat(weights)
    for keys in ["machine", "env"], ["machine", "env", suites]:
        group_of_row = series.groupby(keys, sort=False).ngroup().to_numpy()
        sizes = np.bincount(group_of_row)
        number = np.where(sizes >= _MANY, np.cumsum(sizes >= _MANY), 0)[group_of_row[row]]
        cell = stretches.repeat(number * count) + observations.commit_index
        total, weight = np.bincount(cell, weighted), np.bincount(cell, stretches.repeat(weights))
        cells = np.flatnonzero(weight[count:]) + count
        if not len(cells):
            continue
        means = Rows.of_equal(cells // count)
        changes = detect_changes(total[cells] / weight[cells], means, np.full(len(means), _MEAN_THRESHOLD)).changes
        changes = changes[changes["is_step"] & ~changes["is_tip"]]
        at = cells[changes["point"]]
        for group in np.unique(at // count):
            is_own = at // count == group
            commits = np.r_[0, at[is_own] % count, count]
            yield np.flatnonzero((number == group) & is_level), commits, changes["delta"].to_numpy()[is_own]


def _moves(
    values: Floats,
    observations: Observations,
    stretches: Rows,
    direction: float,
    first: int,
    stop: int,
    members: Ints,
    commit: int,
) -> _Moves:
    """Of the `members` that have enough results from the commit `first` to `commit`, and from there to `stop`."""
    starts, stops = stretches.starts[members], stretches.stops[members]
    low, point, high = (_search(observations.commit_index, starts, stops, at) for at in (first, commit, stop))
    low, high = np.maximum(low, point - _HALF_WINDOW), np.minimum(high, point + _HALF_WINDOW)
    kept = (point - low >= _FEWEST) & (high - point >= _FEWEST)
    low, point, high = low[kept], point[kept], high[kept]
    halves, index = slices(np.column_stack([low, point]).ravel(), np.column_stack([point, high]).ravel())
    row = observations.rows.row_of(point)
    medians = halves.quantiles(values[index], 0.5)[0]
    residuals = _costs(values[index], halves, observations.threshold[row].repeat(2))
    levels, squares = medians + halves.sum(residuals) / halves.sizes, halves.sum(residuals**2)
    variance = (squares[::2] + squares[1::2]) / (high - low - 2)
    error = np.sqrt(variance * (1 / (point - low) + 1 / (high - point)))
    least = _LEAST_SHARE * observations.threshold[row]
    delta = levels[1::2] - levels[::2]
    size = delta * observations.worse_sign[row] * direction
    return _Moves(point, high - point, levels[::2], delta, error, least, row, size)


def _search(commit_index: Ints, starts: Ints, stops: Ints, commit: int) -> Ints:
    """In each stretch, the first point at or after `commit`, by bisection."""
    while (is_open := starts < stops).any():
        middle = (starts + stops) // 2
        is_before = is_open & (commit_index.take(middle, mode="clip") < commit)
        starts, stops = np.where(is_before, middle + 1, starts), np.where(is_open & ~is_before, middle, stops)
    return starts
