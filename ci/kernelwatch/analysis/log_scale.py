"""The scale on which changes are found: logarithms, or asinh for a series that reaches zero."""

import numpy as np

from kernelwatch.analysis.ragged import Floats, Ints, Rows, slices


def to_log_scale(values: Floats, series: Rows, group: Ints | None = None) -> tuple[Floats, Floats]:
    """The scaled values, and for each series the width of the linear part around zero. It is 0 for logarithms.

    Series with the same `group` get the same scale.
    """
    group = np.arange(len(series)) if group is None else group
    linear_widths = np.zeros(len(series))
    scaled = np.log(np.where(values > 0, values, 1))
    reaches_zero = np.isin(group, group[series.max(-values) >= 0])
    if reaches_zero.any():
        rows, index = slices(series.starts[reaches_zero], series.stops[reaches_zero])
        size, own = np.abs(values[index]), group[reaches_zero]
        log_sum, count = (
            np.bincount(own, rows.sum(one))[own] for one in (np.log(np.where(size > 0, size, 1)), size > 0)
        )
        linear_widths[reaches_zero] = (np.exp(log_sum / count.clip(1)) / 100).clip(1e-150, 1e150)
        scaled[index] = np.arcsinh(values[index].clip(-1e150, 1e150) / rows.repeat(linear_widths[reaches_zero]))
    return scaled, linear_widths


def from_log_scale(scaled: Floats, linear_widths: Floats) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        # Rounding must not turn a count of zero into a tiny one, which would have a ratio.
        near_zero = np.where(np.abs(scaled) > 1e-3, np.sinh(scaled), 0) * linear_widths
        return np.where(linear_widths > 0, near_zero, np.exp(scaled))
