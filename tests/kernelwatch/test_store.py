"""Recorded and imported values in asv's results folder."""

import itertools
import json
import math
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kernelwatch
from kernelwatch.automation.branch import BRANCH, ResultsBranch
from kernelwatch.automation.new_results import copy_results
from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.names import series_of
from kernelwatch.harnesses.reading import Reading
from kernelwatch.results.details import Details, read_details
from kernelwatch.results.history import read_history
from kernelwatch.results.imports.storing import Imported, store_imported
from kernelwatch.results.store import Run, measured_sources, store_readings


def commit(number):
    return f"{number:02x}" * 20


def run(number, source="python bench.py", machine="box", env="commands"):
    return Run({"machine": machine, "cpu": "Toy"}, env, commit(number), 1_700_000_000_000 + number * 1000, source)


def reading(name, *samples, unit="seconds", higher=None, failure="", skipped="", **params):
    series = series_of(name, {key: repr(value) for key, value in params.items()}, unit, higher)
    return Reading(series, samples, failure, skipped)


def history(results):
    return read_history(results, pytest.fail)


def stored(results, number):
    """By the series' name: its value, or else its status."""
    table = kernelwatch.load(results).astype({"benchmark": str, "params": str})
    rows = table[table["commit"] == commit(number)].itertuples()
    return {
        f"{row.benchmark}({row.params})" if row.params else row.benchmark: (
            row.value if row.status == "ok" else row.status
        )
        for row in rows
    }


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


MIXED = [
    reading("plain", 3.0, 1.0, 2.0),
    reading("mm", 1.0, M=128, N=128),
    reading("mm", 2.0, 2.5, M=1024, N=1024),
    reading("mm", failure="out of memory", M=4096, N=4096),
    reading("mm", skipped="too small", M=1, N=1),
    reading("mm", 4.0, shape=(1, 2)),
    reading("mm", 5.0),
    reading("score<a/b>", 0.5, unit="points", higher=True, text="a, 'b'"),
    reading("version", 7.0),
]


def test_each_series_comes_back_by_its_name_and_no_other_does(tmp_path):
    assert store_readings(tmp_path, run(1), MIXED)
    values = [2.0, 1.0, 2.25, "failed", "skipped", 4.0, 5.0, 0.5, 7.0]
    assert stored(tmp_path, 1) == dict(zip((one.series.name for one in MIXED), values, strict=True))
    series = history(tmp_path).series
    assert dict(zip(series["name"], series["param_values"], strict=True)) == {
        one.series.name: one.series.params for one in MIXED
    }
    assert series["current"].all()
    before = contents(tmp_path)
    assert not store_readings(tmp_path, run(1), MIXED)
    assert contents(tmp_path) == before


def test_a_diagonal_sweep_stores_only_its_own_points(tmp_path):
    store_readings(tmp_path, run(1), [reading("mm", 1.0, M=n, N=n, K=n) for n in range(300)])
    found = history(tmp_path)
    assert (len(found.points), found.benchmarks["mm"].param_names) == (300, ("M", "N", "K"))


def test_a_new_size_retires_nothing_and_a_dropped_one_is_retired(tmp_path):
    def current():
        series = history(tmp_path).series
        return dict(zip(series["name"], series["current"], strict=True))

    store_readings(tmp_path, run(1), [reading("f", 1.0)])
    store_readings(tmp_path, run(1, "other"), [reading("g", 1.0)])
    store_readings(tmp_path, run(2), [reading("f", 1.0), reading("f", 2.0, n=8)])
    store_readings(tmp_path, run(3, machine="another"), [reading("h", 1.0)])
    assert current() == {"f": True, "f(8)": True, "g": True, "h": True}
    assert stored(tmp_path, 1) == {"f": 1.0, "g": 1.0}
    store_readings(tmp_path, run(4), [reading("f", 2.0, n=8)])
    assert current() == {"f": False, "f(8)": True, "g": True, "h": True}


def test_a_command_that_broke_off_fails_what_it_gave_before_and_is_not_measured(tmp_path):
    store_readings(tmp_path, run(1), [reading("gone", 1.0)])
    store_readings(tmp_path, run(2), [reading("f", 1.0, n=1), reading("f", 1.0, n=2), reading("g", 1.0)])
    store_readings(tmp_path, run(2, "other"), [reading("h", 1.0)])
    store_readings(tmp_path, run(3), [reading("f", 2.0, n=1)], complete=False)
    store_readings(tmp_path, run(4), [], complete=False)
    assert stored(tmp_path, 3) == {"f(1)": 2.0, "f(2)": "failed", "g": "failed"}
    assert stored(tmp_path, 4) == {"f(1)": "failed", "f(2)": "failed", "g": "failed"}
    assert measured_sources(tmp_path, "box", "commands", commit(2)) == {"python bench.py", "other"}
    assert measured_sources(tmp_path, None, "commands", commit(1)) == {"python bench.py"}
    for machine, env, number in [("box", "commands", 3), ("bo*", "commands", 2), ("box", "command", 2)]:
        assert measured_sources(tmp_path, machine, env, commit(number)) == set()


