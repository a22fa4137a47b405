"""Finds change points: binary segmentation on ranks proposes them, and likelihood ratios move and prune them.

Values are logarithms, and one array holds all series end to end. A change point is the index where a segment starts.
"""

from dataclasses import dataclass, fields
from itertools import count

import numpy as np

from kernelwatch.analysis.ragged import Flags, Floats, Ints, Rows, slices
from kernelwatch.analysis.spacing import SHORTEST_SEGMENT, best_of_neighbours, has_room
from kernelwatch.analysis.step_fit import OBVIOUS, NoiseScale, StepFit, fit_steps

HALF_WINDOW = 60
"""A step is fitted to at most this many points on each side."""
_FREQUENCIES = 4
_PROPOSAL_THRESHOLD = 16.0
"""For a chi-squared statistic with `_FREQUENCIES` degrees of freedom."""
_BURST_WIDTHS = (8, 24)
_LEAST_EVIDENCE = 4.0
_LENGTH_PENALTY = 1.2
"""A long series gives noise more chances, so the evidence must also exceed this times the logarithm of its length."""
_BRIEF_SEGMENT = 10
_BRIEF_PENALTY = 4.0
"""A brief segment that has already ended may be a disturbance, so it needs this many times the evidence."""
_FEW_JUMPS = 12
"""So many of a series' largest jumps may be steps and outliers rather than noise."""
_ROUNDS_THAT_MOVE = (0, 2, 4)


@dataclass(frozen=True)
class ChangePoints(StepFit):
    """In order, each with the step that was fitted to its window, from `start` to `stop`."""

    series: Ints
    start: Ints
    point: Ints
    stop: Ints
    is_known: Flags
    """The metadata changed here, so it needs no evidence."""
    is_clear: Flags
    """`clear_steps` found it, so it is a step and needs no more evidence."""


def noise_scales(values: Floats, series: Rows, thresholds: Floats) -> NoiseScale:
    noise_share = (1 - _FEW_JUMPS / series.sizes).clip(0.75, 0.9)
    usual_jump, large_jump = series.quantiles(series.jumps(values), 0.75, noise_share)
    low, high = series.quantiles(values, 0.1, 0.9)
    return NoiseScale(
        least_bandwidth=0.1 * thresholds,
        # If the series goes nowhere, its large jumps are noise, even where a streak on one mode hides them.
        least_jitter=np.where(high - low < 2 * large_jump, large_jump, 0),
        most_jitter=OBVIOUS * large_jump,
        large_gap=np.maximum(OBVIOUS * usual_jump, 3.0 * thresholds),
    )


def find_change_points(values: Floats, series: Rows, scale: NoiseScale, known: Ints, clear: Ints) -> ChangePoints:
    """The `known` change points are taken as they are. The `clear` ones stay, and move only on good evidence."""
    clear = clear[_is_apart(clear, known)]
    at_gaps = _large_gaps(values, series, scale.large_gap)
    proposed = _propose(values, series, np.unique(np.r_[known, clear, at_gaps]))
    gaps = np.where(np.isin(proposed, at_gaps), _gaps(values, proposed), 0)
    points = _spaced(series, proposed, gaps, known, clear)
    fitted: dict[tuple[int, ...], list[float]] = {}
    for round_number in count():
        windows = _windows(series, points)
        fit = _fit_new_windows(values, series, scale, windows, fitted)
        start, _, stop = windows.T
        found = ChangePoints(
            **vars(fit),
            series=series.row_of(points),
            start=start,
            point=points,
            stop=stop,
            is_known=np.isin(points, known),
            is_clear=np.isin(points, clear),
        )
        if round_number in _ROUNDS_THAT_MOVE:
            best = found.best_point.astype(np.int64)
            is_near = np.abs(best - points) <= SHORTEST_SEGMENT
            may_move = (found.evidence > _LEAST_EVIDENCE) & (is_near | ~found.is_obvious)
            fits = (best - start >= SHORTEST_SEGMENT) & (stop - best >= SHORTEST_SEGMENT)
            clear = np.unique(np.where(may_move & fits, best, points)[found.is_clear])
            is_free = ~found.is_known & ~found.is_clear
            points = _spaced(series, best[is_free], found.evidence[is_free], known, clear)
            continue
        is_weak = _weakest(series, found)
        if round_number > _ROUNDS_THAT_MOVE[-1] and not is_weak.any():
            break
        points = points[~is_weak]
    return found


def segment_edges(series: Rows, points: Ints) -> Ints:
    """Where each segment starts, and where the last one stops."""
    return np.union1d(points, np.r_[0, series.stops])


def _windows(series: Rows, points: Ints) -> Ints:
    """A row of start, point and stop for each change point. A window ends at the next change point."""
    edges = segment_edges(series, points)
    at = np.searchsorted(edges, points)
    starts = np.maximum(edges[at - 1], points - HALF_WINDOW)
    stops = np.minimum(edges[at + 1], points + HALF_WINDOW)
    return np.column_stack([starts, points, stops])


