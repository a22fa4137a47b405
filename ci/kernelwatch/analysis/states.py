"""What became of each slowdown: whether it was undone, or accepted."""

import math
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernelwatch.analysis.acceptances import accepted_reasons
from kernelwatch.analysis.ragged import Flags, Floats, Ints
from kernelwatch.analysis.sources import Source
from kernelwatch.results.accepted import Acceptance
from kernelwatch.results.history import History

UNRESOLVED = ("open", "failing", "unconfirmed", "recovering")
STATES = (*UNRESOLVED, "accepted", "recovered", "retired", "redefined", "improved")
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


class _Moves(NamedTuple):
    """All changes, in terms in which more is worse."""

    cost: Floats
    """A logarithm."""
    old: Floats
    new: Floats
    tolerance: Floats
    source: list[Source]

    def is_no_worse(self, after: int, before: int) -> bool:
        """Whether one change ends on a level that is no worse than that which another started from."""
        room = min(self.tolerance[before], abs(self.cost[before]) / 2) * abs(self.old[before])
        if self.cost[before] == _UNBOUNDED:
            room = self.tolerance[before] * abs(self.new[before] - self.old[before])
        return bool(self.new[after] <= self.old[before] + room)

    def can_undo(self, gain: int, loss: int) -> bool:
        return bool(_CAN_UNDO[self.source[gain]] & set(self.source[loss].split("+")))


class _Undoing(NamedTuple):
    remaining: Floats
    """What the gains leave of each loss."""
    last_gain: Ints
    """The last one that undid some of it, or -1."""


def with_states(
    changes: pd.DataFrame,
    tolerance: Floats,
    chain: Ints,
    retired: Flags,
    history: History,
    accepted: Sequence[Acceptance],
) -> pd.DataFrame:
    """Add `state`, `recovered_at` and `accepted_reason`, and remarks to `reason`. `retired` is by series.

    A slowdown counts as undone once less than its `tolerance`, a logarithm, remains. A gain can undo only slowdowns
    with the same `chain`, which stands for one series through all its environments.
    """
    is_slower, is_tip = (changes["direction"] == "slower").to_numpy(), changes["is_tip"].to_numpy(bool)
    costs = np.where(changes["cost"].isna(), np.where(is_slower, _UNBOUNDED, -_UNBOUNDED), np.log(changes["cost"]))
    old, new = changes[["old", "new"]].to_numpy().T * np.where((changes["new"] > changes["old"]) == is_slower, 1, -1)
    moves = _Moves(costs, old, new, tolerance, changes["source"].tolist())
    commit_index = changes["commit_index"].to_numpy()
    in_order = np.argsort(commit_index, kind="stable")
    chains = [in_order[at].tolist() for at in pd.Series(in_order).groupby(chain[in_order]).indices.values()]
    certain, latest = _undo(moves._replace(cost=np.where(is_tip & ~is_slower, 0, costs)), chains), _undo(moves, chains)

    excuses, is_retired = accepted_reasons(changes, costs, history, accepted), retired[changes["series"]]
    conditions = {
        "redefined": (changes["source"] == "benchmark").to_numpy(),
        "improved": ~is_slower & (is_retired | ~is_tip),
        "recovered": is_slower & (certain.remaining == 0),
        "accepted": excuses != "",
        "retired": is_retired,
        "recovering": is_slower & (latest.remaining == 0),
        "unconfirmed": is_tip,
    }
    state = np.select(list(conditions.values()), list(conditions), "open")
    recovered_at = np.where(np.isin(state, ["recovered", "recovering"]), commit_index[latest.last_gain], -1)

    def when(at: int) -> str:
        return f"at {history.name_of(commit_index[at])}{' (unconfirmed)' if is_tip[at] else ''}"

    reasons = changes["reason"].to_numpy(object, copy=True)
    for own in chains:
        for place, at in enumerate(own):
            if not is_slower[at] or state[at] == "redefined":
                continue
            remarks = [reasons[at], _lost_gain(moves, at, own[:place], when)]
            if recovered_at[at] >= 0:
                remarks.append(f"recovered {when(latest.last_gain[at])}")
            elif state[at] == "open" and latest.remaining[at] < costs[at] - tolerance[at] < _UNBOUNDED / 2:
                remains = math.expm1(latest.remaining[at])
                remarks.append(f"partly recovered {when(latest.last_gain[at])}, {remains:.1%} remains")
            elif state[at] == "open" and moves.is_no_worse(own[-1], at):
                remarks.append(f"the old level is back {when(own[-1])}, but more than the code changed since")
            reasons[at] = "; ".join(filter(None, remarks))
    columns = {"reason": reasons, "state": state, "accepted_reason": excuses}
    changes = changes.drop(columns="reason").assign(recovered_at=recovered_at)
    return changes.join(pd.DataFrame(columns, changes.index, dtype=str))


def _undo(moves: _Moves, chains: list[list[int]]) -> _Undoing:
    """A gain undoes a loss of its own size first, and otherwise the latest; and any whose old level it brings back."""
    costs, tolerance, sources = moves.cost, moves.tolerance, moves.source
    remaining, last_gain = costs.clip(0), np.full(len(costs), -1)
    for chain in chains:
        for place, at in enumerate(chain):
            gain = -costs[at]
            losses = [one for one in chain[:place][::-1] if gain > 0 and remaining[one] and moves.can_undo(at, one)]
            losses.sort(key=lambda loss: (abs(remaining[loss] - gain) > tolerance[loss], sources[loss] != sources[at]))
            # Only the levels can tell what a change to or from zero undoes.
            for loss in (one for one in losses if _UNBOUNDED not in (costs[one], -costs[at])):
                undone = min(gain, remaining[loss])
                gain -= undone
                remaining[loss] -= undone
                if undone:
                    last_gain[loss] = at
                    if remaining[loss] < min(tolerance[loss], costs[loss] / 2):
                        remaining[loss] = 0
            # Sizes have errors, which add up. The level itself is surer, unless something else lowered it.
            for loss in losses:
                since = chain[chain.index(loss) + 1 : place]
                undone_before = [one for one in losses if not remaining[one] and one not in since]
                is_comparable = all(costs[one] > 0 or moves.can_undo(one, loss) for one in since)
                if is_comparable and all(moves.is_no_worse(at, one) for one in (loss, *undone_before)):
                    remaining[loss], last_gain[loss] = 0, at
    return _Undoing(remaining, last_gain)


def _lost_gain(moves: _Moves, loss: int, earlier: list[int], when: Callable[[int], str]) -> str:
    """A remark, if the loss gives up the gains just before it."""
    gains = list(takewhile(lambda one: moves.cost[one] < 0 and moves.source[one] != "benchmark", reversed(earlier)))
    new, room = moves.new[loss], min(moves.tolerance[loss], moves.cost[loss] / 2)
    for gain in gains:
        if abs(new - moves.old[gain]) <= room * abs(new):
            return f"back at its old level, from before the gain {when(gain)}"
    further = moves.cost[loss] + moves.cost[gains].sum()
    if gains and 0 < further < moves.cost[loss] / 2 < _UNBOUNDED / 2:
        return f"{math.expm1(further):.1%} worse than its old level, from before the gain {when(gains[-1])}"
    return ""
