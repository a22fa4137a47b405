"""The gate with a stand-in for Nsight Compute, on a toy that pretends to run on a GPU."""

import json
import os
import sys
from dataclasses import asdict

import pytest

from kernelwatch.analysis.decide import decide
from kernelwatch.gate import counters, ncu
from kernelwatch.results.samples_file import read_recording
from tests.kernelwatch.ncu import stand_in
from tests.kernelwatch.test_commands import HEADER, PRETENDS_GPU, RUN

# Its "kernels" are calls that were recorded on a GPU. Restoring the inputs launches one too.
GPU = """
    import array, contextlib, dataclasses, os, types
    import torch
    from kernelwatch.measure import counted
    from kernelwatch.worker import kernel

    def launch(table, name):
        if is_on[0]:
            with open(os.environ["STAND_IN_REPORT"], "a") as report:
                print(label.tobytes().decode(), table, name, file=report)

    def start_range(text):
        label[:] = array.array("b", text.encode())

    def prepare(case, *arguments, stock=kernel.prepare, **options):
        prepared = stock(case, *arguments, **options)
        details = dataclasses.replace(prepared.details, timer="graph" if case.capture else "events")
        return dataclasses.replace(prepared, details=details, restore=lambda: launch("head", "atomics"))

    is_on, label = array.array("b", [0]), array.array("b")
    kernel.prepare = prepare
    counted.capture = lambda work: (types.SimpleNamespace(replay=work), None)
    counted.capture_stream = torch.cuda.synchronize = lambda: None
    torch.cuda.stream = contextlib.nullcontext
    torch.cuda.nvtx.range_start, torch.cuda.nvtx.range_end = start_range, lambda _: start_range("")
    torch.cuda.profiler.start = lambda: is_on.__setitem__(0, 1)
    torch.cuda.profiler.stop = lambda: is_on.__setitem__(0, 0)
"""
SWEEP = """
    from benchmarks import gpu

    def vector(device):
        return (torch.randn(8),)

    @benchmark(params={"size": [1, 2, 3]}, inputs=lambda device, size: (torch.randn(size),), reference=lambda x: x * 2)
    def track_sweep(x):
        return toy.sweep(x)

    @benchmark(inputs=vector, reference=lambda x: x * 2, capture=False)
    def track_uncaptured(x):
        return toy.uncaptured(x)
"""


def body(milliseconds, table, name, first="pass"):
    return f"from benchmarks import gpu; {first}; gpu.launch({table!r}, {name!r}); spend({milliseconds} / 1000)"


def under_ncu(statement):
    return f"'STAND_IN_REPORT' in os.environ and {statement}"


@pytest.fixture
def launches(toy, tmp_path, monkeypatch):
    """Installs the stand-in and the toy's GPU, and gives the options of each launch so far."""
    (tmp_path / "ncu").write_text(f'#!/bin/sh\nexec "{sys.executable}" -I -S "{stand_in.__file__}" "$@"')
    (tmp_path / "ncu").chmod(0o755)
    (log := tmp_path / "launches").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("STAND_IN_LAUNCHES", str(log))
    toy.write("benchmarks/gpu.py", GPU)
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]


@pytest.fixture
def slower(toy, launches):
    """Plants slowdowns in `track_worst` and `track_other`; under ncu each first runs its statement, if it has one."""

    def plant(worst="0", other="0"):
        toy.declare("worst", "other", extra="from benchmarks import gpu")
        toy.implement(worst=body(1, "base", "spills"), other=body(1, "base", "poly"))
        toy.commit()
        toy.implement(
            worst=body(4, "head", "spills", under_ncu(worst)), other=body(2, "head", "poly", under_ncu(other))
        )

    return plant


def notes(done):
    """Whatever became of the counters, the verdict stands."""
    assert (done.returncode, set(done.verdicts.values())) == (1, {"slower"})
    assert all(bool(row["counters"]) != bool(row["counters_note"]) for row in done.rows.values())
    return [done.rows[name]["counters_note"] for name in ("track_worst", "track_other")]


def test_the_worst_series_get_the_counters_of_one_call(toy, gate, launches, monkeypatch):
    monkeypatch.setattr(counters, "_MOST_SERIES", 4)
    toy.declare("same", "waits", extra=SWEEP)
    base = {"same": "clone", "waits": "poly", "sweep": "spills", "uncaptured": "backward"}
    toy.implement(**{name: body(1, "base", call) for name, call in base.items()})
    toy.commit()
    toy.implement(
        same=body(1, "base", "clone"),
        waits=body(1.2, "base", "poly"),
        sweep=body("(3 + len(x))", "head", "spills"),
        uncaptured=body(1.5, "head", "backward"),
    )
    done = gate()
    shown = {name: {one["title"]: one for one in row["counters"]} for name, row in done.rows.items() if row["counters"]}
    assert shown.keys() == {"track_sweep(3)", "track_sweep(2)", "track_uncaptured"}
    assert next(iter(shown["track_sweep(3)"])) == "Local memory traffic (spills)"
    for name, passes in {"track_sweep(3)": (1, 3.78), "track_uncaptured": (2, 3)}.items():
        read = shown[name]["DRAM read"]
        assert (read["base"] / 2**27, read["head"] / 2**27) == pytest.approx(passes, rel=0.01)
    assert "none got clearly worse" in done.rows["track_waits"]["counters_note"]
    assert "--bench" in done.rows["track_sweep(1)"]["counters_note"]
    assert done.rows["track_same"]["counters_note"] == ""

    settings = [(one["--clock-control"], one["--pipeline-boost-state"], "--import-sass" in one) for one in launches()]
    assert settings == [("none", "dynamic", False)] * 2
    again = decide(read_recording(toy.root / ".kernelwatch/gate/samples.parquet"))
    assert [asdict(row)["counters"] for row in again.rows] == [row["counters"] for row in done.benchmarks]


