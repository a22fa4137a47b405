"""Fits a ramp to a window: a level, a straight slope, and another level. It measures a drift from start to end."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from kernelwatch.analysis.ragged import Columns, Flags, Floats, Ints

CLEAR_DEVIATIONS = 6.0
_SHORTEST_SLOPE = 6
_GRID = 24
_OUTLIER_JUMPS = 5.0


@dataclass(frozen=True)
class Ramps(Columns):
    before: Ints
    """The last point on the old level."""
    end: Ints
    """The first point on the new level, or the last of a drift that goes on."""
    old: Floats
    delta: Floats
    error: Floats
    """The standard error of `delta`, if the points were independent."""
    deviation: Floats
    """Of the points from the ramp."""
    advantage: Floats
    """The log likelihood ratio of the ramp to steps at the change points in its window."""

    @property
    def is_clear(self) -> Flags:
        """Whether it is too long for a step, and so high beside the noise that it needs no other evidence."""
        return (np.abs(self.delta) > CLEAR_DEVIATIONS * self.deviation) & (self.end - self.before >= _SHORTEST_SLOPE)


def fit_ramps(values: Floats, starts: Ints, stops: Ints, change_points: Ints) -> Ramps:
    fits = []
    for start, stop in zip(starts, stops, strict=True):
        first, last = np.searchsorted(change_points, [start + 1, stop])
        fits.append(_fit_ramp(_without_outliers(values[start:stop]), change_points[first:last] - start))
    before, end, *rest = np.array(fits).reshape(-1, 7).T
    return Ramps(starts + before.astype(np.int64), starts + end.astype(np.int64), *rest)


def _without_outliers(values: Floats) -> Floats:
    """They would pull a fit by least squares. A running median removes them, and leaves a slope as it is."""
    smooth = median_filter(values, 5, mode="nearest")
    return np.where(np.abs(values - smooth) > _OUTLIER_JUMPS * np.median(np.abs(np.diff(values))), smooth, values)


def _fit_ramp(values: Floats, steps: Ints) -> tuple[float, ...]:
    count, centred = len(values), values - values.mean()

    def best_of(befores: Ints, ends: Ints) -> tuple[int, int, Floats]:
        first, last = np.nonzero(befores[:, None] < ends)
        shapes = ((np.arange(count) - befores[first, None]) / (ends[last] - befores[first])[:, None]).clip(0, 1)
        best = np.argmax((shapes @ centred) ** 2 / shapes.var(axis=1))
        return befores[first[best]], ends[last[best]], shapes[best]

    def grid(first: int, last: int) -> Ints:
        return np.unique(np.linspace(max(first, 0), min(last, count - 1), _GRID).round().astype(np.int64))

    before, end, shape = best_of(grid(0, count), grid(0, count))
    if reach := count // _GRID:
        before, end, shape = best_of(grid(before - reach, before + reach), grid(end - reach, end + reach))
    delta = shape @ centred / (count * shape.var())
    old = values.mean() - delta * shape.mean()
    variance = np.var(values - delta * shape) + 1e-12
    step_variance = sum(len(segment) * segment.var() for segment in np.split(values, steps)) / count + 1e-12
    deviation = np.sqrt(variance * count / max(count - 4, 1))
    # Each further step has two more parameters to fit with.
    advantage = count / 2 * np.log(step_variance / variance) + 2 * (len(steps) - 1)
    return before, end, old, delta, deviation / np.sqrt(count * shape.var()), deviation, advantage
