"""Which commits are measured, which steps are confirmed, and which regressions are reported."""

import json
import subprocess
from dataclasses import replace

import pytest

import kernelwatch
from kernelwatch.analysis.branches import branches_of
from kernelwatch.analysis.findings import find_project_changes
from kernelwatch.automation import backlog, confirmations
from kernelwatch.automation.confirmations import Suspicion, suspicions
from kernelwatch.errors import KernelwatchError
from kernelwatch.project import find_project
from kernelwatch.results.history import read_history
from kernelwatch.tasks import suite_run
from tests.kernelwatch.mock_forge import Fault
from tests.kernelwatch.verdicts import save_verdict, slower, unchanged

NAME = "suite.time_work"


def store_result(toy, commit, value=1.0, results=".asv/results"):
    result = {"version": 2, "commit_hash": commit, "env_name": "py", "date": 1, "params": {"machine": "box"}}
    result |= {"result_columns": ["result"], "results": {NAME: [[value]]}}
    toy.write(f"{results}/box/{commit[:8]}-py.json", json.dumps(result))


def store_verdict(toy, name, row, base, head):
    save_verdict(toy.root / f".asv/results/confirmations/{name}.verdict", row, base=base, head=head)


@pytest.fixture
def commits(toy):
    """Ten, of which the third brings the workflow and the sixth is slower."""
    toy.write(".gitignore", ".asv/\n")
    toy.declare_plain("def time_work():\n    toy.work()\n")
    made = []
    for place in range(10):
        toy.define(f"def work():\n    spend({0.002 if place >= 5 else 0.001})\n")
        if place >= 2:
            toy.write(backlog.WORKFLOW, f"# edit {place // 4}")
        made.append(toy.commit())
    return made


@pytest.fixture
def measured(toy, commits):
    """With no result of the slow commit, nor of the one before it."""
    for place in (0, 1, 2, 3, 6, 7, 8, 9):
        store_result(toy, commits[place], 0.002 if place >= 5 else 0.001)
    return commits


def test_gaps_since_the_workflow_was_added_are_missing(toy, measured):
    project = find_project(toy.root)
    (toy.root / f".asv/results/box/{measured[1][:8]}-py.json").unlink()
    assert backlog.missing_commits(project, None) == measured[4:6]
    assert backlog.missing_commits(project, measured[0]) == [measured[1], *measured[4:6]]


def test_a_commit_stays_in_its_shard_whatever_has_been_measured(toy, measured):
    def shards():
        return [backlog.missing_commits(find_project(toy.root), None, (index, 2)) for index in (1, 2)]

    assert shards() == [[measured[4]], [measured[5]]]
    store_result(toy, measured[4])
    assert shards() == [[], [measured[5]]]


@pytest.mark.parametrize(
    ("broken", "options", "status", "copied"),
    [
        (3, [], 0, [2, 4, 5, 6, 7, 8, 9]),
        (9, [], 2, [2, 3, 4, 5, 6, 7, 8]),
        (9, ["--minutes", 0], 0, [2]),
        (9, ["--shard", "1/2"], 0, [2, 4, 6, 8]),
        (9, ["--shard", "2/2"], 2, [3, 5, 7]),
    ],
)
def test_a_commit_that_cannot_be_measured_holds_up_no_other(
    toy, commits, cli, monkeypatch, broken, options, status, copied
):
    def asv(command, env, **_):
        assert "GITHUB_TOKEN" not in env
        if (commit := command[-1].removesuffix("^!")) != commits[broken]:
            store_result(toy, commit, results=json.loads(command[3])["results_dir"])

    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    monkeypatch.setattr(suite_run, "subprocess", type("Stub", (), {"call": asv, "DEVNULL": subprocess.DEVNULL}))
    assert cli("ci", "measure", "--out", "new", *options).returncode == status
    assert {path.name[:8] for path in toy.root.glob("new/box/*")} == {commits[place][:8] for place in copied}


@pytest.mark.slow
def test_a_step_in_a_gap_is_narrowed_to_its_commit_and_reported_once(toy, measured, cli, forge):
    toy.declare_plain("from toy import added_since")
    forge.heads[4] = "0" * 40
    forge.merged[measured[5]] = [{"number": 3, "merged_at": None}, {"number": 4, "merged_at": "2026-01-01T00:00:00Z"}]
    assert cli("ci", "confirm", "--replicates", 3, "--budget", 0).returncode == 0
    assert "0 new steps" in cli("ci", "confirm").stderr
    for _ in range(2):
        assert cli("ci", "announce").returncode == 0
    assert [f"`{measured[5][:8]}` against `{measured[4][:8]}`" in body for body in forge.bodies(4)] == [True]
    assert f"kernelwatch accept {measured[5][:12]} --base {measured[4][:12]}" in forge.bodies(4)[0]
    assert [(one["commit"], one["state"]) for one in forge.statuses] == [(measured[5], "failure")]


