"""Sweeps and peak memory, through the gate and through asv."""

import importlib
import json
import re
import sys

import pandas as pd
import pytest

import kernelwatch
from kernelwatch.measure import benchmark
from kernelwatch.measure.sweep import combinations
from kernelwatch.settings import parse_settings
from tests.kernelwatch.conftest import ROOT
from tests.kernelwatch.test_asv import asv

SWEEP = """
    @benchmark(
        params={{"rows": {rows}, "dtype": [torch.float32, torch.bfloat16]}},
        skip=lambda rows, dtype: rows == 1 and dtype == torch.bfloat16 and "too few rows",
        inputs=lambda device, rows, dtype: (torch.randn(rows, dtype=dtype),),
        reference=lambda x: x * 2,
    )
    def track_sweep(x):
        return toy.work(x)
"""
# A stand-in for the GPU's allocator: the toy says how much memory a call takes.
MEMORY = """
    import dataclasses
    from kernelwatch.measure import prepare

    def on_cpu(*arguments, stock=prepare._on_cpu):
        ready = stock(*arguments)
        memory = 1024 * toy.memory(ready.details.bytes)
        return dataclasses.replace(ready, details=dataclasses.replace(ready.details, memory=memory))

    prepare._on_cpu = on_cpu
"""


def define(toy, work="spend(1e-3)", memory="1000"):
    toy.define(f"def work(x):\n    {work}\n    return x * 2\ndef memory(moved):\n    return {memory}\n")


def declare(**options):
    @benchmark(reference=abs, **{"inputs": lambda device, **values: (values,)} | options)
    def track_it(x):
        return x

    return track_it


def test_a_sweep_has_asvs_own_parameters():
    track = declare(params={"rows": iter([1, 2]), "tile": [(8, 8)]}, contenders={"a": id}, passes=["backward"])
    assert dict(zip(track.param_names, track.params, strict=True)) == {
        "rows": [1, 2],
        "tile": [(8, 8)],
        "contender": ["a"],
        "pass": ["backward"],
    }
    last = list(combinations(track.case))[-1]
    assert (last.case.inputs("cpu"), last.contender, last.case.pass_) == (
        ({"rows": 2, "tile": (8, 8)},),
        "a",
        "backward",
    )


