"""Which tests `make test` leaves to `make test-slow`, besides those that are marked `slow` where they stand."""

from collections import defaultdict

RUNGS = ["cpp", "interpreter", "sm_90", "evaluator"]


def mark_slow_tests(items):
    for item in items:
        if "program" in item.fixturenames:
            item.add_marker("slow")


def share_out_rungs(items):
    """Shares out the runs of each compiler test among the tiers, and returns those left to `--every-rung`.

    In the quick tier a test's cases take its rungs in turn: every case runs, and at least two rungs do.
    The slower tier has the other runs, but of a test on all three rungs after C++, only one of those for each case.
    """
    left_out = set()
    for by_rung in _runs_by_test(items):
        runs = [by_rung[rung] for rung in RUNGS if rung in by_rung]
        if len(runs) < 2 or len(set(map(len, runs))) > 1:
            continue
        slow = set().union(*runs) - _in_turn(runs, at_least=2)
        for item in slow:
            item.add_marker("slow")
        if all(rung in by_rung for rung in RUNGS[1:]):
            after_cpp = runs[-3:]
            left_out |= (slow & set().union(*after_cpp)) - _in_turn(after_cpp, at_least=3)
    return left_out


def _runs_by_test(items):
    """For each test, its cases by the rung that their ids name."""
    tests = defaultdict(lambda: defaultdict(list))
    for item in items:
        for rung in set(RUNGS) & set(item.callspec.id.split("-") if hasattr(item, "callspec") else ()):
            tests[item.path, item.originalname][rung].append(item)
    return tests.values()


def _in_turn(runs, at_least):
    rungs, cases = len(runs), len(runs[0])
    return {runs[turn % rungs][turn % cases] for turn in range(max(cases, at_least))}
