"""Commands that are run in turns: scripts that give rows, native harnesses, and all others."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses import rows

ROWS = """
    import json, os, toy
    print("{ not a row }")
    for size in (1, 2):
        print(json.dumps({"benchmark": "gemm", "params": {"n": size}, "value": toy.cost(size), "unit": "us"}))
    with open(os.environ["KERNELWATCH_ROWS"], "w") as file:
        json.dump({"benchmark": "copy", "value": [100 / toy.cost(2)] * 3, "unit": "GB/s"}, file)
"""
GOOGLE = """
    #include <benchmark/benchmark.h>
    #include "cost.h"

    static void Work(benchmark::State& state) {
        for (auto _ : state) state.SetIterationTime(cost(state.range(0)));
    }
    BENCHMARK(Work)->Name("Work<a+b>")->Arg(1)->Arg(10)->UseManualTime();
    BENCHMARK_MAIN();
"""
CMAKE = """
    cmake_minimum_required(VERSION 3.16)
    project(toy CXX)
    find_package(benchmark REQUIRED)
    add_executable(bench benchmarks/bench.cpp)
    target_include_directories(bench PRIVATE src)
    target_link_libraries(bench benchmark::benchmark)
"""


def test_rows_keep_their_units_and_directions(bare_toy):
    bare_toy.write("bench.py", ROWS)
    bare_toy.define("def cost(size): return 10 * size")
    bare_toy.commit()
    bare_toy.define("def cost(size): return 10 if size == 1 else 22")
    done = bare_toy.gate("--", "python", "bench.py")
    assert done.verdicts == {"gemm(1)": "unchanged", "gemm(2)": "slower", "copy": "slower"}
    assert done.rows["gemm(2)"]["head"] == pytest.approx(22e-6)
    assert (done.rows["copy"]["unit"], done.rows["copy"]["base"]) == ("GB/s", 5)


@pytest.mark.parametrize(
    ("lines", "error"),
    [
        (['{"benchmark": "a", "value": 1}'], "missing required field `unit`"),
        (['{"benchmark": "a", "value": "fast", "unit": "s"}'], "value"),
        (['{"benchmark": "a", "value": 1, "unit": "s"'], "cannot be read"),
        ([str({"benchmark": "a", "value": 1, "unit": "s"})], "double quotes"),
        ([json.dumps({"benchmark": "a", "value": value, "unit": "s"}) for value in (1, 2)], "two rows for a"),
        (['{"benchmark": "a", "value": 2, "unit": "speedup"}'], "needs higher_is_better"),
    ],
)
def test_a_bad_row_is_an_error(lines, error):
    with pytest.raises(KernelwatchError, match=error):
        rows.readings(lines, [])


def test_any_other_command_is_timed_whole(bare_toy):
    bare_toy.write("run.sh", "sleep $(cat seconds)")
    bare_toy.write("seconds", "0")
    bare_toy.commit()
    bare_toy.write("seconds", "0.3")
    done = bare_toy.gate("--", "sh", "run.sh")
    assert done.rows["whole.sh('run.sh')"]["head"] >= 0.3
    assert "its whole run was timed" in done.stdout


@pytest.fixture
def google(bare_toy, program, monkeypatch):
    prefix = Path(program("hyperfine")).parents[1]
    monkeypatch.setenv("CMAKE_PREFIX_PATH", str(prefix))
    bare_toy.write("benchmarks/bench.cpp", GOOGLE)
    bare_toy.write("CMakeLists.txt", CMAKE)
    bare_toy.write("src/cost.h", "inline double cost(int size) { return size * 1e-3; }")
    bare_toy.commit()
    bare_toy.write("src/cost.h", "inline double cost(int size) { return size == 10 ? 11e-3 : 1e-3; }")
    return bare_toy, prefix


GOOGLE_VERDICTS = {"Work<a+b>(1, 'manual_time')": "unchanged", "Work<a+b>(10, 'manual_time')": "slower"}


def test_google_benchmark_is_built_for_each_side_as_the_users_build_was(google):
    toy, _ = google
    for step in (["-S", ".", "-B", "out/release", "-DCMAKE_BUILD_TYPE=Release"], ["--build", "out/release"]):
        subprocess.run(["cmake", *step], check=True)
    before = {path: path.stat().st_mtime_ns for path in (toy.root / "out").rglob("*")}
    done = toy.gate("--", "out/release/bench", "--benchmark_out=mine.json", "--benchmark_filter=Work")
    assert done.verdicts == GOOGLE_VERDICTS
    assert {path: path.stat().st_mtime_ns for path in (toy.root / "out").rglob("*")} == before


def test_build_steps_can_be_given_and_head_must_build(google):
    toy, prefix = google
    step = f"g++ benchmarks/bench.cpp -Isrc -I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib -lbenchmark -o b"
    assert toy.gate("--build", step, "--", "./b").verdicts == GOOGLE_VERDICTS
    toy.write("src/cost.h", "nonsense")
    done = toy.gate("--build", step, "--", "./b")
    (row,) = done.rows.values()
    assert (done.returncode, row["verdict"]) == (1, "failed") and "nonsense" in row["trace"]


def test_a_program_that_only_the_working_tree_has_is_never_shared(bare_toy):
    bare_toy.commit()
    (bare_toy.root / "bench").write_bytes(Path(sys.executable).read_bytes())
    (bare_toy.root / "bench").chmod(0o755)
    done = bare_toy.compare("gate", "HEAD", "--", "./bench")
    assert done.returncode == 2 and "each side must build its own" in done.stderr


def test_a_row_may_follow_other_text_on_its_line():
    (reading,) = rows.readings(['running... {"params": {"n": 1}, "benchmark": "a", "value": 2, "unit": "ms"}'], [])
    assert (reading.series.name, reading.samples) == ("a(1)", (0.002,))


def test_a_native_report_that_goes_elsewhere_is_an_error(google):
    toy, _ = google
    toy.write("run.sh", "build/bench --benchmark_out=mine.json")
    toy.commit()
    done = toy.compare("gate", "HEAD", "--build", "cmake -B build", "--build", "make -C build", "--", "sh", "run.sh")
    assert done.returncode == 2 and "whose report did not arrive" in done.stderr
