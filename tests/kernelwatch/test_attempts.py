"""Judging a workflow's shards: errors, re-runs, and paths that select nothing."""

import shutil

import pytest

from kernelwatch.automation.run_plan import PLAN_FORMAT, RunPlan
from kernelwatch.redaction import without_secrets

SUITE = "def time_work():\n    toy.work()\n\ndef time_rest():\n    spend(0.001)\n"


@pytest.fixture
def judge(cli, tmp_path, monkeypatch):
    """Returns the exit status, and the error or else the outcome that is left for the report."""

    def invoke(attempt=1, patterns=()):
        out, plan = tmp_path / "report", PLAN_FORMAT.dumps(RunPlan("main", "a" * 40, "time", patterns))
        shutil.rmtree(out, ignore_errors=True)
        monkeypatch.setenv("KERNELWATCH_ERROR_FILE", str(out / "error.txt"))
        done = cli("ci", "judge", tmp_path / "shards", "--plan", plan, "--attempt", attempt, "--out", out)
        assert PLAN_FORMAT.read(out / "plan.json").attempt == attempt
        if (out / "verdict.json").exists():
            return done.returncode, "verdict"
        return done.returncode, (out / "error.txt").read_text().strip() if (out / "error.txt").exists() else None

    return invoke


def test_a_failure_is_never_judged_twice_and_a_dead_pattern_never_passes(toy, cli, judge, tmp_path):
    def time(shard, attempt):
        out = tmp_path / f"shards/{shard}.{attempt}"
        toy.compare("gate", "HEAD", "--shard", f"{shard}/3", "--out", out)
        return cli("ci", "check-shard", out).returncode

    alarm = tmp_path / "alarm"
    toy.declare_plain(SUITE)
    toy.define("def work():\n    spend(0.001)\n")
    toy.commit()
    toy.define(f"def work():\n    spend(0.002 if os.path.exists({str(alarm)!r}) else 0.001)\n")
    alarm.touch()
    # The third has no benchmark.
    assert [time(shard, 1) for shard in (3, 2)] == [0, 1]
    assert judge() == (2, None)
    assert time(1, 1) == 0
    assert judge() == (1, "verdict")
    assert judge(attempt=2) == (2, 'shard 2 was not timed again since attempt 1; choose "Re-run all jobs"')
    alarm.unlink()
    assert time(2, 2) == 0
    assert judge(attempt=2) == judge(attempt=3, patterns=("work$", "rest")) == (0, "verdict")
    status, error = judge(attempt=2, patterns=("work", "renamed"))
    assert status == 2 and error.startswith("no benchmark matches 'renamed'")


def test_a_shards_error_reaches_the_report_without_the_runners_secrets(toy, cli, judge, tmp_path, monkeypatch):
    assert judge() == (2, None)
    toy.commit()
    out = tmp_path / "shards/1.1"
    monkeypatch.setenv("KERNELWATCH_ERROR_FILE", str(out / "error.txt"))
    monkeypatch.setenv("INDEX_LOGIN", "correct-horse")
    assert cli("gate", "correct-horse-\udcff", "--out", out).returncode == 2
    assert cli("ci", "check-shard", out).returncode == 1
    assert judge() == (2, f"'$INDEX_LOGIN-\\udcff' is not a commit in {toy.root}")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("git+https://me:p@ss@forge.invalid/a.git@v1", "git+https://***@forge.invalid/a.git@v1"),
        (f"ghp_{'a' * 36}, Authorization: Bearer x.y", "***, Authorization: ***"),
        ("'https://a.invalid/b?X-Amz-Signature=ff&page=2'", "'https://a.invalid/b?***&page=2'"),
        ("abcd, first line, second line", "$HF_TOKEN, $PEM, $PEM"),
        ("owner/name in /usr/bin, size=1 on gpu", "owner/name in /usr/bin, size=1 on gpu"),
    ],
)
def test_secrets_are_masked_and_the_rest_is_left(text, shown):
    variables = {"HF_TOKEN": "abcd", "PEM": "first line\nsecond line", "GITHUB_REPOSITORY": "owner/name"}
    assert without_secrets(text, variables | {"FOLDER": "/usr/bin", "KIND": "gpu", "USE_KEYS": "1"}) == shown
