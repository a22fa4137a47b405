"""The changes in a history that a command line asks about."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from kernelwatch.analysis.findings import find_changes
from kernelwatch.analysis.table import read_series_table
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
    related = not is_table or (all(history.commits["commit"]) and history.commits["position"].is_unique)
    # All are analysed, as the others are witnesses of the commit and the cause.
    findings = find_changes(history, settings, read_accepted(project), say, related)
    found, keep = findings.changes, wanted[findings.changes["series"]]
    if commit is not None:
        events, near = findings.events, set()
        for at in _places_of(commit, history, project):
            near |= set(events.index[(events["earliest"] <= at) & (events["latest"] >= at) | (events["place"] == at)])
        keep &= found["event"].isin(near).to_numpy()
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


def _places_of(commit: str, history: History, project: Project | None) -> list[int]:
    """Several only in a table whose series give one commit different positions."""
    start, known = commit, history.commits["commit"]
    if project is not None:
        with suppress(KernelwatchError):
            start = str(resolve(project, commit).commit)
    found = known[known == start] if (known == start).any() else known[known.str.startswith(start)]
    if found.nunique() != 1:
        problem = "several measured commits begin with" if len(found) else "there are no results for"
        raise KernelwatchError(f"{problem} {commit!r} in {history.folder}")
    return found.index.tolist()
