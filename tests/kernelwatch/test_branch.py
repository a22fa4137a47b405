"""The results branch, through a git server on loopback."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

import kernelwatch
from kernelwatch.automation import branch
from kernelwatch.automation.branch import BRANCH, ResultsBranch
from kernelwatch.errors import KernelwatchError

# Publishes each folder that it is given, and says when one is safe.
WRITER = """
import sys
from pathlib import Path
from kernelwatch.automation.branch import BRANCH, ResultsBranch
print("ready", flush=True)
sys.stdin.readline()
for folder in sys.argv[1:]:
    ResultsBranch(Path.cwd(), BRANCH, "").publish(Path(folder), sys.exit)
    print(folder, flush=True)
"""


@pytest.fixture
def remote(toy):
    toy.commit()
    path = toy.root.parent / "remote.git"
    toy.git("init", "--quiet", "--bare", path)
    toy.git("remote", "add", "origin", path)
    toy.git("push", "--quiet", "origin", "HEAD:refs/heads/main")
    return path


@pytest.fixture
def server(toy, remote):
    """As on a forge, the receiving side outlives a writer that is killed."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = "--listen=127.0.0.1", f"--port={port}", "--export-all", "--enable=receive-pack", "--verbose"
    command = ["git", "daemon", *options, f"--base-path={remote.parent}"]
    with (remote.parent / "log").open("w") as log, subprocess.Popen(command, stderr=log, process_group=0) as daemon:
        while "Ready" not in (remote.parent / "log").read_text():
            assert daemon.poll() is None
            time.sleep(0.02)
        toy.git("remote", "set-url", "origin", f"git://127.0.0.1:{port}/remote.git")
        yield
        os.killpg(daemon.pid, signal.SIGTERM)


def new_results(folder, commit, value, listed="f", year=2040):
    (folder / "box").mkdir(parents=True, exist_ok=True)
    result = {
        "version": 2,
        "commit_hash": commit,
        "env_name": "py",
        "date": (year - 1970) * 365 * 86_400_000,
        "params": {"machine": "box"},
    }
    result |= {"result_columns": ["result"], "results": {"f": [[value]]}}
    (folder / f"box/{commit}-py.json").write_text(json.dumps(result))
    (folder / f"box/{commit}-py.details").write_text(json.dumps({"version": 1, "benchmarks": {}, "of": value}))
    (folder / "box/machine.json").write_text('{"machine": "box", "version": 1}')
    (folder / "benchmarks.json").write_text(json.dumps({listed: {"unit": "seconds"}, "version": 2}))
    return folder


def fetched_values(toy, folder):
    """Having checked that each result still has its own details file."""
    ResultsBranch(toy.root, BRANCH, "").fetch_into(folder)
    for path in folder.glob("box/*-py*.json"):
        assert [[json.loads(path.with_suffix(".details").read_text())["of"]]] == json.loads(path.read_text())[
            "results"
        ]["f"]
    return sorted(kernelwatch.load(folder)["value"])


@pytest.mark.slow
def test_eight_writers_of_which_some_are_killed_lose_and_corrupt_nothing(toy, remote, server, tmp_path):
    # Two clones among them, and every second result is of a commit that all of them measured.
    clones = [toy.root, shutil.copytree(toy.root, tmp_path / "clone")]
    work = [
        [
            new_results(tmp_path / f"{value}", "ffffffff" if value % 2 else f"{value:08}", value)
            for value in (2 * at, 2 * at + 1)
        ]
        for at in range(1, 9)
    ]

    def start(at):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-c", WRITER, *work[at]], cwd=clones[at % 2], process_group=0, **pipes)

    writers = [start(at) for at in range(8)]
    assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * 8
    for writer in writers:
        writer.stdin.close()
    chance = random.Random(0)
    for writer in writers[:3]:
        time.sleep(chance.uniform(0.05, 0.2))
        os.killpg(writer.pid, signal.SIGKILL)
    safe = {int(line.rpartition("/")[2]) for writer in writers for line in writer.stdout}
    statuses = [writer.wait() for writer in writers]
    assert statuses[3:] == [0] * 5 and -signal.SIGKILL in statuses
    assert safe >= set(range(8, 18)) and safe <= set(fetched_values(toy, tmp_path / "first"))

    for at in range(3):
        for folder in work[at]:
            ResultsBranch(clones[at % 2], BRANCH, "").publish(folder, pytest.fail)
    assert fetched_values(toy, tmp_path / "second") == list(range(2, 18))
    toy.git("-C", remote, "fsck", "--strict", "--no-dangling")
    assert toy.git("status", "--short") == ""


