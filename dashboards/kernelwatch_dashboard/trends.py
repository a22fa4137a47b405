"""Each suite's trend: the geometric mean of its series, as a chained index.

From each commit to the next, the index moves by the mean ratio of the series that exist at both. So it does not jump
when a series is added, removed or rewritten.
"""

from typing import Any

import numpy as np
import pandas as pd

from kernelwatch.analysis.observations import Observations
from kernelwatch.analysis.ragged import Floats, Ints
from kernelwatch_dashboard.data import DashboardData

_MOST_SAMPLES = 150


def suite_trends(data: DashboardData) -> list[dict[str, Any]]:
    """For each `suite` and `machine`, and for all machines as "": two lines of the log of the cost, which start at 0.

    The line `measured` follows every value, and `found` only the reported changes. Controls are left out.
    """
    observations, changes = data.findings.observations, data.findings.changes
    suites = data.benchmarks["suite"].to_numpy()[data.series["benchmark"]]
    group_of, groups = pd.MultiIndex.from_arrays([suites, data.history.series["machine"]]).factorize()
    weight_of = np.where(data.series["isControl"], 0.0, 1.0)
    width = len(data.history.commits) + 1

    def totals(group: Ints, commit_index: Ints, amounts: Floats) -> Floats:
        """A row for each group, and a column for each commit."""
        sums = np.bincount(group * width + commit_index, amounts, len(groups) * width)
        return sums.reshape(len(groups), width).astype(float)

    rows, commit_index = observations.rows, observations.commit_index
    group, weight = group_of[observations.series], weight_of[observations.series]
    started, stopped = (totals(group, commit_index[ends] + 1, weight) for ends in (rows.starts, rows.stops - 1))
    active = np.cumsum(started - stopped, axis=1)
    log_costs = _log_ratios(observations) * rows.repeat(observations.worse_sign * weight)
    measured = totals(rows.repeat(group), commit_index, log_costs)
    changes = changes[(changes["source"] != "benchmark") & changes["cost"].notna()]
    series, changed_at, cost = (changes[name].to_numpy() for name in ("series", "commit_index", "cost"))
    found = totals(group_of[series], changed_at, np.log(cost) * weight_of[series])

    members: dict[Any, Any] = {key: [at] for at, key in enumerate(groups)}
    for suite in sorted(set(suites)):
        members[suite, ""] = [at for at, key in enumerate(groups) if key[0] == suite]
    return [
        {"suite": suite, "machine": machine} | _chained(active[at].sum(0), measured[at].sum(0), found[at].sum(0))
        for (suite, machine), at in members.items()
    ]


def _log_ratios(observations: Observations) -> Floats:
    """Of each value to the one before it; 0 where the two cannot be compared."""
    with np.errstate(all="ignore"):
        log_ratios = np.diff(np.log(observations.value), prepend=0)
    log_ratios[1:][observations.new_version(slice(-1), slice(1, None))] = 0
    log_ratios[observations.rows.starts] = 0
    log_ratios[~np.isfinite(log_ratios)] = 0
    return log_ratios


def _chained(active: Floats, measured: Floats, found: Floats) -> dict[str, Any]:
    with_series = np.flatnonzero(active)
    first, last = (with_series[0] - 1, with_series[-1]) if len(with_series) else (0, 0)
    samples = np.linspace(first, last, min(last - first + 1, _MOST_SAMPLES)).round().astype(int)
    measured, found = (np.cumsum(sums / np.maximum(active, 1))[samples] for sums in (measured, found))
    return {
        "first": int(first),
        "last": int(last),
        "measured": measured.astype(np.float32),
        "found": found.astype(np.float32),
    }
