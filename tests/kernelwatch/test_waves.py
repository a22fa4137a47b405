"""What the gate does at the same time, and when it stops, on a machine that pretends to have sixteen cores."""

import itertools
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from kernelwatch.cli.app import run
from kernelwatch.gate import room
from kernelwatch.gate import run as gate_run
from kernelwatch.portable.cache import BYTECODE_VARIABLE

# `span` notes when a process did something. `meet` returns once so many processes have come to it.
SPANS = """
    import contextlib, json, os, time

    @contextlib.contextmanager
    def span(what):
        start = time.monotonic()
        yield
        with open(os.path.join(os.environ["SPANS"], "log"), "a") as log:
            row = dict(what=what, pid=os.getpid(), parent=os.getppid(), start=start, end=time.monotonic())
            print(json.dumps(row | {"queues": os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS")}), file=log)

    def arrive(what):
        folder = os.path.join(os.environ["SPANS"], what)
        os.makedirs(folder, exist_ok=True)
        open(os.path.join(folder, str(os.getpid())), "w").close()
        return len(os.listdir(folder))

    def meet(what, count):
        deadline = time.monotonic() + 20
        while arrive(what) < count:
            assert time.monotonic() < deadline, "nobody came"
            time.sleep(0.01)

    def is_first(what):
        return not os.path.exists(os.path.join(os.environ["SPANS"], what, str(os.getpid()))) and arrive(what)
"""
PRETENDS_GPU = """
    import sys, types
    from toy.spans import *
    from kernelwatch.fingerprint import Fingerprint

    cuda = types.SimpleNamespace(is_initialized=lambda: True, max_memory_reserved=lambda: 1 << 20)
    cuda.synchronize = lambda: arrive("drained")
    sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)
    sys.modules["kernelwatch.measure.fingerprint.profiled"] = types.SimpleNamespace(
        profiled_fingerprint=lambda call: Fingerprint((), is_serial=os.environ["STREAMS"] == "1")
    )
"""


@pytest.fixture
def gate(toy, tmp_path, monkeypatch):
    """Gates the working tree with the default replicates, and gives the verdict with the spans."""
    (tmp_path / "spans").mkdir()
    (tmp_path / "spans/log").touch()
    monkeypatch.setenv("SPANS", str(tmp_path / "spans"))
    monkeypatch.setenv("STREAMS", "1")
    monkeypatch.delenv("CUDA_DEVICE_MAX_CONNECTIONS", raising=False)
    large = {"num_cpu": "16", "ram": str(1 << 40), "gpu": "pretend", "gpu_ram": str(1 << 40)}
    monkeypatch.setattr(room, "_OWN_GROUPS", tmp_path / "no groups")
    host = gate_run.describe_host()
    monkeypatch.setattr(gate_run, "describe_host", lambda: host | large)
    toy.write("src/toy/spans.py", SPANS)
    toy.enter(monkeypatch)

    def gated(*arguments):
        status = run(["gate", "HEAD", *arguments])
        spans = [SimpleNamespace(**json.loads(line)) for line in (tmp_path / "spans/log").read_text().splitlines()]
        return SimpleNamespace(**vars(toy.verdict()), status=status, spans=spans)

    return gated


def overlap(one, other):
    return one.pid != other.pid and one.start < other.end and other.start < one.end


def overlapping(spans, what):
    return [(one, other) for one in spans if one.what == what for other in spans if overlap(one, other)]


def implement(toy, **bodies):
    toy.implement(**bodies)
    package = toy.root / "src/toy/__init__.py"
    package.write_text("from toy.spans import *\nfrom kernelwatch.worker import crowd\n" + package.read_text())


def test_each_series_gets_the_replicates_that_its_verdict_needs(toy, gate):
    toy.declare_plain("".join(f"def track_{name}():\n    return toy.{name}\n" for name in ("same", "little", "much")))
    toy.define("same = little = much = 1.0")
    toy.commit()
    toy.define("same, little, much = 1.0, 1.01, 1.03")
    done = gate()
    assert {name: (row["verdict"], row["replicates"]) for name, row in done.rows.items()} == {
        "track_same": ("unchanged", 4),
        "track_little": ("unchanged", 8),
        "track_much": ("slower", 8),
    }
    assert gate("--replicates", "8", "--bench", "same").rows["track_same"]["replicates"] == 8


