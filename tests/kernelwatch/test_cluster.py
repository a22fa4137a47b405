"""`--ray`, on real clusters whose nodes all run on this machine's loopback address. Only their GPUs are made up."""

import ipaddress
import json
import os
import signal
import socket
import subprocess
import time
import venv
from contextlib import suppress
from pathlib import Path

import pytest

import kernelwatch
from drills.local_nodes import local_nodes
from kernelwatch.tasks.cluster import runner

pytestmark = pytest.mark.slow

# Notes where it runs, and then waits for as long as a file is there that names its number.
PACKAGE = """
    import json

    COST = {cost}

    def work(number):
        run = dict(number=number, cost=COST, pid=os.getpid(), file=__file__, secret="RAY_AUTH_TOKEN" in os.environ)
        run["gpu"] = os.environ.get("NODE", "") + ":" + os.environ["CUDA_VISIBLE_DEVICES"]
        with open({notes!r} + "/runs", "a") as runs:
            print(json.dumps(run), file=runs)
        while os.path.exists({notes!r} + f"/hold{{number}}"):
            time.sleep(0.05)
        return COST * (number + 1)
"""
SCRIPT = """
    import json, os, toy

    with open(os.environ["KERNELWATCH_ROWS"], "w") as rows:
        json.dump({"benchmark": "work", "value": toy.work(toy.COST), "unit": "bytes"}, rows)
"""
RUN = "--replicates", "1", "--", "python", "bench.py"
IMPATIENT = {"RAY_gcs_rpc_server_reconnect_timeout_s": "3", "RAY_py_gcs_connect_timeout_s": "3"}
GATE = "gate", "HEAD", "--replicates", "3", "--budget", "0"


def gpus(*models):
    return {"PYTHONPATH": str(Path(__file__).with_name("nvml")), "GPU_MODELS": ",".join(models)}


def until(condition, process=None):
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert process is None or process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


class Watched:
    """The toy's benchmark, as it runs on the nodes."""

    def __init__(self, toy, notes):
        self.toy, self.notes = toy, notes

    def cost(self, cost):
        self.toy.define(PACKAGE.format(cost=cost, notes=str(self.notes)))

    def runs(self, number=None):
        file = self.notes / "runs"
        runs = map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else [])
        return [run for run in runs if number in (None, run["number"])]

    def forget(self):
        (self.notes / "runs").unlink()

    def hold(self, *numbers):
        for file in self.notes.glob("hold*"):
            file.unlink()
        for number in numbers:
            (self.notes / f"hold{number}").touch()


@pytest.fixture(scope="module")
def shared_nodes():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with local_nodes(port) as nodes:
        nodes.client_address = f"ray://127.0.0.1:{port}"
        nodes.add("double", 2, gpus("Big GPU", "Big GPU"))
        nodes.add("other", 1, gpus("Small GPU"))
        yield nodes


@pytest.fixture
def nodes(shared_nodes, toy, monkeypatch):
    for name, value in shared_nodes.variables.items():
        monkeypatch.setenv(name, value)
        toy.env[name] = value
    return shared_nodes


@pytest.fixture
def watched(toy, tmp_path):
    watched = Watched(toy, tmp_path)
    yield watched
    watched.hold()


@pytest.fixture
def history(bare_toy, watched):
    """Five commits after the first, which cost 1 to 5."""
    bare_toy.write("bench.py", SCRIPT)
    for cost in range(6):
        watched.cost(cost)
        bare_toy.commit()


@pytest.fixture
def change(toy, watched):
    """Two series, which the working tree makes twice as slow."""
    toy.declare_plain("def track_cost(n): return toy.work(n)\ntrack_cost.params = [0, 1]")
    watched.cost(100)
    toy.commit()
    watched.cost(200)


def stored(toy):
    table = kernelwatch.load(toy.root / ".asv/results")
    return {machine: rows["value"].tolist() for machine, rows in table.groupby("machine", observed=True)}


