"""`kernelwatch import`, on what the real tools write."""

import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import kernelwatch
from kernelwatch.results.history import read_history
from tests.kernelwatch.test_harnesses import state
from tests.kernelwatch.test_store import contents

RESULTS = Path(".asv/results")
UNKNOWN = "1234567" * 5 + "abcde"
TESTS = """
import pytest

class Thing:
    pass

@pytest.mark.parametrize("shape", [(1, 2), (3, 4)])
def test_sum(benchmark, shape):
    benchmark.pedantic(sum, (shape,), rounds=2000)

@pytest.mark.parametrize("thing", [Thing(), Thing()], ids=["old", "new"])
def test_thing(benchmark, thing):
    benchmark.pedantic(id, (thing,), rounds=3)
"""


@pytest.fixture
def commits(toy):
    return [toy.commit(), toy.commit()]


@pytest.fixture
def imported(cli):
    """Imports, and gives each series' last value or status."""

    def run(*arguments):
        done = cli("import", *arguments)
        assert done.returncode == 0, done.stderr
        history = read_history(RESULTS, pytest.fail, Path.cwd())
        last = history.points.drop_duplicates("series", keep="last")
        values = last["value"].astype(object).where(last["status"] == "ok", last["status"].astype(str))
        return dict(zip(history.series["name"], values, strict=True))

    return run


@pytest.fixture
def refused(cli):
    def run(*arguments):
        before = contents(RESULTS)
        done = cli("import", *arguments)
        assert (done.returncode, contents(RESULTS)) == (2, before)
        assert "Traceback" not in done.stderr
        return " ".join(done.stderr.split())

    return run


def column(name):
    return set(kernelwatch.load(RESULTS)[name])


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def google(name, milliseconds=1, **context):
    row = {"name": "BM_f/8", "real_time": milliseconds, "time_unit": "ms"}
    return write(name, {"context": {"host_name": "box", "num_cpus": 4, **context}, "benchmarks": [row]})


@pytest.mark.parametrize(("ids", "versions"), [(("<lambda>0", "<lambda>1"), 2), (("small", "large"), 1)])
def test_an_edit_redefines_the_tests_that_pytest_has_numbered(toy, imported, ids, versions):
    params = {"run": "UNSERIALIZABLE[<function <lambda> at 0x7f00>]"}
    tests = [{"fullname": f"test_a.py::test_it[{one}]", "params": params, "stats": {"median": 1.0}} for one in ids]
    for place, text in enumerate(["one, other", "one, other", "other, one"]):
        toy.write("test_a.py", text)
        imported(write(f"{place}.json", {"benchmarks": tests, "commit_info": {"id": toy.commit()}}))
    assert list(kernelwatch.load(RESULTS).groupby("params")["version"].nunique()) == [versions] * 2


def test_pytest_benchmark_with_and_without_samples(toy, imported, refused, tmp_path):
    toy.write("benchmarks/test_ops.py", TESTS)
    commit = toy.commit()

    def measure(*options):
        command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "benchmarks", *options]
        # pytest-benchmark measures nothing in a worker of xdist.
        env = {name: value for name, value in toy.env.items() if not name.startswith("PYTEST_")}
        subprocess.run(command, check=True, capture_output=True, env=env)

    measure(f"--benchmark-json={tmp_path}/full.json")
    measure("--benchmark-autosave", f"--benchmark-storage={tmp_path}/saved")
    names = [
        "test_ops.test_sum((1, 2))",
        "test_ops.test_sum((3, 4))",
        "test_ops.test_thing('old')",
        "test_ops.test_thing('new')",
    ]
    for source in (tmp_path / "full.json", tmp_path / "saved"):
        shutil.rmtree(RESULTS, ignore_errors=True)
        tests = json.loads(next(source.rglob("*.json"), source).read_text())["benchmarks"]
        medians = {name: test["stats"]["median"] for name, test in zip(names, tests, strict=True)}
        assert imported(source) == pytest.approx(medians)
    assert column("commit") == {commit}
    assert column("env") == {"imported-py{}.{}".format(*sys.version_info)}
    assert column("date") == {pd.Timestamp(int(toy.git("log", "-1", "--format=%at")), unit="s", tz="UTC")}
    assert toy.git("status", "--porcelain") == ""

    compare = [sys.executable, "-m", "pytest_benchmark", "compare", tmp_path / "full.json", f"--csv={tmp_path}/t.csv"]
    subprocess.run(compare, check=True, capture_output=True, cwd=tmp_path)
    choices = "--commit", "HEAD", "--unit", "s", "--column", "value=median"
    assert "it is the CSV of pytest-benchmark" in refused(tmp_path / "t.csv", *choices)

    toy.write("benchmarks/test_ops.py", TESTS + "# edited")
    measure(f"--benchmark-json={tmp_path}/edited.json")
    assert "edited.json: it was measured with uncommitted changes" in refused(tmp_path / "edited.json")
    assert len(imported(tmp_path / "edited.json", "--allow-dirty")) == 4