def test_details_follow_their_series(tmp_path):
    details = Details("wall", False, 8, 2)
    store_readings(tmp_path, run(1), [reading("f", 1.0, n=1), reading("g", 1.0)], {"f(1)": details, "g": details})
    store_readings(tmp_path, run(1), [reading("g", 2.0)])
    assert read_details(next(tmp_path.glob("box/*.details"))) == {"f(1)": details}


@pytest.mark.parametrize(
    ("readings", "where", "cause"),
    [
        ([reading("f", 1.0, unit="ms")], run(2), "in ms and in seconds"),
        ([reading("f", 1.0, higher=True)], run(2), "higher is better"),
        ([reading("g", 1.0, n=1), reading("g", 1.0, unit="GB/s", n=2)], run(2), "GB/s"),
        ([reading("g", 1.0), reading("g", 2.0)], run(2), "2 results for g"),
        ([reading("g", 1.0)], run(2, machine="../up"), "cannot name a machine"),
        ([reading("g", 1.0)], Run({"machine": "box"}, "commands", commit(1)[:8] + "f" * 32, 0, "x"), "would share"),
    ],
)
def test_what_would_corrupt_a_series_is_refused(tmp_path, readings, where, cause):
    store_readings(tmp_path, run(1), [reading("f", 1.0)])
    before = contents(tmp_path)
    with pytest.raises(KernelwatchError, match=cause):
        store_readings(tmp_path, where, readings)
    assert contents(tmp_path) == before


def test_imported_runs_pool_in_any_order_and_never_change_what_was_measured(tmp_path):
    runs = [[reading("f", 1.0, 2.0)], [reading("f", 9.0), reading("g", skipped="no")], [reading("g", failure="no")]]
    runs.append([reading("f", failure="no"), reading("h", 5.0)])
    folders = []
    for number, order in enumerate(random.Random(0).sample(list(itertools.permutations(runs)), 6)):
        for readings in order * 2:
            store_imported(tmp_path / str(number), [Imported(run(1, ""), readings)])
        folders.append(contents(tmp_path / str(number)))
    assert all(folder == folders[0] for folder in folders)
    assert stored(tmp_path / "0", 1) == {"f": 2.0, "g": "failed", "h": 5.0}
    store_readings(tmp_path / "0", run(1), [reading("f", 4.0)])
    for again in (False, True):
        assert not store_imported(tmp_path / "0", [Imported(run(1, ""), [reading("f", 100.0)])], again).changed_files
        store_imported(tmp_path / "0", [Imported(run(1, ""), runs[-1])], again)
    assert stored(tmp_path / "0", 1) == {"f": 4.0, "g": "failed", "h": 5.0}


def test_writers_at_the_same_time_lose_nothing(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: store_readings(tmp_path, run(1, f"c{n}"), [reading(f"f{n}", n)]), range(16)))
    assert stored(tmp_path, 1) == {f"f{n}": n for n in range(16)}
    assert history(tmp_path).series["unit"].eq("seconds").all()


@pytest.mark.parametrize("writes", range(5))
def test_a_writer_that_dies_leaves_a_valid_folder_and_the_commit_unmeasured(tmp_path, monkeypatch, writes):
    store_readings(tmp_path, run(1), [reading("f", 1.0)])
    arguments = tmp_path, run(2, machine="new"), [reading("g", 2.0, unit="GB/s")], {"g": Details("wall", False, 1, 1)}
    count, real = itertools.count(), Path.replace
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", lambda *paths: real(*paths) if next(count) < writes else sys.exit())
        store_readings(*arguments)
    assert list(history(tmp_path).series["name"]) == ["f"]
    assert not measured_sources(tmp_path, None, "commands", commit(2))
    assert store_readings(*arguments)
    assert list(history(tmp_path).series["unit"]) == ["seconds", "GB/s"]


def test_a_new_folder_is_hidden_from_git_and_an_old_one_is_not(toy):
    toy.write("kept/benchmarks.json", '{"version": 2}')
    toy.commit()
    store_readings(toy.root / ".asv/results", run(1), MIXED)
    assert toy.git("status", "--porcelain") == ""
    store_readings(toy.root / "kept", run(1), MIXED)
    assert "?? kept/box/" in toy.git("status", "--porcelain")


