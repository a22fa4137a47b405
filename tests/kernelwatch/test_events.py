"""What a history says of today: its tip, recoveries, failures, shifts, blame, and the order of events."""

import itertools

import numpy as np
import pandas as pd
import pytest

from kernelwatch.analysis.findings import find_changes
from kernelwatch.results.accepted import KnownBroken
from kernelwatch.results.history import read_history
from kernelwatch.series import Series
from tests.kernelwatch.levels import compare_levels
from tests.kernelwatch.test_changes import COUNT, cells, commit, level, switch, write

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
LAST = COUNT - 1


@pytest.fixture
def find(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())

    def invoke(series, broken=(), **options):
        count = len(next(iter(series.values())))
        folder = write(next(folders), series, hashes=list(map(commit, range(count))), **options)
        return find_changes(read_history(folder, pytest.fail), broken=broken)

    return invoke


def noisy(levels, seed=0):
    return np.array(levels) * np.random.default_rng(seed).normal(1, 0.005, len(levels))


def steady(count, noise=0.002):
    return {f"s.steady{at}": level(noise=noise, seed=100 + at) for at in range(count)}


@pytest.mark.parametrize("ratio", [1.05, 10, 1000, 0.5])
@pytest.mark.parametrize("results", [1, 2])
def test_a_jump_at_the_tip_is_reported_at_once(find, ratio, results):
    found = find({"s.a": level((COUNT - results, ratio))})
    assert cells(found.changes, "commit_index", "points", "state") == [(COUNT - results, results, "unconfirmed")]
    assert found.changes["low"][0] < ratio < found.changes["high"][0] < 1.02 * ratio
    assert found.segments["high"][0] < 1.01 and found.segments["last"][0] == LAST - results


@pytest.mark.parametrize("later", [[2, 2, 2], [2, 3, 2.5], [2, 10, 50], [1.3, 1.2, 1.6, 1.25], [5, 2, 5, 2, 5]])
def test_a_tip_stays_reported_while_its_results_stay_high(find, later):
    for count in range(1, len(later) + 1):
        changes = find({"s.a": np.r_[level(), later[:count]]}).changes
        # If they go on rising, the first may count as a result between two levels.
        assert changes["commit_index"][0] - COUNT <= (later[0] < later[-1] / 10) and changes["direction"][0] == "slower"
    assert changes["state"][0] == "open"


def test_a_tip_that_does_not_last_is_dropped(find):
    assert find({"s.a": np.r_[level(), 2, 1]}).changes.empty


@pytest.mark.parametrize("past", ["outlier", "step", "zero"])
def test_what_went_before_does_not_hide_a_tip(find, past):
    values = level((LAST, 1.2))
    if past == "step":
        values[30:] *= 5
    else:
        values[12] *= {"outlier": 1000, "zero": 0}[past]
    assert cells(find({"s.a": values}).changes, "commit_index", "state")[-1] == (LAST, "unconfirmed")


@pytest.mark.parametrize(
    "levels",
    [
        [1] * 20 + [10, 10] + [1] * 30 + [10],
        [1] * 20 + [2, 2] + [1] * 15 + [2],
        [1] * 10 + [0, 0] + [1] * 10 + [1000],
        [1] * 10 + [50] + [1] * 10 + [50] + [1] * 20 + [3],
        [1] * 30 + [2, 2, 1, 2],
        [*np.linspace(2, 1, 40), *[1] * 30, 1.15],
    ],
)
def test_earlier_excursions_and_drifts_do_not_hide_a_tip(find, levels):
    changes = find({"s.a": noisy(levels)}).changes
    assert cells(changes, "direction")[-1] == ("slower",) and changes["latest"].iloc[-1] >= len(levels) - 4


@pytest.mark.parametrize(
    ("levels", "point"),
    [
        ([1] * 7 + [2, 3, 4], 7),
        ([1, 1] + [5] * 30, 2),
        ([1] * 6 + [0.91] * 2 + [1.1] * 10, 8),
        ([1.2, 1, 1, 1, 1.2, 2, 2.4, 2, 2.4, 2, 2, 2.4, 2, 2, 2, 2], 5),
        ([1] * 8 + [1.5] * 4 + [0, 0] + [1.5] * 2, 8),
    ],
)
def test_a_large_step_in_a_short_series_is_found(find, levels, point):
    assert cells(find({"s.a": noisy(levels)}).changes, "commit_index", "state")[0] == (point, "open")