def test_a_step_is_gated_until_it_is_settled_or_old(toy, measured, monkeypatch):
    def pending():
        return list(suspicions(find_project(toy.root), lambda message: None))

    step = [Suspicion(measured[3], measured[6], [NAME], "py")]
    store_verdict(toy, "elsewhere", unchanged(NAME), measured[0], measured[1])
    for attempt in range(3):
        assert pending() == step
        store_verdict(toy, attempt, replace(unchanged(NAME), verdict="inconclusive"), measured[3], measured[6])
    assert pending() == []
    store_verdict(toy, 0, unchanged("another"), measured[3], measured[6])
    assert pending() == step
    monkeypatch.setattr(confirmations, "RECENT", 4)
    assert pending() == []


@pytest.mark.parametrize("digits", [40, 10])
def test_a_tip_is_gated_before_an_older_and_larger_step(toy, commits, digits):
    for place, commit in enumerate(commits):
        store_result(toy, commit[:digits], 1 if place < 3 else 5 if place < 9 else 6)
    assert [one.head for one in suspicions(find_project(toy.root), print)] == [commits[9], commits[3]]


@pytest.mark.parametrize(
    ("row", "base", "expected"),
    [
        (slower(NAME), 8, ("open", "code", "the gate traced it to")),
        (slower(NAME), 7, ("open", "code", "the gate confirmed it")),
        (unchanged(NAME), 7, ("unconfirmed", "machine", "the gate found the code no slower")),
        (unchanged(NAME), 8, ("unconfirmed", "code", "")),
        (slower("another"), 7, ("unconfirmed", "code", "")),
    ],
)
def test_a_stored_verdict_settles_a_tip(toy, commits, row, base, expected):
    for place in (*range(8), 9):
        store_result(toy, commits[place], 2 if place == 9 else 1)
    store_verdict(toy, "tip", row, commits[base], commits[9])
    project = find_project(toy.root)
    (history,) = branches_of(read_history(project.results_dir, print, toy.root), project, None, print)
    (change,) = find_project_changes(history, project, print).changes.itertuples()
    assert (change.state, change.source, change.reason.removesuffix(f" {commits[9][:8]}")) == expected


@pytest.mark.parametrize(("ratio", "source"), [(2, "machine"), (1.025, "code")])
def test_a_step_that_the_gate_refuted_stays_cleared(toy, commits, ratio, source):
    for place, commit in enumerate(commits):
        store_result(toy, commit, ratio if place >= 5 else 1)
    store_verdict(toy, "step", unchanged(NAME), commits[4], commits[5])
    project = find_project(toy.root)
    (history,) = branches_of(read_history(project.results_dir, print, toy.root), project, None, print)
    assert find_project_changes(history, project, print).changes["source"].tolist() == [source]


def test_only_a_slowdown_pinned_on_one_commit_is_reported(toy, commits, cli, forge):
    store_verdict(toy, "cleared", unchanged(), commits[0], commits[1])
    store_verdict(toy, "accepted", slower(blocks=False, accepted="Known"), commits[1], commits[2])
    store_verdict(toy, "wide", slower(), commits[2], commits[4])
    store_verdict(toy, "pushed directly", slower(), commits[4], commits[5])
    assert cli("ci", "announce").returncode == 0
    assert ([one["commit"] for one in forge.statuses], forge.comments) == ([commits[5]], [])


def test_a_locked_pull_request_holds_up_no_other(toy, commits, cli, forge):
    for number in 1, 2:
        store_verdict(toy, number, slower(), commits[number - 1], commits[number])
        forge.heads[number], forge.merged[commits[number]] = "", [{"number": number, "merged_at": "2026"}]
    forge.faults.append(Fault("POST .*/1/comments", 403, message="Unable to create comment because issue is locked."))
    assert cli("ci", "announce").returncode == 0
    assert (len(forge.statuses), [one["number"] for one in forge.comments]) == (2, [2])


def test_a_step_that_cannot_be_gated_is_given_up(toy, measured, cli, monkeypatch):
    def broken(*_):
        raise KernelwatchError("base does not build")

    monkeypatch.setattr(confirmations, "run_gate", broken)
    assert ["base does not build" in cli("ci", "confirm").stdout for _ in range(4)] == [True, True, True, False]


def test_a_result_without_a_value_is_measured_three_times(toy, measured):
    store_result(toy, measured[4], None)
    (path,) = toy.root.glob(f".asv/results/box/{measured[4][:8]}-*")
    for attempt in range(2):
        assert backlog.missing_commits(find_project(toy.root), None) == measured[4:6]
        path.with_stem(f"{path.stem}-{attempt}").write_text(path.read_text())
    assert backlog.missing_commits(find_project(toy.root), None) == [measured[5]]


def test_a_commit_is_measured_with_its_own_suite(toy, commits, cli):
    toy.declare_plain("from toy import added_since\ndef time_work():\n    toy.work()\n")
    toy.write(".asv/results/benchmarks.json", listing := '{"version": 2}')
    assert cli("ci", "measure", "--since", "HEAD", "--machine", "box", "--out", "new").returncode == 0
    assert kernelwatch.load(toy.root / "new")[["machine", "value"]].to_numpy().tolist() == [
        ["box", pytest.approx(0.002)]
    ]
    assert (toy.root / "new/benchmarks.json").read_text() == listing
