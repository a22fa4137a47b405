"""`gate -- COMMAND`, and commands in the settings."""

import json
import shlex
from textwrap import dedent

import pytest

from kernelwatch.results.samples_file import read_recording

pytestmark = pytest.mark.slow

HEADER = "import toy\nfrom triton.testing import do_bench\n"
SCRIPT = HEADER + "for size in (100, 200):\n    do_bench(lambda: toy.work(size))\n"
RUN = "--", "python", "benchmarks/bench.py"
# The survey claims the timer that `toy.TIMER` names, and the samples still come from the toy's clock.
PRETENDS_GPU = """
import dataclasses
from kernelwatch.worker.live.benchmark import LiveBenchmark

def survey(self, stock=LiveBenchmark.survey):
    measured = stock(self)
    return dataclasses.replace(measured, sampling=dataclasses.replace(measured.sampling, timer=toy.TIMER))

LiveBenchmark.survey, LiveBenchmark._use = survey, lambda *_: None
"""


def slow_down(toy, where="size == 200"):
    toy.define(f"def work(size):\n    spend(size * (1.1e-6 if {where} else 1e-6))\n    return size")


@pytest.fixture
def scripted(bare_toy):
    bare_toy.write("benchmarks/bench.py", SCRIPT)
    bare_toy.commit()
    return bare_toy


def test_a_slowdown_is_caught_explained_rerun_and_accepted(scripted, cli):
    slow_down(scripted)
    done = scripted.gate(*RUN)
    assert (done.returncode, done.verdicts) == (1, {"bench.work(200)": "slower", "bench.work(100)": "unchanged"})
    assert done.rows["bench.work(200)"]["ratio"] == pytest.approx(1.1)
    assert "Not checked for correctness" in done.stdout

    report = (scripted.root / ".kernelwatch/gate/report.md").read_text()
    (rerun,) = {line.strip() for line in report.splitlines() if line.strip().startswith("kernelwatch gate")}
    assert scripted.compare(*shlex.split(rerun)[1:]).returncode == 1
    assert scripted.verdict().verdicts == {"bench.work(200)": "slower"}

    assert cli("accept", "--reason", "It is more exact").returncode == 0
    assert scripted.gate(*RUN).returncode == 0


def test_each_run_has_a_clean_copy_and_leaves_the_tree_alone(bare_toy, monkeypatch):
    writes = """
        import os, pathlib, sys
        os.mkdir("results")
        with open(pathlib.Path(__file__).with_name("data.csv"), "r+") as file:
            assert file.read() == "old"
            file.write("new")
        open(sys.argv[1].removeprefix("--out="), "x").close()
    """
    bare_toy.write("benchmarks/bench.py", dedent(writes) + SCRIPT)
    bare_toy.write("benchmarks/data.csv", "old")
    bare_toy.commit()
    slow_down(bare_toy)
    monkeypatch.chdir(bare_toy.root / "benchmarks")
    words = "python", bare_toy.root / "benchmarks/bench.py", f"--out={bare_toy.root}/out.txt"
    assert bare_toy.compare("gate", "HEAD", "--", *words).returncode == 1
    assert bare_toy.git("status", "--porcelain", "--ignored").split() == [
        *("M", "src/toy/__init__.py", "!!", "benchmarks/.kernelwatch/")
    ]
    command = bare_toy.verdict("benchmarks/.kernelwatch/gate").context["command"]
    assert command[-6:] == ["--in", "benchmarks", "--", "python", "./bench.py", "--out=./../out.txt"]


def test_a_callable_that_keeps_state_is_called_equally_often_on_both_sides(bare_toy):
    bare_toy.write("benchmarks/bench.py", HEADER + "log = []\ndo_bench(lambda: log.append(toy.work(300 + len(log))))")
    bare_toy.commit()
    (row,) = bare_toy.gate(*RUN).rows.values()
    assert (row["verdict"], row["ratio"]) == ("unchanged", pytest.approx(1))


