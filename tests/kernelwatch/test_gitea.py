"""From a push to a comment, a status and a dashboard, by the commands of the workflows that `init` writes."""

from pathlib import Path

import pytest

from tests.kernelwatch.gitea import running_gitea
from tests.kernelwatch.runner import Runner

SUITE = "def time_work():\n    toy.work()\n\ndef time_rest():\n    spend(0.001)\n"


@pytest.fixture
def gitea(program):
    with running_gitea(program("gitea")) as gitea:
        yield gitea


@pytest.fixture
def runner(toy, cli, gitea):
    toy.git("checkout", "--quiet", "-b", "main")
    toy.declare_plain(SUITE)
    cost(toy, 0.001)
    assert cli("init").returncode == 0
    toy.env["no_proxy"] = "127.0.0.1"
    remote = f"{gitea.url}/bot/toy.git".replace("//", f"//bot:{gitea.token}@")
    toy.git("remote", "add", "origin", remote)
    push(toy, "main")
    variables = {"API_URL": f"{gitea.url}/api/v1", "SERVER_URL": gitea.url, "REPOSITORY": "bot/toy"}
    variables |= {"BASE_REF": "main", "RUN_ID": "1"}
    return Runner(toy, remote, {f"GITHUB_{name}": value for name, value in variables.items()})


def cost(toy, seconds):
    toy.define(f"def work():\n    spend({seconds})\n")


def push(toy, branch):
    commit = toy.commit()
    toy.git("push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")
    return commit


def open_pull(gitea, branch):
    return gitea.api("POST", "/pulls", head=branch, base="main", title="Rework it")["number"]


def states(gitea, commit):
    return {one["context"]: one["status"] for one in gitea.api("GET", f"/commits/{commit}/status")["statuses"] or []}


def test_a_slow_pull_request_fails_and_its_fix_turns_the_same_comment_to_a_pass(toy, gitea, runner):
    def run_gate(head, shards):
        runner.artifacts = {}
        values = {"github.event.pull_request.head.sha": head, "strategy.job-total": shards}
        for shard in range(1, shards + 1):
            timed = runner.job("gate", "gate", values | {"matrix.shard": shard})
            assert timed.passed, timed.log
        return runner.job("gate", "verdict", values), runner.artifacts

    def run_report(head, artifacts):
        run = {"head_sha": head, "id": 1, "html_url": f"{gitea.url}/run"}
        run["name == 'kernelwatch diff' && 'yes' || ''"] = ""
        values = {f"github.event.workflow_run.{name}": value for name, value in run.items()}
        runner.artifacts = artifacts
        done = runner.job("report", "report", values | {"github.token": gitea.token})
        assert done.passed and gitea.token not in done.log, done.log
        return gitea.api("GET", f"/issues/{number}/comments")

    # Main gets faster after the branch has left it, which is no fault of the branch.
    base = toy.git("rev-parse", "HEAD")
    cost(toy, 0.0005)
    push(toy, "main")
    toy.git("checkout", "--quiet", "-b", "rework", base)
    cost(toy, 0.0012)
    slow = push(toy, "rework")
    number = open_pull(gitea, "rework")

    judged, slow_files = run_gate(slow, shards=2)
    assert not judged.passed and "FAIL** · 1 slower, 1 unchanged" in judged.summary, judged.log
    (comment,) = run_report(slow, slow_files)
    assert "| **slower** | `suite.time_work` | 1.00 ms | 1.20 ms | +20.0% |" in comment["body"]
    assert states(gitea, slow) == {"kernelwatch": "failure"}

    cost(toy, 0.001)
    fixed = push(toy, "rework")
    judged, fixed_files = run_gate(fixed, shards=1)
    assert judged.passed, judged.log
    (edited,) = run_report(fixed, fixed_files)
    assert edited["id"] == comment["id"]
    assert edited["body"].splitlines()[1].startswith(f"**kernelwatch: PASS** · 2 unchanged · `{fixed[:8]}` against")
    assert states(gitea, fixed) == {"kernelwatch": "success"}
    assert run_report(slow, slow_files) == [edited]


def test_every_commit_of_main_is_measured_and_a_confirmed_regression_is_reported_once(toy, gitea, runner):
    def run_history(*jobs):
        runner.artifacts = {}
        done = [runner.job("history", job, {"github.token": gitea.token, "github.run_attempt": 1}) for job in jobs]
        assert all(one.passed and gitea.token not in one.log for one in done), [one.log for one in done]
        return "".join(one.log for one in done)

    toy.commit()
    push(toy, "main")
    assert "3 commits to measure" in run_history("measure", "publish")

    cost(toy, 0.0012)
    push(toy, "rework")
    number = open_pull(gitea, "rework")
    gitea.api("POST", f"/pulls/{number}/merge", Do="merge")
    toy.git("pull", "--quiet", "--ff-only", "origin", "main")
    merged = toy.git("rev-parse", "HEAD")
    toy.commit()
    push(toy, "main")
    log = run_history("measure", "publish", "report", "pages")
    assert "3 commits to measure" in log and "1 new step to confirm" in log
    assert Path(runner.artifacts["site-1"], "regressions.xml").read_text().count("+20.0% in suite.time_work") == 1
    (comment,) = gitea.api("GET", f"/issues/{number}/comments")
    assert "this change made 1 benchmark slower" in comment["body"] and "+20.0%" in comment["body"]
    assert states(gitea, merged) == {"kernelwatch/history": "failure"}

    gitea.api("DELETE", f"/issues/comments/{comment['id']}")
    log = run_history("measure", "report")
    assert "0 commits to measure" in log and "0 new steps to confirm" in log
    assert gitea.api("GET", f"/issues/{number}/comments") == []
