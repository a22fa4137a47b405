"""A history in its repository: branches, unmeasured commits, and asv's settings for regressions."""

import json
import subprocess

import pandas as pd
import pytest

from tests.kernelwatch.test_changes import cells


class Repository:
    """Each commit comes a day after the last, on whatever branch."""

    def __init__(self, root, cli):
        self.root, self._cli, self._day = root, cli, 0
        self.git("init", "--quiet", "--initial-branch", "main")
        self.configure()

    def git(self, *arguments, stream=None):
        done = subprocess.run(["git", *arguments], cwd=self.root, input=stream, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def configure(self, **settings):
        (self.root / "asv.conf.json").write_text(json.dumps({"repo": ".", "branches": ["main"]} | settings))

    def add(self, branch, values, start=None, merge=None):
        """A commit for each value, which is a number, a dict of them by benchmark, or None if it is not measured."""
        start = start or (self.git("for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}"))
        days, stream = range(self._day, self._day + len(values)), ""
        for day in days:
            stream += f"commit refs/heads/{branch}\ncommitter t <t@example.invalid> {self._seconds(day)} +0000\n"
            stream += f"data <<END\nDay {day}\nEND\n"
            stream += f"from {start}\n" if start and day == days[0] else ""
            stream += f"merge {merge}\n" if merge and day == days[0] else ""
        self.git("fast-import", "--quiet", stream=stream)
        commits = self.git("rev-list", "--first-parent", f"-{len(values)}", branch).split()[::-1]
        for commit, value in zip(commits, values, strict=True):
            self.measure(commit, value)
        return commits

    def measure(self, commit, value):
        if value is not None:
            results = {name: [[one]] for name, one in (value if isinstance(value, dict) else {"s.a": value}).items()}
            document = {"version": 2, "commit_hash": commit, "env_name": "py", "date": 1000 * self._seconds(self._day)}
            document |= {"params": {"machine": "m"}, "result_columns": ["result"], "results": results}
            (self.root / "results/m").mkdir(parents=True, exist_ok=True)
            (self.root / f"results/m/{commit[:8]}-py.json").write_text(json.dumps(document))
        self._day += 1

    def changes(self, *options):
        self.done = self._cli("changes", "--out", "out.csv", *options)
        assert self.done.returncode == 0, self.done.stderr
        return pd.read_csv(self.root / "out.csv", dtype=str)

    def _seconds(self, day):
        return 1_700_000_000 + 86_400 * day


@pytest.fixture
def repo(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Repository(tmp_path, cli)


@pytest.mark.parametrize("branches", [["main"], "main", ["HEAD"], None, ["gone", "main"]])
@pytest.mark.parametrize("merged", [False, True])
def test_another_branch_neither_closes_a_regression_nor_invents_one(repo, branches, merged):
    repo.configure(branches=branches)
    main = repo.add("main", [1] * 8 + [2] * 8)
    repo.add("slow", [5] * 4, start=main[-1])
    topic = repo.add("topic", [1] * 4, start=main[3])
    repo.add("main", [2], merge=topic[-1] if merged else None)
    assert cells(repo.changes(), "commit", "state", "branch") == [(main[8], "open", "main")]
    assert "left out 8 measured commits" in repo.done.stderr
    assert repo.changes("--branch", "topic").empty
    assert repo.changes("--branch", "slow")["new"].astype(float).round().tolist() == [2, 5]


def test_each_configured_branch_and_the_one_checked_out_has_its_own_states(repo):
    repo.configure(branches=["main", "release"])
    main = repo.add("main", [1] * 6 + [2] * 6 + [1] * 6)
    repo.add("release", [2] * 4, start=main[10])
    mine = repo.add("mine", [3], start=main[-1])
    repo.git("checkout", "--quiet", "mine")
    changes = repo.changes().query("direction == 'slower'")
    assert cells(changes, "branch", "commit", "state") == [
        ("main", main[6], "recovered"),
        ("release", main[6], "open"),
        ("mine", main[6], "recovered"),
        ("mine", mine[0], "unconfirmed"),
    ]
    assert changes["event"].is_unique and "release ─" in repo.done.stdout


def test_results_that_only_a_merged_parent_has_are_kept(repo):
    """A pull that merges main into a stale copy of it makes main's commits second parents."""
    main = repo.add("main", [1] * 8 + [2] * 8)
    repo.add("stale", [None], start=main[2])
    repo.add("stale", [2], merge=main[-1])
    assert cells(repo.changes("--branch", "stale"), "commit", "state") == [(main[8], "open")]


def test_a_commit_that_git_lacks_counts_only_if_it_is_older_than_the_branch(repo):
    for digit in "abcd":
        repo.measure(digit * 40, 1)
    main = repo.add("main", [2] * 8)
    for digit in "ef12":
        repo.measure(digit * 40, 1)
    assert cells(repo.changes(), "commit", "state") == [(main[0], "open")]
    assert "left out 4 measured commits (the last is 22222222) that this clone lacks" in repo.done.stderr
    assert "not judged: 4 newer commits that this clone lacks" in repo.done.stdout
    assert "lacks 4 measured commits (the last is dddddddd), which may be on other branches" in repo.done.stderr


def test_a_run_on_another_branch_retires_nothing(repo):
    main = repo.add("main", [{"s.a": 1, "s.gone": 1}] * 6 + [{"s.a": 2, "s.gone": 2}] * 6 + [2])
    repo.add("topic", [{"s.renamed": 2}], start=main[-1])
    (repo.root / "results/benchmarks.json").write_text(json.dumps({"s.renamed": {}}))
    assert cells(repo.changes(), "series", "state") == [("s.a", "open"), ("s.gone", "retired")]


def test_a_local_branch_that_lags_stands_for_its_remote(repo):
    main = repo.add("main", [1] * 8 + [2] * 4)
    repo.git("update-ref", "refs/remotes/origin/main", main[-1])
    repo.git("update-ref", "refs/heads/main", main[5])
    assert cells(repo.changes(), "commit", "state") == [(main[8], "open")]


def test_a_branch_that_cannot_be_shown_is_refused(repo, cli):
    repo.add("main", [1] * 3)
    repo.add("bare", [None])
    assert "has no branch or commit 'nope'" in cli("changes", "--branch", "nope").stderr
    assert "no commit of bare has results" in cli("changes", "--branch", "bare").stderr


def test_a_range_with_unmeasured_commits_does_not_blame_its_last(repo):
    main = repo.add("main", [1] * 6 + [None] * 4 + [2] * 6 + [4] * 6)
    repo.changes()
    assert f"one of 5 commits in {main[5][:8]}..{main[10][:8]} (4 not measured)" in repo.done.stdout
    assert "Day 10" not in repo.done.stdout and f"{main[16][:8]} Day 16" in repo.done.stdout
    assert repo.changes("--commit", main[7])["commit"].tolist() == [main[10]]


@pytest.fixture
def stepped(repo):
    levels = [{"s.a": 1 + 0.4 * (at >= 6) + (at >= 14), "s.b": 1 + 0.012 * (at >= 10)} for at in range(20)]
    return repo.add("main", levels)


@pytest.mark.parametrize(
    ("thresholds", "expected"),
    [
        ({}, [6, 14]),
        ({"s.a": 0.5}, [14]),
        ({"s": 0.01, "s.a@main": "0.9"}, [10]),
        ({"a": 0.9, "s.a@other": 0.9}, [6, 14]),
    ],
)
def test_asvs_thresholds_hold(repo, stepped, thresholds, expected):
    repo.configure(regressions_thresholds=thresholds)
    assert repo.changes()["commit"].tolist() == [stepped[at] for at in expected]


def test_the_projects_own_slowdown_comes_before_asvs(repo, stepped):
    repo.configure(regressions_thresholds={".*": 0.9})
    assert repo.changes().empty and "2 slowdowns muted" in repo.done.stdout
    assert len(repo.changes("--slowdown", "5%")) == 2
    (repo.root / "pyproject.toml").write_text("[tool.kernelwatch.benchmarks]\n'a$' = { slowdown = '5%' }")
    assert len(repo.changes()) == 2


@pytest.mark.parametrize(("start", "expected"), [(None, []), (5, [6, 14]), (6, [14]), ("v1", [14]), ("gone", [6, 14])])
def test_asvs_first_commits_hold(repo, stepped, start, expected):
    repo.git("tag", "v1", stepped[9])
    repo.configure(regressions_first_commits={"s.a": stepped[start][:8] if isinstance(start, int) else start})
    assert repo.changes()["commit"].tolist() == [stepped[at] for at in expected]
    assert ("not in this history" in repo.done.stderr) == (start == "gone")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"regressions_thresholds": {"s": "5%"}}, "such as 0.05 for 5%, not '5%'"),
        ({"regressions_thresholds": {"(": 0.1}}, "'(' is no regular expression"),
        ({"regressions_first_commits": ["s"]}, "must map regular expressions"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(repo, stepped, cli, settings, cause):
    repo.configure(**settings)
    done = cli("changes")
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.parametrize(
    ("name", "source", "direction"),
    [
        ("pkg.m.S.track_x", "class S:\n    higher_is_better = True", "faster"),
        ("pkg.m.S.track_x", "class B:\n    higher_is_better: bool = True\nclass S(B): pass", "faster"),
        ("pkg.m.track_x", "import missing\nhigher_is_better = True", "faster"),
        ("pkg.m.S.track_x", "higher_is_better = True\nclass S:\n    higher_is_better = False", "slower"),
        ("pkg.m.S.track_x", "class Other:\n    higher_is_better = True\nclass S: pass", "slower"),
        ("pkg.m.S.track_x", "class S(", "slower"),
        ("pkg.m.S.track_x", "from ..common import Base as B\nclass S(object, B): pass", "faster"),
        ("pkg.m.S.track_x", "from benchmarks.common import *\nclass S(Base): pass", "faster"),
        ("pkg.m.S.track_x", "from .. import common\nclass S(common.Base): pass", "faster"),
        ("pkg.m.S.track_x", "from .m import S\nclass S(S, other.Base): pass", "slower"),
    ],
)
def test_a_class_or_a_module_gives_the_direction_under_stock_asv(repo, name, source, direction):
    (repo.root / "benchmarks/pkg").mkdir(parents=True)
    (repo.root / "benchmarks/pkg/m.py").write_text(source)
    (repo.root / "benchmarks/common.py").write_text("class Base:\n    higher_is_better = True")
    repo.add("main", [{name: 50}] * 4 + [{name: 90}] * 4)
    assert repo.changes()["direction"].tolist() == [direction]