def test_a_kernel_inside_the_script_is_each_sides_own(scripted):
    scripted.write("benchmarks/bench.py", SCRIPT.replace("work(size)", "work(size * 1.2)"))
    assert set(scripted.gate(*RUN).verdicts.values()) == {"slower"}


@pytest.mark.parametrize("edit", [("(100, 200)", "(100,)"), ("work(size)", "work(size / 2)")])
def test_editing_the_script_does_not_hide_a_slowdown(scripted, edit):
    scripted.write("benchmarks/bench.py", SCRIPT.replace(*edit))
    slow_down(scripted)
    done = scripted.gate(*RUN)
    assert (done.returncode, done.verdicts["bench.work(200)"]) == (1, "slower")
    assert "base's suite" in done.rows["bench.work(200)"]["note"]


def test_sizes_may_be_added_removed_and_reordered(scripted):
    scripted.write("benchmarks/bench.py", "\n\n" + SCRIPT.replace("(100, 200)", "(50, 200)"))
    done = scripted.gate(*RUN)
    expected = {"bench.work(50)": "added", "bench.work(100)": "removed", "bench.work(200)": "unchanged"}
    assert (done.returncode, done.verdicts) == (0, expected)
    scripted.write("benchmarks/bench.py", SCRIPT.replace("(100, 200)", "(200, 100)"))
    assert [row["ratio"] for row in scripted.gate(*RUN).rows.values()] == pytest.approx([1, 1])


def test_a_call_with_other_tensors_is_not_paired(bare_toy):
    script = HEADER + "import numpy\nx = numpy.zeros(100)\ndo_bench(lambda: toy.work(len(x)))"
    bare_toy.write("benchmarks/bench.py", script)
    bare_toy.commit()
    bare_toy.write("benchmarks/bench.py", script.replace("100", "400"))
    assert bare_toy.gate(*RUN).verdicts == {"bench.work": "added"}
    slow_down(bare_toy, "size == 100")
    (row,) = bare_toy.gate(*RUN).rows.values()
    assert (row["verdict"], row["head"]) == ("slower", pytest.approx(110e-6))


def test_namesakes_are_not_paired_if_a_side_makes_more_of_them(bare_toy):
    bare_toy.write("benchmarks/bench.py", HEADER + "for _call in toy.CALLS:\n    do_bench(lambda: _call())")
    bare_toy.define("CALLS = [lambda: spend(1e-4), lambda: spend(2e-4)]")
    bare_toy.commit()
    bare_toy.define("CALLS = [lambda: spend(3e-4), lambda: spend(1e-4), lambda: spend(2e-4)]")
    done = bare_toy.gate(*RUN)
    assert sorted(done.verdicts.values()) == ["added"] * 3 + ["failed"] * 2


def test_base_borrows_a_script_that_it_lacks(bare_toy):
    bare_toy.commit()
    bare_toy.write("benchmarks/bench.py", SCRIPT)
    slow_down(bare_toy)
    done = bare_toy.gate(*RUN)
    assert done.verdicts["bench.work(200)"] == "slower"
    assert "Base has no benchmarks/bench.py" in done.stdout


def test_an_error_that_the_script_expects_skips_the_series_unless_it_is_new(bare_toy):
    guarded = "for size in (1, 2, 3):\n    try:\n        do_bench(lambda: toy.work(size))\n    except MemoryError: pass"
    bare_toy.write("benchmarks/bench.py", HEADER + guarded)
    bare_toy.define("def work(size):\n    if size > 2: raise MemoryError\n    spend(1e-4)")
    bare_toy.commit()
    bare_toy.define("def work(size):\n    if size > 1: raise MemoryError\n    spend(1e-4)")
    done = bare_toy.gate(*RUN)
    assert done.verdicts == {"bench.work(1)": "unchanged", "bench.work(2)": "failed"}
    assert list(done.skipped) == ["bench.work(3)"]


