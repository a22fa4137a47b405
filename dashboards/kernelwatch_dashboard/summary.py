"""A row for each series and each benchmark: all that the overview knows of them without loading their values."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelwatch.analysis.ragged import Flags, Ints
from kernelwatch.analysis.tracks import Tracks
from kernelwatch.results.history import History
from kernelwatch_dashboard.testbeds import MISSED, Testbeds

SPARK_LENGTH = 32
_LEAST_SPARK_SPAN = 0.2
"""As a share of the value, so that a steady series looks steady."""
_FEWEST_FOR_NOISE = 5


def summarise_series(history: History, testbeds: Testbeds, tracks: Tracks, levels: pd.DataFrame) -> pd.DataFrame:
    """`value` and `turn` are the latest usable result's. `noise` is half the latest noise band, as a share."""
    last = tracks.rows.stops - 1
    latest = levels.drop_duplicates("series", keep="last").set_index("series").reindex(tracks.ids)
    noise = ((latest["high"] - latest["low"]) / 2 / latest["level"].abs()).to_numpy()
    known = {
        "value": tracks.value[last],
        "turn": testbeds.turn[tracks.run[last]],
        "noise": np.where(tracks.rows.sizes >= _FEWEST_FOR_NOISE, noise, np.nan),
        "slowdown": np.expm1(tracks.slowdown),
        "higherIsBetter": tracks.worse < 0,
        "sparkLength": np.minimum(tracks.rows.sizes, SPARK_LENGTH),
    }
    table = pd.DataFrame(known, tracks.ids).reindex(history.series.index)
    table["higherIsBetter"] = table["higherIsBetter"].eq(True)
    return table.assign(testbed=testbeds.of_series).join(_health(history, testbeds))


def _health(history: History, testbeds: Testbeds) -> pd.DataFrame:
    """`ok`, `failing`, `stale`, `skipped` or `retired`; `since` is the first failure's place, or the last result's."""
    rows, status = testbeds.points, history.points["status"]
    run, places = history.points["run"].to_numpy(), history.runs["place"].to_numpy()

    def last_where(flags: Flags) -> Ints:
        """Before the row's start if it has none."""
        flagged = np.r_[-1, np.flatnonzero(flags)]
        return flagged[np.searchsorted(flagged, rows.stops) - 1]  # type: ignore[no-any-return]

    ok, faulty = (status == "ok").to_numpy(), status.isin(["failed", "invalid"]).to_numpy()
    last_ok, last_fault = last_where(ok), last_where(faulty)
    tried, failing = np.maximum(last_ok, last_fault), last_fault > last_ok
    faults = np.r_[np.flatnonzero(faulty), 0]
    first_fault = faults[np.searchsorted(faults[:-1], np.maximum(last_ok, rows.starts))]

    missed, retired = np.zeros(len(rows), bool), ~history.series["current"].to_numpy()
    for testbed in testbeds:
        commits, health = np.unique(testbed.places), testbeds.health(testbed)
        later = len(commits) - np.searchsorted(commits, places[run[tried[testbed.series]]], side="right")
        missed[testbed.series] = (later >= MISSED) | (health == "stale")
        retired[testbed.series] |= health == "retired"
    cases = {"retired": retired, "skipped": tried < rows.starts, "stale": missed, "failing": failing}
    health_of = np.select(list(cases.values()), list(cases), "ok")
    return pd.DataFrame(
        {"health": health_of, "since": places[run[np.where(health_of == "failing", first_fault, tried)]]}
    )


def sparklines(tracks: Tracks, count: int) -> NDArray[np.uint8]:
    """A row of heights for each of `count` series. Each is a median of three values, so one outlier does not show."""
    sizes, steps = tracks.rows.sizes[:, None], np.arange(SPARK_LENGTH)
    width = sizes / np.minimum(sizes, SPARK_LENGTH)
    first, last = (np.minimum(np.floor(width * (steps + end)).astype(int) - end, sizes - 1) for end in (0, 1))
    a, b, c = (tracks.value[tracks.rows.starts[:, None] + at] for at in (first, (first + last + 1) // 2, last))
    # Halves, so that no difference overflows.
    values = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)) / 2
    low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
    middle = (low + high) / 2
    span = np.maximum(high - low, _LEAST_SPARK_SPAN * np.abs(middle))
    heights = np.zeros((count, SPARK_LENGTH), np.uint8)
    heights[tracks.ids] = np.rint(255 * (0.5 + (values - middle) / np.where(span > 0, span, 1))).clip(0, 255)
    return heights


def summarise_benchmarks(history: History, controls: Sequence[str]) -> pd.DataFrame:
    """`contenderAxis` is the parameter that says who runs a case, or -1."""
    peers, rows = set(map(repr, controls)), []
    grids, units = history.series["param_values"].to_numpy(), history.series["unit"].to_numpy()
    for name, members in history.series.groupby("benchmark").indices.items():
        described = history.benchmarks.get(str(name))
        axes = list(described.param_names) if described else []
        values = [set(axis) for axis in zip(*set(grids[members]), strict=False)]
        compared = (at for at, axis in enumerate(values) if axis & peers and axis - peers)
        axis = next(compared, axes.index("contender") if "contender" in axes else -1)
        suite = str(name).partition(".")[0] if "." in str(name) else "ungrouped"
        rows.append((name, suite, units[members[0]], axes, axis))
    return pd.DataFrame(rows, columns=["name", "suite", "unit", "axes", "contenderAxis"])


def find_peers(history: History, benchmarks: pd.DataFrame, controls: Sequence[str]) -> Flags:
    """The series that are there to be compared with, and run none of the project's code."""
    peers = set(map(repr, controls))
    axes = history.series["benchmark"].map(benchmarks.set_index("name")["contenderAxis"]).tolist()
    pairs = zip(history.series["param_values"].tolist(), axes, strict=True)
    return np.array([0 <= axis < len(values) and values[axis] in peers for values, axis in pairs], bool)