def test_hyperfine(program, commits, imported):
    options = "-N", "--runs=3", "--ignore-failure", "--export-json=out.json", "-L", "n", "1,2"
    subprocess.run([program("hyperfine"), *options, "echo 'a {n}'", "false"], check=True, capture_output=True)
    first = json.loads(Path("out.json").read_text())["results"][0]
    found = imported("out.json", "--commit", "HEAD~1")
    assert found.pop("whole.echo(\"'a 1'\")") == statistics.median(first["times"])
    assert found.pop("whole.echo(\"'a 2'\")") > 0
    assert set(found.values()) == {"failed"}
    assert (column("commit"), column("machine")) == ({commits[0]}, {"unknown"})


def test_tritons_own_table(commits, imported):
    testing = pytest.importorskip("triton.testing")
    axes = {"x_names": ["M", "N"], "x_vals": [128, 256], "line_arg": "provider", "line_vals": [1, 2], "args": {}}
    lines = {"line_names": ["Triton (fp16)", "cuBLAS"]}
    plots = [testing.Benchmark(**axes, **lines, plot_name=name, ylabel=unit) for name, unit in [("a", "Time (ms)")]]
    plots.append(testing.Benchmark(**axes, **lines, plot_name="b-1.5", ylabel="TFLOPS"))
    Path(commits[0][:9]).mkdir()
    testing.perf_report(plots)(lambda M, N, provider: M * provider / 2).run(save_path=commits[0][:9])
    found = imported(commits[0][:9])
    assert len(found) == 8
    assert (found["a(128, 128, 'Triton (fp16)')"], found["b-1_5 [TFLOPS](256, 256, 'cuBLAS')"]) == (0.064, 256)
    assert (column("unit"), column("commit")) == ({"seconds", "TFLOPS"}, {commits[0]})


def test_the_spaces_in_a_triton_tables_titles_divide_nothing(commits, imported):
    table = write("p.csv", "T,Triton FP16 kernel (Execution Time (ms)),flash (Execution Time (ms))\n128.0,1.5,2.5\n")
    assert imported(table, "--commit", "HEAD") == {"p(128, 'Triton FP16 kernel')": 0.0015, "p(128, 'flash')": 0.0025}


def test_an_old_triton_table_needs_its_unit_and_continues_into_a_new_one(commits, imported, refused):
    old = write(f"mm-{commits[0][:7]}.csv", "M,N,causal,Triton (fp16),Torch (fp16)\n128.0,128.0,no,2.5,\n")
    new = write(f"2025-01-31_mm_{commits[1]}.csv", "M,N,causal,Triton (fp16) (GB/s)\n128.000000,128.000000,no,3\n")
    assert "add --unit" in refused(old)
    assert imported(old, new, "--unit", "GB/s") == {
        "mm [GB/s](128, 128, 'no', 'Torch (fp16)')": "skipped",
        "mm [GB/s](128, 128, 'no', 'Triton (fp16)')": 3,
    }
    unclear = write("other.csv", "M,N,Triton\n1.0,2.0,0.5\n"), "--commit", "HEAD", "--unit", "us"
    assert "'N' may hold sizes or results" in refused(*unclear)
    assert imported(*unclear, "--param", "M", "--param", "N")["other(1, 2, 'Triton')"] == 5e-7


