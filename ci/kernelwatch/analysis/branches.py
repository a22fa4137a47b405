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
    if left_out := [commit for commit in history.commits["commit"] if commit not in shown]:
        count = "1 measured commit" if len(left_out) == 1 else f"{len(left_out)} measured commits"
        warn(f"left out {count} not on {' or '.join(branches)}, such as {left_out[-1][:8]}; --branch shows another")
    return list(branches.values())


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
        # A commit that git lacks is not on the branch, unless it is older than a shallow clone or not fetched yet.
        tip_date = pd.Timestamp(int(self._git("log", "-1", "--format=%ct", line[-1]) or 0), unit="s", tz="UTC")
        within = (commits["date"] > commits["date"][on_line].min()) & (commits["date"] < tip_date)
        is_kept = on_line | ((commits["hash"] == "") & ~within).to_numpy()
        return replace(self._history.of_commits(is_kept), branch=name, path=line)

    def _tip(self, name: str) -> str:
        """A branch that lags behind its remote, or exists only there, stands for the remote one."""
        local, remote = (
            self._git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{one}^{{commit}}")
            for one in (name, f"origin/{self.full_name(name)}")
        )
        if name == "HEAD" and self.full_name(name) == name:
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


def _reference(name: str) -> str:
    return "refs/remotes/origin/HEAD" if name == "origin/HEAD" else "HEAD" if name == "HEAD" else f"refs/heads/{name}"