def test_a_failure_on_head_alone_is_a_verdict_even_after_the_last_timing(bare_toy):
    bare_toy.write("benchmarks/bench.py", SCRIPT + "assert toy.work(1) == 1, 'it is wrong'")
    bare_toy.commit()
    bare_toy.define("def work(size):\n    spend(size * 1e-6)")
    done = bare_toy.gate(*RUN)
    assert (done.returncode, done.verdicts["python benchmarks/bench.py"]) == (1, "failed")
    assert "AssertionError: it is wrong" in done.stderr


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        ("raise SystemExit(3)", "failed with exit status 3"),
        ("import os; os.abort()", "died of signal 6"),
        ("import time; time.sleep(60)", "timed out after 3 s"),
        ("import time; do_bench(lambda: time.sleep(60))", "timed out after 3 s"),
        ("import os; do_bench(lambda: os._exit(0))", "ended in the middle of a timing"),
        ("", "timed nothing"),
        ("input('Go on? ')", "reads standard input"),
        ("import sys; sys.stdin.read(); do_bench(lambda: toy.work(1))", "reads standard input"),
    ],
)
def test_a_command_that_does_not_work_is_an_error_with_its_tail(bare_toy, ending, error):
    bare_toy.write("benchmarks/bench.py", f"{HEADER}print('[bold]the last words')\n{ending}")
    bare_toy.commit()
    done = bare_toy.compare("gate", "HEAD", "--timeout", "3" if "sleep" in ending else "60", *RUN)
    assert done.returncode == 2
    assert error in done.stderr and "| [bold]the last words" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["--"], "no command follows"),
        (["--", "no-such-program"], "no-such-program: No such file"),
        (["--", "python a.py && python b.py"], "no shell runs it"),
        (["--", "python", "-I", "benchmarks/bench.py"], "`python -I benchmarks/bench.py`"),
        (["--timeout", "nan", *RUN], "--timeout must be"),
        ([], "give one after `--`"),
    ],
)
def test_mistakes_are_named(scripted, arguments, error):
    done = scripted.compare("gate", "HEAD", *arguments)
    assert done.returncode == 2 and error in done.stderr, done.stderr


def test_code_from_the_working_tree_is_refused(scripted):
    source = f"os.path.join{(scripted.root / 'src').parts}"
    scripted.write("benchmarks/bench.py", f"import os, sys; sys.path.insert(0, {source})\n{SCRIPT}")
    scripted.commit()
    done = scripted.compare("gate", "HEAD", *RUN)
    assert done.returncode == 2 and "not from the commit being measured" in done.stderr


def test_a_runner_may_start_scripts_one_after_another_but_not_at_once(scripted):
    scripted.write("benchmarks/other.py", SCRIPT)
    scripted.write("run.sh", "python benchmarks/bench.py $1\npython benchmarks/other.py")
    scripted.write("both.sh", "python benchmarks/slow.py &\npython benchmarks/slow.py\nwait")
    scripted.write("benchmarks/slow.py", "import time, triton\ntriton.testing.do_bench(lambda: time.sleep(0.5))")
    scripted.commit()
    assert len(scripted.gate("--", "sh", "run.sh").verdicts) == 4
    assert "several processes" in scripted.compare("gate", "HEAD", "--", "sh", "both.sh").stderr


def settings(toy, *commands):
    entries = ", ".join(command if command.startswith("{") else json.dumps(command) for command in commands)
    toy.write("pyproject.toml", f"[tool.kernelwatch]\ncommands = [{entries}]\n")


def test_the_settings_commands_run_beside_the_suite_and_reach_no_shell(toy):
    toy.define("def work(size):\n    spend(size * 1e-6)")
    toy.declare_plain("def time_it():\n    toy.work(200)")
    toy.write("scripts/bench.py", SCRIPT + "import sys\nassert sys.argv[1:] == ['$HOME', '*', 'a; b', '`id`']")
    settings(toy, "python scripts/bench.py $HOME * 'a; b' `id`")
    toy.commit()
    slow_down(toy)
    expected = {"time_it": "slower", "scripts.bench.work(200)": "slower", "scripts.bench.work(100)": "unchanged"}
    assert toy.gate().verdicts == expected


