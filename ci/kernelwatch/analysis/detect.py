"""Turns change points into the steps and drifts that are worth reporting. docs/method/history.md has the method."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from kernelwatch.analysis.change_points import (
    HALF_WINDOW,
    ChangePoints,
    find_change_points,
    noise_scales,
    segment_edges,
)
from kernelwatch.analysis.ragged import Flags, Floats, Ints, Rows, slices
from kernelwatch.analysis.search_cache import cached_search
from kernelwatch.analysis.step_fit import OBVIOUS, NoiseScale, fit_steps

REPORTED_SHARE = 2 / 3
"""A step is reported from this share of the threshold, so that noise hides no step of the threshold's size."""
_CONFIDENCE = 0.99
_EVIDENCE_TO_REPORT = 5.0
"""For a change of just the threshold's size."""
_SLOPE_EVIDENCE = 2.0
"""The log likelihood by which a slope must beat a step."""
_STEP_EVIDENCE_ON_SLOPE = 5.0
"""The log likelihood by which a step must beat a slope, if its neighbours form one."""
_LAG = 8
_SUDDEN_JUMP = 12.0
"""In lower quartiles of a series' jumps. Under Gaussian noise that is about 4 standard deviations of a jump."""
_BATCH_POINTS = 1 << 18
"""Few enough for the processor's cache, and enough to keep threads busy."""
_MOST_THREADS = 4
_POINT_COLUMNS = ("point", "earliest", "latest", "step", "start", "stop")


class Detection(NamedTuple):
    """A point is an index into the values of all series. Levels and sizes are on the log scale."""

    changes: pd.DataFrame
    """In order. The new level starts at `point`, or at 99% from `earliest` to `latest`, and has `points` results.

    It lies `delta`, plus or minus `margin`, above the level `old`. `is_step` is false for a drift.
    """
    suspects: pd.DataFrame
    """For the change at `step`, each `point` at which it may have come, with its `probability`."""
    segments: pd.DataFrame
    """`start`, `stop` (one past the end), the median `level`, and the `low` and `high` that hold 90% of the points."""


@dataclass(frozen=True)
class _Candidates(ChangePoints):
    old: Floats
    """The level of the segment before."""
    points: Ints
    """The length of the segment after."""
    threshold: Floats


def sudden_jumps(values: Floats, series: Rows, thresholds: Floats) -> Ints:
    """Recent points that lie far from the one before. The values cannot show yet if that is an outlier or a step."""
    rows, index = slices(np.maximum(series.starts, series.stops - HALF_WINDOW), series.stops)
    jumps = np.abs(values[index] - rows.previous(values[index]))
    least = np.maximum(_SUDDEN_JUMP * rows.quantiles(jumps, 0.25)[0], 2 * thresholds)
    return index[(jumps > rows.repeat(least)) & (rows.column > 0)]


