"""The tip of a series: its last one or two results, which are too few to show a step by themselves.

They are judged against the noise of the results before them, and take no part in estimating it.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from kernelwatch.analysis.ragged import Flags, Floats, Ints, Rows, slices

LONGEST_TIP = 2
_FEWEST_BEFORE = 3
_DEVIATIONS = 6.5
"""Benchmarks have outliers, so this is far more than Gaussian noise would need."""
_PAIR_DEVIATIONS = 4.2
"""Two outliers in a row are rarer than one."""
_CHANCE, _CHANCE_IF_TOO_FEW = 1e-3, 1e-4
"""Of a false tip in Gaussian noise. It sets the limit while there are few results to estimate the noise from."""
_FEW, _LOOK_BACK = 10, 200
_RECENT, _RECENT_DEVIATIONS = 40, 30.0
"""A noisy era that is over must not hide a jump for ever."""
_NOISIER = 2.0
"""A last level that is so much noisier than the whole is judged by its own noise."""
_LONE_OUTLIER = 3.0
"""The largest excursion counts for at most this many times the largest residual elsewhere."""
_GROSS, _MOST_GROSS = 0.5, 4
"""No residual counts for more than this logarithm, as long as only so many exceed it."""
_ROUNDING = 0.12
_DISTURBED_SHARE, _DISTURBED_WIDTH = 0.8, 3.0
"""The width of a disturbed result's own interval: as a share of its jump, and in usual widths."""
_USUAL_SHARE = 0.75
_ERRORS_AT_99 = 2.6


class Noise(NamedTuple):
    deviation: Floats
    """The standard deviation, outliers included."""
    limit: Floats
    """A result further than this from its level is far outside the noise."""
    pair_limit: Floats
    """The same for two results in a row."""


def tip_lengths(values: Floats, series: Rows, least: Floats, known: Ints, clear: Ints) -> Ints:
    """For each series, how many of its last results may be a tip: 0, 1 or 2.

    A tip leaves the level before it one result if that starts at a `known` change point, and otherwise three.
    """
    level_start, earliest = series.starts.copy(), series.starts + _FEWEST_BEFORE
    for points, fewest in (known, 1), (clear, _FEWEST_BEFORE):
        np.maximum.at(level_start, series.row_of(points), points)
        np.maximum.at(earliest, series.row_of(points), points + fewest)
    lengths = np.zeros(len(series), np.int64)
    for length in 1, LONGEST_TIP:
        first = series.stops - length
        before = np.maximum(first[:, None] - np.arange(1, 6), level_start[:, None])
        level = np.median(values[before], axis=1)
        previous, new, last = (
            values[np.maximum(at, series.starts)] - level for at in (first - 1, first, series.stops - 1)
        )
        # The result before must be on the old level, or else the jump is older.
        jumps = (new * last > 0) & (np.minimum(np.abs(new), np.abs(last)) > least)
        jumps &= (previous * np.sign(new) < np.abs(new) / 2) & (np.abs(new) > _scatter(values, series, first))
        lengths[jumps & (first >= earliest)] = length
    return lengths


def _scatter(values: Floats, series: Rows, stops: Ints) -> Floats:
    """A distance that plain noise rarely exceeds, from the jumps just before `stops`."""
    before = np.maximum(stops[:, None] - np.arange(1, _FEW + 1), series.starts[:, None])
    jumps = np.sort(np.abs(np.diff(values[before], axis=1)))
    # Rounded values mostly tie, so their median jump is 0. Two large jumps are one excursion; three are a habit.
    scatter: Floats = np.maximum(4 * np.median(jumps, axis=1), 1.1 * jumps[:, -3])
    return scatter


def noise_of(residuals: Floats, series: Rows, segment_starts: Ints) -> Noise:
    """From each result's distance to the level of its segment."""

    def since(starts: Ints) -> Noise:
        starts = np.maximum(series.starts, starts)
        rows, index = slices(starts, series.stops)
        steps = np.searchsorted(segment_starts, series.stops) - np.searchsorted(segment_starts, starts, "right")
        freedom = np.maximum(rows.sizes - 1 - steps, 1)
        deviation = np.sqrt(rows.sum(_capped(np.abs(residuals[index]), rows) ** 2) / freedom)
        chance = np.where(rows.sizes > _FEWEST_BEFORE + 1, _CHANCE, _CHANCE_IF_TOO_FEW)
        factor = stdtrit(freedom, 1 - chance / 2) * np.sqrt(1 + 1 / rows.sizes)
        return Noise(deviation, *(np.maximum(factor, least) * deviation for least in (_DEVIATIONS, _PAIR_DEVIATIONS)))

    overall = since(series.stops - _LOOK_BACK)
    recent = np.where(series.sizes > _RECENT, _RECENT_DEVIATIONS * since(series.stops - _RECENT).deviation, np.inf)
    overall = Noise(overall.deviation, np.minimum(overall.limit, recent), np.minimum(overall.pair_limit, recent))
    last_level = since(segment_starts[np.searchsorted(segment_starts, series.stops) - 1])
    return Noise(*np.where(last_level.deviation > _NOISIER * overall.deviation, last_level, overall))


