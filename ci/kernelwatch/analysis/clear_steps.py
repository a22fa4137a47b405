"""Large steps that the results on either side show plainly, whatever lies elsewhere in the series.

The general search fits one distribution of noise to a whole window, which a noisy era or a second mode can spoil. This
one only asks on which side of a step's midpoint the results lie, and for how long they stay there.
"""

import numpy as np

from kernelwatch.analysis.escapes import early_steps, late_escapes
from kernelwatch.analysis.ragged import Flags, Floats, Ints, Rows
from kernelwatch.analysis.spacing import SHORTEST_SEGMENT, best_of_neighbours, has_room
from kernelwatch.analysis.windows import count_runs, windows_around

_NEAR, _FAR = 5, 60
"""The results on each side that give its level, and those that show whether it lasts."""
_LEAST_SIZE = 2.0
"""In slowdowns to catch."""
_LONG = 8
_PLAIN_SPREADS, _SHARP_SPREADS = 2.0, 8.0
"""A step's size over the spread of the results near it. A plain one may be brief, and a sharp one needs no evidence."""
_MIDDLE, _PLAIN_JUMPS, _SHARP_JUMPS = 20, 2.0, 4.0
"""The same, over the usual jump among more results: on the noisier side, and on the quieter."""
_BEYOND_CHANCE = 0.03
_SLOPE_SHARE = 0.25
_SUDDEN_SHARE = 0.4
"""So much of a step comes with one result. On a slope it is a fifth."""
_LEAST_EVIDENCE, _EVIDENCE_TO_HOLD = 11.0, 9.0
"""From both sides together; and from one side, if the series has two modes."""
_STRAY_PENALTY = 2.0
_MOST_VISITS = 2
_MODE_WIDTH = 0.1
_BATCH = 4096
_IS_AFTER = np.arange(-_FAR, _FAR) >= 0


def clear_steps(values: Floats, series: Rows, thresholds: Floats) -> Ints:
    """The first point of each new level."""
    is_inside = has_room(series)
    least = series.repeat(thresholds)
    points = np.flatnonzero((series.jumps(values) > _SUDDEN_SHARE * _LEAST_SIZE * least) & is_inside)
    lasting = _lasting_steps(values, series, points, _LEAST_SIZE * least)
    escapes = late_escapes(values, series, points, least)
    found = np.union1d(lasting, escapes[is_inside[escapes]])
    best = best_of_neighbours(found, np.isin(found, escapes).astype(float))
    early = early_steps(values, series, _LEAST_SIZE * thresholds)
    return np.union1d(best, early[~np.isin(early + 1, best) & ~np.isin(early + 2, best)])


def _lasting_steps(values: Floats, series: Rows, points: Ints, least: Floats) -> Ints:
    old, size, spread = local_steps(values, series, points)
    last_old, first_new = (np.sign(size) * (values[at] - old - size / 2) for at in (points - 1, points))
    is_sudden = (last_old <= 0) & (first_new > 0) & (first_new - last_old > _SUDDEN_SHARE * np.abs(size))
    kept = is_sudden & (np.abs(size) > np.maximum(least[points], spread))
    points, old, size, spread = points[kept], old[kept], size[kept], spread[kept]

    evidence = np.zeros(len(points))
    for start in range(0, len(points), _BATCH):
        at = slice(start, start + _BATCH)
        around, exists = windows_around(values, series, points[at], _FAR)
        heights = (around - old[at, None]) / size[at, None]
        evidence[at] = _weigh(heights, exists, spread[at] / np.abs(size[at]))
    return best_of_neighbours(points[evidence > 0], evidence[evidence > 0])


def _weigh(heights: Floats, exists: Flags, spread: Floats) -> Floats:
    """The evidence for each step, or 0 if it is not clear. The old level is at height 0, and the new one at 1."""
    keeps = exists & ((heights > 0.5) == _IS_AFTER)
    streaks = _streaks(keeps, exists)
    by_side = _evidence(heights, exists, keeps, streaks)
    shorter = _outwards(streaks & keeps).sum(axis=2).min(axis=0)
    jumps = _usual_jumps(heights, exists)
    # Five results may lie close together by chance, or because they are rounded.
    is_quiet = (_SHARP_JUMPS * jumps.min(axis=0) < 1) | ((spread > 0) & (spread < _BEYOND_CHANCE))
    is_sharp = (_SHARP_SPREADS * spread < 1) & (shorter >= _NEAR) & is_quiet
    stands_out = (_PLAIN_JUMPS * jumps.max(axis=0) < 1) | ((shorter >= _NEAR) & is_quiet)
    # Between two modes, only a level that holds for good is a step.
    shares = _outwards(keeps).sum(axis=2) / _outwards(exists).sum(axis=2)
    holds = ((shares == 1) & (by_side > _EVIDENCE_TO_HOLD) & (shares[::-1] > 0.5)).any(axis=0)
    fewest = np.select([_PLAIN_SPREADS * spread < 1, (shares == 1).all(axis=0)], [SHORTEST_SEGMENT, _NEAR], _LONG)
    is_long_enough, evidence = shorter >= fewest, by_side.sum(axis=0)
    is_clear = is_long_enough & (is_sharp | (stands_out & (evidence > _LEAST_EVIDENCE) & ~_is_slope(heights)))
    is_clear &= holds | ~_has_two_modes(heights, exists)
    return np.where(is_clear, evidence, 0)


