"""Steps near either end of a series, where too few results lie on one side for the other searches to weigh them.

They count only if those results lie far beyond all on the other side.
"""

import numpy as np

from kernelwatch.analysis.ragged import Floats, Ints, Rows
from kernelwatch.analysis.windows import count_runs, windows_around

_FEWEST, _ENOUGH, _SPAN, _FAR = 3, 8, 20, 60
_RANGES, _RANGES_OF_FEW = 2.5, 8.0
"""How far beyond the results before it an escape lies. The range of a few says little of the noise."""


def early_steps(values: Floats, series: Rows, least: Floats) -> Ints:
    """Where the first two results agree, and lie far beyond the many that follow."""
    is_long = series.sizes >= 2 + _ENOUGH
    starts, last = series.starts[is_long], series.stops[is_long] - 1
    later = values[np.minimum(starts[:, None] + np.arange(2, 2 + _SPAN), last[:, None])]
    low, high = np.sort(later, axis=1)[:, [1, -2]].T
    first, second, third, fourth = values[starts + np.arange(4)[:, None]]
    gap = np.maximum(np.minimum(first, second) - high, low - np.maximum(first, second))
    has_moved = np.maximum(np.abs(third - (low + high) / 2), np.abs(fourth - (low + high) / 2)) < gap / 4
    comes_again = np.abs(later - first[:, None]).min(axis=1) < gap / 2
    is_far = gap > np.maximum(least[is_long], _RANGES_OF_FEW * (high - low))
    early: Ints = starts[is_far & has_moved & ~comes_again & (np.abs(first - second) < gap / 4)] + 2
    return early


def late_escapes(values: Floats, series: Rows, points: Ints, least: Floats) -> Ints:
    """Of `points`, where three results in a row lie far beyond all before, however they differ; and their return."""
    points = points[series.stops[series.row[points]] - points <= _SPAN]
    window, exists = windows_around(values, series, points, _FAR)
    level = np.nanmedian(np.where(exists, window, np.nan)[:, _FAR - _SPAN : _FAR], axis=1)
    # From here on, every escape goes up.
    heights = np.where(exists, window - level[:, None], 0) * np.sign(values[points] - level)[:, None]
    before, after = heights[:, :_FAR], heights[:, _FAR : _FAR + _SPAN]
    are_few = series.column[points] < _ENOUGH
    # Of enough results, one outlier is let off, and those on the far side count for nothing.
    ordered = np.sort(before[:, -_SPAN:], axis=1)
    high = np.where(are_few, ordered[:, -1], ordered[:, -2])
    width = np.where(are_few, high - ordered[:, 0], np.minimum(high - ordered[:, 1], 3 * (high - ordered[:, 3])))
    gap = after[:, :_FEWEST].min(axis=1) - high
    is_far = gap > np.maximum(least[points], np.where(are_few, _RANGES_OF_FEW, _RANGES) * width)

    midpoint = (high + gap / 2)[:, None]
    was_there = (np.abs(before - after[:, :1]) < gap[:, None] / 4).any(axis=1) | (count_runs(before > midpoint) > 1)
    is_back = (after < midpoint) & exists[:, _FAR : _FAR + _SPAN]
    # A lone result on the old level is an outlier. After few results, any return may be a second mode.
    returns = is_back[:, :-2] & (is_back[:, 1:-1] | is_back[:, 2:])
    kept = is_far & ~was_there & (count_runs(is_back) <= np.where(are_few, 0, 2))
    return np.union1d(points[kept], (points + returns.argmax(axis=1))[kept & returns.any(axis=1)])
