"""The decision on one series, over every combination of what can happen to it."""

import itertools
from dataclasses import replace
from typing import get_args

import pytest

from kernelwatch.analysis.rules import (
    BROKEN,
    OUTCOMES,
    UNMEASURED,
    Comparison,
    Facts,
    SideStatus,
    Timing,
    decide_series,
)
from kernelwatch.results.verdict import WORST_FIRST

FATES, TIMINGS = get_args(SideStatus), get_args(Timing)
UNTIMED = [Comparison(base, head) for base, head in itertools.product(FATES, FATES)]
# Base may stop working after some replicates, but head's are thrown away if it does.
TIMED = [
    Comparison(base, "measured", timing, within_limit)
    for base, timing, within_limit in itertools.product(("measured", "raised"), TIMINGS, (False, True))
]
COMPARISONS = UNTIMED + TIMED


@pytest.fixture(scope="module")
def decided():
    terms = COMPARISONS, [None, *COMPARISONS], ("no", "on base", "by this change"), (False, True), (False, True)
    return {facts: decide_series(facts) for facts in itertools.starmap(Facts, itertools.product(*terms))}


def rank(decision):
    return OUTCOMES.index(decision.outcome)


def test_every_combination_has_a_decision_that_a_verdict_can_hold(decided):
    assert len(decided) == 69 * 70 * 12
    for facts, decision in decided.items():
        assert decision.verdict in (*WORST_FIRST, "skipped"), facts
        assert decision.outcome != "undecided" or decision.verdict == "inconclusive", facts
        if decision.verdict in ("wrong", "failed", "slower"):
            assert decision.outcome == "fail" or decision.is_excused, facts


def test_nothing_that_only_base_does_excuses_a_broken_head(decided):
    for facts, decision in decided.items():
        if facts.current.head in BROKEN and facts.known_broken == "no":
            assert decision.outcome == "fail", facts


def test_what_base_measured_and_head_does_not_fails(decided):
    for facts, decision in decided.items():
        if facts.current.base == "measured" and facts.current.head in UNMEASURED and facts.known_broken == "no":
            assert decision.outcome == "fail" and decision.verdict in ("wrong", "failed"), facts


def test_a_slower_timing_never_gives_a_better_outcome(decided):
    for facts, decision in decided.items():
        for field in ("current", "former"):
            comparison = getattr(facts, field)
            if comparison and comparison.timing:
                for timing in TIMINGS[TIMINGS.index(comparison.timing) :]:
                    worse = replace(facts, **{field: replace(comparison, timing=timing)})
                    assert rank(decided[worse]) >= rank(decision), worse


def test_breaking_head_or_taking_its_value_away_never_turns_a_failure_into_a_pass(decided):
    for facts, decision in decided.items():
        current = facts.current
        if decision.outcome == "pass" or facts.known_broken != "no":
            continue
        losses = (*BROKEN, *UNMEASURED) if current.base == "measured" else BROKEN
        for fate in losses:
            assert decided[replace(facts, current=Comparison(current.base, fate))].outcome == "fail", (facts, fate)


def test_no_edit_to_the_suite_hides_what_bases_suite_shows(decided):
    for facts, decision in decided.items():
        former = facts.former
        if former and former.base == "measured" and facts.known_broken == "no" and not former.within_limit:
            if former.timing == "slower" or former.head in ("wrong", "crashed", "nan"):
                assert decision.outcome == "fail", facts
            if former.timing == "suspect":
                assert decision.outcome != "pass", facts


def test_a_series_that_both_sides_have_passes_only_if_it_was_timed(decided):
    for facts, decision in decided.items():
        current, former = facts.current, facts.former
        base_has_it = current.base == "measured" or (former and former.base == "measured")
        if base_has_it and current.head == "measured" and decision.outcome == "pass":
            assert current.timing or former.timing, facts


def test_a_large_loss_passes_only_if_it_is_accepted(decided):
    for facts, decision in decided.items():
        if facts.current.timing in ("suspect", "slower") and not facts.current.within_limit:
            assert decision.outcome != "pass", facts


def test_strictness_never_helps_and_an_entry_never_hurts(decided):
    for facts, decision in decided.items():
        assert rank(decided[replace(facts, strict=True)]) >= rank(decision), facts
        assert rank(decided[replace(facts, known_broken="no")]) >= rank(decision), facts


def test_an_old_entry_excuses_only_what_base_has_too(decided):
    for facts, decision in decided.items():
        bases = {one.base for one in (facts.current, facts.former) if one}
        if facts.known_broken == "on base" and not bases & set(BROKEN):
            assert decision.outcome == decided[replace(facts, known_broken="no")].outcome, facts
    assert decide_series(Facts(Comparison("raised", "wrong"), known_broken="on base")).outcome == "fail"
    assert decide_series(Facts(Comparison("wrong", "wrong"), known_broken="on base")).outcome == "pass"


GONE = Comparison("absent", "absent")


@pytest.mark.parametrize(
    ("current", "former", "verdict", "outcome"),
    [
        (Comparison("measured", "measured", "unchanged"), None, "unchanged", "pass"),
        (Comparison("measured", "measured", "inconclusive"), None, "inconclusive", "pass"),
        (Comparison("measured", "measured", "suspect"), None, "inconclusive", "undecided"),
        (Comparison("skipped", "skipped"), None, "skipped", "pass"),
        (Comparison("raised", "measured"), None, "added", "pass"),
        (GONE, Comparison("measured", "measured", "unchanged"), "removed", "pass"),
        (GONE, Comparison("measured", "raised"), "removed", "pass"),
        (GONE, Comparison("measured", "measured", "slower"), "slower", "fail"),
        (Comparison("raised", "skipped"), Comparison("measured", "raised"), "failed", "fail"),
        (Comparison("raised", "absent"), Comparison("measured", "raised"), "removed", "pass"),
        (Comparison("raised", "absent"), Comparison("measured", "absent"), "failed", "fail"),
        (Comparison("raised", "measured"), Comparison("measured", "raised"), "inconclusive", "undecided"),
    ],
)
def test_the_ordinary_cases(current, former, verdict, outcome):
    decision = decide_series(Facts(current, former))
    assert (decision.verdict, decision.outcome) == (verdict, outcome)


def test_a_new_benchmark_may_skip_though_base_cannot_run_it():
    skips = Comparison("raised", "skipped")
    assert [decide_series(Facts(skips, is_new=is_new)).verdict for is_new in (True, False)] == ["skipped", "failed"]