def test_the_gate_starts_its_servers_before_it_imports_pandas():
    script = "import sys; from kernelwatch.cli import app; app.parser_for('gate'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "kernelwatch.gate.deployment" in loaded
    assert not {"pandas", "scipy", "pyarrow", "matplotlib", "ray"}.intersection(loaded)


def test_a_series_that_cannot_settle_does_not_use_up_the_budget(toy, gate):
    toy.declare_plain("def track_noisy():\n    return toy.noisy()")
    toy.define("def noisy():\n    time.sleep(0.25)\n    return 1.0")
    toy.commit()
    toy.define("from toy.spans import arrive\ndef noisy():\n    return 1.06 ** (-1) ** arrive('runs')")
    done = gate("--budget", "2")
    assert (done.status, done.verdicts["track_noisy"], done.rows["track_noisy"]["replicates"]) == (0, "inconclusive", 8)
    assert "1 verdict was open to more replicates, but too noisy to be settled within the budget of 2 s." in done.notes


def test_series_are_first_prepared_side_by_side_and_each_replicate_has_its_own_processes(toy, gate):
    toy.declare("a", "b", "c")
    body = "is_first({0!r}) and meet('first', 6); spend(0.001)"
    implement(toy, **{name: body.format(name) for name in "abc"})
    toy.commit()
    done = gate("--jobs", "3", "--replicates", "3")
    assert {(row["verdict"], row["replicates"], row["note"]) for row in done.rows.values()} == {("unchanged", 3, "")}
    assert [len(os.listdir(os.path.join(os.environ["SPANS"], name))) for name in ("a", "b", "c", "first")] == [6] * 4


@pytest.mark.parametrize(("shares", "processes"), [(True, 6), (False, 8)])
def test_what_is_about_to_tune_waits_until_it_is_alone(toy, gate, shares, processes):
    toy.declare("tunes", "other")
    implement(toy, tunes="tune()", other="work()")
    package = toy.root / "src/toy/__init__.py"
    package.write_text(
        package.read_text()
        + "def work():\n    spend(0.001)\n    if is_first('other'):\n        with span('work'): time.sleep(0.5)\n"
        + "def tune():\n    spend(0.001)\n    choice = os.environ['SPANS'] + '/choice'\n"
        + "    if is_first('tunes') and not os.path.exists(choice):\n"
        + f"        crowd.wait_until_alone({shares})\n"
        + f"        if not ({shares} and os.path.exists(choice)):\n"
        + "            with span('tune'): time.sleep(0.2); open(choice, 'w').close()\n"
    )
    toy.commit()
    done = gate("--jobs", "3", "--replicates", "3")
    assert set(done.verdicts.values()) == {"unchanged"}
    assert [span.what for span in done.spans].count("tune") == 1
    assert not overlapping(done.spans, "tune")
    # One that had looked for a choice before the first process made it is replaced.
    assert len(os.listdir(os.environ["SPANS"] + "/tunes")) == processes - (not shares)


def test_a_clash_between_first_preparations_is_not_held_against_either_side(toy, gate):
    toy.declare("a")
    implement(toy, a="1 / (not 0 < is_first('a') <= 3); spend(0.001)")
    toy.commit()
    row = gate("--jobs", "3", "--replicates", "3").rows["track_a"]
    assert (row["verdict"], row["replicates"], row["note"]) == ("unchanged", 3, "")


@pytest.mark.parametrize(("fault", "verdict"), [("x = x + 1", "wrong"), ("os.abort()", "unchanged")])
def test_a_wrong_result_or_a_crash_in_one_process_of_a_crowd_counts(toy, gate, fault, verdict):
    toy.declare("a")
    implement(toy, a="spend(0.001)")
    toy.commit()
    once = "os.symlink(str(os.getpid()), os.environ['SPANS'] + '/unlucky')"
    mine = "os.readlink(os.environ['SPANS'] + '/unlucky') == str(os.getpid())"
    implement(toy, a=f"with contextlib.suppress(FileExistsError): {once}\n    if {mine}: {fault}\n    spend(0.001)")
    done = gate("--jobs", "3", "--replicates", "3")
    assert done.verdicts["track_a"] == verdict
    assert verdict == "wrong" or done.rows["track_a"]["replicates"] == 3 + 16


def declare_on_gpu(toy, setup):
    suite = f"""
    def setup():
        {setup}

    def teardown():
        globals().pop("held", None)

    def time_launch():
        spend(0.0002)
    """
    toy.declare_plain(PRETENDS_GPU + suite)
    toy.define("")
    toy.commit()


