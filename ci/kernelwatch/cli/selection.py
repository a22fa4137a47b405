"""Finds the changes in a history, and keeps those that `--bench` and a commit select."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from kernelwatch.analysis.findings import find_changes
from kernelwatch.analysis.series_table import read_series_table
from kernelwatch.cli import options
from kernelwatch.cli.tables import terms_at_hand
from kernelwatch.cli.terminal import say
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.git import resolve
from kernelwatch.project import Project
from kernelwatch.results.accepted import read_accepted
from kernelwatch.results.history import History
from kernelwatch.settings import Settings, read_settings


@dataclass(frozen=True, eq=False)
class Selection:
    history: History
    project: Project | None
    settings: Settings
    events: pd.DataFrame
    changes: pd.DataFrame
    measured: int
    """How many of the selected series have a result."""


def select_changes(
    source: Path | None, bench: list[str] | None, commit: str | None, slowdown: float | None
) -> Selection:
    patterns = options.read_patterns(bench)
    is_table = source is not None and source.is_file()
    if source and is_table:
        project, (history, settings) = None, _open_table(source)
    else:
        history, project = options.open_history(source)
        settings = read_settings(project.root) if project else Settings()
    settings = settings.catching(slowdown)
    wanted = history.series["name"].map(lambda name: matches(name, patterns)).to_numpy(bool)
    if not wanted.any():
        raise KernelwatchError(f"no series in {history.folder} matches {' or '.join(map(repr, bench or ()))}")
    shared_commits = not is_table or (all(history.commits["commit"]) and history.commits["position"].is_unique)
    # All are analysed, as the unselected series also help to find a change's commit and source.
    findings = find_changes(history, settings, read_accepted(project), say, shared_commits)
    found, keep = findings.changes, wanted[findings.changes["series"]]
    if commit is not None:
        events, indexes = findings.events, _indexes_of(commit, history, project)
        at_commit = events["commit_index"].isin(indexes)
        for index in indexes:
            at_commit |= (events["earliest"] <= index) & (index <= events["latest"])
        keep &= at_commit.to_numpy()[found["event"]]
    found = found[keep]
    measured = wanted[history.points["series"][history.points["status"] != "skipped"].unique()].sum()
    return Selection(history, project, settings, findings.events_of(found), found, int(measured))


def matches(name: str, patterns: Sequence[re.Pattern[str]]) -> bool:
    return not patterns or any(pattern.search(name) for pattern in patterns)


def _open_table(path: Path) -> tuple[History, Settings]:
    history = read_series_table(path)
    series = history.series
    settings, listed = terms_at_hand(series["name"])
    units = [
        unit or (listed[name].unit if name in listed else "") for name, unit in series[["name", "unit"]].to_numpy()
    ]
    return replace(history, series=series.assign(unit=units), benchmarks=listed), settings


def _indexes_of(commit: str, history: History, project: Project | None) -> list[int]:
    """Usually one. In a table, a commit may have another position in each series."""
    prefix, known = commit, history.commits["commit"]
    if project is not None:
        with suppress(KernelwatchError):
            prefix = str(resolve(project, commit).commit)
    found = known[known == prefix] if (known == prefix).any() else known[known.str.startswith(prefix)]
    if found.nunique() != 1:
        problem = "several measured commits begin with" if len(found) else "there are no results for"
        raise KernelwatchError(f"{problem} {commit!r} in {history.folder}")
    return found.index.tolist()
