"""The gate's decision on one series: a pure function of what happened to it on each side.

A pass is a claim that was measured. docs/reference/verdicts.md gives the rules in words.
"""

from dataclasses import dataclass
from typing import Literal

from kernelwatch.results.verdict import WORST_FIRST

SideStatus = Literal["measured", "absent", "skipped", "nan", "raised", "crashed", "wrong"]
"""What happened on one side. `raised` is an exception; `crashed` is a signal, a hang, no memory or infinity."""
Timing = Literal["faster", "unchanged", "inconclusive", "suspect", "slower"]
"""`suspect` is inconclusive, but looks several times worse than the slowdown to catch."""
Outcome = Literal["pass", "undecided", "fail"]

OUTCOMES: tuple[Outcome, ...] = ("pass", "undecided", "fail")
BROKEN: tuple[SideStatus, ...] = ("raised", "crashed", "wrong")
UNMEASURED: tuple[SideStatus, ...] = ("absent", "skipped", "nan")


@dataclass(frozen=True)
class Comparison:
    base: SideStatus
    head: SideStatus
    timing: Timing | None = None
    """None if no round has a value on both sides."""
    within_limit: bool = False
    """Whether an accepted change covers the slowdown that was measured."""


@dataclass(frozen=True)
class Facts:
    current: Comparison
    """Head's suite on head; on base the same suite, or base's own where only that runs."""
    former: Comparison | None = None
    """Base's suite on both sides, if the change edits or deletes the benchmark."""
    known_broken: Literal["no", "on base", "by this change"] = "no"
    strict: bool = False
    is_new: bool = False
    """Whether base's suite lacks it."""


@dataclass(frozen=True)
class Decision:
    verdict: str
    """One of `WORST_FIRST`, or `skipped`."""
    outcome: Outcome = "pass"
    by_former: bool = False
    """Whether it rests on base's suite."""
    is_excused: bool = False
    """Whether it passes only because it was accepted."""
    is_broken_on_base: bool = False


def decide_series(facts: Facts) -> Decision:
    """The worse of what head's suite and base's suite show."""
    now, then = _by_current(facts), _by_former(facts)
    if then is None:
        return now
    return max(now, then, key=_severity)


def _by_current(facts: Facts) -> Decision:
    current, former = facts.current, facts.former
    # An edit may be why head's suite does not run on base. Base's own suite tells how things stood.
    before = former.base if former else current.base
    if current.head in BROKEN:
        return _broken(facts, before, current.head)
    if current.head in UNMEASURED:
        if _code_took_the_value(facts):
            return _broken(facts, before, current.head)
        return Decision("removed" if former and former.base not in UNMEASURED else "skipped")
    if current.timing:
        return _timed(facts, current)
    if current.base == "measured":
        return Decision("failed", "fail")
    if former is None or before != "measured":
        return Decision("added")
    if former.timing:
        return _timed(facts, former, by_former=True)
    # Both sides have it, and no way was found to compare them.
    return Decision("inconclusive", "fail" if facts.strict else "undecided")


def _code_took_the_value(facts: Facts) -> bool:
    """Head has no value. Unless the suite is shown to be why, the code is."""
    current, former = facts.current, facts.former
    if current.base == "measured":
        return True
    if current.base == current.head:
        return False
    if former is None:
        return current.base in BROKEN and not facts.is_new
    if former.base != "measured" or former.head == "measured":
        return False
    # Head's suite does not run on base, so it may lack a series that it does not list. Base's suite tells.
    return current.head != "absent" or former.head == "absent"


def _by_former(facts: Facts) -> Decision | None:
    """None if base's suite shows head to be no worse, or cannot run there."""
    former = facts.former
    if former is None or former.base in UNMEASURED:
        return None
    if former.head == "measured":
        is_no_worse = former.timing in (None, "faster", "unchanged")
        return None if is_no_worse else _timed(facts, former, by_former=True)
    if former.head == "wrong":
        is_harmed = former.base != "wrong"
    else:
        is_harmed = former.head in ("crashed", "nan") and former.base == "measured"
    return _broken(facts, former.base, former.head, by_former=True) if is_harmed else None


def _timed(facts: Facts, comparison: Comparison, by_former: bool = False) -> Decision:
    if comparison.timing in ("faster", "unchanged"):
        return Decision(comparison.timing, by_former=by_former)
    verdict = "slower" if comparison.timing == "slower" else "inconclusive"
    outcome: Outcome = "pass"
    if comparison.timing == "slower" or facts.strict:
        outcome = "fail"
    elif comparison.timing == "suspect":
        outcome = "undecided"
    if outcome != "pass" and comparison.within_limit:
        return Decision(verdict, "pass", by_former, is_excused=True)
    return Decision(verdict, outcome, by_former)


def _broken(facts: Facts, base: SideStatus, head: SideStatus, by_former: bool = False) -> Decision:
    """Only an entry in the accepted changes excuses it. One that outlived its fault does not excuse the next."""
    # A crash on base is no reason to expect a wrong answer on head.
    is_broken_on_base = base == "wrong" if head == "wrong" else base in BROKEN
    is_excused = facts.known_broken == "by this change" or (facts.known_broken == "on base" and is_broken_on_base)
    verdict = "wrong" if head == "wrong" else "failed"
    return Decision(verdict, "pass" if is_excused else "fail", by_former, is_excused, is_broken_on_base)


def _severity(decision: Decision) -> tuple[int, int]:
    order = (*WORST_FIRST, "skipped")
    return OUTCOMES.index(decision.outcome), -order.index(decision.verdict)
