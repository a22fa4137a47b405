"""Measures how well one step explains a window of a series.

No distribution is assumed for the noise. A kernel density estimate is made from the window's own points twice: as they
are, and with the step removed. The *evidence* for the step is the log likelihood ratio of the two. A real step moves
every mode of the noise equally, so removing it sharpens the density. Outliers and a streak on one mode do not.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.special import xlogy

from kernelwatch.analysis.ragged import Columns, Flags, Floats, Ints, Rows, slices

OBVIOUS = 4.0
"""Noise, however correlated, makes no step of this many times the jitter."""
_BINS = 256
"""Densities lie on a circular grid. It does no harm that an outlier wraps around."""
_BINS_PER_BANDWIDTH = 2
_SMOOTHING = 3.0
_DISTANCE = np.fft.fftfreq(_BINS, 1 / _BINS)
# Student's t with 3 degrees of freedom, so that no single point can weigh much.
_KERNEL = (1 + (_DISTANCE / _BINS_PER_BANDWIDTH) ** 2 / 3) ** -2 + 1e-3
_SPECTRUM = fft.rfft(_KERNEL).real.astype(np.float32)


@dataclass(frozen=True)
class NoiseScale(Columns):
    """Bounds taken from a whole series, as one window is too short to estimate them."""

    least_bandwidth: Floats
    least_jitter: Floats
    most_jitter: Floats
    large_gap: Floats
    """A gap of this size between consecutive points is a candidate change point by itself."""


@dataclass(frozen=True)
class StepFit(Columns):
    """Each array has an element for each window."""

    delta: Floats
    """The new level minus the old."""
    error: Floats
    """The standard error of `delta`."""
    evidence: Floats
    """The log likelihood ratio of the step to no change, if the points were independent."""
    inflation: Floats
    """The variance inflation from autocorrelation: so many points are worth one independent point."""
    slope_evidence: Floats
    """The log likelihood ratio of a linear slope to the step."""
    spread: Floats
    """The range of the middle 80% of the points about their two levels."""
    jitter: Floats
    """The 90th percentile of the jumps between consecutive points. Other steps in the window hardly affect it."""
    best_point: Floats
    """The likeliest first point of the new level."""

    @property
    def is_obvious(self) -> Flags:
        return np.abs(self.delta) > OBVIOUS * self.jitter


class Location(NamedTuple):
    """For each `point` of each window, the `probability` that the new level starts there."""

    windows: Rows
    point: Ints
    probability: Floats


def fit_steps(values: Floats, starts: Ints, points: Ints, stops: Ints, scale: NoiseScale) -> tuple[StepFit, Location]:
    """Fit a step at each of `points` to the window from its start to its stop. `scale` has an element for each."""
    rows, index = slices(starts, stops)
    old_count, new_count = points - starts, stops - points
    halves = Rows(np.column_stack([old_count, new_count]).ravel())
    is_new = index >= rows.repeat(points)
    (medians,) = halves.quantiles(values[index], 0.5)
    centred = values[index] - halves.repeat(medians)

    low, high = rows.quantiles(centred, 0.1, 0.9)
    # The small jumps are those within one mode.
    small_jump, median_jump, jitter = rows.quantiles(rows.jumps(centred), 0.25, 0.5, 0.9)
    jitter = jitter.clip(scale.least_jitter, np.maximum(scale.most_jitter, 2 * OBVIOUS * median_jump))
    bandwidth = np.maximum(_SMOOTHING * small_jump * rows.sizes**-0.2, scale.least_bandwidth)
    bin_width = np.maximum(bandwidth / _BINS_PER_BANDWIDTH, 2 * (high - low) / _BINS)
    # From here on, the points are measured in bins.
    centred /= rows.repeat(bin_width)
    offset = _best_offset(halves, centred)
    delta = medians[1::2] - medians[::2] + offset * bin_width
    residuals = centred - is_new * rows.repeat(offset)
    step = rows.repeat(delta / bin_width)
    # A larger step would wrap around the grid, and the two levels would meet again.
    grid_step = step.clip(-_BINS / 2, _BINS / 2)
    observed = residuals + is_new * grid_step

    density = _Density(rows, residuals)
    likelihood = density.log_likelihood()
    evidence = likelihood - _Density(rows, observed).log_likelihood()
    slope = ((index - rows.repeat(points) + 0.5) / rows.repeat(np.minimum(old_count, new_count)) + 0.5).clip(0, 1)
    slope_evidence = _Density(rows, observed - slope * grid_step).log_likelihood() - likelihood
    inflation = _inflation(rows, residuals)
    favours_old = (density.log_at(observed) - density.log_at(observed - grid_step)) / rows.repeat(inflation)

    # An obvious step is also judged by distance alone: one level may be far noisier, so that no density fits both.
    is_obvious = np.abs(delta) > OBVIOUS * jitter
    from_old = residuals + is_new * step
    past_halfway = from_old * np.sign(step) > np.abs(step) / 2
    evidence = np.where(is_obvious, np.maximum(evidence, _separation(halves, past_halfway)), evidence)
    unit = rows.repeat(np.maximum(jitter / 2, bandwidth) / bin_width)
    nearer_to_old = 2 * (np.log1p(((from_old - step) / unit) ** 2 / 3) - np.log1p((from_old / unit) ** 2 / 3))
    probability = _locate(rows, np.where(rows.repeat(is_obvious), nearer_to_old, favours_old))

    # For Gaussian noise the lower quartile of the jumps is 0.45 standard deviations.
    error = np.maximum(bin_width * density.point_error(), small_jump / 0.45) * np.sqrt(1 / old_count + 1 / new_count)
    # More points do not average coarse rounding away.
    error = np.where(small_jump == 0, np.maximum(error, (high - low) / 5), error)
    best_point = index[rows.first(rows.cumsum(probability) >= 0.5)].astype(float)
    fit = StepFit(delta, error, evidence, inflation, slope_evidence, high - low, jitter, best_point)
    return fit, Location(rows, index, probability)


class _Density:
    """A leave-one-out kernel density estimate for each row, up to a factor that depends only on the row's size."""

    def __init__(self, rows: Rows, points: Floats) -> None:
        self._rows, self._bins = rows, _bins(rows, points)
        self._table = fft.irfft(_histogram_spectra(rows, self._bins) * _SPECTRUM).ravel()

    def log_likelihood(self) -> Floats:
        return self._rows.sum(np.log(self._table[self._bins] - np.float32(_KERNEL[0])))

    def log_at(self, points: Floats) -> Floats:
        bins = _bins(self._rows, points)
        log_density: Floats = np.log(self._table[bins] - _KERNEL[(bins - self._bins) % _BINS])
        return log_density

    def point_error(self) -> Floats:
        """The sandwich estimate of the level's standard error from one point, in bins."""
        first = self._bins - self._bins % _BINS
        below, at, above = (np.log(self._table[first + (self._bins + by) % _BINS] - _KERNEL[by]) for by in (-1, 0, 1))
        squared_score = self._rows.sum((above - below) ** 2 / 4)
        curvature = self._rows.sum(2 * at - above - below)
        return np.sqrt(squared_score * self._rows.sizes) / np.maximum(curvature, squared_score + 1e-9)


