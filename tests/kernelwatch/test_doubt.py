"""Large losses amid noise, costs that come now and then, and what is said of each."""

import json

import numpy as np
import pandas as pd
import pytest

import kernelwatch
from kernelwatch.analysis.estimate import estimate_costs, most_suspect
from kernelwatch.analysis.hotspots import describe_extra_time
from kernelwatch.results.recording import COLUMNS
from kernelwatch.results.verdict import Row
from kernelwatch.worker.profile import profile_calls


def table(base, head):
    """Of arrays with a row for each replicate and a column for each round."""
    sides = {"base": np.asarray(base), "head": np.asarray(head)}
    rows = [("a", at[0], side, at[1], value) for side, values in sides.items() for at, value in np.ndenumerate(values)]
    return pd.DataFrame(rows, columns=COLUMNS)


@pytest.mark.parametrize(
    ("ratios", "status"),
    [
        ([1.05, 2.1, 1.2, 1.9, 1.5, 1.1, 2.0, 1.6], 2),
        ([3, 10, 5], 2),
        ([1.5, 1.51, 1.49, 1.5], 1),
        ([0.9, 1.2, 1.0, 0.95, 1.1, 1.02, 0.85, 1.15], 0),
    ],
)
def test_a_large_loss_never_passes_as_inconclusive(cli, tmp_path, ratios, status):
    table(np.ones((len(ratios), 1)), np.array(ratios)[:, None]).to_csv(tmp_path / "pairs.csv", index=False)
    done = cli("judge", tmp_path / "pairs.csv", "--out", tmp_path / "out")
    headline = ["PASS: 1 inconclusive", "FAIL: 1 slower", "UNDECIDED: 1 inconclusive (1 undecided)"][status]
    assert (done.returncode, done.stdout.splitlines()[-1]) == (status, headline)
    assert json.loads((tmp_path / "out/verdict.json").read_text())["outcome"] == ("fail" if status else "pass")
    assert headline.partition(": ")[2] in cli("comment", tmp_path / "out", "--dry-run").stdout


@pytest.mark.parametrize(
    ("base", "head", "headline"),
    [(0, 1, "PASS: 1 unchanged"), (0, 7, "FAIL: 1 failed"), (8, 0, "FAIL: 1 added"), (8, 8, "FAIL: 1 skipped")],
)
def test_a_table_in_which_head_loses_its_values_fails(cli, tmp_path, base, head, headline):
    sides = (np.where(np.arange(8)[:, None] < empty, np.nan, 1) for empty in (base, head))
    table(*sides).to_csv(tmp_path / "pairs.csv", index=False)
    assert cli("judge", tmp_path / "pairs.csv").stdout.splitlines()[-1].startswith(headline)


def test_the_budget_goes_to_the_most_suspect_first():
    noise = np.tile([-0.3, 0.3, -0.1, 0.1], 2)
    costs = pd.DataFrame({"even": noise, "hint": noise + 0.05, "bad": noise + 0.35, "worse": noise + 0.5}).T
    slowdowns = pd.Series(0.03, costs.index)
    estimates = estimate_costs(costs, slowdowns)
    assert set(estimates["verdict"]) == {"inconclusive"}
    assert most_suspect(estimates, slowdowns) == ["worse", "bad"]
    assert most_suspect(estimates.loc[["even", "hint"]], slowdowns) == ["hint"]


@pytest.mark.parametrize("seed", range(10))
def test_a_spike_is_a_slowdown_and_a_neighbour_is_not(seed):
    rng = np.random.default_rng(seed)

    def disturbed():
        return rng.lognormal(0, 0.01, (16, 20)) + (rng.random((16, 20)) < 0.1) * rng.exponential(1, (16, 20))

    spikes = 10 * (np.arange(20) % 5 == 0)
    verdicts = [
        kernelwatch.judge(table(disturbed() + on_base, disturbed() + on_head))["verdict"].item()
        for on_base, on_head in ((0, spikes), (spikes, 0), (0, 0), (spikes, spikes))
    ]
    assert verdicts[:2] == ["slower", "faster"]
    assert set(verdicts[2:]) <= {"unchanged", "inconclusive"}