@pytest.mark.parametrize(("streams", "queues"), [("1", "1"), ("2", None)])
def test_a_plain_benchmark_on_a_gpu_warms_up_in_many_processes_at_once(toy, gate, monkeypatch, streams, queues):
    monkeypatch.setenv("STREAMS", streams)
    declare_on_gpu(toy, "with span('setup'): is_first('setup') > 2 and meet('setup', 8)")
    done = gate()
    row, setups = done.rows["time_launch"], {span.pid: span for span in done.spans}
    assert (row["verdict"], row["replicates"], row["note"]) == ("unchanged", 4, "")
    assert len({span.parent for span in setups.values()}) == len(os.listdir(os.environ["SPANS"] + "/drained")) == 8
    assert [span.queues for span in setups.values()] == [None] * 2 + [queues] * 6
    # Each process's last ten are the timed ones.
    timed = [span for pid in setups for span in [one for one in done.spans if one.pid == pid][-10:]]
    assert not any(overlap(one, other) for one in timed for other in done.spans)


def test_a_plain_benchmark_that_holds_a_file_is_never_set_up_twice_at_once(toy, gate):
    declare_on_gpu(
        toy, "global held; held = open(__file__)\n        with span('setup'): is_first('a') and time.sleep(0.1)"
    )
    done = gate()
    assert (done.verdicts, overlapping(done.spans, "setup")) == ({"time_launch": "unchanged"}, [])


@pytest.mark.parametrize("error", ["OSError", "NotImplementedError"])
def test_a_plain_benchmark_whose_setups_clash_goes_back_to_one_at_a_time(toy, gate, error):
    lock = "os.environ['SPANS'] + '/lock'"
    take = f"try: os.mkdir({lock})\n        except FileExistsError: raise {error}('in use')"
    declare_on_gpu(toy, f"{take}\n        is_first('a') and time.sleep(0.3); os.rmdir({lock})")
    row = gate().rows["time_launch"]
    assert (row["verdict"], row["replicates"], row["note"]) == ("unchanged", 4, "")


@pytest.mark.parametrize(("cores", "at_once"), [(1, 16), (4, 4), (16, 1)])
def test_a_benchmark_that_declares_its_cores_is_measured_beside_as_many_as_fit(toy, gate, cores, at_once):
    toy.declare_plain(
        f"""
        from toy.spans import *
        kernelwatch_cores = {cores}

        def setup():
            meet("setup", 8)

        def teardown():
            arrive("teardown")

        def track_build():
            with span("track"):
                meet("track", -(-arrive("track") // {at_once}) * {at_once})
                time.sleep(0.05)
            return 1.0
        """
    )
    toy.define("")
    toy.commit()
    done = gate()
    assert (done.verdicts, done.rows["track_build"]["note"]) == ({"track_build": "unchanged"}, "")
    moments = sorted(itertools.chain(*([(span.start, 1), (span.end, -1)] for span in done.spans)))
    assert max(itertools.accumulate(step for _, step in moments)) == at_once
    assert len(os.listdir(os.environ["SPANS"] + "/teardown")) == len(done.spans)


@pytest.mark.parametrize("first", ["meet('cache', 4)", "1 / (arrive('cache') > 4 or not meet('cache', 4) and 0)"])
def test_the_setup_caches_of_such_benchmarks_run_at_once_or_else_again(toy, gate, first):
    suite = """
    class {0}:
        kernelwatch_cores = 1

        def setup_cache(self):
            {1}
            return 1.0

        def track_it(self, cached):
            return cached
    """
    toy.declare_plain("\n    from toy.spans import *" + suite.format("A", first) + suite.format("B", first))
    toy.define("")
    toy.commit()
    assert {(row["verdict"], row["note"]) for row in gate().rows.values()} == {("unchanged", "")}
    assert len(os.listdir(os.environ["SPANS"] + "/cache")) == (8 if "/" in first else 4)


def test_no_suite_is_being_imported_while_a_setup_cache_runs(toy, gate):
    toy.declare_plain(
        """
        from toy.spans import *
        with span("import"):
            time.sleep(0.5 * (arrive("import") > 2))

        def setup_cache():
            with span("cache"):
                return time.sleep(0.05)

        def track_it():
            return 1.0
        """
    )
    toy.define("")
    toy.commit()
    spans = gate().spans
    assert max(one.end for one in spans if one.what == "import") < min(
        one.start for one in spans if one.what == "cache"
    )


