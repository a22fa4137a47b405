"""What the accepted changes excuse in a verdict, and the limit that a new acceptance gets."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from kernelwatch.results.accepted import NAME, Acceptance, KnownBroken
from kernelwatch.results.context import Allowance, Breakage
from kernelwatch.results.verdict import Row, in_environment

Allowances = dict[str, Allowance]
Breakages = dict[str, Breakage]


@dataclass(frozen=True)
class AcceptedChanges:
    slower: Mapping[str, Allowance]
    broken: Mapping[str, Breakage]

    def allowance(self, row: Row) -> Allowance | None:
        return next((self.slower[name] for name in _names(row) if name in self.slower), None)

    def covers(self, row: Row) -> bool:
        """Only a slowdown of a known size can be excused, so never a change from zero."""
        allowance = self.allowance(row)
        return allowance is not None and row.ratio is not None and row.cost <= 1 + allowance.up_to

    def known_broken(self, row: Row) -> Literal["no", "on base", "by this change"]:
        if (entry := self._breakage(row)) is None:
            return "no"
        return "by this change" if entry.by_this_change else "on base"

    def reason_if_broken(self, row: Row) -> str:
        entry = self._breakage(row)
        return entry.reason if entry else ""

    def needless(self, rows: Sequence[Row], skipped: Collection[str]) -> list[str]:
        """A note for each entry whose series works, or is gone. One that is skipped may be broken elsewhere."""
        needed = {name for row in rows if row.is_broken for name in _names(row)}
        return [
            f"The entry for {name} in {NAME} is no longer needed, as it is not broken any more."
            for name in self.broken
            if name not in needed and not any(one == name or one.startswith(f"{name} [") for one in skipped)
        ]

    def _breakage(self, row: Row) -> Breakage | None:
        return next((self.broken[name] for name in _names(row) if name in self.broken), None)


def allowances(accepted: Iterable[Acceptance]) -> Allowances:
    """A range of commits may hold several accepted changes to one benchmark, which compound."""
    by_name: dict[str, list[Acceptance]] = {}
    for one in accepted:
        # Both sides run in the same surroundings, so what was accepted of those must not excuse the code.
        if one.worst_value is None and "code" in (one.scope.source or "code").split("+"):
            by_name.setdefault(one.benchmark, []).append(one)
    return {name: max(_by_machine(own), key=lambda one: one.up_to) for name, own in by_name.items()}


def _by_machine(entries: Sequence[Acceptance]) -> Iterator[Allowance]:
    """One change may have an entry for each machine and environment. These do not compound."""
    for machine, env in dict.fromkeys((one.scope.machine, one.scope.env) for one in entries):
        own = [one for one in entries if one.scope.machine in (None, machine) and one.scope.env in (None, env)]
        overridden = {one.commit for one in own if one.is_narrow and one.scope.kind != "drift"}
        first, *others = [one for one in own if one.is_narrow or one.commit not in overridden]
        up_to, reason = first.up_to, first.reason
        for one in others:
            up_to, reason = (1 + up_to) * (1 + one.up_to) - 1, f"{reason}; {one.reason}"
        yield Allowance(up_to, reason)


def breakages(entries: Iterable[KnownBroken], of_this_change: Iterable[KnownBroken]) -> Breakages:
    found = {one.benchmark: Breakage(one.reason, by_this_change=False) for one in entries}
    return found | {one.benchmark: Breakage(one.reason, by_this_change=True) for one in of_this_change}


def limit_for(cost: float, margin: float, slowdown: float) -> float:
    """The measured slowdown, plus room for the noise of measuring it again, rounded up to a tenth of a percent.

    `margin` is the half-width of its interval. The room is never more than the slowdown to catch, which it would hide.
    """
    room = slowdown if math.isnan(margin) else min(max(margin, slowdown / 2), slowdown)
    return math.ceil(round(1000 * (cost * (1 + room) - 1), 6)) / 1000


def worst_value_for(old: float, new: float, slowdown: float) -> float:
    """The limit for a change that has no ratio: the new value, with the slowdown to catch as room for noise."""
    return float(f"{new + math.copysign(slowdown * new, new - old):.6g}")


def limit_of(row: Row) -> float | None:
    """None if the row cannot be accepted."""
    if not (row.verdict == "slower" or row.undecided) or not row.ratio or not row.high:
        return None
    return limit_for(row.cost, row.high / row.ratio - 1, row.slowdown)


def percent(share: float) -> str:
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def limit_text(up_to: float, higher_is_better: bool) -> str:
    """A limit counts the time for the same work, but reports show the change in the rate itself."""
    if not higher_is_better:
        return percent(up_to)
    return f"a fall of {percent(up_to / (1 + up_to))} (a slowdown of {percent(up_to)})"


def _names(row: Row) -> tuple[str, str]:
    """An entry names a series in one environment, or in all."""
    return in_environment(row.series, row.environment), row.series