def test_two_commands_with_the_same_series_need_names(scripted):
    settings(scripted, "python benchmarks/bench.py a", "python benchmarks/bench.py b")
    scripted.commit()
    assert "both have bench.work(100); give the command a name" in scripted.compare("gate", "HEAD").stderr
    settings(scripted, "python benchmarks/bench.py a", '{name = "b", run = "python bench.py b", folder = "benchmarks"}')
    scripted.commit()
    assert {"bench.work(100)", "b.bench.work(100)"} < set(scripted.gate().verdicts)


@pytest.mark.parametrize("after", [["python benchmarks/other.py"], ["python benchmarks/sized.py 1"]])
def test_editing_the_commands_does_not_hide_a_slowdown(scripted, after):
    scripted.write("benchmarks/sized.py", HEADER + "import sys\ndo_bench(lambda: toy.work(int(sys.argv[1])))")
    scripted.write("benchmarks/other.py", HEADER + "do_bench(lambda: toy.work(100))")
    settings(scripted, "python benchmarks/sized.py 200")
    scripted.commit()
    settings(scripted, *after)
    slow_down(scripted)
    assert scripted.gate().verdicts["sized.work"] == "slower"


def test_bisect_follows_a_command(scripted):
    good = scripted.git("rev-parse", "HEAD")
    scripted.commit()
    slow_down(scripted)
    culprit = scripted.commit()
    done = scripted.compare("bisect", good, scripted.commit(), *RUN)
    assert done.returncode == 0 and culprit in done.stdout, done.stderr


def test_two_dashes_before_the_commits_only_end_the_options(scripted, cli):
    settings(scripted, "python benchmarks/bench.py")
    scripted.commit()
    assert cli("gate", "--replicates", "3", "--", "HEAD", "HEAD").returncode == 0


def test_no_variable_leads_into_the_working_tree(bare_toy, monkeypatch):
    script = """
        import os, pathlib, subprocess, tempfile
        assert pathlib.Path(os.environ["OUT"], "r.csv").read_text() == "precious"
        pathlib.Path(os.environ["OUT"], "new.csv").touch()
        pathlib.Path("plots/a.png").touch()
        assert subprocess.call("built-tool", shell=True) == 127
        tempfile.mkdtemp()
        import toy._version
    """
    bare_toy.write("benchmarks/bench.py", dedent(script) + SCRIPT)
    bare_toy.write(".gitignore", "results\nbuild\nplots\n_version.py\n")
    for name in ("results/r.csv", "plots/old.png", "build/built-tool"):
        bare_toy.write(name, "precious")
    bare_toy.write("src/toy/_version.py", "")
    (bare_toy.root / "build/built-tool").chmod(0o755)
    bare_toy.commit()
    before = sorted(bare_toy.root.glob("[!.]*/*"))
    monkeypatch.setenv("OUT", str(bare_toy.root / "results"))
    monkeypatch.setenv("PATH", str(bare_toy.root / "build"), prepend=":")
    assert bare_toy.gate(*RUN).returncode == 0
    assert sorted(bare_toy.root.glob("[!.]*/*")) == before


def test_an_ignored_module_that_is_missed_is_named(scripted):
    scripted.write(".gitignore", "generated.py")
    scripted.write("benchmarks/generated.py", "")
    scripted.write("benchmarks/bench.py", f"open('benchmarks/generated.py')\n{SCRIPT}")
    scripted.commit()
    assert "it may need benchmarks/generated.py" in scripted.compare("gate", "HEAD", *RUN).stderr


def test_a_path_through_a_link_is_each_sides_own_too(scripted):
    link = scripted.root.with_name("link")
    link.symlink_to(scripted.root)
    scripted.write("benchmarks/bench.py", SCRIPT.replace("work(size)", "work(size * 2)"))
    assert set(scripted.gate("--", "python", link / "benchmarks/bench.py").verdicts.values()) == {"slower"}


