"""Divides a history into its branches, so that no branch's results open or close a regression on another."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from kernelwatch.analysis.ragged import Flags
from kernelwatch.errors import KernelwatchError
from kernelwatch.git_command import ask_git
from kernelwatch.project import Project
from kernelwatch.results.folder import Warn
from kernelwatch.results.history import History

_USUAL_NAMES = ("origin/HEAD", "main", "master", "HEAD")


def branches_of(history: History, project: Project | None, wanted: str | None, warn: Warn) -> list[History]:
    """A history for the branch `wanted`; or else for each of asv's `branches`, and for the one that is checked out."""
    if history.repo is None:
        if wanted is not None:
            raise KernelwatchError(f"--branch needs a git repository that holds the commits in {history.folder}")
        return [history]
    graph = _Ancestry(history, history.repo)
    if wanted is not None:
        if (line := graph.line_to(wanted)) is None:
            raise KernelwatchError(f"{history.repo} has no branch or commit {wanted!r}")
        if not graph.measured_on(line).any():
            raise KernelwatchError(f"no commit of {wanted} has results in {history.folder}")
        return [graph.history_of(wanted, line)]

    branches = {name: graph.history_of(name, line) for name, line in _lines(graph, project, warn)}
    shown = {commit for branch in branches.values() for commit in branch.commits["commit"]}
    is_shown, is_known = history.commits["commit"].isin(shown), history.commits["hash"] != ""
    if (elsewhere := ~is_shown & is_known).any():
        warn(f"left out {_some(history, elsewhere)} not on {' or '.join(branches)}; --branch shows another")
    if (lacking := ~is_shown & ~is_known).any():
        warn(f"left out {_some(history, lacking)} that this clone lacks; `git fetch` may bring them")
    if (guessed := is_shown & ~is_known).any():
        warn(f"this clone lacks {_some(history, guessed)}, which may be on other branches; fetch the whole history")
    return list(branches.values())


def _some(history: History, which: pd.Series) -> str:
    newest = history.name_of(int(which.to_numpy().nonzero()[0][-1]))
    return (
        f"the measured commit {newest}"
        if which.sum() == 1
        else f"{which.sum()} measured commits (the last is {newest})"
    )


def _lines(graph: "_Ancestry", project: Project | None, warn: Warn) -> Iterator[tuple[str, list[str]]]:
    covered = np.zeros(len(graph.hashes), bool)
    usual = next((name for name in _USUAL_NAMES if graph.measured_on(graph.line_to(name) or []).any()), None)
    configured = [name or usual for name in (project and project.branches) or [None]]
    for name in dict.fromkeys(filter(None, configured)):
        if (line := graph.line_to(name)) is None:
            warn(f"asv's `branches` lists {name!r}, which {graph.repo} lacks")
        elif (measured := graph.measured_on(line)).any():
            covered |= measured
            yield graph.full_name(name), line
    checked_out = graph.line_to("HEAD") or []
    if (graph.measured_on(checked_out) & ~covered).any():
        yield graph.full_name("HEAD"), checked_out
    elif not covered.any():
        newest = next(filter(None, reversed(graph.hashes)))
        yield newest[:12], graph.line_to(newest) or []


class _Ancestry:
    def __init__(self, history: History, repo: Path) -> None:
        self._history, self.repo = history, repo
        self.hashes: list[str] = history.commits["hash"].tolist()
        self._lines: dict[str, list[str] | None] = {}

    def full_name(self, name: str) -> str:
        """For `HEAD`, the branch that it stands for."""
        return ask_git(self.repo, "symbolic-ref", "--quiet", "--short", _reference(name)) or name

    def line_to(self, name: str) -> list[str] | None:
        """One chain of ancestors, oldest first. None if git does not know the name."""
        if name not in self._lines:
            tip = self._tip(name)
            self._lines[name] = self._best_chain(tip) if tip else None
        return self._lines[name]

    def measured_on(self, line: list[str]) -> Flags:
        return pd.Index(self.hashes).isin(line)

    def history_of(self, name: str, line: list[str]) -> History:
        commits, on_line = self._history.commits, self.measured_on(line)
        # A commit that git lacks may be on any branch, unless it is older than this one, as in a shallow clone.
        is_older = (commits["hash"] == "") & (commits.index < on_line.argmax())
        is_kept = on_line | is_older.to_numpy()
        history = self._history if is_kept.all() else _with_latest_current(self._history.of_commits(is_kept))
        is_newer = (commits["hash"] == "") & (commits.index > np.flatnonzero(on_line)[-1])
        return replace(history, branch=name, path=line, unfetched=int(is_newer.sum()))

    def _tip(self, name: str) -> str:
        """A branch that lags behind its remote, or exists only there, stands for the remote one."""
        branch = self.full_name(name)
        local, remote = (
            self._git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{one}^{{commit}}")
            for one in (name, f"origin/{branch}")
        )
        if branch == name == "HEAD":
            return local
        lags = remote and (not local or self._git("merge-base", local, remote) == local)
        return remote if lags else local

    def _best_chain(self, tip: str) -> list[str]:
        """First parents, as in asv. Merged commits join in where that costs no measured first parent its place."""
        listed = self._git("rev-list", "--parents", "--topo-order", "--reverse", tip, "--").splitlines()
        parents = {commit: rest for commit, *rest in map(str.split, listed)}
        mainline, commit = set(), [tip]
        while commit and commit[0] in parents:
            mainline.add(commit[0])
            commit = parents[commit[0]]
        measured = set(self.hashes)
        weights, previous = {"": 0}, {}
        for one, own in parents.items():
            previous[one] = max((parent for parent in own if parent in weights), key=weights.__getitem__, default="")
            weights[one] = weights[previous[one]] + (one in measured) * (len(measured) if one in mainline else 1)
        chain = [tip]
        while previous.get(chain[-1]):
            chain.append(previous[chain[-1]])
        return chain[::-1]

    def _git(self, *arguments: str) -> str:
        return ask_git(self.repo, *arguments, offline=True)


def _with_latest_current(history: History) -> History:
    """`benchmarks.json` describes the branch that ran last. What this one's newest commit ran is still in its suite."""
    is_newest = (history.runs["commit_index"] == len(history.commits) - 1).to_numpy()
    has_run = history.series.index.isin(history.points["series"][is_newest[history.points["run"]]])
    current = history.series["current"] | history.series["name"].isin(history.series["name"][has_run])
    return replace(history, series=history.series.assign(current=current))


def _reference(name: str) -> str:
    return {"HEAD": "HEAD", "origin/HEAD": "refs/remotes/origin/HEAD"}.get(name, f"refs/heads/{name}")