@pytest.mark.parametrize("attribute", ["", "kernelwatch_cores = 16"])
def test_no_process_finds_what_an_earlier_one_left_in_the_folder_of_a_setup_cache(toy, gate, attribute):
    suite = f"""
    {attribute}
    number = 1

    def setup_cache():
        return None

    def setup():
        open("own", "a").close()

    def track_leaves():
        return float(open("left", "x").write("a"))

    def time_launch():
        assert os.path.exists("own")
        spend(0.01)
    """
    toy.declare_plain(PRETENDS_GPU + suite)
    toy.define("")
    toy.commit()
    assert [(row["verdict"], row["note"]) for row in gate().rows.values()] == [("unchanged", "")] * 2


def test_a_file_that_is_opened_once_and_for_good_counts_as_held(toy, gate):
    lingers = "with span('setup'): is_first('a') and time.sleep(0.1)"
    declare_on_gpu(toy, f"toy.file = getattr(toy, 'file', None) or open(__file__)\n        {lingers}")
    assert overlapping(gate().spans, "setup") == []


def test_an_error_of_heads_alone_in_a_crowd_counts_as_a_flake(toy, gate):
    toy.declare("a")
    implement(toy, a="spend(0.001)")
    toy.commit()
    implement(toy, a="0 < is_first('a') <= 3 and (meet('a', 3), 1 / 0); spend(0.001)")
    row = gate("--jobs", "3", "--replicates", "3").rows["track_a"]
    assert (row["replicates"], row["note"].partition(":")[0]) == (3 + 16, "head failed once, and was tried again")


def test_a_setup_that_was_made_ahead_is_torn_down_though_head_fails(toy, gate):
    toy.declare_plain(
        """
        from toy.spans import *
        kernelwatch_cores = 16

        def setup():
            arrive("setup")

        def teardown():
            arrive("teardown")

        def track_it():
            return 1 / toy.value
        """
    )
    toy.define("value = 1")
    toy.commit()
    toy.define("value = 0")
    assert gate().verdicts == {"track_it": "failed"}
    assert sorted(os.listdir(os.environ["SPANS"] + "/setup")) == sorted(os.listdir(os.environ["SPANS"] + "/teardown"))


@pytest.mark.parametrize(
    ("line", "file"), [("0::/jobs/7", "jobs/memory.max"), ("4:memory:/box", "memory/memory.limit_in_bytes")]
)
def test_a_containers_limit_of_memory_bounds_the_pairs(tmp_path, monkeypatch, line, file):
    monkeypatch.setattr(room, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(room, "_GROUPS", tmp_path)
    (tmp_path / "own").write_text(f"3:cpu:/\n{line}\n")
    (tmp_path / "memory.max").write_text("max\n")
    machine = {"num_cpu": "64", "ram": str(1 << 40)}
    assert room.room_on_host(machine) == 32
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text(f"{8 << 30}\n")
    assert room.room_on_host(machine) == 2


def test_cores_that_are_no_whole_number_fail_with_the_cause(toy, gate):
    toy.declare_plain("kernelwatch_cores = 'all'\ndef track_a():\n    return 1.0")
    toy.define("")
    toy.commit()
    done = gate()
    assert done.status == 1
    assert "kernelwatch_cores of suite.track_a must be a whole number" in done.rows["suite"]["note"]


@pytest.mark.parametrize(("allowed", "compiled"), [("1", ["site-packages"]), ("", [])])
def test_a_server_writes_bytecode_for_installed_packages_alone(tmp_path, allowed, compiled):
    folders = [tmp_path / name for name in ("site-packages", "checkout")]
    for folder, module in zip(folders, ("library", "kernels"), strict=True):
        folder.mkdir()
        (folder / f"{module}.py").touch()
    script = "from kernelwatch.worker.preload import *\nwith writing_installed_bytecode(): import library, kernels"
    variables = {"PYTHONPATH": os.pathsep.join(map(str, folders)), "PYTHONDONTWRITEBYTECODE": "1"}
    subprocess.run([sys.executable, "-c", script], env=variables | {BYTECODE_VARIABLE: allowed}, check=True)
    assert [path.parts[-3] for path in tmp_path.rglob("*.pyc")] == compiled