def test_a_drift_that_was_reverted_has_recovered_whatever_else_is_analysed(find):
    levels = [*[1] * 20, *np.linspace(1, 1.3, 40), *[1] * 15]
    together = find({f"s.a{seed}": noisy(levels, seed) for seed in range(20)}).changes
    assert set(together["state"]) == {"recovered", "improved"}
    assert together.query("direction == 'faster'")["new"].to_numpy() == pytest.approx(1, abs=0.01)
    alone = find({"s.a0": noisy(levels)}).changes
    assert alone[["old", "new"]].equals(together[together["series"] == 0][["old", "new"]])


def test_every_loss_recovers_when_the_old_level_is_back(find):
    changes = find({"s.a": [0] * 9 + [5] * 9 + [10] * 9 + [0] * 9}).changes
    assert changes["state"].tolist() == ["recovered", "recovered", "improved"]
    assert "back at its old level" in find({"s.a": [1] * 9 + [0] * 9 + [1] * 9}).changes["reason"][1]
    changes = find({"s.a": level((10, 2), (20, 0.5))}, facts={"os": switch(20, "5", "6")}).changes
    assert (changes["state"][0], changes["reason"][0][:21]) == ("open", "the old level is back")


@pytest.mark.parametrize(
    ("values", "step", "source"),
    [
        (level((18, 3)), 18, "code"),
        (level((19, 3)), 19, "code"),
        (level((22, 10)), 22, "code"),
        (switch(20, 0, 64), 20, "code+toolchain"),
    ],
)
def test_a_step_at_or_beside_a_new_environment_is_found(find, values, step, source):
    changes = find({"s.a": values}, envs=switch(20, "a", "b")).changes
    assert cells(changes, "commit_index", "source", "state") == [(step, source, "open")]


@pytest.mark.parametrize(
    ("values", "envs", "expected"),
    [
        (level((21, 2)), ["a"] * 20 + ["b"] + ["c"] * 15, [(21, "open")]),
        (level((20, 2)), ["a"] * 20 + ["b"] * 2 + ["c"] * 14, [(20, "open")]),
        (level((LAST, 10)), switch(LAST - 2, "a", "b"), [(LAST, "unconfirmed")]),
        ([1] * 20 + [None] * 2 + [2] * 14, ["a"] * 20 + ["b"] * 2 + ["c"] * 14, [(20, "retired"), (22, "open")]),
        (switch(15, 1, None), switch(20, "a", "b"), [(15, "failing")]),
        (level((17, 2), (23, 2)), switch(20, "a", "b"), [(17, "open"), (23, "open")]),
    ],
)
def test_a_series_is_followed_through_a_chain_of_environments(find, values, envs, expected):
    assert cells(find({"s.a": values}, envs=envs).changes, "commit_index", "state") == expected


def test_a_rate_that_fell_to_zero_recovers_only_at_its_old_level(find):
    for last, state in (10, "open"), (99.5, "recovered"):
        assert find({"s.a": [100] * 12 + [0] * 12 + [last] * 12}, unit="GB/s").changes["state"][0] == state


def test_a_commit_that_both_environments_measured_clears_the_code(tmp_path):
    write(tmp_path, {"s.a": level()}, hashes=map(commit, range(21)), envs=["a"] * 21)
    (tmp_path / "rig" / f"{commit(20)[:8]}-py.json").rename(tmp_path / "rig" / "old.json")
    write(tmp_path, {"s.a": level((20, 2))}, envs=switch(20, "a", "b"))
    changes = find_changes(read_history(tmp_path, pytest.fail)).changes
    assert cells(changes, "before", "commit_index", "source") == [(19, 20, "toolchain")]


