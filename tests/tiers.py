"""Which tests `make test` leaves to `make test-slow`, besides those that are marked `slow` where they stand."""

from collections import defaultdict

RUNGS = ["cpp", "interpreter", "sm_90", "evaluator"]
# Parts of test ids.
SLOW = [
    # These start another Python that imports torch.
    "test_generated_code_is_the_same_in_every_process",
    "test_an_edit_to_the_compiler_misses_the_graph",
    "test_the_backend_is_found_without_an_import",
    "test_one_switch_writes_each_stage",
    "test_a_new_repository_gets_an_example_that_asv_measures",
    "test_a_forks_diff_of_the_example",
    "test_the_examples_kernel_agrees",
    # These start many Pythons.
    "test_the_action_gates_against_the_fork_point",
    "test_a_step_in_a_gap_is_narrowed",
    "test_eight_writers_of_which_some_are_killed",
    "test_accepts_at_the_same_time",
    # Bicubic sampling traces to a very large graph.
    "whatever_the_image_and_the_grid_hold[bicubic",
    "test_grid_sample_reflects_at_any_size",
    # A long simulation. The quick tier has the one in test_stopping.py.
    "test_recorded_h100_noise",
]


def mark_slow_tests(items):
    for item in items:
        if "program" in item.fixturenames or any(part in item.nodeid for part in SLOW):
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
