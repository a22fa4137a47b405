"""How well one step explains a stretch of a series, under that stretch's own noise.

Nothing is assumed of the noise's shape. Its density is estimated from the points themselves, once as they are and once
with the step taken out, and the evidence is how much likelier the points become. A true step moves every hump of the
noise alike, so taking it out sharpens the density; outliers and a run of luck on one hump do not.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.special import xlogy

from kernelwatch.analysis.ragged import Flags, Floats, Ints, Rows, windows

_BINS = 256
"""Of a circular grid. An outlier wraps around to a place that is as good as any."""
_BINS_A_BANDWIDTH = 2
_DISTANCE = np.fft.fftfreq(_BINS, 1 / _BINS)
# Student's, with 3 degrees of freedom: no single point can weigh much.
_KERNEL = (1 + (_DISTANCE / _BINS_A_BANDWIDTH) ** 2 / 3) ** -2 + 1e-3
_SPECTRUM = fft.rfft(_KERNEL).real.astype(np.float32)
_SMOOTHING = 3.0
STARK = 4.0
"""A move of this many times the jitter is none that noise makes, however correlated."""


class Gauge(NamedTuple):
    """What a whole series says of the moves in it."""

    finest: Floats
    """Differences below this count for nothing."""
    least_jitter: Floats
    most_jitter: Floats
    """Unless a stretch is noisier throughout."""
    leap: Floats
    """How far a brief level must lie to be proposed for its distance alone."""


class Fit(NamedTuple):
    """One row for each stretch."""

    shift: Floats
    error: Floats
    """The standard error of the shift."""
    evidence: Floats
    """The log likelihood ratio of the step to no change, were the points independent."""
    inflation: Floats
    """How many of these points it takes to tell as much as an independent one."""
    gradual: Floats
    """The log likelihood ratio of a ramp to the step."""
    spread: Floats
    """How far the points scatter about their two levels."""
    jitter: Floats
    """How far a point may lie from the one before. Unlike the spread, it ignores other steps in the stretch."""
    best: Floats
    """The likeliest first point of the new level."""


@dataclass(frozen=True)
class Stretches:
    rows: Rows
    index: Ints
    chance: Floats
    """For each point of each stretch, the probability that the new level starts there."""
    fit: Fit


def fit_steps(values: Floats, starts: Ints, cuts: Ints, stops: Ints, gauge: Gauge) -> Stretches:
    """Fit a step at each cut to the values from its start to its stop. `gauge` has a row for each."""
    rows, index = windows(starts, stops)
    sides = Rows(np.column_stack([cuts - starts, stops - cuts]).ravel())
    after = index >= rows.spread(cuts)
    medians = sides.median(values[index])
    centred = values[index] - sides.spread(medians)

    low, high = rows.quantiles(centred, 0.1, 0.9)
    # The smaller jumps are those within one hump.
    jump, usual, jitter = rows.quantiles(rows.jumps(centred), 0.25, 0.5, 0.9)
    jitter = jitter.clip(gauge.least_jitter, np.maximum(gauge.most_jitter, 2 * STARK * usual))
    bandwidth = np.maximum(_SMOOTHING * jump * rows.sizes**-0.2, gauge.finest)
    width = np.maximum(bandwidth / _BINS_A_BANDWIDTH, 2 * (high - low) / _BINS)
    centred /= rows.spread(width)
    lag = _best_lag(sides, centred)
    shift = medians[1::2] - medians[::2] + lag * width

    noise = centred - after * rows.spread(lag)
    # Beyond this the two levels are simply apart, and must not meet again around the circle.
    apart = rows.spread(np.clip(shift / width, -_BINS / 2, _BINS / 2))
    unchanged = noise + after * apart
    stepped = _Density(rows, noise)
    likelihood = stepped.of_own_points()
    shorter = np.minimum(cuts - starts, stops - cuts)
    ramp = ((index - rows.spread(cuts) + 0.5) / rows.spread(shorter) + 0.5).clip(0, 1)
    evidence = likelihood - _Density(rows, unchanged).of_own_points()
    # A level may be far noisier than its neighbour, so that no density suits both, and yet lie clean apart.
    distance = rows.spread(shift / width)
    from_old = noise + after * distance
    beyond = from_old * np.sign(distance) > np.abs(distance) / 2
    stark = np.abs(shift) > STARK * jitter
    evidence = np.where(stark, np.maximum(evidence, _parting(sides, beyond)), evidence)
    gradual = _Density(rows, unchanged - ramp * apart).of_own_points() - likelihood

    inflation = _inflation(rows, noise)
    favours_old = (stepped.at(unchanged) - stepped.at(unchanged - apart)) / rows.spread(inflation)
    # Far from the density's humps all points look alike to it, so a stark step goes by distance.
    scale = rows.spread(np.maximum(jitter / 2, bandwidth) / width)
    by_distance = _nearer(from_old / scale, (from_old - distance) / scale)
    chance = _locate(rows, np.where(rows.spread(stark), by_distance, favours_old))
    # For Gaussian noise the lower quartile of the jumps is 0.45 standard deviations.
    error = np.maximum(width * stepped.error(), jump / 0.45) * np.sqrt(1 / (cuts - starts) + 1 / (stops - cuts))
    # Coarsely rounded values move by whole notches, however many there are.
    error = np.where(jump == 0, np.maximum(error, (high - low) / 5), error)
    best = index[rows.first(rows.cumsum(chance) >= 0.5)].astype(float)
    return Stretches(rows, index, chance, Fit(shift, error, evidence, inflation, gradual, high - low, jitter, best))


class _Density:
    """A kernel estimate for each row, up to a factor that depends only on its size."""

    def __init__(self, rows: Rows, points: Floats) -> None:
        self._rows, self._cells = rows, _cells(rows, points)
        self._table = fft.irfft(_histogram_spectra(rows, self._cells) * _SPECTRUM).ravel()

    def of_own_points(self) -> Floats:
        """Each row's log likelihood, with each point judged by the others."""
        return self._rows.sum(np.log(self._table[self._cells] - np.float32(_KERNEL[0])))

    def at(self, points: Floats) -> Floats:
        cells = _cells(self._rows, points)
        likelihood: Floats = np.log(self._table[cells] - _KERNEL[(cells - self._cells) % _BINS])
        return likelihood

    def error(self) -> Floats:
        """What one point leaves unknown of the level, in bins: the sandwich estimate."""
        first = self._cells - self._cells % _BINS
        below, at, above = (
            np.log(self._table[first + (self._cells + step) % _BINS] - _KERNEL[step]) for step in (-1, 0, 1)
        )
        slope, curve = self._rows.sum((above - below) ** 2 / 4), self._rows.sum(2 * at - above - below)
        return np.sqrt(slope * self._rows.sizes) / np.maximum(curve, slope + 1e-9)