def _bins(rows: Rows, points: Floats) -> Ints:
    return rows.row * _BINS + (np.rint(points).astype(np.int64) & (_BINS - 1))


def _histogram_spectra(rows: Rows, bins: Ints) -> NDArray[np.complex64]:
    counts = np.bincount(bins, minlength=len(rows) * _BINS).astype(np.float32)
    return fft.rfft(counts.reshape(-1, _BINS))


def _best_offset(halves: Rows, points: Floats) -> Floats:
    """The peak of the cross-correlation of each window's two halves. Their medians may lie on different modes."""
    spectra = _histogram_spectra(halves, _bins(halves, points)) * _SPECTRUM
    overlap = fft.irfft(spectra[1::2] * spectra[::2].conj())
    peak = overlap.argmax(axis=1)
    # A parabola through three bins refines the peak.
    below, at, above = (overlap[np.arange(len(peak)), (peak + by) % _BINS].astype(float) for by in (-1, 0, 1))
    offset: Floats = _DISTANCE[peak] + np.round((above - below) / np.maximum(4 * at - 2 * above - 2 * below, 1e-9), 3)
    return offset


def _separation(halves: Rows, flags: Flags) -> Floats:
    """The binomial log likelihood ratio that a window's two halves hold different shares of flags."""

    def likelihood(flagged: Floats, size: Ints) -> Floats:
        return np.add(xlogy(flagged, flagged / size), xlogy(size - flagged, 1 - flagged / size), dtype=float)

    flagged, sizes = halves.sum(flags), halves.sizes
    apart = likelihood(flagged, sizes)
    return apart[::2] + apart[1::2] - likelihood(flagged[::2] + flagged[1::2], sizes[::2] + sizes[1::2])


def _inflation(rows: Rows, residuals: Floats) -> Floats:
    """That of an AR(1) process with the residuals' rank autocorrelation."""
    ranks = rows.ranks(np.rint(residuals))
    correlation = (rows.sum(ranks * rows.previous(ranks)) / np.maximum(rows.sum(ranks**2), 1e-9)).clip(0, 0.9)
    inflation: Floats = (1 + correlation) / (1 - correlation)
    return inflation


def _locate(rows: Rows, favours_old: Floats) -> Floats:
    """From each point's log likelihood ratio of the old level to the new, the probability that the new starts there."""
    likelihood = rows.cumsum(favours_old) - favours_old
    likelihood[rows.starts] = -np.inf
    return rows.normalise(np.exp((likelihood - rows.repeat(rows.max(likelihood))).clip(-50)))
