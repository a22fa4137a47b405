"""What `ci report` makes of a run's files, with real commits and a mock of GitHub."""

import shutil
from types import SimpleNamespace

import pytest

from kernelwatch.automation.run_plan import PLAN_FORMAT, RunPlan
from kernelwatch.results.code_changes import CodeChange, CodeChanges, write_code_changes
from tests.kernelwatch.test_comment import assert_inert
from tests.kernelwatch.verdicts import NEWER, save_verdict, slower, unchanged

RELEASE = "kernelwatch (release)"
CANCELLED = ["--cancelled", "--attempt", 1, "--run-url", "https://forge.invalid/owner/name/actions/runs/7"]


@pytest.fixture
def commits(toy, forge):
    """In a line: main, release with other code, and a head that adds only prose to that."""
    toy.git("checkout", "--quiet", "-b", "main")
    toy.git("remote", "add", "origin", toy.root)
    main = toy.commit()
    toy.git("checkout", "--quiet", "-b", "release")
    toy.define("")
    release = toy.commit()
    toy.git("checkout", "--quiet", "-b", "change")
    toy.write("README.md", "Words")
    forge.heads[1] = toy.commit()
    return SimpleNamespace(main=main, release=release, head=forge.heads[1])


@pytest.fixture
def report(cli, forge, commits, tmp_path):
    """Reports a run that left these files, and returns the head's states."""

    def invoke(row=None, target="main", plan=None, files=None, options=(), **verdict):
        folder, base = tmp_path / "run", getattr(commits, target)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        if row:
            save_verdict(folder / "verdict.json", row, **{"base": base, "head": commits.head} | verdict)
        if plan:
            PLAN_FORMAT.write(folder / "plan.json", RunPlan(target, base, plan))
        for name, content in (files or {}).items():
            if isinstance(content, CodeChanges):
                write_code_changes(content, folder / name)
            else:
                (folder / name).write_text(content)
        done = cli("ci", "report", folder, "--head", commits.head, *options)
        assert done.returncode == 0, done.stderr
        return forge.states(commits.head)

    return invoke


def test_a_diff_gives_way_to_the_verdict_and_never_replaces_it(report, forge):
    diff = {"files": {"diff.json": CodeChanges("sm_90", [CodeChange("f", "changed", "more loads")], [])}}
    assert report(unchanged(), options=["--diff"]) == report(plan="skip", options=["--diff"]) == {}
    assert report(**diff, options=["--diff"]) == {"kernelwatch": "pending"}
    assert ["more loads" in body for body in forge.bodies()] == [True]
    assert report(unchanged()) == report(**diff, options=["--diff"]) == {"kernelwatch": "success"}
    assert ["PASS" in body for body in forge.bodies()] == [True]


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        ({}, "failed before it had one"),
        ({"plan": "review"}, "or was rejected"),
        ({"files": {"verdict.json": "{"}}, "`verdict.json is not a verdict"),
        ({"files": {"plan.json": "{}"}}, "plan.json is not a run's plan"),
        ({"row": unchanged(), "head": NEWER}, "on another commit"),
        ({"row": unchanged(), "plan": "time", "options": ["--attempt", 2]}, "failed before it had one"),
        ({"plan": "skip"}, "the change touches code"),
    ],
)
def test_a_run_without_a_sound_verdict_on_its_head_is_an_error(report, forge, run, cause):
    report(unchanged())
    assert report(**run) == {"kernelwatch": "error"} and cause in forge.bodies()[0]


def test_an_error_is_quoted_as_text_without_its_credentials(report, forge):
    trace = "noise\n" * 500 + "```\n@everyone <img src=x>\nno https://me:hunter2@forge.invalid/a?sig=abc&b=1 here"
    report(files={"error.txt": f"cannot `build` @you\n{trace}"})
    (body,) = forge.bodies()
    assert_inert(body)
    assert "cannot `build` @you" in body and "no https://***@forge.invalid/a?***&b=1 here" in body
    assert len(body) < 1000


