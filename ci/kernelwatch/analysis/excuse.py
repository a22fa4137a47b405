"""Accepted slowdowns in a verdict, and the limit that a new acceptance gets."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.accepted import Acceptance
from kernelwatch.results.verdict import Row

Allowances = dict[str, dict[str, Any]]
"""By benchmark, its `up_to` and `reason`, as a recording's context holds them."""


def allowances(accepted: Iterable[Acceptance]) -> Allowances:
    """A range of commits may hold several accepted changes to one benchmark, which compound."""
    found: Allowances = {}
    for one in accepted:
        up_to, reason = one.up_to, one.reason
        if earlier := found.get(one.benchmark):
            up_to, reason = (1 + earlier["up_to"]) * (1 + up_to) - 1, f"{earlier['reason']}; {reason}"
        found[one.benchmark] = {"up_to": up_to, "reason": reason}
    return found


def excuse(row: Row, allowed: Mapping[str, Any]) -> Row:
    """Only a slowdown of a known size can be excused: never a wrong result, a failure or a change from zero."""
    if row.verdict != "slower" or row.benchmark not in allowed:
        return row
    try:
        up_to, reason = float(allowed[row.benchmark]["up_to"]), str(allowed[row.benchmark]["reason"])
    except (TypeError, ValueError, LookupError) as error:
        raise KernelwatchError(f"the samples hold a broken acceptance for {row.benchmark}") from error
    within = row.ratio is not None and row.cost <= 1 + up_to
    said = f"{'accepted up to' if within else 'more than the accepted'} {percent(up_to)}: {reason}"
    return replace(row, blocks=not within, accepted=reason * within, note="; ".join(filter(None, [said, row.note])))


def limit_for(cost: float, margin: float, slowdown: float) -> float:
    """Room to measure the same change again, but never for a further slowdown to catch. `margin` is a share."""
    room = min(max(margin, slowdown / 2), slowdown)
    return math.ceil(round(1000 * (cost * (1 + room) - 1), 6)) / 1000


def limit_of(row: Row) -> float | None:
    """None if the row cannot be accepted."""
    if row.verdict != "slower" or not row.ratio or not row.high:
        return None
    return limit_for(row.cost, row.high / row.ratio - 1, row.slowdown)


def percent(share: float) -> str:
    return f"{100 * share:.1f}".removesuffix(".0") + "%"