def detect_changes(values: Floats, series: Rows, thresholds: Floats, known: Ints) -> Detection:
    """`thresholds` are the slowdowns to catch, as logarithms. `known` are change points that need no evidence."""
    edges = np.r_[0, series.stops]

    def search(first: int, last: int) -> list[pd.DataFrame]:
        start, stop = edges[first], edges[last]
        own_known = known[(known >= start) & (known < stop)] - start
        tables = cached_search(_detect, values[start:stop], series.sizes[first:last], thresholds[first:last], own_known)
        return [
            table.assign(**{name: table[name] + start for name in table if name in _POINT_COLUMNS}) for table in tables
        ]

    # Rounded down to a power of two, so that a batch keeps its series, and its cache entry, while others grow.
    series_that_fit = max(_BATCH_POINTS * len(series) // max(len(values), 1), 1)
    firsts = range(0, max(len(series), 1), 2 ** (series_that_fit.bit_length() - 1))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        batches = list(pool.map(search, firsts, [*firsts[1:], len(series)]))
    return Detection(*(pd.concat(tables, ignore_index=True) for tables in zip(*batches, strict=True)))


def _detect(values: Floats, sizes: Ints, thresholds: Floats, known: Ints) -> Detection:
    series = Rows(sizes)
    scale = noise_scales(values, series, thresholds)
    points = find_change_points(values, series, scale, known)
    edges = segment_edges(series, points.point)
    lengths = np.diff(edges)
    low, level, high = Rows(lengths).quantiles(values, 0.05, 0.5, 0.95)
    segments = pd.DataFrame({"start": edges[:-1], "stop": edges[1:], "level": level, "low": low, "high": high})

    after = np.searchsorted(edges, points.point)
    found = _Candidates(
        **vars(points), old=level[after - 1], points=lengths[after], threshold=thresholds[points.series]
    )
    inflation = np.maximum(found.inflation, _series_inflation(values, series, found))
    slope_evidence = found.slope_evidence / _discount(found)
    found = replace(found, inflation=inflation, error=found.error * np.sqrt(inflation), slope_evidence=slope_evidence)

    is_step = _is_significant(found) & ~_fits_slope(found)
    may_drift = ~is_step & ~found.is_known
    steps = _without_slope(found, may_drift).take(is_step)
    suspects = _suspects(values, scale, steps)
    span = suspects.groupby("step")["point"]
    step_table = _table(steps, span.min().to_numpy(), span.max().to_numpy(), is_step=True)
    changes = pd.concat([step_table, _drifts(found, may_drift)])
    return Detection(changes.sort_values("point", kind="stable"), suspects, segments)


def _table(found: _Candidates, earliest: Ints, latest: Ints, is_step: bool) -> pd.DataFrame:
    margin = found.error * stdtrit((found.stop - found.start - 2).clip(1), (1 + _CONFIDENCE) / 2)
    table = pd.DataFrame({"point": found.point, "points": found.points, "old": found.old, "delta": found.delta})
    return table.assign(earliest=earliest, latest=latest, margin=margin, is_step=is_step)


def _series_inflation(values: Floats, series: Rows, found: ChangePoints) -> Floats:
    """The variance inflation of each change point's whole series, from how far its jumps grow with the lag.

    A window's residuals understate it, because the change points have absorbed the slowest part of the noise.
    """
    numbers, row = np.unique(found.series, return_inverse=True)
    rows, index = slices(series.starts[numbers], series.stops[numbers])
    # Clear steps are subtracted and outliers are capped, as neither is autocorrelation.
    clear = found.take(np.abs(found.delta) > OBVIOUS / 2 * found.jitter)
    noise = values[index] - np.cumsum(np.bincount(clear.point, clear.delta, len(values)))[index]
    near, far = rows.jumps(noise), rows.jumps(noise, _LAG)
    cap = rows.repeat(3 * rows.quantiles(near, 0.75)[0])
    near, far = (rows.sum(np.minimum(jumps, cap) ** 2) + 1e-12 for jumps in (near, far))
    # Independent noise gives a ratio of 1, within this margin. The cube makes up for the margin and the steps.
    margin = 1 + 4 / np.sqrt(rows.sizes)
    inflation: Floats = (far / near / margin).clip(1) ** 3
    return inflation[row]


def _discount(found: ChangePoints) -> Floats:
    return np.where(found.is_obvious, 1, found.inflation)


def _is_significant(found: _Candidates) -> Flags:
    """A noisy series also varies slowly, so a change that is small beside the noise needs more evidence."""
    size = np.abs(found.delta)
    weight = np.minimum(size / np.maximum(found.threshold, found.spread / 2), 1.5)
    is_proven = found.evidence / _discount(found) * weight >= _EVIDENCE_TO_REPORT
    return (size >= REPORTED_SHARE * found.threshold) & (is_proven | (found.is_known & (size > found.spread)))


def _fits_slope(found: ChangePoints) -> Flags:
    """A slope shows as a run of change points in one direction. In doubt, a lone change point is a step."""
    runs = Rows.split_at(~_continues(found))
    in_slope = runs.repeat((runs.sizes > 2) & (runs.max(found.slope_evidence) > -_SLOPE_EVIDENCE / 2))
    return (found.slope_evidence > np.where(in_slope, -_STEP_EVIDENCE_ON_SLOPE, _SLOPE_EVIDENCE)) & ~found.is_known


def _continues(found: ChangePoints) -> Flags:
    """Whether each change point moves the same series in the same direction as the one before."""
    same: Flags = (np.diff(found.series, prepend=-1) == 0) & (np.diff(np.sign(found.delta), prepend=0) == 0)
    return same


def _without_slope(found: _Candidates, may_drift: Flags) -> _Candidates:
    """A step on a slope looks larger than it is. Subtract the slope of its two neighbours, if they agree."""
    length = (found.stop - found.start) / 2
    slopes = np.where(may_drift, found.delta / length, 0)
    left, right = (np.where(np.roll(found.series, by) == found.series, np.roll(slopes, by), 0) for by in (1, -1))
    slope = np.where(left * right > 0, (left + right) / 2, 0)
    slope[np.abs(slope * length) >= np.abs(found.delta) * 2 / 3] = 0
    return replace(
        found,
        old=found.old + slope * (found.point - found.start) / 2,
        delta=found.delta - slope * length,
        error=np.hypot(found.error, slope * length / 4),
    )


def _suspects(values: Floats, scale: NoiseScale, steps: ChangePoints) -> pd.DataFrame:
    """Each step's own point, and all in the central 99% of where it may lie."""
    if not len(steps.point):
        return pd.DataFrame({"step": steps.point, "point": steps.point, "probability": np.empty(0)})
    _, (windows, point, probability) = fit_steps(values, steps.start, steps.point, steps.stop, scale.take(steps.series))
    step = windows.repeat(steps.point)
    probability = np.where(windows.repeat(steps.is_known), point == step, probability)
    cumulative, tail = windows.cumsum(probability), (1 - _CONFIDENCE) / 2
    is_central = (cumulative > tail) & (cumulative - probability < 1 - tail)
    kept = is_central | (point == step)
    return pd.DataFrame({"step": step[kept], "point": point[kept], "probability": probability[kept]})


def _drifts(found: _Candidates, may_drift: Flags) -> pd.DataFrame:
    """The runs of change points in one direction that add up to the threshold."""
    follows = _continues(found) & np.roll(may_drift, 1)
    parts, runs = found.take(may_drift), Rows.split_at(~follows[may_drift])
    first, last = runs.starts, runs.stops - 1
    # The slope is taken to go on for half a segment beyond the outer change points.
    half = np.minimum(parts.point - parts.start, parts.stop - parts.point) // 2
    earliest = (parts.point - half)[first]
    drifts = replace(
        parts.take(first),
        point=(parts.point + half)[last],
        points=(parts.points - half)[last],
        stop=parts.stop[last],
        delta=runs.sum(parts.delta),
        evidence=runs.sum(parts.evidence),
        error=np.sqrt(runs.sum(parts.error**2)),
    )
    is_reported = _is_significant(drifts) & (np.abs(drifts.delta) >= drifts.threshold)
    return _table(drifts, earliest, drifts.point, is_step=False)[is_reported]