def test_cases_are_one_parameter():
    track = declare(params=[{"name": "llama", "rows": 1}, {"rows": 2, "mode": "x"}])
    assert (track.param_names, track.params) == (["case"], [["llama", "rows=2, mode='x'"]])
    assert [one.case.inputs("cpu") for one in combinations(track.case)] == [({"rows": 1},), ({"rows": 2, "mode": "x"},)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": [1, 2]}, "lists of values by name, or a list of cases"),
        ({"params": {"rows": 4}}, "rows needs a list of values"),
        ({"params": {"mode": "fast"}}, "mode needs a list of values"),
        ({"params": {"rows": {1, 2}}}, "rows needs a list of values"),
        ({"params": {"rows": []}}, "has no values"),
        ({"params": {"rows": [1, 1]}}, "has 1 twice"),
        ({"params": [{"name": "a"}, {"name": "a", "rows": 1}]}, "has 'a' twice"),
        ({"params": {"pair": [(object(), 1)]}}, "anew in each run"),
        ({"params": {"device": ["cpu"]}}, "cannot have a parameter named device"),
        ({"params": {"rows": [1]}, "inputs": lambda device: ()}, "must take device, rows"),
        ({"params": {"rows": range(200), "columns": range(200)}}, "40,000 combinations"),
        ({"passes": ["fwd"]}, "names the pass 'fwd'"),
        ({"flops": {"bwd": len}}, "names the pass 'bwd'"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        declare(**options)


LOOP = """
import torch
from kernelwatch.measure import benchmark

def make(size):
    @benchmark(inputs=lambda device: (torch.randn(size),), reference=lambda x: x * 2)
    def track_it(x):
        import toy
        return toy.work(x)
    return track_it

"""


@pytest.mark.parametrize("loop", ["track_it = make(size)", "globals()[f'track_{size}'] = make(size)"])
def test_a_loop_that_declares_one_name_is_refused(tmp_path, monkeypatch, loop):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "looped.py").write_text(f"{LOOP}for size in (1, 2, 3):\n    {loop}\n")
    with pytest.raises(ValueError, match=r"track_it is declared twice.*params="):
        importlib.import_module("looped")
    (tmp_path / "single.py").write_text(f"{LOOP}track_it = make(1)\n")
    assert importlib.reload(importlib.import_module("single")).track_it.params == []
    del sys.modules["single"]


def test_benchmarks_that_a_loop_renames_are_all_gated(toy, gate):
    renaming = "for size in (1, 2):\n    one = make(size)\n    one.__name__ = f'track_{size}'\n"
    toy.declare(extra=f"{LOOP}{renaming}    globals()[one.__name__] = one\ndel one\n")
    define(toy)
    toy.commit()
    define(toy, "spend(1e-3 * len(x))")
    assert gate().verdicts == {"track_1": "unchanged", "track_2": "slower"}


def test_each_combination_has_its_own_verdict(toy, gate):
    toy.declare(extra=SWEEP.format(rows=[1, 2, 3]))
    define(toy)
    toy.commit()
    oom = "if (len(x), x.itemsize) == (2, 4): raise MemoryError"
    define(toy, f"{oom}\n    spend(2e-3 if (len(x), x.itemsize) == (3, 2) else 1e-3)")
    found = gate()
    assert found.verdicts == {
        "track_sweep(1, torch.float32)": "unchanged",
        "track_sweep(2, torch.float32)": "failed",
        "track_sweep(2, torch.bfloat16)": "unchanged",
        "track_sweep(3, torch.float32)": "unchanged",
        "track_sweep(3, torch.bfloat16)": "slower",
    }
    assert found.skipped == {"suite.track_sweep(1, torch.bfloat16)": "too few rows"}
    slower = found.rows["track_sweep(3, torch.bfloat16)"]
    assert (slower["params"], slower["bytes"]) == ({"rows": "3", "dtype": "torch.bfloat16"}, 12)


def test_a_change_cannot_hide_a_wrong_result_by_waiving_the_check(toy, gate):
    toy.declare(extra=SWEEP.format(rows=[1]))
    define(toy)
    toy.commit()
    toy.declare(extra=SWEEP.format(rows=[1]).replace("reference=lambda x: x * 2", "unchecked='it is hard'"))
    (row,) = gate().rows.values()
    assert (row["verdict"], row["unchecked"]) == ("unchanged", "it is hard")
    define(toy, "spend(1e-3); x = -x")
    assert set(gate().verdicts.values()) == {"wrong"}


def test_inputs_that_the_change_resizes_are_pointed_out(toy, gate):
    sized = "@benchmark(inputs=lambda device: (torch.ones(toy.memory(0)),), reference=lambda x: x * 2)"
    toy.declare(extra=f"{sized}\ndef track_it(x):\n    return toy.work(x)")
    define(toy, memory="8")
    toy.commit()
    define(toy, memory="4")
    assert gate().rows["track_it"]["note"] == "the two sides have different inputs: float32[8] → float32[4]"


def test_memory_is_gated_by_a_threshold_of_its_own(toy, gate, cli):
    toy.declare(extra=SWEEP.format(rows=[1, 2]) + MEMORY)
    toy.write("pyproject.toml", '[tool.kernelwatch]\nslowdown = "50%"\nmemory = "2%"\n')
    define(toy)
    toy.commit()
    define(toy, memory="{8: 1020, 16: 1021}[moved]")
    found, grown = gate(), "track_sweep.peak_memory(2, torch.float32)"
    assert (found.returncode, found.compared, len(found.rows)) == (1, 3, 6)
    assert {name: verdict for name, verdict in found.verdicts.items() if verdict != "unchanged"} == {grown: "slower"}
    assert [found.rows[grown][field] for field in ("base", "head", "unit", "replicates")] == [
        1000 << 10,
        1021 << 10,
        "bytes",
        0,
    ]

    assert gate("--bench", re.escape(grown)).verdicts == {grown: "slower", "track_sweep(2, torch.float32)": "unchanged"}
    assert cli("accept", "--reason", "a larger tile").returncode == 0
    assert gate().returncode == 0
    define(toy, memory="{8: 1020, 16: 1100}[moved]")
    assert gate().rows[grown]["note"].startswith("more than the accepted")


def test_an_edit_of_the_benchmark_cannot_hide_more_memory(toy, gate):
    toy.declare(extra=SWEEP.format(rows=[2]) + MEMORY)
    define(toy)
    toy.commit()
    toy.declare(extra=SWEEP.format(rows=[1]) + MEMORY)
    define(toy, memory="2000 if moved == 16 else 1000")
    blocking = [name for name, row in gate().rows.items() if row["blocks"]]
    assert blocking == ["track_sweep.peak_memory(2, torch.float32)"]


@pytest.mark.parametrize(("kibibytes", "verdict"), [(1, "unchanged"), (64, "slower")])
def test_a_call_that_allocated_nothing_may_gain_a_few_bytes(toy, gate, kibibytes, verdict):
    toy.declare("work", extra=MEMORY)
    define(toy, memory="0")
    toy.commit()
    define(toy, memory=kibibytes)
    assert gate().verdicts == {"track_work": "unchanged", "track_work.peak_memory": verdict}


def test_the_memory_threshold_can_be_set_for_one_benchmark():
    text = "[tool.kernelwatch.benchmarks]\n'track_a\\(' = { memory = '5%' }\ntrack_b = { slowdown = '9%' }"
    settings = parse_settings(text, "a test").catching(0.2)
    names = ("s.track_a.peak_memory(1)", "s.track_b.peak_memory(1)", "s.track_a(1)")
    assert [settings.of(name)["slowdown"] for name in names] == [0.05, 0.01, 0.2]


@pytest.mark.slow
def test_a_history_follows_a_sweep_its_memory_and_its_workload(toy, cli):
    sweep = SWEEP.replace("torch.randn(rows,", "torch.randn(rows * toy.memory(-rows),")
    # Each commit's sweep, and its sizes and memory.
    commits = [([1, 2], "1 if moved < 0 else 1000"), ([2, 3, 1], "{-2: 5, -1: 1, -3: 1}.get(moved, 2000)")]
    for rows, memory in commits:
        toy.declare(extra=sweep.format(rows=rows) + MEMORY)
        define(toy, "spend(1e-3 * len(x))", memory)
        toy.commit()
        asv(toy, "run", "--bench", "float32")
        asv(toy, "run", "--bench", "bfloat16")
    table = kernelwatch.load(toy.root / ".asv/results").query("status == 'ok'")
    by_series = table.astype({"version": str}).groupby(["benchmark", "params"], observed=True)
    values, versions = by_series["value"].agg(list), by_series["version"].nunique()
    assert values["suite.track_sweep", "1, torch.float32"] == pytest.approx([1e-3, 1e-3])
    assert values["suite.track_sweep.peak_memory", "1, torch.float32"] == [1000 << 10, 2000 << 10]
    assert set(table.query("benchmark.str.endswith('memory')")["unit"]) == {"bytes"}
    assert len(versions) == 10
    assert {params[0] for _, params in versions[versions > 1].index} == {"2"}
    assert (versions > 1).sum() == 4
    assert "warn" not in asv(toy, "publish").lower()
    assert "peak_memory" in asv(toy, "compare", "HEAD~1", "HEAD")
    assert cli("dashboard").returncode == 0


@pytest.mark.slow
def test_asv_points_out_unchecked_gradients_and_keeps_a_later_releases_workloads(toy, cli):
    inputs = "lambda device: (torch.ones(4, requires_grad=True),)"
    body = "(y := toy.work(x).sum()).backward()\n    return y"
    toy.declare(extra=f"@benchmark(inputs={inputs}, reference=lambda x: 2 * x.sum())\ndef track_it(x):\n    {body}")
    define(toy)
    toy.commit()
    assert "the reference gives no gradient for x" in asv(toy, "run", "--show-stderr")

    (path,) = toy.root.glob(".asv/results/*/*-*.json")
    later = json.dumps(json.loads(path.read_text()) | {"kernelwatch": {"version": 9}})
    path.write_text(later)
    assert "format version 9; upgrade kernelwatch" in asv(toy, "run", status=1)
    assert path.read_text() == later
    assert "format version 9; upgrade kernelwatch" in cli("show").stderr


def write_history(folder, results):
    """Each result is a version, a workload's hash or None, and a value."""
    (folder / "box").mkdir(parents=True)
    for at, (version, workload, value) in enumerate(results):
        document = {"version": 2, "commit_hash": f"{at:08}" * 5, "env_name": "env", "date": 10**12 + at * 10**7}
        document |= {"params": {"machine": "box"}, "result_columns": ["result", "params", "version"]}
        document["results"] = {"s.track_it": [[1.0 + at % 3 / 1e3, value + at % 3 / 1e3], [["1", "2"]], version]}
        if workload:
            document["kernelwatch"] = {"version": 1, "workloads": {"s.track_it": {"1": "same", "2": workload}}}
        (folder / f"box/{at:08}-env.json").write_text(json.dumps(document))


OLD = "0123456789abcdef"


@pytest.mark.parametrize(
    ("before", "after", "source"),
    [
        ((OLD, "a"), (OLD, "a"), "code"),
        ((OLD, None), (OLD, "a"), "code"),
        ((OLD, None), (f"{OLD}.11111111", "a"), "code"),
        ((OLD, "a"), (OLD, "b"), "benchmark"),
        ((f"{OLD}.11111111", None), (f"{OLD}.22222222", None), "benchmark"),
    ],
)
def test_a_step_is_blamed_on_the_benchmark_only_if_its_workload_changed(tmp_path, cli, before, after, source):
    write_history(tmp_path / "results", [(*before, 1.0)] * 10 + [(*after, 19.0)] * 10)
    assert cli("changes", tmp_path / "results", "--all", "--out", tmp_path / "found.csv").returncode == 0
    assert list(pd.read_csv(tmp_path / "found.csv")["source"]) == [source]


@pytest.mark.slow
def test_the_manuals_examples_pass_the_gate(toy, gate):
    page = (ROOT / "docs/how-to/write-a-benchmark.md").read_text()
    toy.declare(extra="\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    toy.write("src/toy/__init__.py", "")
    toy.write(
        "src/my_kernels.py", "import torch\nFusedRMSNorm = torch.nn.RMSNorm\nfused_softmax = torch.nn.Softmax(-1)"
    )
    toy.commit()
    found = gate("--bench", r"softmax$|\((256|4096), torch.float32|decode|'backward'|eager", "--slowdown", "900%")
    assert (found.returncode, len(found.rows), len(found.skipped)) == (0, 5, 1)