@pytest.mark.parametrize(
    "text",
    [
        "N,Triton (ms)\n1024.000000,1.5\n",
        "N;Triton (ms)\r\n1.024,00;1,5\r\n",
        'Softmax on the new box\n\nN,Triton (ms)\n"1,024.0",1.5\n',
        "N\tTriton\n1.024E+03\t1.5\n",
        "N,Triton\n-,-\n1024.0,1.5\n",
    ],
)
def test_a_triton_table_as_a_spreadsheet_saves_it(commits, imported, text):
    assert imported(write("p.csv", text), "--commit", "HEAD", "--unit", "ms") == {"p(1024, 'Triton')": 0.0015}


@pytest.mark.parametrize("header", ["Torch,Triton,N", "Torch (ms),Triton (ms),N"])
def test_a_triton_table_whose_sizes_are_not_first_is_not_guessed_at(commits, refused, header):
    message = refused(write("p.csv", f"{header}\n1.5,2.5,1024.0\n"), "--commit", "HEAD", "--unit", "ms")
    assert "'N' may hold sizes or results" in message


def test_each_of_nvbenchs_gpus_is_a_machine(commits, imported, refused):
    devices = [{"id": at, "name": name} for at, name in enumerate(["NVIDIA H100", "NVIDIA H100", "NVIDIA L4"])]
    states = [state(8, {"cold/time/gpu": time}, at) for at, time in enumerate([1, 3, 10])]
    path = write("nv.json", {"devices": devices, "benchmarks": [{"name": "copy", "states": states}]})
    assert "which --machine would mix" in refused(path, "--commit", "HEAD", "--machine", "box")
    imported(path, "--commit", "HEAD")
    table = kernelwatch.load(RESULTS)
    assert dict(zip(table["machine"], table["value"], strict=True)) == {"NVIDIA-H100": 2, "NVIDIA-L4": 10}


def test_benchers_measures_keep_their_units_and_directions(commits, imported):
    measures = {"latency": {"value": 88.0, "lower_value": 87}, "file-size": {"value": 5}, "score": {"value": 2}}
    path = write("bmf.json", {"tests::parse": measures})
    found = imported(path, "--commit", "HEAD", "--unit", "points", "--higher-is-better")
    assert found == {"latency.tests::parse": 88e-9, "file-size.tests::parse": 5, "score.tests::parse": 2}
    described = read_history(RESULTS, pytest.fail).benchmarks.values()
    assert {one.unit: one.higher_is_better for one in described} == {"seconds": False, "bytes": False, "points": True}


def test_where_the_commit_comes_from(toy, commits, imported):
    toy.git("tag", "v1.0", commits[0])
    cases = [
        (google("a.json", git_commit=commits[0][:10]), commits[0]),
        (google("b.json", commit="v1.0"), commits[0]),
        (google("c.json", **{"Git SHA": f"v0.9-3-g{commits[0][:8]}"}), commits[0]),
        (google(f"{commits[1]}/run_{commits[0][:7]}.json"), commits[0]),
        (google(f"{commits[0][:12]}/gpu/deadbeef.json"), commits[0]),
        (google("d.json"), commits[1]),
        (google("e.json", commit=UNKNOWN, date="2015/03/17-18:40:25"), UNKNOWN),
    ]
    for path, commit in cases:
        shutil.rmtree(RESULTS, ignore_errors=True)
        assert imported(path, "--commit", "HEAD") == {"BM_f(8)": 0.001}
        assert (column("commit"), column("machine")) == ({commit}, {"box-4-cores"})
    assert column("date") == {pd.Timestamp("2015-03-17 18:40:25Z")}


