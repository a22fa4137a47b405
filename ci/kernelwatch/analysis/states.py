"""What became of each slowdown: whether it was undone, or accepted."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from kernelwatch.analysis.acceptances import accepted_reasons
from kernelwatch.analysis.ragged import Floats, Ints
from kernelwatch.analysis.sources import Source
from kernelwatch.results.accepted import Acceptance
from kernelwatch.results.history import History

STATES = ("open", "accepted", "recovered", "retired", "redefined", "improved")
"""The most urgent first."""
_UNBOUNDED = 1e3
"""Stands for the logarithm of a change to or from zero."""
_CAN_UNDO: dict[Source, tuple[Source, ...]] = {
    "code": ("code", "toolchain", "driver"),
    "toolchain": ("toolchain", "driver"),
    "driver": ("driver", "machine"),
    "machine": ("driver", "machine"),
    "benchmark": (),
}
"""By the source of a gain. Code can work around a slow upgrade, but a faster machine fixes no slow code."""


def with_states(
    changes: pd.DataFrame, tolerance: Floats, chain: Ints, history: History, accepted: Sequence[Acceptance]
) -> pd.DataFrame:
    """Add `state` and `accepted_reason`.

    A slowdown counts as undone once less than its `tolerance`, a logarithm, remains. A gain can undo only slowdowns
    with the same `chain`, which stands for one series through all its environments.
    """
    is_slower = (changes["direction"] == "slower").to_numpy()
    costs = np.where(changes["cost"].isna(), np.where(is_slower, _UNBOUNDED, -_UNBOUNDED), np.log(changes["cost"]))
    excuses = accepted_reasons(changes, costs, history, accepted)
    remaining = _remaining(changes, costs, tolerance, chain)
    conditions = {
        "redefined": (changes["source"] == "benchmark").to_numpy(),
        "improved": ~is_slower,
        "recovered": remaining == 0,
        "accepted": excuses != "",
        "retired": ~history.series["current"].to_numpy()[changes["series"]],
    }
    state = np.select(list(conditions.values()), list(conditions), "open")
    reasons = changes["reason"].to_numpy(object, copy=True)
    for at in np.flatnonzero((state == "open") & (remaining < costs - tolerance) & (costs < _UNBOUNDED)):
        remark = f"partly recovered, {math.expm1(remaining[at]):.1%} remains"
        reasons[at] = f"{reasons[at]}; {remark}" if reasons[at] else remark
    columns = {"reason": reasons, "state": state, "accepted_reason": excuses}
    return changes.drop(columns="reason").join(pd.DataFrame(columns, changes.index, dtype=str))


def _remaining(changes: pd.DataFrame, costs: Floats, tolerance: Floats, chain: Ints) -> Floats:
    """What later gains leave of each loss. A gain undoes a loss of its own size first, and otherwise the latest."""
    remaining, sources = costs.clip(0), changes["source"].tolist()
    losses_by_chain: dict[int, list[int]] = {}
    for at in np.argsort(changes["commit_index"].to_numpy(), kind="stable").tolist():
        losses, gain = losses_by_chain.setdefault(chain[at], []), -costs[at]
        if gain < 0:
            losses.append(at)
            continue
        undoable = [loss for loss in reversed(losses) if remaining[loss] and sources[loss] in _CAN_UNDO[sources[at]]]
        undoable.sort(key=lambda loss: (abs(remaining[loss] - gain) > tolerance[loss], sources[loss] != sources[at]))
        for loss in undoable:
            undone = min(gain, remaining[loss])
            gain -= undone
            remaining[loss] -= undone
            if undone and remaining[loss] < min(tolerance[loss], costs[loss] / 2):
                remaining[loss] = 0
    return remaining