def described(results):
    return {name: (one.unit, one.higher_is_better) for name, one in history(results).benchmarks.items()}


@pytest.mark.parametrize("plugin", [True, False], ids=["plugin", "stock"])
def test_asv_reads_the_folder_and_its_own_run_costs_no_unit(toy, plugin):
    def asv(*arguments):
        command = [sys.executable, "-m", "asv", *arguments]
        done = subprocess.run(command, cwd=toy.root, env=toy.env, capture_output=True, text=True, input="")
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    toy.write("benchmarks/suite.py", "def track_own(): return 1")
    toy.define("")
    if not plugin:
        toy.configure(plugins=[], environment_type="existing")
    commits, results = [toy.commit(), toy.commit()], toy.root / ".asv/results"
    slower = [*MIXED[1:], reading("plain", 30.0, 31.0, 32.0), reading("mm", 9.0, M=8192, N=8192)]
    for date, (one, readings) in enumerate(zip(commits, (MIXED, slower), strict=True), 1_700_000_000_000):
        store_readings(results, Run({"machine": "box"}, "commands", one, date, "x"), readings)
    asv("publish")
    (graph,) = (path for path in toy.root.glob(".asv/html/graphs/**/mm.json") if "summary" not in path.parts)
    assert sorted(value for value in json.loads(graph.read_text())[0][1] if value) == [1.0, 2.25, 4.0, 5.0]
    assert "1024, 1024" in asv("show", commits[1])
    assert any("15.50" in line and "plain" in line for line in asv("compare", *commits).splitlines())
    before = described(results)
    if not plugin:
        asv("machine", "--yes")
    asv("run", *(["HEAD^!"] if plugin else ["--set-commit-hash", commits[1]]))
    assert described(results) == before | {"suite.track_own": ("unit", None)}
    assert before["score<a/b>"] == ("points", True)
    assert history(results).series["current"].all()
    assert ("mm" in json.loads((results / "benchmarks.json").read_text())) == plugin
    store_readings(results, run(9), MIXED)
    assert {"mm", "suite.track_own"} <= json.loads((results / "benchmarks.json").read_text()).keys()


def test_the_results_branch_keeps_every_writers_units(toy, tmp_path, formats):
    toy.commit()
    toy.git("init", "--quiet", "--bare", tmp_path / "remote.git")
    toy.git("remote", "add", "origin", tmp_path / "remote.git")
    branch = ResultsBranch(toy.root, BRANCH, "")
    shutil.copytree(formats / "v1/results", tmp_path / "asv")
    store_readings(tmp_path / "one", run(1), [reading("f", 1.0, unit="points", higher=True, n=1)])
    copy_results(tmp_path / "one", commit(1), tmp_path / "upload")
    store_imported(tmp_path / "two", [Imported(run(2, ""), [reading("f", 1.0, unit="points", higher=True, n=2)])])
    store_readings(tmp_path / "local", run(3), [reading("g", 1.0, unit="J")], complete=False)
    expected = described(tmp_path / "asv") | {"f": ("points", True), "g": ("J", None)}
    for name in ("upload", "asv", "two"):
        assert branch.publish(tmp_path / name, pytest.fail)
    assert not any(branch.publish(tmp_path / name, pytest.fail) for name in ("upload", "asv", "two"))
    branch.fetch_into(tmp_path / "local")
    assert described(tmp_path / "local") == expected
    assert history(tmp_path / "local").series["current"].all()
    assert json.loads((tmp_path / "local/benchmarks.json").read_text())["f"]["params"] == [["1", "2"]]
    assert measured_sources(tmp_path / "local", None, "commands", commit(1)) == {"python bench.py"}


def test_a_sample_that_is_no_number_is_a_failure(tmp_path):
    store_readings(tmp_path, run(1), [reading("f", 1.0, math.nan), reading("g", math.inf), reading("h", 1.0)])
    assert stored(tmp_path, 1) == {"f": "failed", "g": "failed", "h": 1.0}


def test_the_stored_sample_opens(formats, tmp_path):
    results = formats / "v1/recorded"
    assert stored(results, 1) == {"norm(1024, 'triton')": 2.0, "norm(2048, 'triton')": "failed", "rate": 6.0}
    assert described(results) == {"norm": ("seconds", None), "rate": ("points", True)}
    assert history(results).benchmarks["norm"].param_names == ("n", "contender")
    assert measured_sources(results, "box", "commands", commit(1)) == {"python bench.py"}
    shutil.copytree(results, tmp_path / "copy")
    store_imported(tmp_path / "copy", [Imported(run(1, ""), [reading("rate", 9.0, unit="points")])])
    assert stored(tmp_path / "copy", 1)["rate"] == 7.0
