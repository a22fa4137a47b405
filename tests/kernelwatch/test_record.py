"""`kernelwatch record`."""

import json
import shlex
import signal
import time

import pytest

import kernelwatch
from kernelwatch.cli.selection import select_changes
from kernelwatch.report.next_steps import next_steps

pytestmark = pytest.mark.slow

SCRIPT = """
    import os, toy
    from triton.testing import do_bench

    with open(os.environ["RUNS"], "a") as runs:
        print(toy.COST, file=runs)
    for size in (100, 200):
        do_bench(lambda: toy.work(size))
"""
RUN = "--", "python", "benchmarks/bench.py"


@pytest.fixture
def history(bare_toy, monkeypatch, tmp_path):
    """Makes a commit for each cost. The script is only in the last."""
    bare_toy.runs = tmp_path / "runs"
    bare_toy.env["RUNS"] = str(bare_toy.runs)
    monkeypatch.setenv("RUNS", str(bare_toy.runs))

    def commit(*costs):
        bare_toy.commit()
        for place, cost in enumerate(costs, 1):
            bare_toy.define(f"COST = {cost}\ndef work(size):\n    spend(size * 1e-6 * COST)")
            if place == len(costs):
                bare_toy.write("benchmarks/bench.py", SCRIPT)
            bare_toy.commit()
        return bare_toy

    return commit


def values(toy):
    table = kernelwatch.load(toy.root / ".asv/results")
    return (table.loc[table["params"] == "100", "value"] * 1e6).round().fillna(-1).tolist()


def test_commits_are_measured_once_and_shown(history, cli):
    toy = history(1, 2, 3)
    assert cli("record", "HEAD~2", "--replicates", "1", *RUN).returncode == 0
    done = cli("record", "HEAD~3..HEAD", "--replicates", "1", *RUN)
    assert "measured 2 commits" in done.stderr and "skipped 1" in done.stderr
    assert values(toy) == [100, 200, 300]
    assert toy.runs.read_text().split() == ["1", "1", "2", "2", "3", "3"]
    assert toy.git("status", "--porcelain") == ""
    assert cli("dashboard").returncode == 0 and "bench.work" in cli("show").stdout


@pytest.mark.parametrize("folder", [".", "benchmarks"])
def test_the_history_offers_a_gate_with_the_command_that_was_recorded(history, cli, folder):
    toy = history(1, 1.001, 1.002, 1.003, 1.004, 2, 2.001, 2.002, 2.003)
    words = ("--in", folder, "--", "python", "bench.py", "in", "(a (in b)") if folder != "." else RUN
    assert cli("record", "HEAD~9..HEAD", "--replicates", "1", *words).returncode == 0

    (found,) = select_changes(None, None, None, None)
    (event,) = found.events.itertuples()
    confirm = next_steps(event, found.changes, found.history)["Confirm"]
    assert tuple(confirm[-len(words) :]) == words
    assert toy.compare(*confirm[1:]).returncode == 1
    refused = cli("changes", "--confirm")
    assert (refused.returncode, shlex.join(words) in " ".join(refused.stderr.split())) == (2, True)


def test_a_killed_run_resumes(history, cli):
    toy = history(1, 2, 3)
    with toy.start("kernelwatch", "record", "HEAD~3..HEAD", "--replicates", "1", *RUN) as process:
        while process.poll() is None and not (toy.runs.exists() and "2" in toy.runs.read_text()):
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    assert cli("record", "HEAD~3..HEAD", "--replicates", "1", *RUN).returncode == 0
    assert values(toy) == [100, 200, 300]
    assert toy.runs.read_text().split().count("1") == 2


def test_a_commit_that_fails_is_stored_so_and_the_rest_go_on(history, cli):
    toy = history(1, None, 3)
    done = cli("record", "HEAD~3..HEAD", "--replicates", "1", *RUN)
    assert done.returncode == 2 and "TypeError" in done.stderr and "1 commit failed" in done.stderr
    assert values(toy) == [100, -1, 300]