def test_a_step_that_failed_before_the_gate_is_quoted_from_its_log(report, forge):
    def job(number, name, step):
        steps = [{"name": "Set up job", "conclusion": "success"}, {"name": step, "conclusion": "failure"}]
        return {"id": number, "name": name, "conclusion": "failure", "steps": steps}

    forge.jobs = [job(3, "Judge", "Judge"), job(1, "Time shard 1", "Gate"), job(2, "Time shard 2", "Set @up")]
    options = ["--run-url", "https://forge.invalid/owner/name/actions/runs/7"]
    assert report(options=options) == {"kernelwatch": "error"}
    assert '`the job "Time shard 2" failed at "Set @up"`' in forge.bodies()[0]

    lines = ["##[group]Run pip install", "env: PRIVATE=value", "##[endgroup]", "\x1b[31mERROR: no torch==9\x1b[0m"]
    lines += ["##[error]Process completed with exit code 1.", "##[group]Cleanup", "##[endgroup]", "##[error]Later"]
    forge.logs[2] = "".join(f"2026-05-25T13:33:44.9742919Z {line}\r\n" for line in lines)
    report(options=options)
    assert forge.bodies()[0].endswith("```text\nERROR: no torch==9\nProcess completed with exit code 1.\n```")


def test_an_overtaken_run_reports_nothing(report, forge):
    forge.heads[1] = NEWER
    assert (report(unchanged()), forge.comments) == ({}, [])


@pytest.mark.parametrize("plan", [None, "time"])
def test_two_pull_requests_with_one_head_each_keep_their_own(report, forge, commits, plan):
    forge.heads[2], forge.targets[2] = commits.head, "release"
    report(slower(), "main", plan)
    both = {"kernelwatch": "failure", RELEASE: "success"}
    assert report(unchanged(), "release", plan) == both
    assert report() == both
    assert "FAIL" in forge.bodies(1)[0] and "PASS" in forge.bodies(2)[0]
    assert report(target="release", plan="time") == both | {RELEASE: "error"}


@pytest.mark.parametrize("plan", [None, "time"])
def test_a_pass_counts_only_for_the_target_that_it_was_measured_against(report, forge, plan):
    forge.targets[1] = "release"
    assert report(unchanged(), "release", plan) == {RELEASE: "success"}
    forge.targets[1] = "main"
    assert report(unchanged(), "release", plan).get("kernelwatch") in (None, "pending")
    assert report(unchanged(), "main", plan)["kernelwatch"] == "success"
    forge.targets[1] = "release"
    assert report(slower(), "release", plan) == {"kernelwatch": "pending", RELEASE: "failure"}


def test_a_verdict_against_a_commit_of_the_runs_own_choice_does_not_count(report, forge, commits):
    assert report(unchanged(), plan="time", base=commits.release) == {"kernelwatch": "pending"}
    assert forge.comments == []


@pytest.mark.parametrize("plan", [None, "time"])
def test_a_verdict_against_an_old_base_withdraws_a_pass_unless_it_passes_too(report, toy, commits, plan):
    report(unchanged(), plan=plan)
    toy.git("branch", "--force", "main", commits.release)
    assert report(unchanged(), plan=plan) == {"kernelwatch": "success"}
    assert report(slower(), plan=plan) == {"kernelwatch": "pending"}
    assert report(slower(), base=commits.release) == report(slower(), plan=plan) == {"kernelwatch": "failure"}


def test_a_failure_against_another_target_withdraws_no_pass(report, forge, commits):
    forge.heads[2], forge.targets[2] = commits.head, "release"
    report(unchanged())
    assert report(slower(), "release") == {"kernelwatch": "success", RELEASE: "failure"}


@pytest.mark.parametrize("run", [{"row": slower()}, {"plan": "skip"}])
def test_a_fetch_that_keeps_failing_is_an_error(report, toy, forge, run):
    report(unchanged())
    toy.git("remote", "set-url", "origin", toy.root / "gone")
    assert report(**run) == {"kernelwatch": "error"} and "git fetch failed" in forge.bodies()[0]
    assert forge.waits == [1, 2, 4, 8, 16]


def test_a_fetch_that_fails_once_is_repeated(report, toy, monkeypatch):
    toy.git("remote", "set-url", "origin", toy.root / "gone")
    mend = SimpleNamespace(sleep=lambda _: toy.git("remote", "set-url", "origin", toy.root))
    monkeypatch.setattr("kernelwatch.automation.origin.time", mend)
    assert report(slower()) == {"kernelwatch": "failure"}