@pytest.mark.parametrize("seed", range(4))
def test_no_change_runs_backwards_where_environments_overlap(tmp_path, seed):
    rng = np.random.default_rng(seed)
    for env, measured in {"a": range(20), "b": [rng.integers(1, 17), *range(18, COUNT)]}.items():
        levels = rng.choice([1.0, 3.0, None], (100, 2))
        series = {f"s.n{at}": [old] * rng.integers(20) + [new] * COUNT for at, (old, new) in enumerate(levels)}
        folder = write(tmp_path / env, series, envs=[env] * COUNT)
        (tmp_path / "all" / "rig").mkdir(parents=True, exist_ok=True)
        (folder / "benchmarks.json").replace(tmp_path / "all" / "benchmarks.json")
        for name in (commit(at)[:8] for at in measured):
            (folder / "rig" / f"{name}-py.json").rename(tmp_path / "all" / "rig" / f"{name}-{env}.json")
    changes = find_changes(read_history(tmp_path / "all", pytest.fail)).changes
    assert {"step", "failure"} <= set(changes["kind"])
    assert changes.query("not before < earliest <= commit_index <= latest").empty


@pytest.mark.parametrize(("results", "states"), [(12, {"retired"}), (30, {"open", "failing", "unconfirmed"})])
def test_only_a_machine_that_stopped_long_ago_has_its_events_retired(tmp_path, results, states):
    series = {"s.a": level((6, 2)), "s.b": switch(9, 1, None), "s.c": level((results - 1, 2))}
    write(tmp_path, series, machine="old", hashes=map(commit, range(results)))
    write(tmp_path, dict.fromkeys(series, level()))
    assert set(find_changes(read_history(tmp_path, pytest.fail)).changes["state"]) == states


@pytest.mark.parametrize(
    ("entry", "state"),
    [
        ({"after": commit(29)}, "accepted"),
        ({"after": commit(9)}, "failing"),
        ({"landed": commit(32)}, "accepted"),
        ({"landed": commit(12)}, "failing"),
        ({"after": commit(27), "landed": commit(30)}, "accepted"),
    ],
)
def test_a_broken_entry_covers_only_the_failure_that_it_was_written_for(find, entry, state):
    assert find({"s.a": switch(30, 1, None)}, [KnownBroken("s.a", "why", **entry)]).changes["state"][0] == state


@pytest.mark.parametrize(("results", "states"), [(1, ["recovering", "unconfirmed"]), (3, ["recovered", "improved"])])
def test_a_fresh_recovery_is_unconfirmed_and_names_its_commit(find, results, states):
    changes = find({"s.a": level((20, 1.3), (COUNT - results, 1 / 1.3))}).changes
    assert changes["state"].tolist() == states
    assert changes["recovered_at"].tolist() == [COUNT - results, -1]
    assert changes["reason"][0].startswith(f"recovered at {commit(COUNT - results)[:8]}")


@pytest.mark.parametrize("stray", [0.8, 1.08, 1.15, 1.5])
def test_a_regression_does_not_vanish_when_a_noisy_result_follows_its_fix(find, stray):
    series = {}
    for slow, fixed, later in itertools.product([3, 4, 6, 10], [1, 2, 3, 5], [0, 1]):
        end = COUNT - later - 1
        values = level((end - fixed - slow, 1.15), (end - fixed, 1 / 1.15), noise=0.004, seed=len(series))
        values[end] *= stray
        series[f"s.at{end - fixed - slow}_{slow}_{fixed}"] = values
    for name, values in series.items():
        slower = find({name: values}).changes.query("direction == 'slower'")
        assert name.startswith(tuple(f"s.at{index}_" for index in slower["commit_index"]))


def test_few_results_are_too_few_to_tell(cli, tmp_path):
    hashes = list(map(commit, range(4)))
    series = {f"s.a{at}": level(noise=0.06, seed=at) for at in range(50)}
    assert cli("changes", write(tmp_path, series, hashes=hashes)).stdout == (
        "too few to tell: 50 series with under 6 results\n"
    )


def test_new_kernels_make_no_verdict_of_too_few_results(tmp_path):
    write(tmp_path, {"s.track_k": {"solder": [1, 1.001, 1, 1.1]}}, loads=[1, 1, 1, 8], hashes=map(commit, range(4)))
    assert find_changes(read_history(tmp_path, pytest.fail)).changes["state"].tolist() in ([], ["unconfirmed"])