def test_the_settings_serve_record_and_the_workflows(history, cli):
    toy = history(1, 2)
    toy.write("pyproject.toml", '[tool.kernelwatch]\ncommands = ["python benchmarks/bench.py"]')
    assert cli("record", "HEAD~1", "--replicates", "1").returncode == 0
    assert cli("ci", "measure", "--since", "HEAD~1").returncode == 0
    assert values(toy) == [100, 200]
    (new,) = (toy.root / ".kernelwatch/new").glob("*/*-commands.json")
    assert json.loads(new.read_bytes())["commit_hash"] == toy.git("rev-parse", "HEAD")


def test_an_asv_suite_is_recorded_beside_the_commands(toy, cli):
    toy.define("def work(size):\n    spend(size * 1e-6)")
    toy.declare_plain("def track_it():\n    return 7")
    toy.write("bench.py", "import toy, triton\ntriton.testing.do_bench(lambda: toy.work(100))")
    toy.write("pyproject.toml", '[tool.kernelwatch]\ncommands = ["python bench.py"]')
    toy.commit()
    assert cli("record", "--replicates", "1").returncode == 0
    table = kernelwatch.load(toy.root / ".asv/results").set_index("benchmark")
    assert table["value"].to_dict() == pytest.approx({"suite.track_it": 7, "bench.work": 100e-6})
    assert table.at["bench.work", "unit"] == "seconds"
    assert "measured 0 commits" in cli("record").stderr


def test_a_range_must_hold_a_commit(history, cli):
    history(1)
    assert "holds no commit" in cli("record", "HEAD..HEAD~1", *RUN).stderr


def test_another_command_replaces_a_value_only_if_asked(bare_toy, cli):
    script = "import sys, toy, triton\nfor n in [100]: triton.testing.do_bench(lambda: toy.work(int(sys.argv[1])))"
    bare_toy.write("benchmarks/bench.py", script)
    bare_toy.commit()
    assert cli("record", "--replicates", "1", *RUN, "100").returncode == 0
    assert "--again" in cli("record", "--replicates", "1", *RUN, "900").stderr
    assert values(bare_toy) == [100]
    assert cli("record", "--replicates", "1", "--again", *RUN, "900").returncode == 0
    assert values(bare_toy) == [900]


ONES = "numpy.ones(toy.SIZE * int(sys.argv[1]))"
SIZED = """
    import sys, numpy, toy
    from triton.testing import do_bench

    {0} = {1}
    do_bench(lambda: toy.work({0}))
"""


@pytest.mark.parametrize(
    ("value", "variable", "library", "argument", "source"),
    [
        ("numpy.ones(200)", "x", (100, 1), "1", "benchmark"),
        ("[0] * 200", "x", (100, 1), "1", "benchmark"),
        (ONES, "x", (100, 1), "2", "benchmark"),
        (ONES, "renamed", (100, 2), "1", "code"),
        (ONES, "x", (200, 1), "1", "code"),
    ],
    ids=["the script's size", "a list", "an argument", "a variable's name", "the library's size"],
)
def test_a_step_is_the_benchmarks_only_if_it_asks_for_other_work(
    bare_toy, cli, value, variable, library, argument, source
):
    def record(script, elements, cost, word):
        bare_toy.write("benchmarks/bench.py", script)
        bare_toy.commit()
        for step in range(4):
            bare_toy.define(f"SIZE = {elements}\ndef work(x):\n    spend(len(x) * 1e-6 * {cost + step / 1000})")
            bare_toy.commit()
        assert cli("record", "HEAD~4..HEAD", "--replicates", "1", *RUN, word).returncode == 0

    record(SIZED.format("x", ONES), 100, 1, "1")
    record(SIZED.format(variable, value), *library, argument)
    (found,) = select_changes(None, None, None, None)
    assert list(found.changes["source"]) == [source]
