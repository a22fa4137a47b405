"""Which moves of a series are worth telling, as steps or as drift. docs/history.md gives the method and its figures."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from kernelwatch.analysis.evidence import STARK, Gauge
from kernelwatch.analysis.memo import Columns, remembered
from kernelwatch.analysis.ragged import Flags, Floats, Ints, Rows, windows
from kernelwatch.analysis.steps import REACH, edges, find_cuts, gauge_series, weigh_cuts

LEAST = 2 / 3
"""The share of the slowdown to catch from which a move is reported."""
_CONFIDENCE = 0.99
_WEIGHT = 5.0
"""The evidence that a move of just the slowdown to catch needs."""
_RAMP = 2.0
"""The log likelihood by which a ramp must beat a step."""
_STEP_IN_A_FLIGHT = 5.0
_LAG = 8
_SUDDEN = 12.0
"""In lower quartiles of a series' jumps. Under Gaussian noise that is about 4 standard deviations of a jump."""
_BATCH = 1 << 18
"""About as many points at a time: few enough for the processor's cache, and enough to keep threads busy."""
_MOST_THREADS = 4


@dataclass(frozen=True)
class Shifts:
    """Points are named by their index among all the series' points, and sizes are on the scale of `to_scale`."""

    moves: pd.DataFrame
    """What is worth telling, in order: `kind`, `cut`, `earliest`, `latest`, `old`, `shift`, `margin` and `points`."""
    suspects: pd.DataFrame
    """For each step, by its `move` (its cut), the `point`s where it may have come, each with its `chance`."""
    levels: pd.DataFrame
    """`start`, `stop` (one past the end), the median `level`, and the `low` and `high` that hold 90% of the points."""


def to_scale(values: Floats, series: Rows) -> tuple[Floats, Floats]:
    """Logarithms, and each series' knee: one that reaches zero is instead linear up to there. Others have none, 0."""
    knees = np.zeros(len(series))
    scaled = np.log(np.where(values > 0, values, 1))
    if (signed := series.max(-values) >= 0).any():
        rows, index = windows(series.starts[signed], series.stops[signed])
        size = np.abs(values[index])
        typical = np.exp(rows.sum(np.log(np.where(size > 0, size, 1))) / rows.sum(size > 0).clip(1))
        knees[signed] = (typical / 100).clip(1e-150, 1e150)
        scaled[index] = np.arcsinh((values[index].clip(-1e150, 1e150)) / rows.spread(knees[signed]))
    return scaled, knees


def from_scale(scaled: Floats, knees: Floats) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        # Rounding must not turn a count of zero into a tiny one, which would have a ratio.
        return np.where(knees > 0, np.sinh(scaled) * knees * (np.abs(scaled) > 1e-3), np.exp(scaled))


def sudden_jumps(values: Floats, series: Rows, slowdowns: Floats) -> Ints:
    """Recent points that lie far from the one before. Each is an outlier or a step; the values cannot tell yet."""
    rows, index = windows(np.maximum(series.starts, series.stops - REACH), series.stops)
    jumps = np.abs(values[index] - rows.previous(values[index]))
    bar = np.maximum(_SUDDEN * rows.quantiles(jumps, 0.25)[0], 2 * slowdowns)
    return index[(jumps > rows.spread(bar)) & (rows.column > 0)]


