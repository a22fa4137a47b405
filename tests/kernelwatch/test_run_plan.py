"""What a change has to be timed on, and who must approve it."""

import json
from types import SimpleNamespace

import pytest

from tests.kernelwatch.mock_forge import Fault

PATHS = """
    [tool.kernelwatch.paths]
    "src/attention/**" = ["^attention"]
    "src/**/*.cu" = ["cuda", "^attention"]
    "tests" = []
    "*.txt" = []
    "**/*.toml" = []
    ".github/**" = []
    "doc/corpus/*.md" = ["tokenizer"]
"""
ALL, NOTHING = ("time", ""), ("skip", "")
REVIEWERS = {"protection_rules": [{"type": "required_reviewers", "reviewers": [{"type": "User"}]}]}


@pytest.fixture
def plan(toy, cli, forge, monkeypatch, tmp_path):
    """Commits the working tree as a change to main, and returns the outputs of `ci plan`."""
    toy.git("checkout", "--quiet", "-b", "main")
    toy.git("remote", "add", "origin", toy.root)
    toy.write("pyproject.toml", PATHS)
    toy.write("README.md", "Words")
    toy.write("doc/old.md", "Words")
    toy.commit()
    toy.git("checkout", "--quiet", "-b", "change")
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "outputs"))

    def invoke(source="owner/name", labels=(), **event):
        base = {"ref": "main", "sha": "0" * 40, "repo": {"full_name": "owner/name"}}
        head = {"ref": "change", "sha": toy.commit(), "repo": source and {"full_name": source}}
        pull = {"base": base, "head": head, "labels": [{"name": name} for name in labels]}
        (tmp_path / "event.json").write_text(json.dumps({"pull_request": pull} | event))
        done = cli("ci", "plan", "--event", tmp_path / "event.json", "--out", tmp_path)
        assert done.returncode == 0, done.stderr
        outputs = dict(line.split("=", 1) for line in (tmp_path / "outputs").read_text().splitlines())
        return SimpleNamespace(**outputs, work=(outputs["next"], outputs["bench"]))

    return invoke


def test_a_file_selects_everything_unless_it_is_prose_or_a_setting_covers_it(toy, plan):
    prose = ["README.md", "CHANGELOG.rst", "LICENSE", "doc/a/b é.md", "doc/plot.png", "src/toy/README.md"]
    code = ["src/toy/prompt.md", "benchmarks/README.md", "doc/conf.py", "logo.png", "README.md.py", "src/a.txt"]
    own = ["asv.conf.json", "kernelwatch-accepted.toml", "sub/pyproject.toml", ".github/actions/kernelwatch/a.md"]
    expected = dict.fromkeys([*prose, "tests/a/test_b.py", "notes.txt", ".github/workflows/lint.yml"], NOTHING)
    expected |= dict.fromkeys([*code, *own, ".github/workflows/kernelwatch-gate.yml", "tests2/a.py"], ALL)
    expected["src/attention/flash/a.py"] = "time", "(?:^attention)"
    expected["src/attention/a.cu"] = expected["src/a.cu"] = "time", "(?:^attention)|(?:cuda)"
    expected["doc/corpus/a.md"] = "time", "(?:tokenizer)"
    found = {}
    for name in expected:
        toy.git("reset", "--quiet", "--hard", "main")
        path = toy.root / name
        toy.write(name, (path.read_text() if path.exists() else "") + "\n")
        found[name] = plan().work
    assert found == expected


@pytest.mark.parametrize(
    ("command", "work"),
    [
        ("rm doc/old.md", NOTHING),
        ("rm README.md", ALL),
        ("mv src/toy/clock.py doc/clock.md", ALL),
        (f"update-index --add --cacheinfo 160000,{'a' * 40},doc/theme.md", ALL),
    ],
)
def test_a_removal_a_rename_and_a_submodule_are_seen(toy, plan, command, work):
    (toy.root / "doc/theme.md").mkdir()
    toy.git(*command.split())
    assert plan().work == work


def test_a_link_is_no_prose(toy, plan):
    (toy.root / "doc/link.md").symlink_to("../src")
    assert plan().work == ALL


def test_a_change_cannot_exempt_itself_and_is_not_blamed_for_the_targets_commits(toy, plan):
    base = toy.git("rev-parse", "main")
    toy.git("checkout", "--quiet", "main")
    toy.define("")
    toy.commit()
    toy.git("checkout", "--quiet", "change")
    toy.write("README.md", "Other words")
    assert (plan().work, plan().base) == (NOTHING, base)
    toy.write("pyproject.toml", '[tool.kernelwatch.paths]\n"**" = []')
    assert plan().work == ALL


def test_lfs_files_are_asked_for_once_a_change_has_some(toy, plan):
    toy.write("doc/old.md", "filter=lfs")
    assert plan().lfs == ""
    toy.write("data/.gitattributes", "*.pt filter=lfs")
    assert plan().lfs == "true"


def test_labels_ask_for_a_run_or_a_full_one(toy, plan):
    assert plan(labels=["bug"]).work == NOTHING
    assert plan(labels=["Kernelwatch-Run"]).work == ALL
    toy.write("src/attention/a.py", "")
    run, full = plan(labels=["kernelwatch-run"]), plan(labels=["kernelwatch-full"])
    assert (run.bench, run.full, full.work, full.full) == ("(?:^attention)", "", ALL, "true")


def test_a_fork_is_approved_by_reviewers_if_there_are_any_and_otherwise_by_a_new_label(toy, plan, forge):
    assert plan("fork/name").next == "skip"
    toy.define("")
    labelled = {"labels": ["kernelwatch-run"], "action": "labeled", "label": {"name": "kernelwatch-run"}}
    assert plan("fork/name", **labelled).next == "time"
    for other in {"action": "synchronize"}, {"label": {"name": "bug"}}, {"sender": {"type": "Bot"}}:
        assert plan("fork/name", **labelled | other).next == "label"
    forge.faults.append(Fault("GET .*environments", 403, message="Upgrade to GitHub Pro or make it public"))
    assert plan(source=None).next == "label"
    forge.environments["gpu-approval"] = REVIEWERS
    assert [plan("fork/name", **labelled).next, plan().next] == ["review", "time"]


@pytest.mark.parametrize(("event", "cause"), [("{}", "only a pull request or a merge group"), ("[", "is not an event")])
def test_another_event_is_refused(toy, cli, tmp_path, event, cause):
    (tmp_path / "event.json").write_text(event)
    done = cli("ci", "plan", "--event", tmp_path / "event.json", "--out", tmp_path)
    assert done.returncode == 2 and cause in done.stderr
