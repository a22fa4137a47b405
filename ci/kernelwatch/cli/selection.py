"""Finds the changes in a history, and keeps those that `--bench` and a commit select."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from kernelwatch.analysis.branches import branches_of
from kernelwatch.analysis.findings import Findings, find_changes, find_project_changes
from kernelwatch.analysis.ragged import Flags
from kernelwatch.cli import options
from kernelwatch.cli.histories import open_history
from kernelwatch.cli.tables import open_table
from kernelwatch.cli.terminal import say
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.git import resolve
from kernelwatch.project import Project
from kernelwatch.report.changes import Extent
from kernelwatch.results.history import History
from kernelwatch.settings import Settings, read_settings


@dataclass(frozen=True, eq=False)
class Selection:
    history: History
    project: Project | None
    settings: Settings
    events: pd.DataFrame
    changes: pd.DataFrame
    extent: Extent


def select_changes(
    source: Path | None, bench: list[str] | None, commit: str | None, slowdown: float | None, branch: str | None = None
) -> list[Selection]:
    """A selection for each branch that has such series and such a commit."""
    patterns = options.read_patterns(bench)
    if source is not None and source.is_file():
        project, (history, settings) = None, open_table(source)
    else:
        history, project = open_history(source)
        settings = read_settings(project.root) if project else Settings()
    settings = settings.catching(slowdown)

    selections = []
    branches = [(one, _wanted(one, patterns)) for one in branches_of(history, project, branch, say)]
    if not any(wanted.any() for _, wanted in branches):
        raise KernelwatchError(f"no series in {history.folder} matches {' or '.join(map(repr, bench or ()))}")
    for one, wanted in branches:
        indexes = [] if commit is None else _indexes_of(commit, one, project)
        if not wanted.any() or (commit is not None and not indexes):
            continue
        # All are analysed, as the unselected series also help to find a change's commit and source.
        findings = find_changes(one, settings) if one.is_table else find_project_changes(one, project, say, slowdown)
        found = findings.changes[wanted[findings.changes["series"]]]
        if indexes:
            found = found[_at_commits(findings.events, indexes)[found["event"]]]
        selections.append(
            Selection(one, project, settings, findings.events_of(found), found, _extent(findings, wanted))
        )
    if not selections:
        raise KernelwatchError(f"there are no results for {commit!r} in {history.folder}")
    return selections


def _wanted(history: History, patterns: Sequence[re.Pattern[str]]) -> Flags:
    return history.series["name"].map(lambda name: matches(name, patterns)).to_numpy(bool)


def _at_commits(events: pd.DataFrame, indexes: Sequence[int]) -> Flags:
    at_commit = events["commit_index"].isin(indexes)
    for index in indexes:
        at_commit |= (events["earliest"] <= index) & (index <= events["latest"])
    return at_commit.to_numpy(bool)


def _extent(findings: Findings, wanted: Flags) -> Extent:
    points, series = findings.history.points, findings.history.series
    was_run = wanted & series.index.isin(points["series"][points["status"] != "skipped"].unique())
    never_worked = was_run & ~series.index.isin(findings.observations.series)
    too_few = was_run & findings.too_few & ~never_worked
    return Extent(int(was_run.sum()), int(too_few.sum()), int(never_worked.sum()), findings.muted)


def matches(name: str, patterns: Sequence[re.Pattern[str]]) -> bool:
    return not patterns or any(pattern.search(name) for pattern in patterns)


def _indexes_of(commit: str, history: History, project: Project | None) -> list[int]:
    """Usually one, or none. In a table, a commit may have another position in each series.

    A commit of the branch that was not measured stands for the next one that was, where its effect shows.
    """
    prefix, known = commit, history.commits["commit"]
    if project is not None:
        with suppress(KernelwatchError):
            prefix = str(resolve(project, commit).commit)
    found = known[known == prefix] if (known == prefix).any() else known[known.str.startswith(prefix)]
    if found.nunique() > 1:
        raise KernelwatchError(f"several measured commits begin with {commit!r} in {history.folder}")
    if found.empty and prefix in history.path:
        return known.index[history.depths >= history.path.index(prefix)][:1].tolist()
    return found.index.tolist()
