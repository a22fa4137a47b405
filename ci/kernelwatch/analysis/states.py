"""What became of each slowdown: whether it was undone, or accepted."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kernelwatch.analysis.ragged import Floats, Ints
from kernelwatch.results.accepted import Acceptance, place_acceptances
from kernelwatch.results.history import History

_BOUNDLESS = 1e3
"""Stands for the logarithm of a change to or from zero."""
_PAYS_FOR = {
    "code": ("code", "toolchain", "driver"),
    "toolchain": ("toolchain", "driver"),
    "driver": ("driver", "machine"),
    "machine": ("driver", "machine"),
    "benchmark": (),
}
"""Code can work around an upgrade. But a faster machine mends no software, nor does a rewritten benchmark."""


def with_states(
    changes: pd.DataFrame, slack: Floats, lineage: Ints, history: History, accepted: Sequence[Acceptance]
) -> pd.DataFrame:
    """Adds `state` and `accepted_reason`. A loss of less than its `slack`, a logarithm, counts as undone."""
    slower = (changes["direction"] == "slower").to_numpy()
    costs = np.where(changes["cost"].isna(), np.where(slower, _BOUNDLESS, -_BOUNDLESS), np.log(changes["cost"]))
    reasons = _accepted_reasons(changes, costs, history, accepted)
    left = _unpaid(changes, costs, slack, lineage)
    states = {
        "redefined": (changes["source"] == "benchmark").to_numpy(),
        "improved": ~slower,
        "recovered": left == 0,
        "accepted": reasons != "",
        "retired": ~history.series["current"].to_numpy()[changes["series"]],
    }
    state = np.select(list(states.values()), list(states), "open")
    remarks = changes["reason"].to_numpy(object, copy=True)
    for at in np.flatnonzero((state == "open") & (left < costs - slack) & (costs < _BOUNDLESS)):
        remarks[at] = "; ".join(filter(None, [remarks[at], f"partly recovered, {math.expm1(left[at]):.1%} remains"]))
    told = pd.DataFrame({"reason": remarks, "state": state, "accepted_reason": reasons}, changes.index, dtype=str)
    return changes.drop(columns="reason").join(told)


def _unpaid(changes: pd.DataFrame, costs: Floats, slack: Floats, lineage: Ints) -> Floats:
    """What later gains leave of each loss. A gain undoes a loss of its own size, or else the latest first."""
    left, sources = costs.clip(0), changes["source"].tolist()
    debts: dict[int, list[int]] = {}
    for at in np.argsort(changes["place"].to_numpy(), kind="stable").tolist():
        losses, gain = debts.setdefault(lineage[at], []), -costs[at]
        if gain < 0:
            losses.append(at)
            continue
        owed = [loss for loss in reversed(losses) if left[loss] and sources[loss] in _PAYS_FOR[sources[at]]]
        owed.sort(key=lambda loss: (abs(left[loss] - gain) > slack[loss], sources[loss] != sources[at]))
        for loss in owed:
            paid = min(gain, left[loss])
            gain, left[loss] = gain - paid, left[loss] - paid
            if paid and left[loss] < min(slack[loss], costs[loss] / 2):
                left[loss] = 0
    return left


def _accepted_reasons(
    changes: pd.DataFrame, costs: Floats, history: History, accepted: Sequence[Acceptance]
) -> np.ndarray[Any, np.dtype[np.object_]]:
    """An acceptance is spent, in each series, on the slowdowns nearest to its commits, until its limit is reached."""
    reasons = np.full(len(changes), "", object)
    if not accepted:
        return reasons
    series, before, place = (changes[name].to_numpy() for name in ("series", "before", "place"))
    earliest, latest = changes["earliest"].to_numpy(), changes["latest"].to_numpy()
    by_name = changes.groupby(history.series["name"].to_numpy()[series]).indices
    for one, first, last in place_acceptances(accepted, history):
        near = np.asarray(by_name.get(one.benchmark, []), np.int64)
        near = near[(costs[near] > 0) & (latest[near] >= first) & (earliest[near] <= last) & (reasons[near] == "")]
        distance = np.maximum(before[near] + 1 - last, 0) + np.maximum(first - place[near], 0)
        spent: dict[int, float] = {}
        for at in near[np.lexsort((-place[near], distance))]:
            spent[series[at]] = spent.get(series[at], 0) + costs[at]
            if spent[series[at]] <= math.log1p(one.up_to):
                reasons[at] = one.reason
    return reasons
