"""Tells slopes from steps, and measures the drifts that the slopes make."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kernelwatch.analysis.candidates import Candidates, margin
from kernelwatch.analysis.change_points import segment_edges
from kernelwatch.analysis.ragged import Flags, Floats, Ints, Rows
from kernelwatch.analysis.ramps import CLEAR_DEVIATIONS, fit_ramps

_SLOPE_EVIDENCE = 2.0
"""The log likelihood by which a slope must beat a step."""
_STEP_EVIDENCE_ON_SLOPE = 5.0
"""The log likelihood by which a step must beat a slope, if its neighbours form one."""
_RAMP_EVIDENCE = 5.0
_SHORTEST_STRETCH = 12


def lies_on_slope(values: Floats, series: Rows, found: Candidates) -> Flags:
    """A slope shows as a run of change points in one direction. In doubt, a lone change point is a step."""
    runs = Rows.split_at(~found.continues)
    in_slope = runs.repeat((runs.sizes > 2) & (runs.max(found.slope_evidence) > -_SLOPE_EVIDENCE / 2))
    is_fixed = found.is_known | found.is_clear
    on_slope = (found.slope_evidence > np.where(in_slope, -_STEP_EVIDENCE_ON_SLOPE, _SLOPE_EVIDENCE)) & ~is_fixed

    # Each fit above saw one change point. Where that leaves steps in doubt, a ramp is fitted to the whole run.
    in_doubt = ~found.is_known & (found.slope_evidence > -2 * _STEP_EVIDENCE_ON_SLOPE)
    runs, first, last = _runs(found, in_doubt)
    has_step = runs.max((found.is_significant & ~on_slope)[in_doubt])
    starts, stops = _between(segment_edges(series, found.point), first[has_step], last[has_step])
    is_ramp = np.zeros(len(runs), bool)
    ramps = fit_ramps(values, starts, stops, found.point)
    is_ramp[has_step] = ramps.is_clear & (ramps.advantage > _RAMP_EVIDENCE)
    on_slope[in_doubt] |= runs.repeat(is_ramp)
    return on_slope


def without_slope(found: Candidates, may_drift: Flags) -> Candidates:
    """A step on a slope looks larger than it is. Subtract the slope of its two neighbours, if they agree."""
    length = (found.stop - found.start) / 2
    slopes = np.where(may_drift, found.delta / length, 0)
    is_inner = np.diff(found.series, prepend=-1, append=-1) == 0
    left, right = np.roll(slopes, 1) * is_inner[:-1], np.roll(slopes, -1) * is_inner[1:]
    slope = np.where(left * right > 0, (left + right) / 2, 0)
    slope[np.abs(slope * length) >= np.abs(found.delta) * 2 / 3] = 0
    return replace(
        found,
        old=found.old + slope * (found.point - found.start) / 2,
        delta=found.delta - slope * length,
        error=np.hypot(found.error, slope * length / 4),
    )


def find_drifts(
    values: Floats, series: Rows, thresholds: Floats, found: Candidates, may_drift: Flags, steps: Ints
) -> pd.DataFrame:
    """Rows of `Detection.changes`: the runs of change points that add up to the threshold, and the clear slopes.

    Each has the `start` and `stop` of the window that its ramp was fitted to.
    """
    parts, (runs, first, last) = found.take(may_drift), _runs(found, may_drift)
    totals = replace(parts.take(runs.starts), delta=runs.sum(parts.delta), evidence=runs.sum(parts.evidence))
    is_proven = totals.is_significant & (np.abs(totals.delta) >= totals.threshold)
    first, last, inflation = first[is_proven], last[is_proven], totals.inflation[is_proven]
    # The change points lie inside the slope, which goes on beyond them as far as the next change at most.
    starts, stops = _between(segment_edges(series, np.r_[steps, first, last]), first, last)
    overlaps = np.flatnonzero(starts[1:] < stops[:-1])
    starts[overlaps + 1] = stops[overlaps] = (starts[overlaps + 1] + stops[overlaps] + 1) // 2

    # A slope makes its series look autocorrelated, which can cost it all its change points.
    other_starts, other_stops = _moving_stretches(values, series, thresholds, steps, first)
    starts, stops = np.r_[starts, other_starts], np.r_[stops, other_stops]
    ramps = fit_ramps(values, starts, stops, found.point)
    size, is_proven = np.abs(ramps.delta), np.arange(len(starts)) < len(first)
    error = ramps.error * np.sqrt(np.r_[inflation, np.ones(len(other_starts))])
    columns = {"point": ramps.end, "points": stops - ramps.end, "old": ramps.old, "delta": ramps.delta}
    table = pd.DataFrame(columns).assign(earliest=ramps.before + 1, latest=ramps.end, is_step=False)
    table["margin"] = np.minimum(margin(error, stops - starts), size / 2)
    is_reported = (is_proven | ramps.is_clear) & (size >= thresholds[series.row_of(starts)])
    return table.assign(start=starts, stop=stops)[is_reported]


def beside_drifts(steps: pd.DataFrame, drifts: pd.DataFrame, levels: Floats) -> pd.DataFrame:
    """A step at either end of a drift runs between the `levels` just around it, not between those of whole segments."""
    point = steps["point"].to_numpy()
    is_beside = np.isin(point, drifts["start"]) | np.isin(point, drifts["stop"])
    old, delta = levels[point - 1], levels[point] - levels[point - 1]
    is_beside &= delta * steps["delta"].to_numpy() > 0
    return steps.assign(old=np.where(is_beside, old, steps["old"]), delta=np.where(is_beside, delta, steps["delta"]))


def fitted_levels(segments: pd.DataFrame, drifts: pd.DataFrame) -> Floats:
    """For each point, the level of its segment, or else of the ramp that it lies on."""
    levels: Floats = segments["level"].to_numpy().repeat(segments["stop"] - segments["start"])
    drift: Any
    for drift in drifts.itertuples():
        ends = [drift.earliest - 1, drift.point], [drift.old, drift.old + drift.delta]
        levels[drift.start : drift.stop] = np.interp(np.arange(drift.start, drift.stop), *ends)
    return levels


def _runs(found: Candidates, which: Flags) -> tuple[Rows, Ints, Ints]:
    """The runs of chosen change points in one direction, and the first and the last point of each."""
    runs = Rows.split_at(~(found.continues & np.roll(which, 1))[which])
    return runs, found.point[which][runs.starts], found.point[which][runs.stops - 1]


def _between(edges: Ints, first: Ints, last: Ints) -> tuple[Ints, Ints]:
    """The edge before each first point, and the edge after each last one."""
    return edges[np.searchsorted(edges, first) - 1], edges[np.searchsorted(edges, last) + 1]


def _moving_stretches(values: Floats, series: Rows, thresholds: Floats, steps: Ints, drifts: Ints) -> tuple[Ints, Ints]:
    """The stretches between steps that hold none of the `drifts`, and yet end far from where they start."""
    edges = segment_edges(series, steps)
    stretches = Rows(np.diff(edges))
    start, end = (
        np.median(values.take(at[:, None] + np.arange(5), mode="clip"), axis=1) for at in (edges[:-1], edges[1:] - 5)
    )
    (usual_jump,) = stretches.quantiles(stretches.jumps(values), 0.5)
    least = np.maximum(thresholds[series.row_of(edges[:-1])], CLEAR_DEVIATIONS * usual_jump) * 2 / 3
    moves = (np.abs(end - start) > least) & (stretches.sizes >= _SHORTEST_STRETCH)
    moves[stretches.row_of(drifts)] = False
    return edges[:-1][moves], edges[1:][moves]
