"""The entries that accept one event of a history, and nothing else.

Each is tried against the history before it is written. A plain entry, which every release reads, is used wherever it
does no more than it should.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from kernelwatch.analysis.acceptances import Coverage
from kernelwatch.analysis.excuse import limit_for, worst_value_for
from kernelwatch.results.accepted import ANY_SCOPE, Acceptance, Identity, Scope
from kernelwatch.results.history import History
from kernelwatch.settings import Settings

ACCEPTABLE = ("open", "unconfirmed", "recovering", "accepted")
"""The states in which a slowdown can be accepted, or its entry corrected."""


@dataclass(frozen=True)
class Terms:
    reason: str
    limit: float | None
    """The user's, in place of what was measured."""
    after: str
    commit: str
    """With `after`, where a step is recorded."""


def measured_entries(
    changes: pd.DataFrame, event: int, history: History, settings: Settings, reason: str
) -> dict[int, Acceptance]:
    """By position in `changes`: for each of the event's slowdowns, the entry that fits just that one."""
    hashes = history.commits["commit"].to_numpy()
    series = history.series[["name", "machine", "env"]].to_numpy()
    positions = np.flatnonzero((changes["event"] == event) & changes["state"].isin(ACCEPTABLE))
    entries = {}
    change: Any
    for at, change in zip(positions.tolist(), changes.iloc[positions].itertuples(), strict=True):
        name, machine, env = series[change.series]
        scope = Scope(change.kind, change.source, machine, env)
        entry = Acceptance(name, 0, reason, hashes[change.before], hashes[change.commit_index], scope=scope)
        slowdown = settings.of(name)["slowdown"]
        if math.isnan(change.cost):
            entries[at] = replace(entry, worst_value=worst_value_for(change.old, change.new, slowdown))
        else:
            entries[at] = replace(entry, up_to=limit_for(change.cost, change.high / change.ratio - 1, slowdown))
    return entries


def event_entries(
    changes: pd.DataFrame,
    history: History,
    measured: Mapping[int, Acceptance],
    accepted: Sequence[Acceptance],
    terms: Terms,
) -> list[Acceptance]:
    """The entries to correct or add. `changes` must hold every change of the benchmarks in `measured`."""
    # An entry is tried with a limit that covers its change, or else it would seem to fit nothing.
    needed = {at: _limited(one, max(one.up_to, terms.limit or 0)) for at, one in measured.items()}
    draft = _Draft(changes, history, needed, accepted)
    own = draft.own_entries()
    draft.apply([replace(one, reason=terms.reason) for one in own])
    draft.attempt({_widest(replace(one, reason=terms.reason), own[one], needed): own[one] for one in own})

    steps = {at: one for at, one in needed.items() if one.scope.kind == "step"}
    at_commit = {at: replace(one, after=terms.after, commit=terms.commit) for at, one in steps.items()}
    by_name: dict[str, list[int]] = {}
    for at, one in steps.items():
        if at in draft.pending and one.worst_value is None:
            by_name.setdefault(one.benchmark, []).append(at)
    plain = {_widest(replace(at_commit[ats[0]], scope=ANY_SCOPE), ats, needed): ats for ats in by_name.values()}
    draft.attempt(plain)
    draft.attempt({one: [at] for at, one in at_commit.items() if at in draft.pending})
    draft.apply([one for at, one in needed.items() if at in draft.pending])
    return [_limited(one, min(one.up_to, terms.limit or math.inf)) for one in draft.edits.values()]


def _limited(one: Acceptance, up_to: float) -> Acceptance:
    return replace(one, up_to=up_to) if one.worst_value is None else one


def _widest(one: Acceptance, covered: Sequence[int], needed: Mapping[int, Acceptance]) -> Acceptance:
    """With the limit of the machine that lost the most."""
    if one.worst_value is None:
        return replace(one, up_to=max(needed[at].up_to for at in covered))
    return replace(one, worst_value=needed[covered[0]].worst_value)


class _Draft:
    """The accepted changes, with the edits so far."""

    def __init__(
        self, changes: pd.DataFrame, history: History, wanted: Iterable[int], accepted: Sequence[Acceptance]
    ) -> None:
        self.pending = set(wanted)
        """The changes that have no entry on the new terms yet."""
        self.edits: dict[Identity, Acceptance] = {}
        is_slowdown = (changes["direction"] == "slower") & (changes["kind"] != "failure")
        costs = np.where(is_slowdown, np.log(changes["cost"].fillna(math.inf)), 0)
        self._coverage, self._accepted = Coverage(changes, costs, history), accepted
        events = changes["event"].to_numpy()
        self._in_event = events == events[min(self.pending)]

    def own_entries(self) -> dict[Acceptance, list[int]]:
        """Those that cover changes of this event, and of no other."""
        covered = self._covered([])
        shared = {one for at, one in covered.items() if not self._in_event[at]}
        own: dict[Acceptance, list[int]] = {}
        for at, one in covered.items():
            if at in self.pending and one not in shared:
                own.setdefault(one, []).append(at)
        return own

    def apply(self, entries: Iterable[Acceptance]) -> None:
        self.edits |= {one.identity: one for one in entries}

    def attempt(self, candidates: Mapping[Acceptance, Sequence[int]]) -> None:
        """Applies the candidates of each benchmark if they cover their changes, and disturb no others."""
        before, after = self._covered([]), self._covered(candidates)
        unfit = {one.benchmark for one, ats in candidates.items() if any(after.get(at) != one for at in ats)}
        for at, one in (before | after).items():
            if at not in after or (not self._in_event[at] and before.get(at) != after[at]):
                unfit.add(one.benchmark)
        for one, ats in candidates.items():
            if one.benchmark not in unfit:
                self.apply([one])
                self.pending.difference_update(ats)

    def _covered(self, candidates: Iterable[Acceptance]) -> dict[int, Acceptance]:
        entries = {one.identity: one for one in (*self._accepted, *self.edits.values(), *candidates)}
        return self._coverage.of(list(entries.values()))