def test_one_bad_file_keeps_all_from_being_imported(toy, commits, refused):
    good = google("good.json", commit=commits[0])
    head = "benchmark,commit,value,unit\n"
    cases = [
        (google("a.json"), "names no commit"),
        (google("b.json", commit=f"{commits[1]}-dirty"), "uncommitted changes"),
        (google(f"{commits[1][:8]}-dirty.json"), "uncommitted changes"),
        (google(f"{commits[0][:8]}-{commits[1][:8]}.json"), "several commits"),
        (google("c.json", commit=commits[0], git_sha=commits[1]), "different commits"),
        (google("d.json", commit=UNKNOWN), "it has no date"),
        (google("e.json", commit=UNKNOWN, date="01/02/24 10:00:00"), "must be written as"),
        (google("f.json", commit=toy.git("branch", "--show-current")), "is a branch"),
        (write("g.json", '{"benchmarks": ['), "it is not JSON"),
        (write("h.json", {"name": "a package"}), "not the JSON of pytest-benchmark"),
        (write("i.json", ""), "it is empty"),
        (Path("missing.json"), "No such file"),
        (write("j.csv", "name,commit,mean,median\nf,abc,1,2\n"), "'mean' or 'median'; choose with --column value="),
        (write("k.csv", "name,commit,speed\nf,abc,1\n"), "add --column value=TITLE"),
        (write("l.csv", "name,commit,value\nf,abc,1\n"), "add --unit"),
        (write("m.csv", f"{head}f,,1,ms\n"), "names no commit"),
        (write("n.csv", f"{head}f,1.23E+11,1,ms\n"), "took for a number"),
        (write("o.csv", f"{head}BM_f,{commits[1]},1,GB/s\n"), "in seconds and in GB/s"),
        (write("p.csv", f"{head}f,{commits[1]},fast,ms\n"), "line 2: the value 'fast' is not a number"),
        (write("q.csv", f"machine,{head}../up,f,{commits[1]},1,ms\n"), "cannot name a machine"),
        (write("r.csv", f"n,{head}1,f,{commits[1]},1,ms\n2,f,{commits[1]},4,ms\n"), "differ in 'n'"),
    ]
    for path, cause in cases:
        message = refused(good, path)
        assert f"cannot import {path}: " in message
        assert cause in message
    assert "git does not know it" in refused(good, "--commit", "mian")
    assert not RESULTS.exists()


def test_repeated_runs_pool_in_any_order_and_twice_changes_nothing(cli, commits, imported):
    files = [google(f"{at}.json", time, commit=commits[0]) for at, time in enumerate([1, 9, 2])]
    assert imported(*files) == {"BM_f(8)": 0.002}
    together = contents(RESULTS)
    assert "nothing changed" in cli("import", files[1]).stderr
    assert contents(RESULTS) == together
    shutil.rmtree(RESULTS)
    for path in reversed(files):
        imported(path)
    assert contents(RESULTS) == together


def test_what_may_not_be_a_repeat_is_not_pooled(commits, imported, refused):
    one, other = (google(f"{name}.json", commit=commits[0], executable=f"./{name}") for name in ("one", "other"))
    assert "--name" in refused(one, other)
    assert imported(one, "--name", "one") == {"one.BM_f(8)": 0.001}
    a100, h100 = (write(f"{gpu}/{commits[0]}/p.csv", f"N,A (ms)\n1,{gpu[0] == 'a':d}\n") for gpu in ("a100", "h100"))
    assert "neither names its machine" in refused(a100, h100)
    imported(a100)
    assert "neither names its machine" in refused(h100)
    imported(a100, h100, "--machine", "box")
    assert list(kernelwatch.load(RESULTS).query("machine == 'box'")["value"]) == [0.0005]