def test_a_helper_beside_the_script_is_part_of_the_suite(bare_toy):
    bare_toy.write("perf/run.py", HEADER + "import common\ndo_bench(lambda: toy.work(common.SIZE))")
    bare_toy.write("perf/common.py", "SIZE = 200")
    bare_toy.commit()
    bare_toy.write("perf/common.py", "SIZE = 100")
    slow_down(bare_toy)
    assert bare_toy.gate("--", "python", "perf/run.py").verdicts == {"perf.run.work": "slower"}


def test_a_series_that_gains_a_parameter_is_still_paired(bare_toy):
    bare_toy.write("benchmarks/bench.py", HEADER + "for one in toy.CONFIGS:\n    do_bench(lambda: toy.run(one))")
    bare_toy.define("CONFIGS = [dict(n=1), dict(n=2)]\ndef run(one): spend(one['n'] * 1e-4)")
    bare_toy.commit()
    bare_toy.define("CONFIGS = [dict(n=2, b=0), dict(n=1, b=0)]\ndef run(one): spend(one['n'] ** 2 * 1e-4)")
    assert bare_toy.gate(*RUN).verdicts == {"bench.run(1, 0)": "unchanged", "bench.run(2, 0)": "slower"}


@pytest.mark.parametrize("timers", [("queued", "events"), ("events", "queued")])
def test_host_time_counts_on_both_sides_of_a_pair_with_two_names(bare_toy, timers):
    loop = "for one in toy.CONFIGS:\n    do_bench(lambda: toy.work(100))"
    bare_toy.write("benchmarks/bench.py", HEADER + PRETENDS_GPU + loop)
    source = "CONFIGS = [{}]\nTIMER = {!r}\ndef work(size): spend(size * 1e-6)"
    bare_toy.define(source.format({"n": 1}, timers[0]))
    bare_toy.commit()
    bare_toy.define(source.format({"n": 1, "b": 0}, timers[1]))
    assert bare_toy.gate(*RUN).verdicts == {"bench.work(1, 0)": "unchanged"}
    (record,) = read_recording(bare_toy.root / ".kernelwatch/gate/samples.parquet").records.values()
    assert [seen.details.timer for seen in record.sides.values()] == ["events", "events"]


@pytest.mark.parametrize(("on_base", "on_head"), [(True, True), (True, False), (False, True)])
def test_a_loops_gpu_time_is_gated_where_both_sides_have_it(bare_toy, tmp_path, on_base, on_head):
    script = f"""
        def with_part(self):
            measured = survey(self)
            on_gpu = dataclasses.replace(measured.sampling, timer="queued")
            return dataclasses.replace(measured, on_gpu=on_gpu if toy.HAS_PART else None)

        LiveBenchmark.survey, LiveBenchmark._use = with_part, lambda _, kind, host: setattr(toy, "KIND", kind)
        print(end=".", file=open({str(tmp_path / "runs")!r}, "a"), flush=True)
        for size in 1, 2:
            do_bench(lambda: toy.work(size))
    """
    bare_toy.write("benchmarks/bench.py", HEADER + PRETENDS_GPU + dedent(script))
    source = "TIMER = KIND = 'events'\nHAS_PART = {}\ndef work(n): spend(n * ({} if KIND == 'queued' else 1e-4))"
    bare_toy.define(source.format(on_base, 1e-5))
    bare_toy.commit()
    bare_toy.define(source.format(on_head, 2e-5))
    done = bare_toy.gate("--counter-budget", "0", *RUN)

    expected = {f"bench.work({size})": ("unchanged", 100 * size) for size in (1, 2)}
    if on_base and on_head:
        expected |= {f"bench.work.gpu_time({size})": ("slower", 20 * size) for size in (1, 2)}
    assert {name: (row["verdict"], round(row["head"] * 1e6)) for name, row in done.rows.items()} == expected
    # A survey and three replicates on each side: no script starts again for the second series of a timing.
    assert len((tmp_path / "runs").read_text()) == 8


