"""What other harnesses' files say, and the names that their benchmarks get."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses import google_benchmark, nvbench
from kernelwatch.harnesses.names import whole_series

NATIVE = """
#include <benchmark/benchmark.h>
using benchmark::State;
void BM_manual(State& s) { for (auto _ : s) s.SetIterationTime(s.range(0) * 1e-6); s.SetComplexityN(s.range(0)); }
BENCHMARK(BM_manual)->Arg(8)->Arg(64)->UseManualTime()->Iterations(2)->Unit(benchmark::kMillisecond)->Complexity();
template <class T> void BM_typed(State& s) { for (auto _ : s) benchmark::DoNotOptimize(T()); }
BENCHMARK(BM_typed<float>)->Args({1024, 4})->ArgNames({"", "n"})->UseRealTime()->MinTime(0.001);
void BM_error(State& s) { s.SkipWithError("no device"); }
BENCHMARK(BM_error);
void BM_skip(State& s) { s.SkipWithMessage("not today"); }
BENCHMARK(BM_skip);
BENCHMARK_MAIN();
"""


def by_name(readings):
    return {one.series.name: one for one in readings}


def test_real_google_benchmark_output(program, tmp_path):
    tools = Path(program("hyperfine")).parents[1]
    (tmp_path / "bench.cpp").write_text(NATIVE)
    flags = f"-I{tools}/include", f"-L{tools}/lib", f"-Wl,-rpath,{tools}/lib", "-lbenchmark", "-pthread"
    subprocess.run([program("g++"), "-std=c++17", "bench.cpp", *flags], cwd=tmp_path, check=True)
    for options, count in [([], 3), (["--benchmark_report_aggregates_only=true"], 1)]:
        command = [tmp_path / "a.out", "--benchmark_format=json", "--benchmark_repetitions=3", *options]
        found = by_name(google_benchmark.readings(json.loads(subprocess.check_output(command))))
        manual, typed = found["BM_manual(64, 2, 'manual_time')"], found["BM_typed<float>(1024, 4, 'real_time')"]
        assert manual.samples == pytest.approx([64e-6] * count)
        assert manual.selector == "BM_manual/64/iterations:2/manual_time"
        assert typed.series.param_names == ("arg0", "n", "clock")
        assert (found["BM_error"].failure, found["BM_skip"].skipped, len(found)) == ("no device", "not today", 5)


@pytest.mark.parametrize(
    ("run_name", "name"),
    [
        ("BM_f", "BM_f"),
        ("BM_f/1024/n:4/real_time", "BM_f(1024, 4, 'real_time')"),
        ("BM_f/8/min_time:0.500/repeats:3/threads:2", "BM_f(8, 2)"),
        ("Fixture/Copy/-1", "Fixture.Copy(-1)"),
        ("BM_f<std::pair<int, float>>/8/nchw", "BM_f<std::pair<int, float>>(8, 'nchw')"),
        ("BM_f<N/2>/ns::kind/8", "BM_f<N/2>.ns::kind(8)"),
        ("BM_f<0.5>/(a, b)", "BM_f<0_5>.[a, b]"),
    ],
)
def test_a_google_benchmarks_name(run_name, name):
    assert google_benchmark.series_of_run(run_name).name == name


def test_old_google_benchmark_aggregates_are_known_by_their_names():
    times = [("f/8", 1), ("f/8", 3), ("f/8_mean", 2), ("f/8_stddev", 1), ("running_mean", 5)]
    document = {"benchmarks": [{"name": name, "real_time": time, "time_unit": "s"} for name, time in times]}
    found = {one.series.name: one.samples for one in google_benchmark.readings(document)}
    assert found == {"f(8)": (1, 3), "running_mean": (5,)}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"name": "f/m:4", "real_time": 1}, {"name": "f/n:4", "real_time": 1}], "f/m:4 and f/n:4 would both be"),
        ([{"name": "f", "real_time": 1, "family_index": at} for at in (0, 1)], "two benchmarks called f"),
        ([{"name": "f"}], "f has no real_time"),
        ([{"name": "f", "real_time": 1, "time_unit": "days"}], "days"),
        ([{"name": "f", "real_time": -1}], "for a time"),
        ([{"name": "f", "real_time": "slow"}], r"benchmarks\[0\].real_time"),
        (None, "not Google Benchmark's JSON"),
    ],
)
def test_bad_google_benchmark_output_is_refused(rows, cause):
    with pytest.raises(KernelwatchError, match=cause):
        google_benchmark.readings({"benchmarks": rows})


def state(size, times, device=0, reason=""):
    axes = [{"name": "T", "type": "string", "value": "F32"}, {"name": "N", "type": "int64", "value": str(size)}]
    data = {tag: [{"name": "value", "type": "float64", "value": str(time)}] for tag, time in times.items()}
    summaries = [{"tag": f"nv/{tag}/mean", "data": values} for tag, values in data.items()] or None
    skip = {"is_skipped": bool(reason), "skip_reason": reason}
    return {"device": device, "axis_values": axes, "summaries": summaries, **skip}


def test_nvbench_gives_the_cold_gpu_time_of_each_state():
    states = [
        state(1, {"cold/time/cpu": 9, "batch/time/gpu": 8, "cold/time/gpu": 1e-6}),
        state(2, {}, reason="too small"),
        state(3, {}, reason="Unexpected error: out of memory"),
        state(4, {}),
    ]
    on_cpu = {"name": "host", "states": [state(1, {"cpu_only/time/cpu": 2}, device=None)]}
    found = by_name(nvbench.readings({"benchmarks": [{"name": "copy", "states": states}, on_cpu]}))
    assert {name: (one.samples, bool(one.skipped), bool(one.failure)) for name, one in found.items()} == {
        "copy('F32', 1)": ((1e-6,), False, False),
        "copy('F32', 2)": ((), True, False),
        "copy('F32', 3)": ((), False, True),
        "copy('F32', 4)": ((), False, True),
        "host('F32', 1)": ((2,), False, False),
    }
    assert found["copy('F32', 1)"].series.param_names == ("T", "N")


def test_nvbench_keeps_several_devices_apart():
    document = {"benchmarks": [{"name": "f", "states": [state(1, {"cold/time/gpu": 1 + at}, at) for at in (0, 1)]}]}
    found = {one.series.name: one.samples for one in nvbench.readings(document)}
    assert found == {"f('F32', 1, 0)": (1,), "f('F32', 1, 1)": (2,)}


def test_nvbenchs_unversioned_format_gives_the_same_names():
    axes = {"T": {"type": "string", "value": "F32"}, "X": {"type": "float64", "value": "0.00030000000000000003"}}
    summaries = {"Average GPU Time (Cold)": {"hint": {"value": "duration"}, "value": {"value": "0.5"}}}
    states = {"Device=0 T=F32 X=0.0003": {"device": 0, "axis_values": axes, "summaries": summaries}}
    (found,) = nvbench.readings({"benchmarks": [{"name": "f", "states": states}]})
    assert (found.series.name, found.samples) == ("f('F32', 0.0003)", (0.5,))


@pytest.mark.parametrize(
    ("benchmarks", "cause"),
    [
        ([{"name": "f", "states": [state(1, {"cold/time/gpu": 1})]}] * 2, "two benchmarks called f"),
        ([{"name": "f", "states": [state("x", {"cold/time/gpu": 1})]}], "an axis of f"),
        ([{"name": "f", "states": [state(1, {"cold/time/gpu": "fast"})]}], "is not a number"),
        ([{"name": "f"}], "not NVBench's JSON"),
    ],
)
def test_bad_nvbench_output_is_refused(benchmarks, cause):
    with pytest.raises(KernelwatchError, match=cause):
        nvbench.readings({"benchmarks": benchmarks})


def test_a_whole_command_has_a_short_name_of_its_own():
    assert whole_series(["python3.12", "train.py", "a b"]).name == "whole.python3_12(\"train.py 'a b'\")"
    assert whole_series(["./run.sh"]).name == "whole.run_sh"
    assert whole_series(["old/sort", "-n"]).name == "whole.sort('old/sort -n')"
    one, other = (whole_series(["run", "x" * 200 + end]).name for end in "ab")
    assert one != other
    assert len(one) < 100


def test_the_readers_import_nothing_heavy():
    code = "import sys; from kernelwatch.harnesses import google_benchmark, nvbench; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pandas", "torch"} & set(modules)