def _usual_jumps(heights: Floats, exists: Flags) -> Floats:
    """For each side, the upper quartile of the jumps between the results near the step."""
    near = slice(_FAR - _MIDDLE, _FAR + _MIDDLE)
    sides, known = np.stack(np.hsplit(heights[:, near], 2)), np.stack(np.hsplit(exists[:, near], 2))
    counted = known[:, :, 1:] & known[:, :, :-1]
    jumps = np.sort(np.where(counted, np.abs(np.diff(sides)), np.inf))
    return np.take_along_axis(jumps, 3 * counted.sum(axis=2, keepdims=True) // 4, axis=2)[:, :, 0]


def _is_slope(heights: Floats) -> Flags:
    """Whether the series goes on in the step's direction on both sides of it."""
    before = np.median(heights[:, _FAR - 3 * _NEAR : _FAR - _NEAR], axis=1)
    after = np.median(heights[:, _FAR + _NEAR : _FAR + 3 * _NEAR], axis=1)
    goes_on: Flags = np.minimum(-before, after - 1) > _SLOPE_SHARE
    return goes_on


def local_steps(values: Floats, series: Rows, points: Ints) -> tuple[Floats, Floats, Floats]:
    """At each point: the level of the few results before it, the step to those from it on, and their spread."""
    old, new = (np.sort(side, axis=1) for side in np.hsplit(windows_around(values, series, points, _NEAR)[0], 2))
    return old[:, 2], new[:, 2] - old[:, 2], old[:, 3] - old[:, 1] + new[:, 3] - new[:, 1]


def _outwards(table: Flags) -> Flags:
    """The two halves of each row, both ordered away from the step."""
    return np.stack([table[:, _FAR - 1 :: -1], table[:, _FAR:]])


def _streaks(keeps: Flags, exists: Flags) -> Flags:
    """The results next to the step that keep to their level. A lone stray does not end a streak; two close ones do."""
    strays = _outwards(exists & ~keeps)
    ends = ~_outwards(exists)
    for gap in 1, 2:
        ends[:, :, :-gap] |= strays[:, :, :-gap] & strays[:, :, gap:]
    before, after = ~np.logical_or.accumulate(ends, axis=2)
    return np.hstack([before[:, ::-1], after])


def _evidence(heights: Floats, exists: Flags, keeps: Flags, streaks: Flags) -> Floats:
    """For each side, the log likelihood against so long a streak, given how soon other visits to its level end."""
    is_new = heights > 0.5
    # Results far beyond both levels visit neither.
    elsewhere = exists & ~(streaks & keeps) & (np.abs(heights - 0.5) < 2)
    evidence = []
    for on_level, kept, counted in zip((~is_new, is_new), _outwards(keeps), _outwards(streaks), strict=True):
        visits = (elsewhere & on_level)[:, :-1] & exists[:, 1:]
        chance_to_stay = ((visits & on_level[:, 1:]).sum(axis=1) + 0.5) / (visits.sum(axis=1) + 1.5)
        gains = np.where(kept, -np.log(chance_to_stay)[:, None], -_STRAY_PENALTY) * counted
        evidence.append(np.cumsum(gains, axis=1).max(axis=1))
    return np.array(evidence)


def _has_two_modes(heights: Floats, exists: Flags) -> Flags:
    """Whether the results keep crossing the midpoint, each time to the same level. A noisy era strays all over."""
    strays = exists & ((heights > 0.5) != _IS_AFTER)
    last_stray = np.maximum.accumulate(np.where(strays, np.arange(2 * _FAR), -1), axis=1)[:, :-1]
    is_alike = np.abs(heights[:, 1:] - np.take_along_axis(heights, last_stray, axis=1)) < _MODE_WIDTH
    repeats = (strays[:, 1:] & (last_stray >= 0) & is_alike).sum(axis=1)
    # Rounded values make two modes too. There one stray that ties with the other level is enough.
    ties = (strays & np.isclose(heights, ~_IS_AFTER, rtol=0, atol=1e-9)).any(axis=1)
    switches: Flags = ties | ((count_runs(strays) >= _MOST_VISITS) & (2 * repeats >= strays.sum(axis=1)))
    return switches