def test_an_open_series_shares_the_runs_that_confirm_a_slowdown(bare_toy, tmp_path):
    # Head's first replicates of `noisy` scatter, which leaves it open. The later ones settle it.
    script = f"""
        import pathlib
        runs = pathlib.Path({str(tmp_path)!r}, toy.SIDE)
        print(end=".", file=runs.open("a"), flush=True)
        run = len(runs.read_text())
        toy.SCATTER = 3 * (-1) ** run if toy.SIDE == "head" and run < 8 else 0
        do_bench(lambda: toy.slow())
        do_bench(lambda: toy.noisy())
    """
    bare_toy.write("benchmarks/bench.py", HEADER + dedent(script))
    source = "SIDE = {!r}\ndef slow(): spend({})\ndef noisy(): spend((100 + SCATTER) * 1e-6)"
    bare_toy.define(source.format("base", 1e-4))
    bare_toy.commit()
    bare_toy.define(source.format("head", 2e-4))
    done = bare_toy.gate("--replicates", "8", "--budget", "600", *RUN)
    seen = {name: (row["verdict"], row["replicates"]) for name, row in done.rows.items()}
    assert seen == {"bench.slow": ("slower", 16), "bench.noisy": ("unchanged", 16)}
    # The survey and the profile take one each.
    assert len((tmp_path / "head").read_text()) == 16 + 2


def test_reordered_objects_are_paired_by_their_fields(bare_toy):
    script = """
        class Case:
            def __init__(self, size):
                self.size, self.calls = size, 0
            def run(self):
                self.calls += 1
                toy.work(self.size)
        cases = [Case(100), Case(800)]
        for case in cases + cases[:1]:
            do_bench(case.run)
    """
    bare_toy.write("benchmarks/bench.py", HEADER + dedent(script))
    bare_toy.commit()
    bare_toy.write(
        "benchmarks/bench.py", HEADER + dedent(script).replace("cases + cases[:1]", "cases[:1] + cases[::-1]")
    )
    done = bare_toy.gate(*RUN)
    assert (done.returncode, done.verdicts["bench.run(800)"]) == (0, "unchanged")


def test_a_lone_call_that_gains_a_namesake_is_still_paired(bare_toy):
    call = "x = numpy.zeros({})\ndo_bench(lambda: kernel(x))\n"
    script = HEADER + "import numpy\ndef kernel(x): toy.work(len(x) * {})\n"
    bare_toy.write("benchmarks/bench.py", script.format(1) + call.format(100))
    bare_toy.commit()
    bare_toy.write("benchmarks/bench.py", script.format(2) + call.format(50) + call.format(100))
    expected = {"bench.kernel(float64[100])": "slower", "bench.kernel(float64[50])": "added"}
    assert bare_toy.gate(*RUN).verdicts == expected


def test_a_point_of_a_plot_with_its_own_timer_is_not_silently_left_out(bare_toy):
    plot = """
        from triton.testing import Benchmark, perf_report
        @perf_report(Benchmark(["n"], [100], "provider", ["own", "triton"], ["Own", "Triton"], "plot", {}))
        def run(n, provider):
            return 1.0 if provider == "own" else do_bench(lambda: toy.work(n))
        run.run()
    """
    bare_toy.write("benchmarks/bench.py", HEADER + dedent(plot))
    bare_toy.commit()
    done = bare_toy.gate(*RUN)
    assert done.verdicts == {"bench.plot(100, 'triton')": "unchanged"}
    assert "called no do_bench" in done.skipped["bench.plot(100, 'own')"]


def test_a_committed_link_does_not_lead_into_the_working_tree(bare_toy):
    bare_toy.write("runs/r.csv", "precious")
    bare_toy.write(".gitignore", "runs")
    (bare_toy.root / "latest").symlink_to(bare_toy.root / "runs")
    bare_toy.write("benchmarks/bench.py", "open('latest/r.csv', 'w')\n" + SCRIPT)
    bare_toy.commit()
    assert bare_toy.gate(*RUN).returncode == 0
    assert (bare_toy.root / "runs/r.csv").read_text() == "precious"
