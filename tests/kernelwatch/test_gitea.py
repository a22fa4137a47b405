"""From an event to a comment, a status and a dashboard, by the very files that `init` writes."""

import os
import shutil
from pathlib import Path

import pytest

from kernelwatch.adoption.workflows import HISTORY, SETUP
from tests.kernelwatch.act import Actions, only_loopback, warm_kernelwatch
from tests.kernelwatch.conftest import ROOT
from tests.kernelwatch.gitea import running_gitea

SUITE = "def time_work():\n    toy.work()\n\ndef time_rest():\n    spend(0.001)\n"
READING = """
int(open(os.path.dirname(__file__) + "/size.bin").read())
os.stat(os.path.dirname(__file__) + "/../vendor/src")
"""
# The tests' own kernelwatch is on the path already, and each job would take a minute to install it.
NO_SETUP = """
    inputs: { suite: {} }
    runs: { using: composite, steps: [{ shell: bash, run: "true" }] }
"""
GATE = ".github/workflows/kernelwatch-gate.yml"
PLAN, JUDGE = "Decide what to time", "Judge"


@pytest.fixture(scope="module")
def gitea(program):
    with only_loopback(), running_gitea(program("gitea")) as gitea:
        yield gitea


@pytest.fixture(scope="module")
def kernelwatch(gitea):
    """It starts after Gitea, so as to be on the same network."""
    with warm_kernelwatch() as command:
        yield command


@pytest.fixture
def actions(toy, cli, gitea, kernelwatch, program):
    gitea.start_afresh()
    toy.env["PATH"] += os.pathsep + os.path.dirname(program("git-lfs"))  # As on GitHub's own runners.
    toy.git("checkout", "--quiet", "-b", "main")
    toy.declare_plain(SUITE)
    cost(toy, 0.001)
    assert cli("init").returncode == 0
    toy.write(SETUP, NO_SETUP)
    # Three replicates are enough for exact timings.
    edit(toy, GATE, 'gate "$BASE" HEAD', 'gate "$BASE" HEAD --replicates 3')
    toy.env["no_proxy"] = "127.0.0.1"
    toy.git("remote", "add", "origin", remote(gitea, "bot/toy"))
    actions = Actions(program("act"), toy, gitea)
    actions.stub("kernelwatch", f'exec {kernelwatch} "$@"')
    return actions


def remote(gitea, name):
    return f"{gitea.url}/{name}.git".replace("//", f"//bot:{gitea.token}@")


def edit(toy, name, old, new):
    text = (toy.root / name).read_text()
    assert old in text
    (toy.root / name).write_text(text.replace(old, new))


def cost(toy, seconds):
    toy.define(f"def work():\n    spend({seconds})\n")


def push(toy, branch, to="origin"):
    commit = toy.commit()
    toy.git("push", "--quiet", to, f"HEAD:refs/heads/{branch}")
    return commit


def open_pull(gitea, branch, base="main"):
    return gitea.api("POST", "/pulls", head=branch, base=base, title="Rework it")["number"]


def open_from_fork(toy, gitea):
    gitea.api("POST", "/forks", organization="theirs")
    return push(toy, "rework", to=remote(gitea, "theirs/toy")), open_pull(gitea, "theirs:rework")


def states(gitea, commit):
    return {one["context"]: one["status"] for one in gitea.api("GET", f"/commits/{commit}/status")["statuses"] or []}


def comments(gitea, number):
    return [one["body"] for one in gitea.api("GET", f"/issues/{number}/comments")]


def test_a_pull_request_is_timed_again_on_a_rerun_and_needs_no_gpu_without_code(toy, gitea, actions):
    edit(toy, GATE, "shard: [1]", "shard: [1, 2]")
    base = push(toy, "main")
    # Main gets faster after the branch has left it, which is no fault of the branch.
    cost(toy, 0.0005)
    push(toy, "main")
    toy.git("checkout", "--quiet", "-b", "rework", base)
    # Slower only while the file is there, as in a false alarm.
    alarm = toy.root.parent / "alarm"
    alarm.touch()
    cost(toy, f"0.0012 if os.path.exists({str(alarm)!r}) else 0.001")
    head = push(toy, "rework")
    number = open_pull(gitea, "rework")

    run = actions.pull_request(number, "opened")
    assert run.failed == ["Time shard 2", JUDGE] and "FAIL** · 1 slower, 1 unchanged" in run.summary, run.log
    actions.report(run)
    assert "| **slower** | `suite.time_work` | 1.00 ms | 1.20 ms | +20.0% |" in comments(gitea, number)[0]
    assert states(gitea, head) == {"kernelwatch": "failure"}

    for ignored in {"action": "edited", "changes": {"title": {}}}, {"action": "labeled", "label": {"name": "bug"}}:
        skipped = actions.pull_request(number, **ignored)
        assert skipped.jobs == actions.report(skipped).jobs == {}

    alarm.unlink()
    actions.report(actions.rerun_failed_shards(run))
    (comment,) = comments(gitea, number)
    assert f"**kernelwatch: PASS** · 2 unchanged · `{head[:8]}` against `{base[:8]}`" in comment
    assert states(gitea, head) == {"kernelwatch": "success"}

    cost(toy, 0.001)
    toy.write("README.md", "Only words are left of it.")
    head = push(toy, "rework")
    run = actions.pull_request(number)
    assert run.jobs == {PLAN: "success"}, run.log
    actions.report(run)
    assert states(gitea, head) == {"kernelwatch": "success"} and "nothing to time" in comments(gitea, number)[0]

    toy.git("checkout", "--quiet", "main")
    toy.write(SETUP, NO_SETUP.replace('"true"', '"false"'))
    push(toy, "main")
    actions.report(run, fails=True)
    assert states(gitea, head) == {"kernelwatch": "error"}