def test_a_history_survives_the_loss_of_a_node_and_of_the_driver(toy, nodes, watched, history, cli):
    nodes.add("doomed", 1, gpus("Big GPU"))
    watched.hold(1, 2, 3, 5)
    record = "record", "HEAD~5..HEAD", "--ray", nodes.address
    with toy.start("kernelwatch", *record, *RUN) as process:
        until(lambda: len(watched.runs()) == 3, process)
        by_gpu = {run["gpu"]: run for run in watched.runs()}
        assert sorted(by_gpu) == ["doomed:0", "double:0", "double:1"]
        nodes.kill("doomed")
        nodes.add("late", 1, gpus("Small GPU"))
        until(lambda: not is_alive(by_gpu["doomed:0"]["pid"]))
        watched.hold(5)
        until(lambda: len(list(toy.root.glob(".asv/results/*/*-*.json"))) == 4 and watched.runs(5), process)
        process.send_signal(signal.SIGKILL)
        assert "leaves out 1 × Small-GPU" in process.stderr.read()
    until(lambda: not any(is_alive(run["pid"]) for run in watched.runs()))
    nodes.kill("late")
    assert {run["gpu"] for run in watched.runs()} == by_gpu.keys()
    assert not any(run["secret"] or run["file"].startswith(str(toy.root)) for run in watched.runs())

    watched.forget()
    watched.hold()
    done = cli(*record, *RUN)
    assert done.returncode == 0 and "skipped 4" in done.stderr
    assert {run["number"] for run in watched.runs()} == {5}
    assert stored(toy) == {"Big-GPU": [2, 6, 12, 20, 30]}
    assert toy.git("status", "--porcelain") == ""


def test_unlike_gpus_never_share_a_series(toy, nodes, watched, history, cli):
    record = "record", "--ray", nodes.address
    assert "add --gpu" in cli(*record, "--machine", "box", *RUN).stderr
    assert "2 × Big-GPU, 1 × Small-GPU" in cli(*record, "--gpu", "H100", *RUN).stderr
    assert cli(*record, "--gpu", "small", "--machine", "box", *RUN).returncode == 0
    assert "are from Small GPU, not Big-GPU" in cli(*record, "--gpu", "big", "--machine", "box", *RUN).stderr
    assert {run["gpu"] for run in watched.runs()} == {"other:0"}
    assert stored(toy) == {"box": [30]}


def test_the_backlog_of_an_asv_suite_is_measured_from_outside_the_cluster(toy, nodes, watched, cli):
    toy.declare_plain("def track_cost(): return toy.work(0)")
    for cost in (1, 2):
        watched.cost(cost)
        toy.commit()
    options = "--since", "HEAD~1", "--ray", nodes.client_address, "--gpu", "big", "--machine", "box", "--out", "new"
    done = cli("ci", "measure", *options)
    assert done.returncode == 0, done.stderr
    assert kernelwatch.load(toy.root / "new")["value"].tolist() == [1, 2]
    assert {run["gpu"] for run in watched.runs()} == {"double:0", "double:1"}


def test_a_gate_resumes_only_what_was_cut_short_and_is_unchanged(toy, nodes, watched, change, cli):
    gate = *GATE, "--ray", nodes.address

    def cut_short():
        watched.hold(1)
        with toy.start("kernelwatch", *gate) as process:
            until(lambda: list(toy.root.glob(".kernelwatch/gate/.unfinished/*/1-of-2.parquet")), process)
            process.terminate()
        assert not (toy.root / ".kernelwatch/gate/verdict.json").exists()
        until(lambda: not any(is_alive(run["pid"]) for run in watched.runs()))
        watched.forget()
        watched.hold()

    def run_again():
        assert cli(*gate).returncode == 1
        return {run["number"] for run in watched.runs()}, [row["ratio"] for row in toy.verdict().benchmarks]

    cut_short()
    assert run_again() == ({1}, pytest.approx([2, 2]))
    assert not (toy.root / ".kernelwatch/gate/.unfinished").exists()
    cut_short()
    watched.cost(300)
    assert run_again() == ({0, 1}, pytest.approx([3, 3]))
    for number in (0, 1):
        assert len({run["gpu"] for run in watched.runs(number)}) == 1
        assert {run["cost"] for run in watched.runs(number)} == {100, 300}