def _cells(rows: Rows, points: Floats) -> Ints:
    return rows.row * _BINS + (np.rint(points).astype(np.int64) & (_BINS - 1))


def _histogram_spectra(rows: Rows, cells: Ints) -> NDArray[np.complex64]:
    counts = np.bincount(cells, minlength=len(rows) * _BINS).astype(np.float32)
    return fft.rfft(counts.reshape(-1, _BINS))


def _best_lag(sides: Rows, points: Floats) -> Floats:
    """What lays each second row best over the one before. Their medians may lie on different humps."""
    spectra = _histogram_spectra(sides, _cells(sides, points)) * _SPECTRUM
    overlap = fft.irfft(spectra[1::2] * spectra[::2].conj())
    peak = overlap.argmax(axis=1)
    below, at, above = (overlap[np.arange(len(peak)), (peak + step) % _BINS].astype(float) for step in (-1, 0, 1))
    lag: Floats = _DISTANCE[peak] + np.round((above - below) / np.maximum(4 * at - 2 * above - 2 * below, 1e-9), 3)
    return lag


def _parting(sides: Rows, beyond: Flags) -> Floats:
    """The log likelihood ratio that each pair of rows has different shares of flags."""

    def likelihood(flagged: Floats, size: Ints) -> Floats:
        return np.add(xlogy(flagged, flagged / size), xlogy(size - flagged, 1 - flagged / size), dtype=float)

    flagged = sides.sum(beyond)
    each = likelihood(flagged, sides.sizes)
    return each[::2] + each[1::2] - likelihood(flagged[::2] + flagged[1::2], sides.sizes[::2] + sides.sizes[1::2])


def _inflation(rows: Rows, noise: Floats) -> Floats:
    ranks = rows.ranks(np.rint(noise))
    correlation = (rows.sum(ranks * rows.previous(ranks)) / np.maximum(rows.sum(ranks**2), 1e-9)).clip(0, 0.9)
    inflation: Floats = (1 + correlation) / (1 - correlation)
    return inflation


def _nearer(old: Floats, new: Floats) -> Floats:
    """The log likelihood ratio of two distances, under the kernel's tails."""
    ratio: Floats = 2 * (np.log1p(new**2 / 3) - np.log1p(old**2 / 3))
    return ratio


def _locate(rows: Rows, favours_old: Floats) -> Floats:
    likelihood = rows.cumsum(favours_old) - favours_old
    likelihood[rows.starts] = -np.inf
    return rows.shares(np.exp((likelihood - rows.spread(rows.max(likelihood))).clip(-50)))