def test_a_pass_does_not_follow_a_pull_request_to_a_faster_target(toy, gitea, actions):
    toy.write("pyproject.toml", '[tool.kernelwatch.paths]\n"src/**" = ["time_work", "w(or)k$"]\n')
    push(toy, "main")
    cost(toy, 0.0012)
    push(toy, "slow")
    cost(toy, "0.0012 * 1")
    head = push(toy, "rework")
    number = open_pull(gitea, "rework", base="slow")
    passed = actions.pull_request(number, "opened")
    actions.report(passed)
    assert states(gitea, head) == {"kernelwatch (slow)": "success"}, passed.log
    assert "PASS** · 1 unchanged" in comments(gitea, number)[0] and "paths select only" in comments(gitea, number)[0]

    gitea.api("PATCH", f"/pulls/{number}", base="main")
    actions.report(actions.pull_request(number, "edited", changes={"base": {"ref": {"from": "slow"}}}))
    actions.report(passed)
    assert states(gitea, head)["kernelwatch"] == "failure" and "FAIL** · 1 slower" in comments(gitea, number)[0]


def test_a_fork_gets_no_gpu_until_a_label_and_then_hears_why_the_gate_could_not_run(toy, gitea, actions):
    push(toy, "main")
    toy.write("pyproject.toml", "[tool.kernelwatch]\nslowdwon = '@everyone'\n")
    # The approval must not rest on the fork's own code.
    toy.write(SETUP, NO_SETUP.replace('"true"', '"echo the fork has run"'))
    head, number = open_from_fork(toy, gitea)

    run = actions.pull_request(number, "opened")
    assert run.jobs == {PLAN: "success"} and "the fork has run" not in run.log, run.log
    actions.report(run)
    assert states(gitea, head) == {"kernelwatch": "pending"}
    actions.report(run, "cancelled")
    assert states(gitea, head) == {"kernelwatch": "error"} and "was cancelled" in comments(gitea, number)[0]

    run = actions.pull_request(number, "labeled", label={"name": "kernelwatch-run"})
    assert run.failed == ["Time shard 1", JUDGE] and "the fork has run" in run.log, run.log
    actions.report(run)
    assert states(gitea, head) == {"kernelwatch": "error"}
    assert "unknown key 'slowdwon'" in comments(gitea, number)[0]


def test_a_forks_diff_of_the_example_shows_its_bad_block_size(toy, gitea, actions):
    pytest.importorskip("triton")
    for name in "src", "benchmarks":
        shutil.rmtree(toy.root / name)
    shutil.copytree(ROOT / "examples/swiglu", toy.root, dirs_exist_ok=True)
    push(toy, "main")
    edit(toy, "src/swiglu.py", "BLOCK = 1024", "BLOCK = 32")
    head, number = open_from_fork(toy, gitea)
    actions.report(actions.pull_request(number, "opened", workflow="diff"))
    assert states(gitea, head) == {"kernelwatch": "pending"} and "128-bit loads 2 → 0" in comments(gitea, number)[0]