def test_a_shard_that_never_ran_leaves_the_verdict_incomplete(toy, nodes, watched, change, cli, monkeypatch):
    watched.cost(100)
    watched.hold(1)
    nodes.add("rare", 2, gpus("Rare GPU", "Rare GPU"))
    room = runner.Cluster.room

    def lose_the_node_in_the_second_shard(cluster):
        if watched.runs(1) and list(toy.root.glob(".kernelwatch/gate/.unfinished/*/1-of-2.parquet")):
            nodes.kill("rare")
            watched.forget()
        return room(cluster)

    monkeypatch.setattr(runner.Cluster, "room", lose_the_node_in_the_second_shard)
    monkeypatch.setattr(runner, "PATIENCE_SECONDS", 1)
    done = cli(*GATE, "--ray", nodes.address, "--gpu", "rare", "--tasks", "12")
    assert (done.returncode, done.stdout) == (2, "")
    assert "lost the node" in done.stderr and "the verdict is incomplete, as 1 of 2 shards" in done.stderr
    assert not (toy.root / ".kernelwatch/gate/verdict.json").exists()


def test_a_cluster_without_gpus_or_without_its_head_is_an_error(toy, watched, history):
    with local_nodes() as nodes:
        record = "kernelwatch", "record", "--ray", nodes.address
        done = toy.run(*record, *RUN, **nodes.variables)
        assert done.returncode == 2 and "has no GPU" in done.stderr

        nodes.add("plain", 0)
        watched.hold(5)
        with toy.start(*record, "--gpu", "none", *RUN, **nodes.variables, **IMPATIENT) as process:
            until(watched.runs, process)
            nodes.kill("head")
            assert process.wait() == 2 and "lost the Ray cluster" in process.stderr.read()


def descendants(root):
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(") ")[2].split()[1])
    found = {root}
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return found


def bound_addresses(pids):
    """Of both ends of every IP socket of these processes, listening or not."""
    sockets = {os.path.realpath(link).rpartition(":")[2] for pid in pids for link in Path(f"/proc/{pid}/fd").glob("*")}
    for kind in ("tcp", "tcp6", "udp", "udp6"):
        table = Path("/proc/net", kind)
        for row in map(str.split, table.read_text().splitlines()[1:] if table.exists() else []):
            is_listening = row[3] == "0A"
            for end in (row[1:2] if is_listening else row[1:3]) if f"[{row[9]}]" in sockets else []:
                packed = bytes.fromhex(end.partition(":")[0])
                address = ipaddress.ip_address(b"".join(packed[at : at + 4][::-1] for at in range(0, len(packed), 4)))
                yield is_listening, getattr(address, "ipv4_mapped", None) or address


def test_a_local_cluster_uses_all_gpus_and_keeps_to_this_machine(toy, watched, history, tmp_path):
    watched.hold(4, 5)
    del toy.env["CUDA_VISIBLE_DEVICES"]
    variables = gpus("Big GPU", "Small GPU", "Big GPU") | {"KERNELWATCH_LOCK_DIR": str(tmp_path)}
    with toy.start("kernelwatch", "record", "HEAD~2..HEAD", "--ray", "local", *RUN, **variables) as process:
        until(lambda: len(watched.runs()) == 2, process)
        pids = descendants(process.pid)
        commands = b" ".join(Path(f"/proc/{pid}/cmdline").read_bytes() for pid in pids if is_alive(pid))
        addresses = list(bound_addresses(pids))
        watched.hold()
        assert process.wait() == 0, process.stderr.read()
    assert b"gcs_server" in commands and b"raylet" in commands
    # That process would ask the clouds' metadata servers where it is.
    assert b"dashboard/dashboard.py" not in commands
    assert sum(is_listening for is_listening, _ in addresses) >= 4
    assert [address for _, address in addresses if not address.is_loopback] == []
    assert {run["gpu"] for run in watched.runs()} == {":0", ":2"}
    assert stored(toy) == {"Big-GPU": [20, 30]}
    until(lambda: not any(map(is_alive, pids)))


