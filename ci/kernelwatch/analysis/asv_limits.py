"""asv's `regressions_thresholds` and `regressions_first_commits`: the slowdowns that a project does not want to see."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from kernelwatch.errors import KernelwatchError
from kernelwatch.git_command import ask_git
from kernelwatch.project import Project
from kernelwatch.results.folder import Warn
from kernelwatch.results.history import History
from kernelwatch.settings import Settings

_THRESHOLDS, _FIRST_COMMITS = "regressions_thresholds", "regressions_first_commits"


def asv_limits(history: History, project: Project, settings: Settings, warn: Warn) -> pd.DataFrame:
    """For each series, the `least` slowdown to report, or NaN, and the index of the `first` commit to report it at.

    As in asv, the largest threshold and the latest commit hold. A benchmark's own `settings` come first.
    """
    names = history.series["name"]
    limits = pd.DataFrame({"least": np.nan, "first": 0}, names.index)
    for matching, threshold in _entries(history, project, _THRESHOLDS):
        limits.loc[matching, "least"] = np.fmax(limits["least"][matching], _threshold(threshold, project))
    limits.loc[names.map(settings.has_own_slowdown).to_numpy(bool), "least"] = np.nan
    for matching, commit in _entries(history, project, _FIRST_COMMITS):
        start = len(history.commits) if commit is None else _last_measured(history, str(commit))
        if start is None:
            warn(f"{_FIRST_COMMITS} in {project.config} names {commit!r}, which is not in this history")
        else:
            limits.loc[matching, "first"] = limits["first"][matching].clip(lower=start + 1)
    return limits


def _entries(history: History, project: Project, key: str) -> Iterator[tuple[pd.Series, Any]]:
    """Each value, with the series that its pattern matches. asv matches from the start of `name@branch`."""
    table = project.regressions.get(key) or {}
    if not isinstance(table, dict):
        raise KernelwatchError(f"{key} in {project.config} must map regular expressions to values, not be {table!r}")
    names = history.series["name"]
    for text, value in table.items():
        try:
            pattern = re.compile(text)
        except re.error as error:
            raise KernelwatchError(f"{key} in {project.config}: {text!r} is no regular expression: {error}") from error
        found = [name for name in set(names) if pattern.match(name) or pattern.match(f"{name}@{history.branch}")]
        yield names.isin(found), value


def _threshold(value: Any, project: Project) -> float:
    try:
        if not isinstance(value, bool) and 0 <= float(value) <= math.inf:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise KernelwatchError(f"{_THRESHOLDS} in {project.config} takes shares, such as 0.05 for 5%, not {value!r}")


def _last_measured(history: History, name: str) -> int | None:
    """The index of this commit, or else of its last measured ancestor: -1 if it has none, None if it is unknown."""
    commits = history.commits
    ancestors = ask_git(history.repo, "rev-list", "--end-of-options", name, "--").split() if history.repo else []
    found = commits["hash"].isin(ancestors) if ancestors else commits["commit"].str.startswith(name) & (len(name) > 3)
    return int(commits.index[found].max()) if found.any() else -1 if ancestors else None