def test_a_writer_that_lost_the_race_builds_on_the_winner(toy, remote, tmp_path, monkeypatch):
    loser, commit = ResultsBranch(toy.root, BRANCH, ""), ResultsBranch._commit

    def overtaken(*arguments):
        del loser._commit
        ResultsBranch(toy.root, BRANCH, "").publish(new_results(tmp_path / "winner", "aaaaaaaa", 1), pytest.fail)
        return commit(loser, *arguments)

    loser._commit = overtaken
    loser.publish(new_results(tmp_path / "loser", "aaaaaaaa", 2), pytest.fail)
    assert fetched_values(toy, tmp_path / "both") == [1, 2]
    assert loser.publish(tmp_path / "loser", pytest.fail) == loser.publish(tmp_path / "both", pytest.fail) == 0


def test_an_older_run_does_not_bring_back_its_suite(toy, remote, cli, tmp_path):
    for name, committed, measured in ("new", 2030, 2031), ("late", 2020, 2032), ("imported", 2033, 2010):
        toy.env["GIT_COMMITTER_DATE"] = f"{committed}-01-01T00:00:00Z"
        toy.commit()
        assert cli("ci", "publish", new_results(tmp_path / name, f"{measured}0000", 1, name, measured)).returncode == 0
    assert cli("ci", "fetch").returncode == 0
    assert "new" in json.loads((toy.root / ".asv/results/benchmarks.json").read_text())


def test_a_fetch_replaces_no_result(toy, remote, cli, tmp_path):
    assert "fetched 0 files" in cli("ci", "fetch").stderr
    cli("ci", "publish", new_results(tmp_path / "theirs", "aaaaaaaa", 1))
    assert fetched_values(toy, new_results(tmp_path / "ours", "aaaaaaaa", 2)) == [2]


def test_only_sound_results_are_published(toy, remote, cli, tmp_path):
    folder = new_results(tmp_path / "new", "aaaaaaaa", 1)
    strays = {"box/cut-py.json": "{", "box/run.sh": "true", "box/cut-py.details": '{"version": 1, "benchmarks": {}}'}
    for name, text in (strays | {".github/workflows/x.yml": "on: push", "confirmations/x.verdict": "[]"}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "box/link-py.json").symlink_to(new_results(tmp_path / "other", "bbbbbbbb", 2) / "box/bbbbbbbb-py.json")
    done = cli("ci", "publish", folder)
    assert done.returncode == 0 and all(name in done.stderr for name in ("cut-py.json", "run.sh", "link", "x.verdict"))
    assert toy.git("-C", remote, "ls-tree", "-r", "--name-only", BRANCH).split() == [
        "benchmarks.json",
        *("box/aaaaaaaa-py.details", "box/aaaaaaaa-py.json", "box/machine.json"),
        "kernelwatch.branch",
    ]


def test_a_branch_of_code_is_not_written_to(remote, cli, tmp_path):
    done = cli("ci", "publish", new_results(tmp_path / "new", "aaaaaaaa", 1), "--branch", "main")
    assert done.returncode == 2 and "refs/heads/main is not a results branch" in done.stderr


def test_a_refused_push_names_the_permission(toy, remote, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(branch.random, "uniform", lambda *_: 0)
    (remote / "hooks/pre-receive").write_text("#!/bin/sh\necho read only >&2; exit 1\n")
    (remote / "hooks/pre-receive").chmod(0o755)
    done = cli("ci", "publish", new_results(tmp_path / "new", "aaaaaaaa", 1))
    assert done.returncode == 2 and "read only; pushing needs the permission `contents: write`" in done.stderr


def test_a_branch_of_version_1_is_read_and_a_later_one_refused(toy, remote, formats, tmp_path):
    def push(record):
        toy.write("kernelwatch.branch", record)
        toy.git("push", "--quiet", "origin", f"{toy.commit()}:refs/heads/{BRANCH}")

    shutil.copytree(formats / "v1/results", toy.root, dirs_exist_ok=True)
    push((formats / "v1/kernelwatch.branch").read_text())
    ResultsBranch(toy.root, BRANCH, "").fetch_into(tmp_path / "results")
    assert kernelwatch.load(tmp_path / "results").equals(kernelwatch.load(formats / "v1/results"))
    push('{"version": 2}')
    with pytest.raises(KernelwatchError, match="format version 2; upgrade"):
        ResultsBranch(toy.root, BRANCH, "").fetch_into(tmp_path / "results")