@pytest.mark.parametrize("noise", [0, 0.002])
@pytest.mark.parametrize("start", [0, 15, 24])
def test_a_drift_is_measured_to_its_end(find, start, noise):
    values = level(noise=noise) * np.r_[np.full(start, 10.0), np.linspace(10, 11.1, COUNT - start)]
    (drift,) = find({"s.a": values}).changes.itertuples()
    assert (drift.kind, drift.old, drift.new) == ("drift", pytest.approx(10, abs=0.04), pytest.approx(11.1, abs=0.05))
    assert drift.commit_index >= LAST - 1


@pytest.mark.parametrize(("moved", "others", "noise"), [(30, 0, 0.003), (8, 60, 0.003), (60, 0, 0.015)])
def test_many_small_moves_at_one_commit_are_one_event(find, moved, others, noise):
    sizes = np.linspace(1.011, 1.019, moved)
    series = {f"s.a{at}": level((18, size), noise=noise, seed=at) for at, size in enumerate(sizes)}
    found = find(series | steady(others, noise))
    assert cells(found.events, "commit_index", "direction", "state") == [(18, "slower", "open")]
    assert 0.8 * moved <= found.events["count"][0] <= moved


def test_an_outlier_beside_a_step_does_not_make_an_event_at_an_innocent_commit(tmp_path):
    grid = {size: level((20, 2), seed=size) for size in range(8)}
    grid[0][19] *= 2
    events = find_changes(read_history(write(tmp_path, {"s.a": grid, "s.b": level((19, 2))}), pytest.fail)).events
    assert sorted(cells(events, "commit_index", "count")) == [(19, 1), (20, 8)]


def test_a_machine_that_skips_commits_joins_its_own_benchmarks_event(tmp_path):
    sparse = level((21, 2))
    sparse[np.arange(COUNT) % 3 > 0] = np.nan
    write(tmp_path, {"s.a": sparse}, machine="sparse")
    write(tmp_path, {"s.a": level((21, 2)), "s.b": level((19, 2)), "s.c": level((19, 2))})
    events = find_changes(read_history(tmp_path, pytest.fail)).events
    assert sorted(cells(events, "commit_index", "count")) == [(19, 2), (21, 2)]


def test_a_shift_recovers_as_a_whole(find):
    found = find({f"s.a{at}": level((12, 1.014), (24, 1 / 1.014), noise=0.006, seed=at) for at in range(40)})
    assert cells(found.events, "commit_index", "state") == [(12, "recovered"), (24, "improved")]


def test_few_small_moves_and_shared_noise_are_no_event(find):
    assert find({f"s.a{at}": level((18, 1.015), seed=at) for at in range(3)} | steady(20)).events.empty
    for seed in range(10):
        machine = level(noise=0.01, seed=seed)
        assert find({name: values * machine for name, values in steady(30).items()}).events.empty


@pytest.mark.parametrize("value", [None, float("inf")])
def test_a_benchmark_that_starts_to_fail_is_an_event(cli, tmp_path, value):
    write(tmp_path, {"s.a": switch(30, 1.0, value), "s.b": switch(30, 2.0, value), "s.c": level()})
    done = cli("changes", tmp_path, "--out", tmp_path / "out.csv")
    assert "2 series began to fail" in done.stdout and "s.a  (1.00 s → 6 failures)" in done.stdout
    assert done.stdout.endswith("0 open, 1 failing in 3 series over 36 commits\n")
    assert set(cells(pd.read_csv(tmp_path / "out.csv"), "commit", "kind", "state")) == {
        (commit(30), "failure", "failing")
    }


def test_a_failure_may_end_be_accepted_or_come_with_an_environment(find):
    series = {
        "s.brief": switch(10, 1, None)[:12] + [1] * 24,
        "s.ended": switch(10, 1, None)[:14] + [1] * 22,
        "s.known": switch(30, 1, None),
        "s.skipped": switch(30, 1, float("nan")),
        "s.upgraded": switch(20, 1, None),
    }
    found = find(series, [KnownBroken("s.known", "needs a driver")], envs=switch(20, "a", "b"))
    assert cells(found.changes, "commit_index", "state", "recovered_at", "accepted_reason") == [
        (10, "recovered", 14, ""),
        (30, "accepted", -1, "needs a driver"),
        (20, "failing", -1, ""),
    ]


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([(10, 0.5), (20, 2)], "back at its old level, from before the gain at 0b0b0b0b"),
        ([(10, 0.5), (18, 0.8), (26, 2.5)], "back at its old level, from before the gain at 0b0b0b0b"),
        ([(10, 0.5), (20, 2.2)], "10.0% worse than its old level, from before the gain at 0b0b0b0b"),
        ([(10, 0.5), (20, 1.2)], ""),
    ],
)
def test_a_lost_gain_says_that_the_old_level_is_back(find, steps, reason):
    assert cells(find({"s.a": level(*steps, noise=0)}).changes, "state", "reason")[-1] == ("open", reason)


