"""Which recorded values of a series count as one workload."""

import shlex

import pytest

import kernelwatch
from kernelwatch.command import Command
from kernelwatch.results.command_workload import CommandWorkload, Workloads
from kernelwatch.results.store import store_readings
from tests.kernelwatch.test_store import reading, run

SERIES = reading("test_ops.gemm", n=128).series


def workload(top, line, suite=(), inputs=None):
    return Workloads(Command(tuple(shlex.split(line))), top, top, suite, []).of(SERIES, inputs or {})


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("python bench.py --dtype fp16", "python bench.py --dtype fp32", False),
        ("python bench.py", "python bench.py --causal", False),
        ("python bench.py -v 100", "python bench.py -v 200", False),
        ("python bench.py -m 100", "python bench.py -m 200", False),
        ("python bench.py -k 100", "python bench.py -k 200", False),
        ("python bench.py -c 3", "python bench.py -s 3", False),
        ("python bench.py --m 1 --k 2", "python bench.py --m 2 --k 1", False),
        ("python bench.py --model a/small", "python bench.py --model a/large", False),
        ("env DTYPE=fp16 python bench.py", "env DTYPE=fp32 python bench.py", False),
        ("sh -c 'python bench.py 1'", "sh -c 'python bench.py 2'", False),
        ("python -c 'f(1); g()'", "python -c 'f(2); g()'", False),
        ("python bench.py --a 1 --b 2", "/opt/bin/python3.12 -u benchmarks/moved.py --b=2 --a 1", True),
        ("python bench.py --data /a/x", "uv run python -m suite.bench --data benchmarks/y", True),
        ("python bench.py", "python bench.py --warmup 5 --save-path out -v", True),
        ("python bench.py --sizes 64 128", "python bench.py --sizes 64,128,256", True),
        ("pytest benchmarks", "python -m pytest -q benchmarks/test_ops.py::gemm -k gemm -p no:xdist -m gpu", True),
        ("build/bench", "out/release/bench --benchmark_filter=gemm --benchmark_min_time=1s", True),
    ],
)
def test_only_arguments_that_may_change_the_work_count(tmp_path, one, other, is_same):
    (tmp_path / "benchmarks").mkdir()
    assert (workload(tmp_path, one) == workload(tmp_path, other)) == is_same


@pytest.mark.parametrize(("edited", "counts"), [("test_ops.py", True), ("shapes.py", True), ("test_other.py", False)])
def test_only_the_benchmarks_own_files_count(tmp_path, edited, counts):
    suite = ["test_ops.py", "shapes.py", "test_other.py"]
    for name in suite:
        (tmp_path / name).write_text("import shapes")
    before = workload(tmp_path, "pytest", suite)
    (tmp_path / edited).write_text("import shapes  # edited")
    assert (workload(tmp_path, "pytest", suite) != before) == counts


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("1:a 1:a 2:b 2:b", [0, 0, 1, 1]),
        ("1:a 2:b 1:a 3:a", [0, 1, 0, 0]),
        ("1:a 1:b 2:b 3:c", [0, 0, 0, 1]),
        ("1:a 2:ab 3:b 4:", [0, 0, 0, 0]),
        ("1: 2:a 3:b", [0, 0, 1]),
    ],
    ids=["edited", "reverted", "made by the library", "added and dropped", "unknown at first"],
)
def test_tensors_make_a_new_workload_only_with_an_edit_of_the_benchmark(tmp_path, cli, steps, expected):
    """Each step has a digit for the files, and a letter for each tensor."""
    commits = list(enumerate((step.split(":") for step in steps.split()), 1))
    for number, (files, tensors) in reversed(commits):
        text = CommandWorkload("0" * 8, files * 8, tuple(letter * 8 for letter in tensors)).text
        store_readings(tmp_path / "a", run(number), [reading("f", 1.0)], workloads={"f": text})
    versions = kernelwatch.load(tmp_path / "a")["version"].astype(str)
    assert list(versions.factorize()[0]) == expected and all(versions)
    assert cli("export", tmp_path / "a", "--out", tmp_path / "t.csv").returncode == 0
    assert cli("import", tmp_path / "t.csv", "--results", tmp_path / "b").returncode == 0
    assert list(kernelwatch.load(tmp_path / "b")["version"]) == list(versions)
