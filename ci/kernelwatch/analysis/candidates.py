"""Change points with what it takes to judge them: is the change large and certain enough to report?"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from kernelwatch.analysis.change_points import ChangePoints
from kernelwatch.analysis.clear_steps import local_steps
from kernelwatch.analysis.ragged import Flags, Floats, Ints, Rows, slices
from kernelwatch.analysis.step_fit import OBVIOUS

REPORTED_SHARE = 2 / 3
"""A step is reported from this share of the threshold, so that noise hides no step of the threshold's size."""
CONFIDENCE = 0.99
_EVIDENCE_TO_REPORT = 5.0
"""For a change of just the threshold's size."""
_LAG = 8


@dataclass(frozen=True)
class Candidates(ChangePoints):
    old: Floats
    """The level of the segment before."""
    points: Ints
    """The length of the segment after."""
    threshold: Floats

    @property
    def discount(self) -> Floats:
        return np.where(self.is_obvious, 1, self.inflation)

    @property
    def is_significant(self) -> Flags:
        """A noisy series also varies slowly, so a change that is small beside the noise needs more evidence."""
        size = np.abs(self.delta)
        weight = np.minimum(size / np.maximum(self.threshold, self.spread / 2), 1.5)
        is_proven = self.evidence / self.discount * weight >= _EVIDENCE_TO_REPORT
        needs_no_proof = self.is_clear | (self.is_known & (size > self.spread))
        return (size >= REPORTED_SHARE * self.threshold) & (is_proven | needs_no_proof)

    @property
    def continues(self) -> Flags:
        """Whether each moves the same series in the same direction as the one before."""
        same: Flags = (np.diff(self.series, prepend=-1) == 0) & (np.diff(np.sign(self.delta), prepend=0) == 0)
        return same


def candidates(
    values: Floats, series: Rows, thresholds: Floats, points: ChangePoints, segments: pd.DataFrame
) -> Candidates:
    start, stop, level = (segments[name].to_numpy() for name in ("start", "stop", "level"))
    after = np.searchsorted(start, points.point)
    found = Candidates(
        **vars(points), old=level[after - 1], points=(stop - start)[after], threshold=thresholds[points.series]
    )
    # A noisy era in its window can spoil a step's fit, so a clear step takes the middle one of three estimates.
    middle = np.median([found.delta, level[after] - found.old, local_steps(values, series, found.point)[1]], axis=0)
    is_spoilt = found.is_clear & (np.abs(found.delta - middle) > found.error)
    found = replace(found, delta=np.where(is_spoilt, middle, found.delta))

    inflation = np.maximum(found.inflation, _series_inflation(values, series, found))
    slope_evidence = found.slope_evidence / found.discount
    return replace(found, inflation=inflation, error=found.error * np.sqrt(inflation), slope_evidence=slope_evidence)


def margin(error: Floats, points: Ints) -> Floats:
    """The half-width of a change's confidence interval, from a fit to so many points."""
    half_width: Floats = error * stdtrit((points - 2).clip(1), (1 + CONFIDENCE) / 2)
    return half_width


def _series_inflation(values: Floats, series: Rows, found: ChangePoints) -> Floats:
    """The variance inflation of each change point's whole series, from how far its jumps grow with the lag.

    A window's residuals understate it, because the change points have absorbed the slowest part of the noise.
    """
    numbers, row = np.unique(found.series, return_inverse=True)
    rows, index = slices(series.starts[numbers], series.stops[numbers])
    # Clear steps are subtracted and outliers are capped, as neither is autocorrelation.
    clear = found.take(np.abs(found.delta) > OBVIOUS / 2 * found.jitter)
    noise = values[index] - np.cumsum(np.bincount(clear.point, clear.delta, len(values)))[index]
    near, far = rows.jumps(noise), rows.jumps(noise, _LAG)
    cap = rows.repeat(3 * rows.quantiles(near, 0.75)[0])
    near, far = (rows.sum(np.minimum(jumps, cap) ** 2) + 1e-12 for jumps in (near, far))
    # Independent noise gives a ratio of 1, within this allowance. The cube makes up for it and the steps.
    allowance = 1 + 4 / np.sqrt(rows.sizes)
    inflation: Floats = (far / near / allowance).clip(1) ** 3
    return inflation[row]
