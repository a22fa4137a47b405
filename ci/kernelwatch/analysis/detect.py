"""Finds the steps, drifts and tips that are worth reporting. docs/method/history.md has the method."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernelwatch.analysis.candidates import CONFIDENCE, REPORTED_SHARE, candidates, margin
from kernelwatch.analysis.change_points import (
    HALF_WINDOW,
    ChangePoints,
    find_change_points,
    noise_scales,
    segment_edges,
)
from kernelwatch.analysis.clear_steps import clear_steps
from kernelwatch.analysis.drifts import beside_drifts, find_drifts, fitted_levels, lies_on_slope, without_slope
from kernelwatch.analysis.ragged import Floats, Ints, Rows, slices
from kernelwatch.analysis.search_cache import cached_search
from kernelwatch.analysis.step_fit import NoiseScale, fit_steps
from kernelwatch.analysis.tips import find_outliers, judge_tips, noise_of, tip_lengths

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

    It lies `delta`, plus or minus `margin`, above the level `old`. `is_step` is false for a drift. `is_tip` marks a
    step that rests on nothing but the last one or two results.
    """
    suspects: pd.DataFrame
    """For the change at `step`, each `point` at which it may have come, with its `probability`. Tips have none."""
    segments: pd.DataFrame
    """`start`, `stop` (one past the end), the median `level`, and the `low` and `high` that hold 90% of the points.

    A series' last segment takes in its tip, whose values count for nothing here.
    """
    outliers: pd.DataFrame
    """Each `point` before the tip that lies far from the level of its segment, with the `distance`."""


def sudden_jumps(values: Floats, series: Rows, thresholds: Floats) -> Ints:
    """Recent points that lie far from the one before. The values cannot show yet if that is an outlier or a step."""
    rows, index = slices(np.maximum(series.starts, series.stops - HALF_WINDOW), series.stops)
    jumps = np.abs(values[index] - rows.previous(values[index]))
    least = np.maximum(_SUDDEN_JUMP * rows.quantiles(jumps, 0.25)[0], 2 * thresholds)
    return index[(jumps > rows.repeat(least)) & (rows.column > 0)]


def detect_changes(
    values: Floats, series: Rows, thresholds: Floats, known: Ints | None = None, widths: Floats | None = None
) -> Detection:
    """`thresholds` are the slowdowns to catch, as logarithms.

    `known` are change points that need no evidence. `widths` are those of the values' own confidence intervals, or NaN.
    """
    edges = np.r_[0, series.stops]
    points = np.empty(0, np.int64) if known is None else known

    def search(first: int, last: int) -> list[pd.DataFrame]:
        start, stop = edges[first], edges[last]
        own_known = points[(points >= start) & (points < stop)] - start
        own_widths = np.full(stop - start, np.nan, np.float32) if widths is None else widths[start:stop]
        inputs = values[start:stop], own_widths, series.sizes[first:last], thresholds[first:last], own_known
        index = np.arange(start, stop + 1)
        return [_renumbered(table, index) for table in cached_search(_detect, *inputs)]

    # Rounded down to a power of two, so that a batch keeps its series, and its cache entry, while others grow.
    series_that_fit = max(_BATCH_POINTS * len(series) // max(len(values), 1), 1)
    firsts = range(0, max(len(series), 1), 2 ** (series_that_fit.bit_length() - 1))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        batches = list(pool.map(search, firsts, [*firsts[1:], len(series)]))
    return Detection(*(pd.concat(tables, ignore_index=True) for tables in zip(*batches, strict=True)))


def _renumbered(table: pd.DataFrame, index: Ints) -> pd.DataFrame:
    return table.assign(**{name: index[table[name]] for name in table if name in _POINT_COLUMNS})


def _detect(values: Floats, widths: Floats, sizes: Ints, thresholds: Floats, known: Ints) -> Detection:
    """Searches each series without its tip, and then judges the tip against what was found."""
    series, least = Rows(sizes), REPORTED_SHARE * thresholds
    clear = clear_steps(values, series, thresholds)
    lengths = tip_lengths(values, series, least, known, clear)
    body, index = slices(series.starts, series.stops - lengths)
    changes, suspects, segments, levels = _search(
        values[index], body, thresholds, np.searchsorted(index, known), np.searchsorted(index, clear)
    )

    residuals = values[index] - levels
    noise = noise_of(residuals, body, segments["start"].to_numpy())
    tips = judge_tips(values, widths, series, lengths, levels[body.stops - 1], noise, least)

    tables = changes, suspects, segments, find_outliers(residuals, body, least)
    old_points = np.r_[index, len(values)]
    changes, suspects, segments, outliers = (_renumbered(one, old_points) for one in tables)
    changes = pd.concat([changes.assign(is_tip=False), tips])
    return Detection(changes.sort_values("point", kind="stable"), suspects, segments, outliers)


def _search(
    values: Floats, series: Rows, thresholds: Floats, known: Ints, clear: Ints
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, Floats]:
    """The changes, suspects and segments, and each point's level."""
    scale = noise_scales(values, series, thresholds)
    points = find_change_points(values, series, scale, known, clear)
    edges = segment_edges(series, points.point)
    low, level, high = Rows(np.diff(edges)).quantiles(values, 0.05, 0.5, 0.95)
    segments = pd.DataFrame({"start": edges[:-1], "stop": edges[1:], "level": level, "low": low, "high": high})

    found = candidates(values, series, thresholds, points, segments)
    on_slope = lies_on_slope(values, series, found)
    is_step = found.is_significant & ~on_slope
    may_drift = ~is_step & ~found.is_known & (on_slope | ~found.is_clear)
    steps = without_slope(found, may_drift).take(is_step)
    suspects = _suspects(values, scale, steps)
    span = suspects.groupby("step")["point"]
    table = pd.DataFrame({"point": steps.point, "points": steps.points, "old": steps.old, "delta": steps.delta})
    table = table.assign(earliest=span.min().to_numpy(), latest=span.max().to_numpy(), is_step=True)
    table["margin"] = margin(steps.error, steps.stop - steps.start)
    drifts = find_drifts(values, series, thresholds, found, may_drift, steps.point)
    levels = fitted_levels(segments, drifts)
    changes = pd.concat([beside_drifts(table, drifts, levels), drifts.drop(columns=["start", "stop"])])
    return changes, suspects, segments, levels


def _suspects(values: Floats, scale: NoiseScale, steps: ChangePoints) -> pd.DataFrame:
    """Each step's own point, and all in the central 99% of where it may lie."""
    if not len(steps.point):
        return pd.DataFrame({"step": steps.point, "point": steps.point, "probability": np.empty(0)})
    _, (windows, point, probability) = fit_steps(values, steps.start, steps.point, steps.stop, scale.take(steps.series))
    step = windows.repeat(steps.point)
    probability = np.where(windows.repeat(steps.is_known), point == step, probability)
    cumulative, tail = windows.cumsum(probability), (1 - CONFIDENCE) / 2
    is_central = (cumulative > tail) & (cumulative - probability < 1 - tail)
    kept = is_central | (point == step)
    return pd.DataFrame({"step": step[kept], "point": point[kept], "probability": probability[kept]})
