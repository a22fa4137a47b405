"""Each suite's trend: the geometric mean of its series, chained from commit to commit.

Chaining lets series come and go, and a benchmark be rewritten, without a jump in the mean.
"""

from typing import Any

import numpy as np
import pandas as pd

from kernelwatch.analysis.ragged import Flags, Floats, Ints
from kernelwatch.analysis.tracks import Tracks
from kernelwatch.results.history import History

_MOST_SAMPLES = 150


def suite_trends(
    history: History, tracks: Tracks, changes: pd.DataFrame, suites: pd.Series, counted: Flags
) -> list[dict[str, Any]]:
    """For each `suite` and `machine`, and for all machines as "": logarithms of the cost, which start at 0.

    `measured` follows every value, and `found` only the changes that were found.
    """
    group, groups = pd.MultiIndex.from_arrays([suites, history.series["machine"]]).factorize()
    shape = len(groups), len(history.commits) + 1

    def totals(of_group: Ints, place: Ints, amounts: Floats) -> Floats:
        return np.bincount(of_group * shape[1] + place, amounts, shape[0] * shape[1]).reshape(shape)  # type: ignore[return-value]

    rows, own, weight = tracks.rows, group[tracks.ids], counted[tracks.ids].astype(float)
    first, last = tracks.place[rows.starts], tracks.place[rows.stops - 1]
    alive = np.cumsum(totals(own, first + 1, weight) - totals(own, last + 1, weight), axis=1)
    measured = totals(rows.spread(own), tracks.place, _steps(tracks) * rows.spread(tracks.worse * weight))
    real = changes[(changes["source"] != "benchmark") & changes["cost"].notna()]
    series = real["series"].to_numpy()
    found = totals(group[series], real["place"].to_numpy(), np.log(real["cost"].to_numpy(float)) * counted[series])

    keys = pd.DataFrame(list(groups), columns=["suite", "machine"])
    members: dict[Any, Any] = {key: [at] for at, key in enumerate(groups)}
    members |= {(suite, ""): at for suite, at in keys.groupby("suite").indices.items()}
    return [
        {"suite": suite, "machine": machine} | _chained(alive[at].sum(0), measured[at].sum(0), found[at].sum(0))
        for (suite, machine), at in members.items()
    ]


def _steps(tracks: Tracks) -> Floats:
    """The logarithm of each value over the one before it; 0 where the two cannot be compared."""
    with np.errstate(all="ignore"):
        steps = np.diff(np.log(tracks.value), prepend=0)
    old, new = tracks.version[:-1], tracks.version[1:]
    steps[1:][(old != new) & (old >= 0) & (new >= 0)] = 0
    steps[tracks.rows.starts] = 0
    steps[~np.isfinite(steps)] = 0
    return steps


def _chained(alive: Floats, measured: Floats, found: Floats) -> dict[str, Any]:
    lived = np.flatnonzero(alive)
    first, last = (lived[0] - 1, lived[-1]) if len(lived) else (0, 0)
    places = np.linspace(first, last, min(last - first + 1, _MOST_SAMPLES)).round().astype(int)
    sums = {"measured": measured, "found": found}
    lines = {name: np.cumsum(one / np.maximum(alive, 1))[places].astype(np.float32) for name, one in sums.items()}
    return {"first": int(first), "last": int(last)} | lines