def find_shifts(values: Floats, series: Rows, slowdowns: Floats, pinned: Ints) -> Shifts:
    """`slowdowns` are those to catch, as logarithms. `pinned` are points where something is known to change."""

    def search(first: int, last: int) -> list[Columns]:
        start, stop = bounds[first], bounds[last]
        pins = pinned[(pinned >= start) & (pinned < stop)] - start
        batch = remembered(_find_in_batch, values[start:stop], series.sizes[first:last], slowdowns[first:last], pins)
        return [_moved(table, start) for table in batch]

    bounds = np.r_[0, series.stops]
    # A power of two of series, so that a batch keeps its members while they or others grow.
    count = 1 << max(_BATCH * len(series) // max(len(values), 1), 1).bit_length() - 1
    firsts = range(0, max(len(series), 1), count)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        batches = list(pool.map(search, firsts, [*firsts[1:], len(series)]))
    return Shifts(*map(_joined, zip(*batches, strict=True)))


def _moved(table: Columns, by: int) -> Columns:
    points = ("cut", "earliest", "latest", "move", "point", "start", "stop")
    return {name: column + by if name in points else column for name, column in table.items()}


def _joined(tables: Sequence[Columns]) -> pd.DataFrame:
    return pd.DataFrame({name: np.concatenate([table[name] for table in tables]) for name in tables[0]})


def _find_in_batch(values: Floats, sizes: Ints, slowdowns: Floats, pinned: Ints) -> list[Columns]:
    series = Rows(sizes)
    gauge = gauge_series(values, series, slowdowns)
    table = find_cuts(values, series, gauge, pinned)
    cuts = {str(name): column.to_numpy() for name, column in table.items()}
    every = edges(series, cuts["cut"])
    low, level, high = Rows(np.diff(every)).quantiles(values, 0.05, 0.5, 0.95)
    new_level = np.searchsorted(every, cuts["cut"])
    cuts |= {"old": level[new_level - 1], "points": np.diff(every)[new_level], "slowdown": slowdowns[cuts["series"]]}

    wander = _wander(values, series, cuts)
    cuts["gradual"] = cuts["gradual"] / _discount(cuts)
    cuts["inflation"] = np.maximum(cuts["inflation"], wander)
    cuts["error"] = cuts["error"] * np.sqrt(cuts["inflation"])

    is_step = _stands_out(cuts) & ~_gradual(cuts)
    is_stair = ~is_step & ~cuts["pinned"]
    steps = {name: column[is_step] for name, column in (cuts | _without_slope(cuts, is_stair)).items()}
    suspects = _suspects(values, series, gauge, steps)
    of_step = Rows.of_equal(suspects["move"])
    steps |= {"earliest": suspects["point"][of_step.starts], "latest": suspects["point"][of_step.stops - 1]}
    drifts = _drifts(cuts, is_stair)

    both = {name: np.concatenate([steps[name], column]) for name, column in drifts.items()}
    both["kind"] = np.repeat(["step", "drift"], [len(steps["cut"]), len(drifts["cut"])])
    both["margin"] = both["error"] * stdtrit((both["stop"] - both["start"] - 2).clip(1), (1 + _CONFIDENCE) / 2)
    order = np.argsort(both["cut"], kind="stable")
    names = ("kind", "cut", "earliest", "latest", "old", "shift", "margin", "points")
    levels = {"start": every[:-1], "stop": every[1:], "level": level, "low": low, "high": high}
    return [
        {name: both[name][order] for name in names},
        suspects,
        levels,
    ]


def _wander(values: Floats, series: Rows, cuts: Columns) -> Floats:
    """The inflation that each cut's whole series shows: correlated points lie nearer to the next than to later ones.

    The residuals understate it, as the cuts have taken up the slowest part of the noise.
    """
    owners, owner = np.unique(cuts["series"], return_inverse=True)
    rows, index = windows(series.starts[owners], series.stops[owners])
    # Neither plain steps nor outliers are wander.
    plain = np.abs(cuts["shift"]) > STARK / 2 * cuts["jitter"]
    noise = values[index] - np.cumsum(np.bincount(cuts["cut"][plain], cuts["shift"][plain], len(values)))[index]
    near, far = rows.jumps(noise), rows.jumps(noise, _LAG)
    cap = rows.spread(3 * rows.quantiles(near, 0.75)[0])
    near, far = (rows.sum(np.minimum(jumps, cap) ** 2) + 1e-12 for jumps in (near, far))
    # Independent noise gives 1, within the margin. The cube more than restores what cuts and margin take.
    wander: Floats = (far / near / (1 + 4 / np.sqrt(rows.sizes))).clip(1) ** 3
    return wander[owner]


def _stands_out(cuts: Columns) -> Flags:
    """Real levels wander, the more so the noisier they are. So a move small beside the noise needs more proof."""
    size = np.abs(cuts["shift"])
    evidence = cuts["evidence"] / _discount(cuts)
    weight = evidence * np.minimum(size / np.maximum(cuts["slowdown"], cuts["spread"] / 2), 1.5)
    stands: Flags = (size >= LEAST * cuts["slowdown"]) & (
        (weight >= _WEIGHT) | (cuts["pinned"] & (size > cuts["spread"]))
    )
    return stands


def _discount(cuts: Columns) -> Floats:
    return np.where(np.abs(cuts["shift"]) > STARK * cuts["jitter"], 1, cuts["inflation"])


def _gradual(cuts: Columns) -> Flags:
    """A slope is cut into stairs. A doubtful cut is taken for a step alone, and for a stair in a flight of them."""
    ramp = cuts["gradual"]
    runs = Rows.starting_at(np.flatnonzero(~_continues(cuts)), len(ramp))
    flight = runs.spread((runs.sizes > 2) & (runs.max(ramp) > -_RAMP / 2))
    gradual: Flags = (ramp > np.where(flight, -_STEP_IN_A_FLIGHT, _RAMP)) & ~cuts["pinned"]
    return gradual


def _continues(cuts: Columns) -> Flags:
    """Whether each cut moves the same series the same way as the one before."""
    same: Flags = (np.diff(cuts["series"], prepend=-1) == 0) & (np.diff(np.sign(cuts["shift"]), prepend=0) == 0)
    return same


def _without_slope(cuts: Columns, stair: Flags) -> Columns:
    """Between two stairs of one slope, a step's levels lie further apart than the step alone would put them."""
    lengths = (cuts["stop"] - cuts["start"]) / 2
    slopes = np.where(stair, cuts["shift"] / lengths, 0)
    left, right = (np.roll(slopes, by) * (np.roll(cuts["series"], by) == cuts["series"]) for by in (1, -1))
    slope = np.where(left * right > 0, (left + right) / 2, 0)
    slope *= np.abs(slope * lengths) < np.abs(cuts["shift"]) * 2 / 3
    return {
        "old": cuts["old"] + slope * (cuts["cut"] - cuts["start"]) / 2,
        "shift": cuts["shift"] - slope * lengths,
        "error": np.hypot(cuts["error"], slope * lengths / 4),
    }


def _suspects(values: Floats, series: Rows, gauge: Gauge, steps: Columns) -> Columns:
    cut = steps["cut"]
    if not len(cut):
        return {"move": cut, "point": cut, "chance": np.empty(0)}
    weighed = weigh_cuts(values, series, gauge, np.column_stack([steps["start"], cut, steps["stop"]]))
    rows, move = weighed.rows, weighed.rows.spread(cut)
    chance = np.where(rows.spread(steps["pinned"]), weighed.index == move, weighed.chance)
    passed, tail = rows.cumsum(chance), (1 - _CONFIDENCE) / 2
    suspect = ((passed > tail) & (passed - chance < 1 - tail)) | (weighed.index == move)
    return {"move": move[suspect], "point": weighed.index[suspect], "chance": chance[suspect]}


def _drifts(cuts: Columns, stair: Flags) -> Columns:
    """Runs of stairs that go one way, and add up to the slowdown to catch."""
    follows = _continues(cuts) & np.roll(stair, 1)
    stairs = {name: column[stair] for name, column in cuts.items()}
    runs = Rows.starting_at(np.flatnonzero(~follows[stair]), int(stair.sum()))
    first, last = runs.starts, runs.stops - 1
    # The slope is taken to go on for half a stair beyond the outer cuts.
    half = np.minimum(stairs["cut"] - stairs["start"], stairs["stop"] - stairs["cut"]) // 2
    drifts = {
        name: stairs[name][first] for name in ("start", "old", "slowdown", "spread", "jitter", "inflation", "pinned")
    }
    drifts |= {name: runs.sum(stairs[name]) for name in ("shift", "evidence")}
    drifts |= {"earliest": (stairs["cut"] - half)[first], "latest": (stairs["cut"] + half)[last]}
    drifts |= {"cut": drifts["latest"], "stop": stairs["stop"][last], "points": (stairs["points"] - half)[last]}
    drifts["error"] = np.sqrt(runs.sum(stairs["error"] ** 2))
    told = _stands_out(drifts) & (np.abs(drifts["shift"]) >= drifts["slowdown"])
    return {name: column[told] for name, column in drifts.items()}
