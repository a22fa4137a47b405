"""Cuts series into levels: ranks propose cuts, and likelihood moves them and thins them out.

Values are logarithms, and an array holds many series end to end. A *cut* is the index of the first point of a level.
"""

import numpy as np
import pandas as pd

from kernelwatch.analysis.evidence import STARK, Fit, Gauge, Stretches, fit_steps
from kernelwatch.analysis.ragged import Flags, Floats, Ints, Rows, windows

SHORTEST = 3
"""The fewest points that make a level on their own evidence."""
REACH = 60
"""How many points on each side of a cut are weighed."""
_WAVES = 4
_PROPOSAL = 16.0
"""On the scale of chi-squared with `_WAVES` degrees of freedom."""
_BURSTS = (8, 24)
_EVIDENCE = 4.0
_SEARCH = 1.2
"""In a long series luck has many places to try. A cut needs this times the logarithm of their number, if more."""
_BRIEF = 10
"""A level of fewer points may be a disturbance, unless it is the latest."""
_BRIEF_DOUBT = 4.0
"""So it needs this many times the evidence."""
_LEAP = 3.0
"""The least leap, in slowdowns to catch."""
_FINEST = 0.1
"""The share of the slowdown to catch below which differences count for nothing."""
_RARE = 12
"""So many large jumps in a series may all be steps and outliers."""
_TURNS_THAT_MOVE = (0, 2, 4)


def gauge_series(values: Floats, series: Rows, slowdowns: Floats) -> Gauge:
    """A stretch is too short to tell its jitter alone: two outliers overstate it, and a long streak hides a hump."""
    usual, common = series.quantiles(series.jumps(values), 0.75, (1 - _RARE / series.sizes).clip(0.75, 0.9))
    low, high = series.quantiles(values, 0.1, 0.9)
    # Jumps that lead nowhere are noise. Those of a staircase are not.
    least = np.where(high - low < 2 * common, common, 0)
    return Gauge(_FINEST * slowdowns, least, STARK * common, np.maximum(STARK * usual, _LEAP * slowdowns))


def find_cuts(values: Floats, series: Rows, gauge: Gauge, pinned: Ints) -> pd.DataFrame:
    """A row a cut, in order: its `series`, the `start`, `cut` and `stop` of the stretch weighed, and its `Fit`.

    `pinned` are cuts that are known from elsewhere. They neither move nor need evidence.
    """
    leaps = _leaps(values, series, gauge.leap)
    proposed = _propose(values, series, np.union1d(pinned, leaps))
    cuts = _spaced(series, proposed, np.isin(proposed, leaps) * _gaps(values, proposed), pinned)
    fitted: dict[tuple[int, ...], list[float]] = {}
    turn = 0
    while True:
        bounds = _bounds(series, cuts)
        keys = list(map(tuple, bounds.tolist()))
        if new := [key for key in keys if key not in fitted]:
            fits = np.column_stack(weigh_cuts(values, series, gauge, np.array(new)).fit)
            fitted.update(zip(new, fits.tolist(), strict=True))
        fit = Fit(*np.array([fitted[key] for key in keys]).reshape(-1, len(Fit._fields)).T)
        free = ~np.isin(cuts, pinned)
        if turn in _TURNS_THAT_MOVE:
            cuts = _spaced(series, fit.best[free].astype(np.int64), fit.evidence[free], pinned)
        elif (weakest := _weakest(series, bounds, fit, free)).any() or turn < _TURNS_THAT_MOVE[-1]:
            cuts = cuts[~weakest]
        else:
            start, cut, stop = bounds.T
            found = {"series": series.row_of(cut), "start": start, "cut": cut, "stop": stop, "pinned": ~free}
            return pd.DataFrame(found | fit._asdict())
        turn += 1


def weigh_cuts(values: Floats, series: Rows, gauge: Gauge, bounds: Ints) -> Stretches:
    starts, cuts, stops = bounds.T
    owner = series.row_of(cuts)
    return fit_steps(values, starts, cuts, stops, Gauge(*(column[owner] for column in gauge)))


def edges(series: Rows, cuts: Ints) -> Ints:
    """Where each level starts, and where the last one stops."""
    return np.union1d(cuts, np.r_[0, series.stops])


def _bounds(series: Rows, cuts: Ints) -> Ints:
    every = edges(series, cuts)
    at = np.searchsorted(every, cuts)
    return np.column_stack([np.maximum(every[at - 1], cuts - REACH), cuts, np.minimum(every[at + 1], cuts + REACH)])