@pytest.mark.parametrize("separator", [",", ";", "\t", "parquet"])
def test_a_long_table_with_its_own_titles(commits, imported, separator):
    table = pd.DataFrame({"Op": "norm", "N": [512, 512, 512, 1024], "dtype": "bf16", "Time (us)": [1, 2.5, 9, None]})
    table = table.assign(SHA=commits[0][:10], GPU="NVIDIA H100", run=[1, 2, 3, 1], note=list("abcd"))
    path = Path("times.data")
    table.to_parquet(path) if separator == "parquet" else table.to_csv(path, sep=separator, index=False)
    found = imported(path, "--column", "benchmark=op", "--param", "N", "--param", "dtype", "--ignore", "note")
    assert found == {"norm(512, 'bf16')": 2.5e-6, "norm(1024, 'bf16')": "skipped"}
    assert (column("machine"), column("commit")) == ({"NVIDIA-H100"}, {commits[0]})
    assert read_history(RESULTS, pytest.fail).benchmarks["norm"].param_names == ("N", "dtype")


def test_commits_with_any_name_go_by_their_dates(toy, imported):
    rows = 'series,commit,date,value\n"f(1, 2)",release-2,2025-01-01,1\n"f(1, 2)",release-10,2025-02-01,2\n'
    assert imported(write("t.csv", rows), "--unit", "GB/s") == {"f(1, 2)": 2}
    assert list(kernelwatch.load(RESULTS)["commit"]) == ["release-2", "release-10"]


@pytest.mark.parametrize("name", ["export.csv", "export.parquet"])
def test_an_export_comes_back_as_it_was(toy, cli, formats, imported, tmp_path, name):
    source = tmp_path / "source"
    shutil.copytree(formats / "v2/results", source)
    (first,) = source.glob("*/*-*.json")
    later = json.loads(first.read_text()) | {"commit_hash": UNKNOWN, "date": 1_900_000_000_000}
    later["kernelwatch"]["workloads"]["ops.track_swiglu"]["'llama-7b', 'both'"] = "edited"
    later["results"]["=odd"] = [[1.5, None, 3, 4], [["-1", "'-O2'"], ["'a, b'", "(1, 2)"]], "v"]
    write(first.with_name("12345671-host-py3.12.json"), later)
    listing = json.loads((source / "benchmarks.json").read_text())
    write(source / "benchmarks.json", listing | {"=odd": {"unit": "ms", "higher_is_better": True}})
    assert cli("export", source, "--out", name).returncode == 0
    imported(name)

    def rows(folder):
        return sorted(map(str, kernelwatch.load(folder).astype(str).to_numpy().tolist()))

    assert rows(RESULTS) == rows(source)
    assert any("+edited" in row for row in rows(RESULTS))
    history = read_history(RESULTS, pytest.fail)
    assert history.benchmarks["=odd"].higher_is_better
    assert set(history.series["param_values"]) == set(read_history(source, pytest.fail).series["param_values"])
    before = contents(source)
    assert cli("import", name, "--results", source).returncode == 0
    assert contents(source) == before


def test_hyperfines_csv_gives_the_series_of_its_json(program, commits, imported):
    options = "-N", "--runs=3", "--export-json=out.json", "--export-csv=out.csv", "-L", "n", "1,2"
    subprocess.run([program("hyperfine"), *options, "echo 'a, {n}'", "true"], check=True, capture_output=True)
    expected = imported("out.json", "--commit", "HEAD")
    shutil.rmtree(RESULTS)
    assert len(expected) == 4
    assert imported("out.csv", "--commit", "HEAD", "--unit", "ms") == pytest.approx(expected)


GOOGLE = """
#include <benchmark/benchmark.h>

static void Work(benchmark::State& state) {
    for (auto _ : state) state.SetIterationTime(state.range(0) * 1e-3);
    state.SetComplexityN(state.range(0));
    state.counters["date"] = 1;
}
static void Broken(benchmark::State& state) { state.SkipWithError("no, device"); }
static void Skipped(benchmark::State& state) { state.SkipWithMessage("too small"); }
static double Most(const std::vector<double>& times) { return 99; }

BENCHMARK(Work)->Arg(1)->Arg(2)->UseManualTime()->Repetitions(3)->ComputeStatistics("most", Most)->Complexity();
BENCHMARK(Work)->Name("Summed")->Arg(4)->UseManualTime()->Repetitions(2)->ReportAggregatesOnly();
BENCHMARK(Broken);
BENCHMARK(Skipped);
BENCHMARK_MAIN();
"""


