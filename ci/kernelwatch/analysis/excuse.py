"""What the accepted changes excuse in a verdict, and the limit that a new acceptance gets."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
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
    found: Allowances = {}
    for one in accepted:
        up_to, reason = one.up_to, one.reason
        if earlier := found.get(one.benchmark):
            up_to, reason = (1 + earlier.up_to) * (1 + up_to) - 1, f"{earlier.reason}; {reason}"
        found[one.benchmark] = Allowance(up_to, reason)
    return found


def breakages(entries: Iterable[KnownBroken], of_this_change: Iterable[KnownBroken]) -> Breakages:
    found = {one.benchmark: Breakage(one.reason, by_this_change=False) for one in entries}
    return found | {one.benchmark: Breakage(one.reason, by_this_change=True) for one in of_this_change}


def limit_for(cost: float, margin: float, slowdown: float) -> float:
    """The measured slowdown, plus room for the noise of measuring it again, rounded up to a tenth of a percent.

    `margin` is the half-width of its interval. The room is never more than the slowdown to catch, which it would hide.
    """
    room = min(max(margin, slowdown / 2), slowdown)
    return math.ceil(round(1000 * (cost * (1 + room) - 1), 6)) / 1000


def limit_of(row: Row) -> float | None:
    """None if the row cannot be accepted."""
    if not (row.verdict == "slower" or row.undecided) or not row.ratio or not row.high:
        return None
    return limit_for(row.cost, row.high / row.ratio - 1, row.slowdown)


def percent(share: float) -> str:
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def _names(row: Row) -> tuple[str, str]:
    """An entry names a series in one environment, or in all."""
    return in_environment(row.series, row.environment), row.series
