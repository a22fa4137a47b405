"""What became of each slowdown: whether it was undone, or accepted."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernelwatch.analysis.acceptances import accepted_reasons
from kernelwatch.analysis.gated import with_remark
from kernelwatch.analysis.ragged import Floats, Ints
from kernelwatch.analysis.sources import Source
from kernelwatch.results.accepted import Acceptance
from kernelwatch.results.history import History

STATES = ("open", "failing", "unconfirmed", "recovering", "accepted", "recovered", "retired", "redefined", "improved")
"""The most urgent first."""
_UNBOUNDED = 1e3
"""Stands for the logarithm of a change to or from zero."""
_CAN_UNDO: dict[Source, set[str]] = {
    "code": {"code", "toolchain", "driver"},
    "code+toolchain": {"code", "toolchain", "driver"},
    "code+driver": {"code", "toolchain", "driver", "machine"},
    "code+machine": {"driver", "machine"},
    "toolchain": {"toolchain", "driver"},
    "driver": {"driver", "machine"},
    "machine": {"driver", "machine"},
    "benchmark": set(),
}
"""By the source of a gain. Code can work around a slow upgrade, but a faster machine fixes no slow code."""


class _Undoing(NamedTuple):
    remaining: Floats
    """What the gains leave of each loss."""
    last_gain: Ints
    """The last one that undid some of it, or -1."""


def with_states(
    changes: pd.DataFrame, tolerance: Floats, chain: Ints, history: History, accepted: Sequence[Acceptance]
) -> pd.DataFrame:
    """Add `state`, `recovered_at` and `accepted_reason`, and remarks to `reason`.

    A slowdown counts as undone once less than its `tolerance`, a logarithm, remains. A gain can undo only slowdowns
    with the same `chain`, which stands for one series through all its environments.
    """
    is_slower, is_tip = (changes["direction"] == "slower").to_numpy(), changes["is_tip"].to_numpy(bool)
    costs = np.where(changes["cost"].isna(), np.where(is_slower, _UNBOUNDED, -_UNBOUNDED), np.log(changes["cost"]))
    excuses = accepted_reasons(changes, costs, history, accepted)
    commit_index, sources = changes["commit_index"].to_numpy(), changes["source"].tolist()
    in_order = np.argsort(commit_index, kind="stable")
    chains = [in_order[at].tolist() for at in pd.Series(in_order).groupby(chain[in_order]).indices.values()]
    certain = _undo(np.where(is_tip & ~is_slower, 0, costs), sources, tolerance, chains)
    latest = _undo(costs, sources, tolerance, chains)
    is_current = history.series["current"].to_numpy()[changes["series"]]
    conditions = {
        "redefined": (changes["source"] == "benchmark").to_numpy(),
        "improved": ~is_slower & ~(is_tip & is_current),
        "recovered": is_slower & (certain.remaining == 0),
        "accepted": excuses != "",
        "retired": ~is_current,
        "recovering": is_slower & (latest.remaining == 0),
        "unconfirmed": is_tip,
    }
    state = np.select(list(conditions.values()), list(conditions), "open")
    recovered_at = np.where(np.isin(state, ["recovered", "recovering"]), commit_index[latest.last_gain], -1)

    reasons = changes["reason"].to_numpy(object, copy=True)
    for at, gain, further in _lost_gains(costs, sources, tolerance, chains):
        old_level = f"its old level, from before the gain at {history.name_of(commit_index[gain])}"
        remark = f"{math.expm1(further):.1%} worse than {old_level}" if further else f"back at {old_level}"
        reasons[at] = with_remark(reasons[at], remark)
    for at in np.flatnonzero(latest.last_gain >= 0).tolist():
        gain = latest.last_gain[at]
        when = f"at {history.name_of(commit_index[gain])}{' (unconfirmed)' if is_tip[gain] else ''}"
        if recovered_at[at] >= 0:
            reasons[at] = with_remark(reasons[at], f"recovered {when}")
        elif state[at] == "open" and latest.remaining[at] < costs[at] - tolerance[at] and costs[at] < _UNBOUNDED:
            remark = f"partly recovered {when}, {math.expm1(latest.remaining[at]):.1%} remains"
            reasons[at] = with_remark(reasons[at], remark)
    columns = {"reason": reasons, "state": state, "accepted_reason": excuses}
    changes = changes.drop(columns="reason").assign(recovered_at=recovered_at)
    return changes.join(pd.DataFrame(columns, changes.index, dtype=str))


def _undo(costs: Floats, sources: list[Source], tolerance: Floats, chains: list[list[int]]) -> _Undoing:
    """A gain undoes a loss of its own size first, and otherwise the latest."""
    remaining, last_gain = costs.clip(0), np.full(len(costs), -1)
    for chain in chains:
        for place, at in enumerate(chain):
            gain, can_undo = -costs[at], _CAN_UNDO[sources[at]]
            losses = [loss for loss in reversed(chain[:place]) if remaining[loss]] if gain > 0 else []
            losses = [one for one in losses if can_undo & set(sources[one].split("+"))]
            losses.sort(key=lambda loss: (abs(remaining[loss] - gain) > tolerance[loss], sources[loss] != sources[at]))
            for loss in losses:
                if undone := min(gain, remaining[loss]):
                    gain -= undone
                    remaining[loss] -= undone
                    last_gain[loss] = at
                    if remaining[loss] < min(tolerance[loss], costs[loss] / 2):
                        remaining[loss] = 0
    return _Undoing(remaining, last_gain)


def _lost_gains(
    costs: Floats, sources: list[Source], tolerance: Floats, chains: list[list[int]]
) -> list[tuple[int, int, float]]:
    """Each loss that gives up the gains just before it: the loss, the first of them, and what it loses besides."""
    lost = []
    for chain in chains:
        for place, at in enumerate(chain):
            if not 0 < costs[at] < _UNBOUNDED or sources[at] == "benchmark":
                continue
            further, first_gain = costs[at], -1
            for earlier in reversed(chain[:place]):
                if costs[earlier] > 0 or sources[earlier] == "benchmark":
                    break
                further, first_gain = further + costs[earlier], earlier
                if further < min(tolerance[at], costs[at] / 2):
                    break
            if abs(further) < min(tolerance[at], costs[at] / 2):
                lost.append((at, first_gain, 0.0))
            elif 0 < further < costs[at] / 2:
                lost.append((at, first_gain, further))
    return lost