@pytest.mark.parametrize("seconds", [1e-4, 1e-2, 1])
def test_a_spike_in_every_fifth_call_is_caught_however_long_a_call_takes(toy, gate, seconds):
    toy.declare_plain("def time_work():\n    toy.work()")
    toy.define(f"def work():\n    spend({seconds})")
    toy.commit()
    toy.define(f"""
        calls = 0

        def flush():
            spend({10 * seconds})

        def work():
            global calls
            calls += 1
            spend({seconds})
            if calls % 5 == 0:
                flush()
    """)
    row = gate().rows["time_work"]
    assert row["verdict"] == "slower" and 2.5 < row["ratio"] < 4.5


def test_a_slower_row_says_where_the_time_went_or_that_it_cannot(toy, gate, cli):
    toy.declare_plain("def time_work():\n    toy.work()\ndef track_size(): return toy.SIZE")
    package = "import toy.clock as clock\ndef parse(): clock.now[0] += 0.01\ndef check(): clock.now[0] += 0.01\n"
    toy.define(f"{package}SIZE = 1\ndef work(): parse(); check()")
    toy.commit()
    toy.define(f"{package}SIZE = 2\ndef work(): parse(); check(); check(); check()")
    toy.git("commit", "--all", "--message", "Check <b>thrice</b>")
    done = gate(base="HEAD~")
    assert done.rows["time_work"]["cause"] == "100% of the extra time is in check (toy/__init__.py), called 1 → 3 times"
    assert done.rows["track_size"]["cause"] == "unknown, as a profile explains only times"
    page = (toy.root / ".kernelwatch/gate/report.html").read_text()
    assert "Check &lt;b&gt;thrice" in page and "src/toy/__init__.py" in page
    for text in (done.stdout, cli("comment", ".kernelwatch/gate", "--dry-run").stdout):
        assert "Check <b>thrice</b>" in text and "src/toy/__init__.py" in text


BASE = {"work": [1, 1, 10], "parse": [1, 9, 9]}


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        ({"work": [1, 1, 20], "parse": [1, 19, 19]}, "100% of the extra time is in parse"),
        (
            BASE | {"work": [1, 1, 20], "log": [1, 0, 10]} | {f"part{at}": [1, 1, 1] for at in range(10)},
            "100% of the extra time is in log, which base does not call",
        ),
        (BASE, "unknown, as profiles of the two sides do not show the slowdown"),
        (None, "unknown, as there is no profile of it"),
    ],
)
def test_the_extra_time_is_put_down_to_the_outermost_added_call_or_else_to_where_it_is_spent(head, cause):
    assert describe_extra_time(Row("a", "slower", ratio=2), BASE, head) == cause


def test_generated_code_has_one_name_on_both_sides():
    def profile(file):
        names = {}
        exec(compile("def call(): pass", file, "exec"), names)
        return [label for label in profile_calls(names["call"], 1) if label.startswith("call ")]

    assert profile(f"/cache/{'3f' * 16}.py") == profile(f"/cache/7x/c{'7x' * 26}.py") == ["call (generated code)"]
    assert profile("/elsewhere/kernels.py") == ["call (kernels.py)"]


def test_the_headline_and_the_comment_count_what_was_skipped(toy, gate, cli):
    toy.define("")
    toy.declare_plain("""
        def track_one(): return 1

        class Absent:
            params = [list(range(7))]
            def setup(self, n): raise NotImplementedError("no such device")
            def track_it(self, n): return 1
    """)
    toy.commit()
    done = gate()
    assert done.stdout.endswith("PASS: 1 unchanged, 7 skipped\n")
    assert "suite.Absent.track_it, 7 series: its setup raised NotImplementedError: no such device" in done.stdout
    assert "1 unchanged, 7 skipped" in cli("comment", ".kernelwatch/gate", "--dry-run").stdout