def test_without_ncu_the_rows_say_how_to_get_it(gate, slower, monkeypatch):
    monkeypatch.setattr(ncu, "find_ncu", lambda: None)
    slower()
    assert notes(gate()) == [ncu.NOT_FOUND] * 2


@pytest.mark.slow
def test_an_ncu_that_cannot_start_is_quoted(gate, slower, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULT", "exit")
    slower()
    assert all("failed to connect to the CUDA driver" in note for note in notes(gate()))


@pytest.mark.slow
def test_an_ncu_that_hangs_is_ended(gate, slower, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULT", "hang")
    slower()
    assert all("--counter-budget" in note for note in notes(gate("--counter-budget", "1")))


@pytest.mark.slow
def test_a_refusal_is_explained_and_logged(toy, gate, slower, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULT", "ERR_NVGPUCTRPERM - The user does not have permission")
    slower()
    assert all("NVreg_RestrictProfilingToAdminUsers=0" in note for note in notes(gate()))
    assert "ERR_NVGPUCTRPERM" in (toy.root / ".kernelwatch/gate/head.log").read_text()


@pytest.mark.slow
def test_a_crash_under_ncu_costs_only_its_own_counters(gate, slower):
    slower(worst="os.abort()")
    worst, other = notes(gate())
    assert "the process died" in worst
    assert other == ""


@pytest.mark.slow
def test_what_was_counted_before_the_time_ran_out_is_kept(gate, slower):
    slower(other="gpu.is_on[0] and time.sleep(600)")
    worst, other = notes(gate("--counter-budget", "20"))
    assert worst == ""
    assert "--counter-budget" in other


@pytest.mark.slow
def test_a_slow_import_does_not_use_up_the_time_for_counters(toy, gate, slower):
    toy.write("benchmarks/__init__.py", "import time\ntime.sleep(8)")
    slower()
    assert notes(gate("--counter-budget", "8")) == ["", ""]


@pytest.mark.slow
def test_a_call_with_too_many_launches_and_no_graph_is_not_replayed(toy, gate, launches):
    toy.write(
        "benchmarks/many.py",
        """
        import torch, toy
        from benchmarks import gpu
        from kernelwatch.fingerprint import Fingerprint, Launch
        from kernelwatch.measure import benchmark
        from kernelwatch.measure.fingerprint.names import library_kernel

        gpu.kernel.KernelBenchmark.fingerprint = lambda _: Fingerprint((Launch(library_kernel("add")),) * 300)

        @benchmark(inputs=lambda device: (torch.randn(8),), reference=lambda x: x * 2, capture=False)
        def track_it(x):
            return toy.it(x)
        """,
    )
    toy.implement(it=body(1, "base", "many"))
    toy.commit()
    toy.implement(it=body(2, "head", "many"))
    assert "32 launches at most" in gate().rows["many.track_it"]["counters_note"]
    assert launches() == []


@pytest.mark.slow
@pytest.mark.parametrize("how", ["option", "setting", "no GPU"])
def test_ncu_is_not_started_unless_it_is_wanted(toy, gate, slower, launches, how):
    if how == "setting":
        toy.write("pyproject.toml", "[tool.kernelwatch]\ncounter_budget = 0")
    if how == "no GPU":
        toy.write("benchmarks/gpu.py", "def launch(table, name): pass")
    slower()
    done = gate(*(["--counter-budget", "0"] if how == "option" else []))
    assert {(row["verdict"], row["counters_note"]) for row in done.rows.values()} == {("slower", "")}
    assert launches() == []


@pytest.mark.slow
@pytest.mark.parametrize("costs", [(1, 2), (1, 1, 2, 2)])
def test_bisect_counts_only_its_last_comparison(toy, launches, costs):
    toy.declare("it", extra="from benchmarks import gpu")
    commits = []
    for cost in costs:
        toy.implement(it=body(cost, "head" if cost > 1 else "base", "poly"))
        commits.append(toy.commit())
    assert toy.compare("bisect", commits[0], "HEAD").returncode == 0
    (counter,) = toy.verdict(".kernelwatch/bisect").rows["track_it"]["counters"]
    assert counter["title"] == "Instructions executed"
    assert len(launches()) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("timer", "starts_early"), [("queued", True), ("events", False)])
def test_a_script_starts_under_ncu_early_only_if_its_imports_cannot_sway_a_timing(
    bare_toy, launches, tmp_path, timer, starts_early
):
    script = """
def count(self, label, as_graph):
    print(label, toy.TABLE, "poly", file=open(os.environ["STAND_IN_REPORT"], "a"), flush=True)

LiveBenchmark.count = count
print(int("STAND_IN_REPORT" in os.environ), end="", file=open({starts!r}, "a"), flush=True)
do_bench(toy.work)
""".format(starts=str(tmp_path / "starts"))
    bare_toy.write("benchmarks/bench.py", "import os\n" + HEADER + PRETENDS_GPU + script)
    source = "TIMER, TABLE = {!r}, {!r}\ndef work(): spend({})"
    bare_toy.define(source.format(timer, "base", 1e-4))
    bare_toy.commit()
    bare_toy.define(source.format(timer, "head", 2e-4))
    (counter,) = bare_toy.gate("--replicates", "8", *RUN).rows["bench.work"]["counters"]
    assert (counter["title"], len(launches())) == ("Instructions executed", 2)
    assert ("0" in (tmp_path / "starts").read_text().partition("1")[2]) == starts_early