def _fit_new_windows(
    values: Floats, series: Rows, scale: NoiseScale, windows: Ints, fitted: dict[tuple[int, ...], list[float]]
) -> StepFit:
    """Most windows stay the same from round to round, so their fits are kept in `fitted`."""
    keys = list(map(tuple, windows.tolist()))
    if new := [key for key in keys if key not in fitted]:
        starts, points, stops = np.array(new).T
        fit, _ = fit_steps(values, starts, points, stops, scale.take(series.row_of(points)))
        fitted.update(zip(new, np.column_stack(list(vars(fit).values())).tolist(), strict=True))
    return StepFit(*np.array([fitted[key] for key in keys]).reshape(-1, len(fields(StepFit))).T)


def _spaced(series: Rows, free: Ints, scores: Floats, known: Ints, clear: Ints) -> Ints:
    """The known and the clear points, and the best free ones that fit between them."""
    fits = _is_apart(free, clear) & has_room(series)[free]
    free, scores = free[fits], scores[fits]
    order = np.argsort(free, kind="stable")
    return np.unique(np.r_[best_of_neighbours(free[order], scores[order]), known, clear])


def _is_apart(points: Ints, others: Ints) -> Flags:
    """Whether each point leaves room for a segment between it and all the `others`, which are in order."""
    reach = SHORTEST_SEGMENT - 1
    is_apart: Flags = np.searchsorted(others, points - reach) == np.searchsorted(others, points + reach, side="right")
    return is_apart


def _weakest(series: Rows, found: ChangePoints) -> Flags:
    """Those that lack evidence, but never two neighbours at once: without one, the other has more points to go on."""
    has_ended = found.stop < series.stops[found.series]
    is_brief = (found.point - found.start < _BRIEF_SEGMENT) | ((found.stop - found.point < _BRIEF_SEGMENT) & has_ended)
    discount = np.where(is_brief, _BRIEF_PENALTY, 1) * found.inflation
    # On a slope, the autocorrelation comes from the slope and not from the noise.
    discount[found.slope_evidence > _LEAST_EVIDENCE] = 1
    needed = np.maximum(_LEAST_EVIDENCE, _LENGTH_PENALTY * np.log(series.sizes[found.series]))
    surplus = np.where(found.is_obvious, found.evidence - _LEAST_EVIDENCE, found.evidence / discount - needed)
    surplus[found.is_known | found.is_clear] = np.inf
    is_weakest = surplus < 0
    other_series = found.series[1:] != found.series[:-1]
    is_weakest[1:] &= other_series | (surplus[1:] < surplus[:-1])
    is_weakest[:-1] &= other_series | (surplus[:-1] <= surplus[1:])
    return is_weakest


def _large_gaps(values: Floats, series: Rows, large_gap: Floats) -> Ints:
    """Where the next few points all lie far from the last few. Ranks ignore distance, so they miss a brief segment."""
    least = series.repeat(large_gap)
    points = np.flatnonzero((series.jumps(values) > least) & has_room(series))
    at_gaps: Ints = points[_gaps(values, points) > least[points]]
    return at_gaps


def _gaps(values: Floats, points: Ints) -> Floats:
    """The distance between the few values before each point and the few from it on; negative if they overlap."""
    around = values.take(points[:, None] + np.arange(-SHORTEST_SEGMENT, SHORTEST_SEGMENT), mode="clip")
    old, new = np.hsplit(around, 2)
    gaps: Floats = np.maximum(new.min(axis=1) - old.max(axis=1), old.min(axis=1) - new.max(axis=1))
    return gaps


def _propose(values: Floats, series: Rows, known: Ints) -> Ints:
    """Binary segmentation, of all series at once."""
    edges = segment_edges(series, known)
    starts, stops, found = edges[:-1], edges[1:], [known]
    while (is_long := stops - starts >= 2 * SHORTEST_SEGMENT).any():
        starts, stops = starts[is_long], stops[is_long]
        rows, index = slices(starts, stops)
        scores = _split_scores(rows, rows.ranks(values[index]))
        best = rows.argmax(scores)
        is_split = scores[best] > 1
        points = index[best[is_split]]
        found.append(points)
        starts, stops = np.r_[starts[is_split], points], np.r_[points, stops[is_split]]
    return np.concatenate(found)


def _split_scores(rows: Rows, ranks: Floats) -> Floats:
    """A CUSUM statistic of cosines of the ranks, scaled to be above 1 where a change point is worth testing.

    The lowest frequency sees the whole distribution move. Higher ones see narrow modes move and then interleave.
    """
    left, size = rows.column, rows.repeat(rows.sizes)
    cusums = []
    for frequency in range(1, _FREQUENCIES + 1):
        wave = np.cos(np.float32(np.pi * frequency) * (ranks + 0.5).astype(np.float32)).astype(float)
        wave -= rows.repeat(rows.sum(wave) / rows.sizes)
        cusums.append(np.cumsum(wave) - wave)
    chi_squared = 2 * sum(cusum**2 for cusum in cusums) * size / np.maximum(left * (size - left), 1)
    # A short row could not reach the full threshold, however its points lie.
    scores: Floats = chi_squared / np.minimum(_PROPOSAL_THRESHOLD, 0.7 * size)
    for width in _BURST_WIDTHS:
        # No single split shows a segment that comes and goes. Once its start is split off, its end shows.
        burst = 2 * (cusums[0][width:] - cusums[0][:-width]) ** 2 / (width * _PROPOSAL_THRESHOLD)
        burst[(size - left <= width)[:-width]] = 0
        scores[:-width] = np.maximum(scores[:-width], np.minimum(1.1 * burst, 1 + burst / 100))
    return np.where(has_room(rows), scores, 0)