def test_under_uv_run_the_current_folder_is_not_uploaded(toy):
    script = """
        from kernelwatch.tasks.cluster.link import start_cluster
        from kernelwatch.tasks.cluster.pool import find_pool

        with start_cluster([]) as link:
            try:
                find_pool(link, "none", None, print)
            finally:
                print(list(link.folder.rglob(".env")))
    """
    toy.write(".env", "a secret")
    toy.write("start.py", script)
    # Ray knows uv by the command line of an ancestor.
    toy.write("run", "python start.py; exit $?")
    toy.write("bin/uv", '#!/bin/sh\nshift; exec "$@"')
    (toy.root / "bin/uv").chmod(0o755)
    variables = toy.env | {"PATH": f"{toy.root / 'bin'}:{toy.env['PATH']}"}
    assert subprocess.check_output(["uv", "run"], executable="/bin/sh", env=variables, text=True) == "[]\n"


def test_unlike_gpus_never_share_the_series_of_a_suite_that_needs_no_torch(toy, nodes, watched, change, cli):
    for model, news in [("big", "measured 1"), ("small", "measured 1"), ("small", "skipped 1")]:
        assert news in cli("record", "--ray", nodes.address, "--gpu", model).stderr
    assert stored(toy) == {"Big-GPU": [100, 200], "Small-GPU": [100, 200]}
    assert json.loads((toy.root / ".asv/results/Big-GPU/machine.json").read_text())["gpu"] == "Big GPU"


@pytest.mark.parametrize(("given", "key"), [({}, "gpu"), ({"gpu": "the big one"}, "gpu_model")])
def test_a_project_without_the_plugin_keeps_asvs_machine_unless_its_gpus_are_unlike(toy, tmp_path, given, key):
    box = {"machine": "mybox", "cpu": "as the user put it", **given}
    toy.write("../.asv-machine.json", json.dumps({"mybox": box, "version": 1}))
    commands = {f"{step}_command": [] for step in ("build", "install", "uninstall")}
    toy.configure(plugins=[], environment_type="virtualenv", **commands)
    toy.write("benchmarks/suite.py", "def track_cost(): return 7")
    toy.commit()
    toy.commit()
    del toy.env["CUDA_VISIBLE_DEVICES"]

    def record(*arguments, models=("Big GPU",)):
        done = toy.run("kernelwatch", "record", *arguments, **gpus(*models), KERNELWATCH_LOCK_DIR=str(tmp_path))
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stderr

    assert "measured 1 commit" in record("HEAD~")
    assert "skipped 1" in record("HEAD~")
    record("HEAD", "--ray", "local")
    assert json.loads((toy.root / ".asv/results/mybox/machine.json").read_text()) == box | {
        "version": 1,
        key: "Big GPU",
    }
    record("HEAD", "--ray", "local", "--gpu", "small", models=("Big GPU", "Small GPU"))
    # Other machines with the same home folder.
    record("HEAD", "--ray", "local", models=("Old GPU",))
    record("HEAD", models=("New GPU",))
    assert "skipped 1" in record("HEAD", models=("New GPU",))
    assert stored(toy) == {"mybox": [7, 7], "Small-GPU": [7], "Old-GPU": [7], "New-GPU": [7]}


def test_a_project_with_neither_the_plugin_nor_asvs_machine_is_recorded(toy, cli):
    toy.configure(plugins=[], environment_type="host")
    toy.write("benchmarks/suite.py", "def track_cost(): return 7")
    toy.commit()
    assert [cli("record", *options).returncode for options in ([], ["--machine", "box"])] == [0, 0]
    assert list(stored(toy).values()) == [[7], [7]] and "box" in stored(toy)


def test_a_local_cluster_finds_what_a_plain_run_does_and_names_the_users_own_files(toy, cli):
    venv.create(toy.root / "../other", symlinks=True)
    toy.define("def cost(): return 2 if os.path.exists(os.path.dirname(__file__) + '/tuned.out') else 1")
    toy.declare_plain("def track_cost(): return toy.cost()")
    toy.commit()
    toy.write("src/toy/tuned.out", "")
    done = cli(*GATE, "--ray", "local", "--env", "../other")
    assert done.returncode == 1, done.stderr
    toy.configure(environment_type="existing")
    assert f'make it "host" in {toy.root}/asv.conf.json' in cli("record", "--ray", "local").stderr
