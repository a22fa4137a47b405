"""What the accepted changes excuse in a verdict, and the limit that a new acceptance gets."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.accepted import NAME, Acceptance, KnownBroken
from kernelwatch.results.verdict import Row, in_environment

Allowances = dict[str, dict[str, Any]]
"""By benchmark, its `up_to` and `reason`, as a recording's context holds them."""
Breakages = dict[str, dict[str, Any]]
"""By benchmark, its `reason` and whether it is broken `by_this_change`."""


class Allowance(NamedTuple):
    up_to: float
    reason: str


class Breakage(NamedTuple):
    reason: str
    by_this_change: bool


@dataclass(frozen=True)
class Excuses:
    slower: Mapping[str, Allowance]
    broken: Mapping[str, Breakage]

    @classmethod
    def of(cls, context: Mapping[str, Any]) -> "Excuses":
        try:
            slower, broken = (dict(context.get(key) or {}).items() for key in ("accepted", "broken"))
            return cls(
                {name: Allowance(float(one["up_to"]), str(one["reason"])) for name, one in slower},
                {name: Breakage(str(one["reason"]), bool(one["by_this_change"])) for name, one in broken},
            )
        except (TypeError, ValueError, LookupError) as error:
            raise KernelwatchError("the samples hold a broken acceptance") from error

    def allowance(self, row: Row) -> Allowance | None:
        return next(filter(None, map(self.slower.get, _names(row))), None)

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
        return next(filter(None, map(self.broken.get, _names(row))), None)


def allowances(accepted: Iterable[Acceptance]) -> Allowances:
    """A range of commits may hold several accepted changes to one benchmark, which compound."""
    found: Allowances = {}
    for one in accepted:
        up_to, reason = one.up_to, one.reason
        if earlier := found.get(one.benchmark):
            up_to, reason = (1 + earlier["up_to"]) * (1 + up_to) - 1, f"{earlier['reason']}; {reason}"
        found[one.benchmark] = {"up_to": up_to, "reason": reason}
    return found


def breakages(entries: Iterable[KnownBroken], of_this_change: Iterable[KnownBroken]) -> Breakages:
    found = {one.benchmark: {"reason": one.reason, "by_this_change": False} for one in entries}
    return found | {one.benchmark: {"reason": one.reason, "by_this_change": True} for one in of_this_change}


def limit_for(cost: float, margin: float, slowdown: float) -> float:
    """Room to measure the same change again, but never for a further slowdown to catch. `margin` is a share."""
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