def test_google_benchmarks_csv_gives_the_series_of_its_json(program, commits, imported, refused):
    prefix = Path(program("hyperfine")).parents[1]
    library = f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lbenchmark"
    subprocess.run([program("c++"), write("b.cpp", GOOGLE), *library, "-o", "b"], check=True)
    for kind in ("json", "csv"):
        options = f"--benchmark_out=out.{kind}", f"--benchmark_out_format={kind}", "--benchmark_min_time=0.01s"
        subprocess.run(["./b", *options], check=True, capture_output=True)
        shutil.rmtree(RESULTS, ignore_errors=True)
        assert imported(f"out.{kind}", "--commit", "HEAD") == {
            "Work(1, 'manual_time')": pytest.approx(0.001),
            "Work(2, 'manual_time')": pytest.approx(0.002),
            "Summed(4, 'manual_time')": pytest.approx(0.004),
            "Broken": "failed",
            "Skipped": "skipped",
        }
    shutil.rmtree(RESULTS)
    subprocess.run(["./b", *options, f"--benchmark_context=commit={commits[0]}"], check=True, capture_output=True)
    imported("out.csv")
    assert column("commit") == {commits[0]}
    subprocess.run(
        ["./b", *options, f"--benchmark_context=commit={commits[1]},dirty=1"], check=True, capture_output=True
    )
    assert "uncommitted changes" in refused("out.csv")
    extended = f"name,iterations,real_time,cpu_time,time_unit,commit\nWork_stddev,3,1,1,ms,{commits[0]}\n"
    assert "rows of statistics" in refused(write("extended.csv", extended))


@pytest.mark.parametrize(("option", "higher"), [("--higher-is-better", True), ("--lower-is-better", False)])
def test_a_direction_is_not_guessed_and_turns_no_known_unit_round(commits, imported, refused, option, higher):
    given = write("t.csv", "name,value,unit\ns,2,points\nm,2,MB\nr,2,GB/s\nt,2,ms\n"), "--commit", "HEAD"
    assert "better for s (points); add --higher-is-better or --lower-is-better" in refused(*given)
    assert "better for score.f (no unit)" in refused(write("b.json", {"f": {"score": {"value": 1}}}), *given[1:])
    imported(*given, option)
    described = read_history(RESULTS, pytest.fail).benchmarks
    assert {name: one.higher_is_better for name, one in described.items()} == {"s": higher} | dict.fromkeys("mrt")


def test_a_direction_may_come_from_the_table_or_overrule_its_only_unit(commits, imported):
    imported(write("a.csv", "name,value,unit,higher_is_better\ns,2,points,yes\n"), "--commit", "HEAD")
    imported(write("b.csv", "name,value,unit\nfree,2,MB\n"), "--commit", "HEAD", "--higher-is-better")
    described = read_history(RESULTS, pytest.fail).benchmarks
    assert (described["s"].higher_is_better, described["free"].higher_is_better) == (True, True)


def test_an_export_needs_no_direction(cli, commits, imported):
    imported(write("t.csv", "name,value,unit\nloss,2,points\n"), "--commit", "HEAD", "--lower-is-better")
    assert cli("export", "--out", "export.csv").returncode == 0
    shutil.rmtree(RESULTS)
    assert imported("export.csv") == {"loss": 2}


def test_series_are_counted_as_the_history_counts_them(cli, commits):
    path = write("t.csv", "name,time_ms,machine,env\nf,1,a,x\nf,1,a,y\nf,1,b,x\n")
    assert "imported 3 series" in cli("import", path, "--commit", "HEAD").stderr
    assert "3 series" in cli("changes").stdout
