"""What became of each slowdown: whether it was undone, or accepted."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kernelwatch.analysis.ragged import Flags, Floats
from kernelwatch.results.accepted import Acceptance, place_acceptances
from kernelwatch.results.history import History

_BOUNDLESS = 1e3
"""Stands for the logarithm of a change to or from zero."""


def find_states(changes: pd.DataFrame, slack: Floats, history: History, accepted: Sequence[Acceptance]) -> pd.DataFrame:
    """Each change's `state` and `accepted_reason`. A loss of less than its `slack`, a logarithm, counts as undone."""
    slower = (changes["direction"] == "slower").to_numpy()
    costs = np.where(changes["cost"].isna(), np.where(slower, _BOUNDLESS, -_BOUNDLESS), np.log(changes["cost"]))
    reasons = _accepted_reasons(changes, costs, history, accepted)
    states = {
        "redefined": (changes["source"] == "benchmark").to_numpy(),
        "improved": ~slower,
        "recovered": _recovered(changes, costs, slack),
        "accepted": reasons != "",
        "retired": ~history.series["current"].to_numpy()[changes["series"]],
    }
    state = np.select(list(states.values()), list(states), "open")
    return pd.DataFrame({"state": state, "accepted_reason": reasons}, changes.index, dtype=str)


def _recovered(changes: pd.DataFrame, costs: Floats, slack: Floats) -> Flags:
    """A gain pays off the latest loss first. A faster machine does not mend slower code, nor a rewritten benchmark."""
    recovered = np.zeros(len(changes), bool)
    debts: dict[tuple[int, bool], list[tuple[int, float]]] = {}
    for at, (series, source, cost) in enumerate(zip(changes["series"], changes["source"], costs.tolist(), strict=True)):
        if source == "benchmark":
            continue
        owed = debts.setdefault((series, source == "code"), [])
        if cost > 0:
            owed.append((at, cost))
        while cost < 0 and owed:
            loss, left = owed.pop()
            cost += left
            if cost < min(slack[loss], costs[loss] / 2):
                recovered[loss] = True
            else:
                owed.append((loss, cost))
    return recovered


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