@pytest.mark.parametrize(
    ("facts", "moved", "source", "reason"),
    [
        ({"ram": switch(20, "16384000", "16384012")}, 1, "code", ""),
        ({"ram": switch(20, "15.6GB", "15.5GB")}, 21, "code", ""),
        ({"ram": switch(20, "16GB", "8GB")}, 1, "code", "ram 16GB → 8GB; but 20 of 21 series did not move"),
        ({"os": switch(20, "6.8.0-1", "6.8.0-2")}, 2, "code", "os 6.8.0-1 → 6.8.0-2; but 19 of 21 series did not move"),
        ({"cpu": switch(20, "A", "B")}, 15, "machine", "cpu A → B; 15 of 21 series moved with it"),
        ({"torch": switch(20, "2.11", "2.12")}, 1, "code+toolchain", "torch 2.11 → 2.12"),
    ],
)
def test_blame_needs_evidence(find, facts, moved, source, reason):
    series = {f"s.a{at}": level((20, 3), seed=at) for at in range(moved)} | steady(21 - moved)
    events = find(series, facts=facts).events
    assert cells(events, "source", "reason", "blames_code") == [(source, reason, source != "machine")]


def test_the_worst_comes_first_and_what_is_new_is_marked_and_shown(cli, tmp_path):
    series = {f"s.small{at}": level((4 + at, 1.1 + at / 100), seed=at) for at in range(24)}
    write(tmp_path, series | {"s.huge": level((3, 21)), "s.fresh": level((32, 1.04))})
    lines = cli("changes", tmp_path).stdout.splitlines()
    assert "×21" in lines[3] and "NEW" not in lines[1]
    assert [line.split()[1] for line in lines if "NEW" in line] == [commit(32)[:8]]
    assert "  and 5 more; --all lists them" in lines


def test_two_results_differ_where_the_history_says_so(find):
    spiked = level()
    spiked[[20, 21]] *= 1.3
    series = {
        "s.0": level((10, 1.2), (20, 1 / 1.2), (34, 1.3)),
        "s.1": spiked,
        "s.2": level(noise=0.06),
        "s.3": level() * np.linspace(1, 1.1, COUNT),
        "s.4": np.r_[level(noise=0.06)[:4], np.full(COUNT - 4, np.nan)],
        "s.5": switch(20, 0, 5),
    }
    levels = find(series).levels

    def verdicts(series, *pairs):
        return [compare_levels(levels, series, *pair) for pair in pairs]

    assert verdicts(0, (9, 10), (19, 20), (5, 25), (12, 18), (33, 34), (34, 35)) == [
        *("higher", "lower", "same", "same", "higher", "same")
    ]
    assert verdicts(1, (19, 20), (20, 21), (21, 22), (0, LAST)) == ["higher", "same", "lower", "same"]
    assert set(verdicts(2, *itertools.pairwise(range(COUNT)))) == {"same"}
    assert set(verdicts(3, *itertools.pairwise(range(COUNT)))) == {"same"}
    assert verdicts(3, (0, 18), (18, LAST)) == ["higher", "higher"]
    assert verdicts(4, (0, 3)) == [None]
    assert verdicts(5, (0, 19), (19, 20), (20, LAST)) == ["same", "higher", "same"]


@pytest.mark.parametrize(
    ("unit", "in_doubt"), [("seconds", False), ("ms", False), ("MiB", False), ("GB/s", False), ("%", True), ("", True)]
)
def test_a_unit_may_leave_the_direction_in_doubt(unit, in_doubt):
    assert Series("a", unit=unit).direction_in_doubt() == in_doubt
    assert not Series("a", unit=unit).direction_in_doubt(setting=False)
    assert not Series("a", unit=unit, declared_higher_is_better=False).direction_in_doubt()
