"""From a run's files to what a pull request is told."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kernelwatch.automation.confirmations import blames_one_commit, recent_commits
from kernelwatch.forge.client import Locked
from kernelwatch.forge.comments import Post, keep_current
from kernelwatch.forge.repository import Repository, State
from kernelwatch.project import Project
from kernelwatch.report import wording
from kernelwatch.report.comment import diff_comment, regression_comment, verdict_comment
from kernelwatch.report.files import CODE_CHANGES, VERDICT
from kernelwatch.results.code_changes import read_code_changes
from kernelwatch.results.confirmations import stored_verdicts
from kernelwatch.results.verdict import Row, Verdict, read_verdict, worst_first
from kernelwatch.results.vetting import judged_commit, vetted

HISTORY_STATUS = "kernelwatch/history"

Say = Callable[[str], None]


class Report(NamedTuple):
    post: Post
    state: State
    description: str
    base: str | None = None
    """The commit that a verdict was measured against."""


def read_report(path: Path, head: str | None, run_url: str, notes: Sequence[str] = ()) -> Report:
    """Of a `verdict.json`, a `diff.json`, or the folder of either. `notes` come before a verdict's own."""
    if path.is_dir():
        path /= CODE_CHANGES if (path / CODE_CHANGES).exists() and not (path / VERDICT).exists() else VERDICT
    if path.name == CODE_CHANGES:
        text = diff_comment(read_code_changes(path), run_url)
        return Report(Post("diff", head, text), "pending", "Not timed yet: a maintainer must approve the run")
    stored = read_verdict(path)
    verdict = replace(vetted(stored), notes=[*notes, *stored.notes])
    state: State = "success" if verdict.passed else "failure" if verdict.failed else "error"
    post = Post("gate", head or judged_commit(stored), verdict_comment(verdict, run_url))
    return Report(post, state, wording.tally(verdict), verdict.commit_of("base"))


def announce_regressions(repository: Repository, project: Project, run_url: str, say: Say) -> None:
    """A status on the commit records that it was told, so that a comment which somebody deletes stays deleted."""
    recent = set(recent_commits(project))
    found: dict[str, tuple[Verdict, dict[str, Row]]] = {}
    for verdict in stored_verdicts(project.results_dir, say):
        head = str(verdict.commit_of("head"))
        if any(map(_is_regression, verdict.rows)) and head in recent and blames_one_commit(project, verdict):
            rows = found.setdefault(head, (verdict, {}))[1]
            # The other rows tell where a sweep is no slower.
            rows.update(
                {row.benchmark: row for row in verdict.rows if _is_regression(row) or row.benchmark not in rows}
            )
    for head, (verdict, rows) in found.items():
        if repository.state_of(head, HISTORY_STATUS):
            continue
        verdict = replace(verdict, rows=sorted(rows.values(), key=worst_first), suites=[])
        try:
            if number := repository.pull_that_brought(head):
                keep_current(repository, number, Post("regression", head, regression_comment(verdict, run_url)))
        except Locked as refusal:
            number = None
            say(str(refusal))
        tally = wording.tally(replace(verdict, rows=list(filter(_is_regression, verdict.rows))))
        repository.set_status(head, HISTORY_STATUS, "failure", f"Confirmed: {tally}", run_url)
        say(f"reported {head[:8]} on {f'pull request {number}' if number else 'the commit alone'}")


def _is_regression(row: Row) -> bool:
    return row.blocks and row.verdict == "slower"