def _capped(sizes: Floats, rows: Rows) -> Floats:
    """A bad commit that was soon reverted is no noise, and must not hide the next one."""
    is_in_largest = np.abs(np.arange(len(sizes)) - rows.repeat(rows.argmax(sizes))) < LONGEST_TIP
    is_in_largest &= sizes > rows.repeat(rows.max(sizes)) / 2
    cap = _LONE_OUTLIER * rows.max(np.where(is_in_largest, 0, sizes))
    # If all others tie, a small excursion may be the rounding of a value that lies near the edge.
    cap[(cap < 1e-6) & (rows.max(sizes) < _ROUNDING)] = np.inf
    are_rare = rows.sum(sizes > _GROSS) <= np.minimum(_MOST_GROSS, rows.sizes / _FEW)
    cap = np.where(are_rare, np.minimum(cap, _GROSS), cap)
    return np.minimum(sizes, rows.repeat(np.where(rows.sizes >= _FEW, cap, np.inf)))


def find_outliers(residuals: Floats, series: Rows, least: Floats) -> pd.DataFrame:
    """Each `point` that lies far from the level of its segment, and the `distance`."""
    distance = np.abs(residuals)
    (usual,) = series.quantiles(distance, _USUAL_SHARE)
    points = np.flatnonzero(distance > series.repeat(np.maximum(_DEVIATIONS * usual, 2 * least)))
    return pd.DataFrame({"point": points, "distance": distance[points]})


def judge_tips(
    values: Floats, widths: Floats, series: Rows, lengths: Ints, level: Floats, noise: Noise, least: Floats
) -> pd.DataFrame:
    """The tips that lie far from the `level` before them, as rows of `Detection.changes`.

    `widths` are those of each result's own confidence interval, or NaN.
    """
    last = series.stops - 1
    (usual_width,) = series.quantiles(np.where(np.isfinite(widths), widths, 0), 0.5)

    def is_far(points: Ints, limit: Floats = noise.limit) -> Floats:
        distance = values[points] - level
        # A result whose own samples scatter as widely as it jumped was disturbed while it was measured.
        least_width = np.maximum(_DISTURBED_SHARE * np.abs(distance), _DISTURBED_WIDTH * usual_width)
        is_disturbed = np.isfinite(widths[points]) & (widths[points] > least_width)
        return np.sign(distance) * ((np.abs(distance) > np.maximum(limit, least)) & ~is_disturbed)

    second_last = last - (lengths == 2)
    latest, earlier = is_far(last), is_far(second_last) * (lengths == 2)
    both = (lengths == 2) & (is_far(last, noise.pair_limit) * is_far(second_last, noise.pair_limit) > 0)
    before_last = values[second_last] - level
    # Once one of two results is far out, the other need only lie nearer to it than to the old level.
    latest_follows = (earlier != 0) & ((values[last] - level) * earlier > np.abs(before_last) / 2)
    earlier_leads = (lengths == 2) & (latest != 0) & (before_last * latest > np.abs(values[last] - level) / 2)
    is_pair = latest_follows | earlier_leads | both
    agree = is_pair & (np.abs(values[last] - level - before_last) <= noise.limit)
    delta = np.where(agree, (values[last] - level + before_last) / 2, values[last] - level)
    point = last - is_pair
    error = noise.deviation * np.sqrt(np.where(agree, 0.5, 1) + 1 / series.sizes)
    margin = np.minimum(_ERRORS_AT_99 * error, np.abs(delta) / 2)
    columns = {"point": point, "points": 1 + is_pair, "old": level, "delta": delta, "earliest": point, "latest": point}
    table = pd.DataFrame(columns).assign(margin=margin, is_step=True, is_tip=True)
    is_tip: Flags = (lengths > 0) & (is_pair | (latest != 0))
    return table[is_tip]
