import signal
import time
from pathlib import Path

import pandas as pd
import pytest

SUITE = """
    import subprocess

    def report(*pids):
        print(*pids, file=open(os.environ["PROCESSES"], "a"), flush=True)

    def time_work():
        toy.work(report, subprocess)
    time_work.number = 1
"""
REPORT = "def work(report, subprocess): spend(1e-3); report(os.getpid(), os.getppid())"


@pytest.fixture
def processes(toy, monkeypatch):
    log = toy.root.parent / "processes"
    log.touch()
    toy.env["PROCESSES"] = str(log)
    monkeypatch.setenv("PROCESSES", str(log))
    toy.declare_plain(SUITE)
    toy.define(REPORT)
    toy.commit()
    return lambda: list(dict.fromkeys(log.read_text().split()))


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return ""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def test_each_replicate_has_processes_of_its_own_and_none_outlives_the_run(toy, gate, processes):
    toy.start_real_pythons()
    assert gate().returncode == 0
    assert len(processes()) == 2 * 2 * 3, "a worker and a parent for each side of each replicate"
    assert {state(pid) for pid in processes()} <= {"", "Z"}


def test_the_other_tests_fork_their_workers_from_a_server(toy, gate):
    """Should the gate start them by another command, those tests would still pass, but take twice as long."""
    toy.declare_plain("def track_forked(): return int('fork_server' in open('/proc/self/cmdline').read())")
    toy.define("")
    toy.commit()
    assert gate().rows["track_forked"]["head"] == 1


@pytest.fixture
def interruptible():
    """A shell's background job ignores SIGINT, and so would the gate that it starts."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize(
    "ending", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow), signal.SIGKILL]
)
def test_an_ended_gate_leaves_no_process_and_no_file(toy, processes, ending, tmp_path):
    toy.define("""
        def work(report, subprocess):
            daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
            report(os.getpid(), os.getppid(), daemon.pid, subprocess.Popen(["/bin/sleep", "600"], env={}).pid)
            time.sleep(600)
    """)
    status = toy.git("status", "--short", "--ignored", "src", "benchmarks")
    with toy.start("kernelwatch", "gate", "HEAD", TMPDIR=str(tmp_path)) as gate:
        assert eventually(lambda: len(processes()) == 6 or gate.poll() is not None)
        # While head runs, base's worker cannot: not even its idle threads.
        assert state(processes()[0]) == "T"
        gate.send_signal(ending)
        assert gate.wait() not in (0, 1)
    assert eventually(lambda: {state(pid) for pid in processes()} <= {"", "Z"})
    assert eventually(lambda: not list(tmp_path.glob("kernelwatch-*")))
    assert toy.git("status", "--short", "--ignored", "src", "benchmarks") == status


def test_each_replicate_has_a_new_hash_seed_that_its_two_sides_share(toy, gate):
    toy.start_real_pythons()
    toy.declare_plain("def track_hash(): return hash('text') % 10**9")
    toy.define("")
    toy.commit()
    gate()
    samples = pd.read_parquet(toy.root / ".kernelwatch/gate/samples.parquet")
    values = samples.pivot(index="replicate", columns="side", values="value")
    assert values["base"].equals(values["head"]) and values["base"].nunique() == 3