def test_a_merge_group_answers_for_the_entries_ahead_and_has_what_the_project_gained(toy, gitea, actions):
    first = push(toy, "main")
    # Since `init`, the suite has come to read a submodule and an LFS file.
    toy.git("lfs", "install", "--local")
    toy.write(".gitattributes", "*.bin filter=lfs -text\n")
    toy.write("benchmarks/size.bin", "1")
    toy.write(".gitmodules", '[submodule "vendor"]\npath = vendor\nurl = ../toy\n')
    (toy.root / "vendor").mkdir()
    toy.git("update-index", "--add", "--cacheinfo", f"160000,{first},vendor")
    toy.declare_plain(READING + SUITE)
    push(toy, "main")
    cost(toy, 0.0012)
    ahead = push(toy, "ahead")
    toy.write("README.md", "Words")
    push(toy, "words")
    number = open_pull(gitea, "words")
    branch = f"gh-readonly-queue/main/pr-{number}-{ahead}"
    group = push(toy, branch)
    run = actions.merge_group(group, branch, ahead)
    actions.report(run)
    assert states(gitea, group) == {"kernelwatch": "failure"}, run.log
    (comment,) = comments(gitea, number)
    assert "In the merge queue" in comment and "+20.0%" in comment


def test_every_commit_of_main_is_measured_and_a_confirmed_regression_is_reported_once(toy, gitea, actions):
    edit(toy, HISTORY, "--shards 1", "--shards 2")
    edit(toy, HISTORY, "ci confirm", "ci confirm --replicates 3")
    for _ in range(3):
        push(toy, "main")
    cost(toy, 0.0012)
    push(toy, "rework")
    number = open_pull(gitea, "rework")
    gitea.api("POST", f"/pulls/{number}/merge", Do="merge")
    toy.git("pull", "--quiet", "--ff-only", "origin", "main")
    merged = toy.git("rev-parse", "HEAD")
    head = push(toy, "main")
    run = actions.push(head)
    assert not run.failed and {"Measure shard 1", "Measure shard 2", "Confirm slowdowns"} <= set(run.jobs), run.log
    assert Path(actions.artifacts, "pages/regressions.xml").read_text().count("+20.0% in suite.time_work") == 1
    (comment,) = gitea.api("GET", f"/issues/{number}/comments")
    assert "this change made 1 benchmark slower" in comment["body"] and "+20.0%" in comment["body"]
    assert states(gitea, merged) == {"kernelwatch/history": "failure"}

    gitea.api("DELETE", f"/issues/comments/{comment['id']}")
    actions.stub("gh", 'echo "gh $*"')
    assert "gh workflow run kernelwatch-history.yml" in actions.run("daily", "schedule", {}, head).log
    assert actions.run("history", "workflow_dispatch", {}, head, branch="rework").jobs == {}
    run = actions.run("history", "workflow_dispatch", {}, head, options=["--job=report"])
    assert run.jobs == dict.fromkeys(["Find what to measure", "Store the results", "Report regressions"], "success")
    assert comments(gitea, number) == []


def test_the_workflows_of_the_first_release_still_work(toy, gitea, actions, formats):
    shutil.rmtree(toy.root / ".github/workflows")
    shutil.copytree(formats / "v1/workflows", toy.root / ".github/workflows")
    run = actions.push(push(toy, "main"))
    assert not run.failed and (actions.artifacts / "pages/index.html").exists(), run.log
    cost(toy, 0.0012)
    head = push(toy, "rework")
    number = open_pull(gitea, "rework")
    actions.report(actions.pull_request(number, "opened"))
    assert states(gitea, head) == {"kernelwatch": "failure"} and "+20.0%" in comments(gitea, number)[0]


def test_the_action_finds_its_base_outside_a_pull_request(toy, gitea, actions):
    workflow = """
        name: own
        on: { push: {}, pull_request: {}, merge_group: {} }
        jobs:
          gate:
            runs-on: gpu
            steps:
              - { uses: actions/checkout@v6, with: { fetch-depth: 0 } }
              - { uses: ./ci, with: { bench: time_work|no such, out: "${{ runner.temp }}/out put" } }
    """
    toy.write(".github/workflows/kernelwatch-own.yml", workflow)
    toy.write("ci/action.yml", (ROOT / "ci/action.yml").read_text())
    before = push(toy, "main")
    cost(toy, 0.002)
    toy.commit()
    main = push(toy, "main")
    first, head = toy.commit(), push(toy, "rework")

    actions.stub("python", f'[ "$2" = pip ] || exec {shutil.which("python")} "$@"')
    run = actions.push(main, "own", before)
    assert run.failed and "FAIL** · 1 slower\n" in run.summary, run.log

    actions.stub("python", 'echo "$*"')
    assert "-- HEAD^ HEAD" in actions.push(main, "own").log
    assert "-- origin/main HEAD" in actions.push(head, "own", first).log
    assert "-- origin/main HEAD" in actions.merge_group(head, "queue", first, "own").log
    toy.git("push", "--quiet", "origin", f"{first}:refs/heads/next")
    assert "-- origin/next HEAD" in actions.pull_request(open_pull(gitea, "rework", "next"), workflow="own").log
