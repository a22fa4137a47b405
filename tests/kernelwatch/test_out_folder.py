"""A run neither loses a user's file nor leaves one that misleads."""

import os
import subprocess
import sys

import pytest

from kernelwatch.results.atomic import draft_in, remove_drafts

PAIRS = "benchmark,replicate,side,round,value\n" + "".join(f"a,{at},base,0,1\na,{at},head,0,{{0}}\n" for at in range(8))


@pytest.fixture
def toy(toy):
    toy.define("")
    toy.declare_plain("def track_one(): return 1")
    toy.commit()
    toy.write("pairs.csv", PAIRS.format(1))
    return toy


@pytest.mark.parametrize(
    ("command", "names"),
    [
        (
            ["gate", "HEAD"],
            ["report.md", "report.html", "base.log", "verdict.json", "samples.parquet", "intervals.svg"],
        ),
        (["bisect", "HEAD", "HEAD"], ["head.log"]),
        (["diff", "HEAD"], ["diff.md", "diff.json", "head.log"]),
        (["judge", "pairs.csv"], ["report.md", "intervals.svg"]),
    ],
)
def test_a_file_that_kernelwatch_did_not_write_is_left_alone(toy, cli, command, names):
    for name in names:
        toy.write(f"{name}.d/{name}", "my own notes")
        done = cli(*command, "--out", f"{name}.d")
        assert done.returncode == 2 and f"did not write {name}.d/{name}" in done.stderr
        assert [path.read_text() for path in (toy.root / f"{name}.d").iterdir()] == ["my own notes"]


def test_a_folder_can_be_used_again_and_shared(toy):
    toy.write("docs/index.md", "mine")
    for _ in range(2):
        assert toy.compare("gate", "HEAD", "--out", "docs").returncode == 0
    assert (toy.root / "docs/index.md").read_text() == "mine"
    assert not (toy.root / "docs/.gitignore").exists()


@pytest.mark.parametrize(
    "command",
    [
        ["gate", "origin/main"],
        ["gate", "HEAD", "--slowdown", "much"],
        ["gate", "HEAD", "--replicates", "1"],
        ["gate", "HEAD", "--fast"],
        ["gate"],
        ["gate", "HEAD", "--config", "absent.json"],
        ["bisect", "HEAD", "absent", "--out", ".kernelwatch/gate"],
        ["judge", "absent.csv", "--out", ".kernelwatch/gate"],
        ["judge", "--fast", "--out", ".kernelwatch/gate"],
    ],
)
def test_a_run_that_ends_early_leaves_no_old_pass(toy, cli, command):
    assert cli("judge", "pairs.csv", "--out", ".kernelwatch/gate").returncode == 0
    assert cli(*command).returncode == 2
    assert list(toy.root.glob(".kernelwatch/gate/[!.]*")) == []


@pytest.mark.parametrize(("head", "status"), [(1, 0), pytest.param(2, 1, marks=pytest.mark.slow)])
def test_a_closed_pipe_does_not_change_the_status(toy, head, status):
    toy.write("pairs.csv", PAIRS.format(head))
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "kernelwatch", "judge", "pairs.csv", "--out", "out"]
    assert subprocess.call(command, stdout=writer, stderr=writer) == status
    os.close(writer)


def test_a_killed_writers_draft_goes_with_the_next_run_but_a_live_one_stays(toy, cli):
    script = "import os, pathlib; from kernelwatch.results.atomic import draft_in\n"
    script += "with draft_in(pathlib.Path('out')) as draft: draft.touch(); os._exit(9)"
    assert subprocess.call([sys.executable, "-c", script]) == 9
    assert len(list(toy.root.glob("out/.*.draft"))) == 1
    assert cli("judge", "pairs.csv", "--out", "out").returncode == 0
    assert list(toy.root.glob("out/.*.draft")) == []
    with draft_in(toy.root / "out") as draft:
        draft.touch()
        remove_drafts(toy.root / "out")
        assert draft.exists()
