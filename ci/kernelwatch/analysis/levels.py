"""The levels that the changes divide a series into. They judge any two of its results, as the history judges them."""

import numpy as np
import pandas as pd

from kernelwatch.analysis.candidates import REPORTED_SHARE
from kernelwatch.analysis.detect import Detection
from kernelwatch.analysis.log_scale import from_log_scale
from kernelwatch.analysis.observations import Observations
from kernelwatch.analysis.ragged import Floats, Ints, Rows

_GAP = 0.01
"""The share of a change that lies between the ranges of its two levels."""


def find_levels(
    values: Floats, detected: pd.DataFrame, detection: Detection, observations: Observations, linear_widths: Floats
) -> pd.DataFrame:
    """`Findings.levels`, from the changes `detected` within each series."""
    rows, tolerance = observations.rows, REPORTED_SHARE * observations.threshold
    steps = _as_steps(detected, tolerance)
    start = np.union1d(rows.starts, steps["point"])
    stop, row = np.r_[start[1:], len(values)][: len(start)], rows.row_of(start)
    floor, ceiling = _unchanged_ranges(detection.segments, rows, tolerance)[:, row]

    # A level is known from the change that starts it and from the one that ends it.
    after = np.searchsorted(start, steps["point"])
    old, delta = steps["old"].to_numpy(), steps["delta"].to_numpy()
    half_width = np.maximum(tolerance[row[after]], steps["margin"].to_numpy()) / 2
    floor[after], ceiling[after], floor[after - 1], ceiling[after - 1] = np.inf, -np.inf, np.inf, -np.inf
    for at, level in (after - 1, old), (after, old + delta):
        floor[at], ceiling[at] = np.minimum(floor[at], level - half_width), np.maximum(ceiling[at], level + half_width)
    # However small or uncertain a reported step is, its two levels differ.
    is_step = steps["is_step"].to_numpy(bool)
    middle, gap = (old + delta / 2)[is_step], _GAP * np.abs(delta)[is_step] / 2
    upper, lower = (np.where(sign * delta > 0, after, after - 1)[is_step] for sign in (1, -1))
    np.maximum.at(floor, upper, middle + gap)
    np.minimum.at(ceiling, lower, middle - gap)
    lasting = ~np.isin(start, steps["point"][steps["is_tip"]])
    levels = pd.DataFrame({"start": start, "stop": stop, "lasting": lasting})
    levels = levels.assign(floor=np.minimum(floor, ceiling), ceiling=np.maximum(floor, ceiling))

    point, distance = (detection.outliers[name].to_numpy() for name in ("point", "distance"))
    outliers = pd.DataFrame({"start": point, "stop": point + 1, "lasting": False})
    outliers = outliers.assign(floor=values[point] - distance / 4, ceiling=values[point] + distance / 4)
    table = pd.concat([levels, outliers[lasting[np.searchsorted(start, point, "right") - 1]]])
    # With too few results, only a jump far outside their noise says anything.
    row = rows.row_of(table["start"].to_numpy())
    can_tell = ~observations.too_few[row] | np.isin(row, rows.row_of(steps["point"].to_numpy()))
    return _in_history_terms(table[can_tell], row[can_tell], observations, linear_widths)


def _as_steps(detected: pd.DataFrame, tolerance: Floats) -> pd.DataFrame:
    """With each drift cut into steps that are too small to tell two neighbouring results apart."""
    size = detected["delta"].abs() / tolerance[detected["row"]]
    length = detected["point"] - detected["earliest"] + 1
    pieces = Rows(np.where(detected["is_step"], 1, np.minimum(np.ceil(2 * size), length)).astype(np.int64))
    steps = detected.iloc[pieces.row]
    count, later = pieces.repeat(pieces.sizes), pieces.repeat(pieces.sizes) - 1 - pieces.column
    point = steps["point"] - later * pieces.repeat(length.to_numpy()) // count
    delta = steps["delta"] / count
    return steps.assign(point=point, old=steps["old"] + delta * pieces.column, delta=delta).drop_duplicates("point")


def _unchanged_ranges(segments: pd.DataFrame, rows: Rows, tolerance: Floats) -> Floats:
    """The floor and the ceiling of each series, if it has no changes."""
    own = Rows.of_equal(rows.row_of(segments["start"].to_numpy()))
    level, band = segments["level"].to_numpy(), (segments["high"] - segments["low"]).to_numpy()
    half_width = np.maximum(tolerance / 2, own.max(band) / np.sqrt(rows.sizes))
    return np.array([-own.max(-level) - half_width, own.max(level) + half_width])


def _in_history_terms(table: pd.DataFrame, row: Ints, observations: Observations, widths: Floats) -> pd.DataFrame:
    columns = {
        "series": observations.series[row],
        "first": observations.commit_index[table["start"]],
        "last": observations.commit_index[table["stop"] - 1],
        **{name: from_log_scale(table[name].to_numpy(), widths[row]) for name in ("floor", "ceiling")},
        "lasting": table["lasting"].to_numpy(bool),
    }
    return pd.DataFrame(columns).sort_values(["series", "first"], kind="stable", ignore_index=True)