def add_run(forge, number=7, start=20, end=30, conclusion="cancelled", **fields):
    run = {"id": number, "workflow_id": 1, "head_sha": forge.heads[1], "head_branch": "change", "run_attempt": 1}
    run |= {"run_started_at": f"2026-05-25T13:{start}:00Z", "updated_at": f"2026-05-25T13:{end}:00Z"}
    forge.runs[number] = run | {"conclusion": conclusion} | fields


@pytest.mark.parametrize(
    ("other", "is_replaced"),
    [
        ({}, False),
        ({"number": 6, "start": 10, "end": 15, "conclusion": "success"}, False),
        ({"number": 6, "start": 10, "end": 21}, False),
        ({"number": 8, "start": 25, "conclusion": "skipped"}, False),
        ({"number": 8, "start": 25, "conclusion": None, "workflow_id": 2}, False),
        ({"number": 8, "start": 25, "conclusion": None, "head_branch": "another"}, False),
        ({"number": 8, "start": 29, "conclusion": None}, True),
        ({"number": 8, "start": 29, "end": 35, "conclusion": "success"}, True),
        ({"number": 8, "start": 29, "end": 35}, True),
        ({"number": 6, "start": 19, "end": 35, "conclusion": "success"}, True),
        ({"run_attempt": 2, "conclusion": None}, True),
    ],
)
def test_a_cancelled_run_is_an_error_unless_another_has_replaced_it(report, forge, other, is_replaced):
    report(unchanged())
    add_run(forge)
    add_run(forge, **other)
    writes = forge.writes
    states = report(plan="time", options=CANCELLED)
    if is_replaced:
        assert forge.writes == writes
    else:
        assert states == {"kernelwatch": "error"} and "the run was cancelled" in forge.bodies()[0]


def test_a_cancelled_run_of_which_nothing_is_known_undoes_no_verdict(report):
    assert report(options=CANCELLED) == {"kernelwatch": "error"}
    assert report(unchanged()) == report(options=CANCELLED) == {"kernelwatch": "success"}


def test_a_cancelled_run_is_reported_only_while_its_commit_waits_to_be_merged(report, forge, commits):
    add_run(forge)
    forge.heads[1] = NEWER
    branch = f"gh-readonly-queue/main/pr-1-{commits.main}"
    assert report(options=CANCELLED) == report(options=[*CANCELLED, "--queue", branch]) == {}
    forge.branches.append(branch)
    assert report(options=[*CANCELLED, "--queue", branch]) == {"kernelwatch": "error"}


def test_no_code_passes_without_a_comment_unless_one_has_to_be_corrected(report, forge):
    forge.targets[1] = "release"
    assert (report(target="release", plan="skip"), forge.comments) == ({RELEASE: "success"}, [])
    report(slower(), "release")
    assert report(target="release", plan="skip") == {RELEASE: "success"} and "nothing to time" in forge.bodies()[0]


def test_waiting_for_a_label_says_so_and_undoes_no_verdict(report, forge):
    assert report(plan="label") == {"kernelwatch": "pending"}
    assert "add the label kernelwatch-run" in forge.statuses[0]["description"]
    assert report(slower()) == report(plan="label") == {"kernelwatch": "failure"}


def test_a_merge_group_is_commented_on_only_if_it_does_not_pass(report, forge, commits):
    forge.heads[1] = NEWER
    own = forge.add_comment(forge.login, f"<!-- kernelwatch gate {NEWER} -->\nPASS")["body"]
    queue = ["--queue", f"gh-readonly-queue/main/pr-1-{commits.main}"]
    assert (report(unchanged(), options=queue), forge.bodies()) == ({"kernelwatch": "success"}, [own])
    assert report(slower(), options=queue) == {"kernelwatch": "failure"}
    assert forge.bodies()[0] == own and "In the merge queue" in forge.bodies()[1]


def test_a_stored_plan_says_which_benchmarks_were_selected(report, forge, formats):
    report(unchanged(), files={"plan.json": (formats / "v1/plan.json").read_text()})
    assert "select only the benchmarks that match `^attention`." in forge.bodies()[0]


def test_a_broken_configuration_on_main_does_not_hold_back_a_verdict(toy, report):
    toy.write("asv.conf.json", "{")
    assert report(unchanged()) == {"kernelwatch": "success"}