def _spaced(series: Rows, cuts: Ints, evidence: Floats, pinned: Ints) -> Ints:
    """Of cuts that have moved to one step the best stays, and one that has moved to an end marks only outliers."""
    order = np.argsort(cuts, kind="stable")
    order = order[_leaves_room(series)[cuts[order]]]
    cuts = cuts[order]
    crowds = Rows.starting_at(np.flatnonzero(np.diff(cuts, prepend=-SHORTEST) >= SHORTEST), len(cuts))
    return np.union1d(cuts[crowds.argmax(evidence[order])], pinned)


def _weakest(series: Rows, bounds: Ints, fit: Fit, free: Flags) -> Flags:
    """The cuts that lack evidence, but never two neighbours at once: the loss of one lends its points to the other."""
    start, cut, stop = bounds.T
    owner = series.row_of(cut)
    brief = (cut - start < _BRIEF) | ((stop - cut < _BRIEF) & (stop < series.stops[owner]))
    stark = np.abs(fit.shift) > STARK * fit.jitter
    # The correlation on a slope is no noise's.
    sloped = fit.gradual > _EVIDENCE
    doubt = np.where(brief, _BRIEF_DOUBT, 1) * fit.inflation
    by_noise = fit.evidence / np.where(sloped, 1, doubt) - np.maximum(_EVIDENCE, _SEARCH * np.log(series.sizes[owner]))
    surplus = np.where(free, np.where(stark, fit.evidence - _EVIDENCE, by_noise), np.inf)
    weakest, apart = surplus < 0, owner[1:] != owner[:-1]
    weakest[1:] &= apart | (surplus[1:] < surplus[:-1])
    weakest[:-1] &= apart | (surplus[:-1] <= surplus[1:])
    return weakest


def _leaps(values: Floats, series: Rows, far: Floats) -> Ints:
    """Where the next few points all lie far from the last few. Ranks know no distances, so miss a brief level."""
    bar = series.spread(far)
    cuts = np.flatnonzero((series.jumps(values) > bar) & _leaves_room(series))
    leaps: Ints = cuts[_gaps(values, cuts) > bar[cuts]]
    return leaps


def _gaps(values: Floats, cuts: Ints) -> Floats:
    """The room between the few points before each cut and the few after."""
    around = values.take(cuts[:, None] + np.arange(-SHORTEST, SHORTEST), mode="clip")
    old, new = around[:, :SHORTEST], around[:, SHORTEST:]
    gaps: Floats = np.maximum(new.min(axis=1) - old.max(axis=1), old.min(axis=1) - new.max(axis=1))
    return gaps


def _leaves_room(rows: Rows) -> Flags:
    return (rows.column >= SHORTEST) & (rows.column <= rows.spread(rows.sizes - SHORTEST))


def _propose(values: Floats, series: Rows, known: Ints) -> Ints:
    """Binary segmentation, of all series at once."""
    every = edges(series, known)
    starts, stops, found = every[:-1], every[1:], [known]
    while (long := stops - starts >= 2 * SHORTEST).any():
        starts, stops = starts[long], stops[long]
        rows, index = windows(starts, stops)
        promise = _promise(rows, rows.ranks(values[index]))
        best = rows.argmax(promise)
        split = promise[best] > 1
        found.append(index[best[split]])
        starts, stops = np.r_[starts[split], found[-1]], np.r_[found[-1], stops[split]]
    return np.concatenate(found)


def _promise(rows: Rows, ranks: Floats) -> Floats:
    """Above 1 where a cut is worth weighing.

    Slow waves of the ranks see a shift of the whole, and quick ones a shift of narrow humps that then interleave.
    """
    left, size = rows.column, rows.spread(rows.sizes)
    sums = []
    for frequency in range(1, _WAVES + 1):
        wave = np.cos(np.float32(np.pi * frequency) * (ranks + 0.5).astype(np.float32)).astype(float)
        wave -= rows.spread(rows.sum(wave) / rows.sizes)
        sums.append(np.cumsum(wave) - wave)
    # A few points cannot reach the bar, however they lie.
    bar = np.minimum(_PROPOSAL, 0.7 * size)
    promise: Floats = 2 * sum(total**2 for total in sums) * size / np.maximum(left * (size - left), 1) / bar
    for width in _BURSTS:
        # A level that comes and goes hides from a single cut. Once its start is cut, its end shows.
        burst = 2 * (sums[0][width:] - sums[0][:-width]) ** 2 / (width * _PROPOSAL) * (size - left > width)[:-width]
        promise[:-width] = np.maximum(promise[:-width], np.minimum(1.1 * burst, 1 + burst / 100))
    return promise * _leaves_room(rows)
