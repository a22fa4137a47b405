"""What `--ray` decides, and refuses, before any task runs."""

import os
import pickle
import re
import socket
import subprocess
import sys
import venv
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kernelwatch import KernelwatchError
from kernelwatch.cli.options import new_request
from kernelwatch.command import Command
from kernelwatch.tasks import share
from kernelwatch.tasks.cluster import node
from kernelwatch.tasks.cluster.hardware import Hardware, code_digest
from kernelwatch.tasks.cluster.messages import Failure, Node
from kernelwatch.tasks.cluster.options import ClusterOptions
from kernelwatch.tasks.cluster.pool import find_pool
from kernelwatch.tasks.task import InProcess, Site


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--ray", "head"], "--ray is local, auto, HOST:PORT or ray://HOST:PORT, not 'head'"),
        (["--ray", ""], "--ray is local"),
        (["--ray", "127.0.0.1:99999"], "--ray is local"),
        (["--ray", "http://127.0.0.1:8265"], "--ray is local"),
        (["--gpu", "H100"], "--gpu needs --ray"),
        (["--tasks", "2"], "--tasks needs --ray"),
        (["--ray", "local", "--gpu", "H100"], "this machine has none"),
        (["--ray", "local", "--shard", "1/2"], "takes no --shard"),
    ],
)
def test_a_mistake_is_named(toy, cli, options, cause):
    toy.commit()
    done = cli("gate", "HEAD", *options)
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.parametrize("command", [["gate", "HEAD"], ["record"], ["ci", "measure"]])
def test_a_cluster_that_cannot_be_reached_is_an_error(toy, cli, command):
    toy.commit()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*closed.getsockname())
        done = cli(*command, "--ray", address)
    assert done.returncode == 2 and f"cannot reach the Ray cluster at {address}: Connection refused" in done.stderr


def test_the_command_line_does_not_import_ray():
    modules = "kernelwatch.cli.app, kernelwatch.cli.compare, kernelwatch.cli.record, kernelwatch.cli.ci"
    assert subprocess.call([sys.executable, "-c", f"import sys, {modules}; sys.exit('ray' in sys.modules)"]) == 0


def has(*gpus, code=None):
    return pickle.dumps(Hardware("Xeon", gpus, code or code_digest(), ""))


def pool_of(answers, wanted=None):
    """`answers` has each node's, by its name, cores and GPUs."""
    ended = [(Node(name, name, cpus, gpus), answer) for (name, cpus, gpus), answer in answers.items()]
    calls = {"nodes": lambda: [one for one, _ in ended], "probe": lambda _: None, "wait": lambda _: ended.pop()}
    return find_pool(SimpleNamespace(call=lambda name, *arguments: calls[name](*arguments)), wanted, None, print)


MIXED = {
    ("a", 16, 2): has("H100", "H100"),
    ("b", 6, 1): has("H100"),
    ("c", 8, 1): has("H100-NVL"),
    ("no driver", 8, 4): has(*["Xeon"] * 4),
    ("lost", 8, 8): Failure("its node died", is_lost=True),
}


@pytest.mark.parametrize(("wanted", "used", "cpus"), [(None, "ab", 6), ("h100", "ab", 6), ("H100 nvl", "c", 8)])
def test_one_model_is_used(wanted, used, cpus):
    pool = pool_of(MIXED, wanted)
    assert ({name for name, *_ in MIXED} - pool.avoided, pool.cpus, pool.gpus) == (set(used), cpus, 1)


@pytest.mark.parametrize(
    ("answers", "wanted", "cause"),
    [
        (MIXED, "H10", "matches no GPU; there are 3 × H100, 1 × H100-NVL"),
        ({("a", 8, 1): has("H100-PCIe"), ("b", 8, 1): has("H100-NVL")}, "H100", "matches several models"),
        ({("a", 8, 2): has("H100", "T4")}, None, "the node a has unlike GPUs"),
        ({("a", 8, 1): has("H100", code="older")}, None, "the node a has another version of kernelwatch"),
        ({("a", 8, 1): Failure("No module named 'kernelwatch'")}, None, "install the same kernelwatch on every node"),
    ],
)
def test_a_cluster_that_would_give_doubtful_results_is_refused(answers, wanted, cause):
    with pytest.raises(KernelwatchError, match=cause):
        pool_of(answers, wanted)


def test_tasks_on_one_node_share_no_core(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(node, "_first_sibling", lambda core: core % 4)
    assert [node.share_of_cores(index, 2) for index in range(2)] == [{0, 4, 1, 5}, {2, 6, 3, 7}]
    assert node.share_of_cores(3, 16) == set(range(8))


def test_finished_shards_are_kept_only_for_the_same_comparison(toy, monkeypatch):
    toy.commit()
    toy.commit()
    request = replace(new_request("HEAD", None, None, None, None, toy.root / "out"), patterns=[re.compile("a" * 300)])

    def is_kept(tree="one", model="H100", variable="SSH_TTY", **changed):
        def folder(request, tree="one", model="H100"):
            cluster = SimpleNamespace(options=ClusterOptions("local"), pool=SimpleNamespace(model=model, packages=[]))
            return share._folder_for(request, tree, cluster)

        first = folder(request)
        with monkeypatch.context() as patch:
            patch.setenv(variable, "new")
            folder(replace(request, **changed), tree, model)
        return first.exists()

    assert is_kept()
    assert not (is_kept(tree="two") or is_kept(model="A100") or is_kept(variable="TRITON_INTERPRET"))
    assert not (is_kept(slowdown=0.1) or is_kept(patterns=[re.compile("a" * 301)]))
    assert not is_kept(revisions=new_request("HEAD~", None, None, None, None, request.logs).revisions)


def test_finished_shards_are_dropped_when_ignored_data_or_another_pythons_packages_change(toy):
    toy.write(".gitignore", "*.txt\n*.log\ndata/\n.cache/\nother/\nout/\n")
    toy.write(".cache/named.txt", "")
    toy.commit()
    venv.create(toy.root / "other", symlinks=True)
    request = new_request("HEAD", None, None, None, None, toy.root / "out")
    request = replace(request, environments={"head": "other/bin/python"})
    cluster = SimpleNamespace(options=ClusterOptions("local"), run=InProcess(Site(request.project, None, None)).run)
    commands = [Command(("cat", ".cache/named.txt"))]

    def matters(name, text="1"):
        before = share._unsent_inputs(cluster, request, commands)
        toy.write(name, text)
        return share._unsent_inputs(cluster, request, commands) != before

    assert matters("benchmarks/size.txt") and matters("benchmarks/size.txt", "30")
    assert matters("data/deep/shapes.json") and matters(".cache/named.txt")
    packages = next(toy.root.glob("other/lib/*/site-packages"))
    assert matters(packages / "new-1.dist-info/METADATA", "Name: new\nVersion: 1\n")
    assert not any(map(matters, ["run.log", "out/1-of-2.parquet", ".cache/other.txt", "data/__pycache__/a.pyc"]))
