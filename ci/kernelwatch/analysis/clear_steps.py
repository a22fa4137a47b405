"""Large steps that the results on either side show plainly, whatever lies elsewhere in the series.

The general search fits one distribution of noise to a whole window, which a noisy era or a second mode can spoil. This
one only asks on which side of a step's midpoint the results lie, and for how long they stay there.
"""

import numpy as np

from kernelwatch.analysis.ragged import Flags, Floats, Ints, Rows

_NEAR, _FAR = 5, 60
"""The results on each side that give its level, and those that show whether it lasts."""
_FEWEST = 3
_LEAST_SIZE = 2.0
"""In slowdowns to catch."""
_LEAST_SPREADS, _SHARP_SPREADS = 2.0, 8.0
"""A step must be so many times the spread of the results near it. A sharp one needs no other evidence."""
_SUDDEN_SHARE = 0.4
"""So much of a step comes with one result. On a slope it is a fifth."""
_LEAST_EVIDENCE = 11.0
_STRAY_PENALTY = 2.0
_MOST_VISITS = 2
_MODE_WIDTH = 0.1
_IS_AFTER = np.arange(-_FAR, _FAR) >= 0


def clear_steps(values: Floats, series: Rows, thresholds: Floats) -> Ints:
    """The first point of each new level."""
    least = series.repeat(_LEAST_SIZE * thresholds)
    has_room = (series.column >= _FEWEST) & (series.column <= series.repeat(series.sizes - _FEWEST))
    points = np.flatnonzero((series.jumps(values) > _SUDDEN_SHARE * least) & has_room)
    old, size, spread = local_steps(values, series, points)
    last_old, first_new = (np.sign(size) * (values[at] - old - size / 2) for at in (points - 1, points))
    is_sudden = (last_old <= 0) & (first_new > 0) & (first_new - last_old > _SUDDEN_SHARE * np.abs(size))
    kept = is_sudden & (np.abs(size) > np.maximum(least[points], _LEAST_SPREADS * spread))
    points, old, size, spread = points[kept], old[kept], size[kept], spread[kept]

    around, exists = _around(values, series, points, _FAR)
    # From here on, the old level is 0 and the new one 1.
    heights = (around - old[:, None]) / size[:, None]
    is_new = heights > 0.5
    streaks = _streaks(is_new, exists)
    evidence = _evidence(heights, exists, streaks)
    shorter = np.minimum(*(side.sum(axis=1) for side in np.hsplit(streaks & (is_new == _IS_AFTER), 2)))
    is_sharp = (np.abs(size) > _SHARP_SPREADS * spread) & (shorter >= _NEAR)
    kept = (is_sharp | (evidence > _LEAST_EVIDENCE)) & (shorter >= _FEWEST) & ~_has_two_modes(heights, exists)
    points = points[kept]
    neighbours = Rows.split_at(np.diff(points, prepend=-_FEWEST) >= _FEWEST)
    best: Ints = points[neighbours.argmax(evidence[kept])]
    return best


def local_steps(values: Floats, series: Rows, points: Ints) -> tuple[Floats, Floats, Floats]:
    """At each point: the level of the few results before it, the step to those from it on, and their spread."""
    old, new = (np.sort(side, axis=1) for side in np.hsplit(_around(values, series, points, _NEAR)[0], 2))
    return old[:, 2], new[:, 2] - old[:, 2], old[:, 3] - old[:, 1] + new[:, 3] - new[:, 1]


def _around(values: Floats, series: Rows, points: Ints, reach: int) -> tuple[Floats, Flags]:
    """A row of the values on both sides of each point, and which exist. Beyond its ends, a series is mirrored."""
    row = series.row[points]
    first, last = series.starts[row][:, None], series.stops[row][:, None] - 1
    index = points[:, None] + np.arange(-reach, reach)
    inside = index.clip(first, last)
    return values[(2 * inside - index).clip(first, last)], inside == index


def _outwards(table: Flags) -> Flags:
    """The two halves of each row, both ordered away from the step."""
    return np.stack([table[:, _FAR - 1 :: -1], table[:, _FAR:]])


def _streaks(is_new: Flags, exists: Flags) -> Flags:
    """The results next to the step that keep to their level. A lone stray does not end a streak; two close ones do."""
    strays = _outwards(is_new != _IS_AFTER)
    ends = ~_outwards(exists)
    for gap in 1, 2:
        ends[:, :, :-gap] |= strays[:, :, :-gap] & strays[:, :, gap:]
    before, after = ~np.logical_or.accumulate(ends, axis=2)
    return np.hstack([before[:, ::-1], after])


def _evidence(heights: Floats, exists: Flags, streaks: Flags) -> Floats:
    """The log likelihood against two such long streaks, given how soon other visits to the same levels end."""
    is_new = heights > 0.5
    keeps = is_new == _IS_AFTER
    # Results far beyond both levels visit neither.
    elsewhere = exists & ~(streaks & keeps) & (np.abs(heights - 0.5) < 2)
    evidence = np.zeros(len(is_new))
    for on_level, kept, counted in zip((~is_new, is_new), _outwards(keeps), _outwards(streaks), strict=True):
        visits = (elsewhere & on_level)[:, :-1] & exists[:, 1:]
        chance_to_stay = ((visits & on_level[:, 1:]).sum(axis=1) + 0.5) / (visits.sum(axis=1) + 1.5)
        gains = np.where(kept, -np.log(chance_to_stay)[:, None], -_STRAY_PENALTY) * counted
        evidence += np.cumsum(gains, axis=1).max(axis=1)
    return evidence


def _has_two_modes(heights: Floats, exists: Flags) -> Flags:
    """Whether the results keep crossing the midpoint, each time to the same level. A noisy era strays all over."""
    strays = exists & ((heights > 0.5) != _IS_AFTER)
    last_stray = np.maximum.accumulate(np.where(strays, np.arange(2 * _FAR), -1), axis=1)[:, :-1]
    is_alike = np.abs(heights[:, 1:] - np.take_along_axis(heights, last_stray, axis=1)) < _MODE_WIDTH
    repeats = (strays[:, 1:] & (last_stray >= 0) & is_alike).sum(axis=1)
    visits = (np.diff(strays.astype(np.int8), prepend=0) > 0).sum(axis=1)
    switches: Flags = (visits >= _MOST_VISITS) & (2 * repeats >= strays.sum(axis=1))
    return switches
