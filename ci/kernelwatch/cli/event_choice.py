"""Which event of the history a commit stands for."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from kernelwatch.analysis.event_entries import ACCEPTABLE
from kernelwatch.cli.selection import Selection
from kernelwatch.cli.terminal import output
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.git import resolve
from kernelwatch.project import Project
from kernelwatch.report.next_steps import accept_step
from kernelwatch.report.text import literal
from kernelwatch.results.places import Places


@dataclass(frozen=True)
class Wanted:
    commit: str
    base: str | None
    kind: str | None
    source: str | None
    reason: str
    other_options: Sequence[str]
    """They are repeated in the commands that choose between events."""


@dataclass(frozen=True, eq=False)
class Choice:
    """An event that the commit may have caused."""

    selection: Selection
    event: Any
    commit: str
    """The hash of the commit that the user named."""
    place: int
    """The first measured commit that has it."""
    is_measured: bool
    base_place: int | None

    @property
    def members(self) -> pd.DataFrame:
        changes = self.selection.changes
        members: pd.DataFrame = changes[changes["event"] == self.event.Index]
        return members

    @property
    def identity(self) -> tuple[str, str, str, str]:
        """Branches that share a commit share its events."""
        before, commit = self.selection.history.commits["commit"].iloc[[self.event.before, self.event.commit_index]]
        return self.event.kind, self.event.source, before, commit

    @property
    def title(self) -> str:
        kind, source, before, commit = self.identity
        where = f"from {before[:8]} to {commit[:8]}" if kind == "drift" else f"at {commit[:8]}"
        return f"the {kind} {where} ({self.event.count} series, source: {source})"


def choose_event(selections: Sequence[Selection], project: Project, wanted: Wanted) -> list[Choice]:
    """The one event that fits best, once for each branch that has it. Never a guess between several."""
    near = list(_near(selections, project, wanted))
    choices = [one for one in near if one.event.kind != "failure"]
    if wanted.base and choices:
        # An event that has recovered must not pass its command on to a neighbour.
        least = min(map(_distance, choices))
        near = choices = [one for one in choices if _distance(one) == least]
    choices = [one for one in choices if one.event.state in ACCEPTABLE]
    if not choices:
        raise KernelwatchError(_nothing_open(near, wanted))
    best = choices if wanted.base else _best_fits(choices)
    distinct = {one.identity: one for one in best}
    if len(distinct) > 1:
        for one in distinct.values():
            output().print(literal(f"# {one.title}, {one.event.state}", "dim"), soft_wrap=True)
            output().print(literal(_command(one, wanted)), soft_wrap=True)
        raise KernelwatchError(f"{wanted.commit} fits {len(distinct)} events; choose with one of the commands above")
    return best


def _near(selections: Sequence[Selection], project: Project, wanted: Wanted) -> Iterator[Choice]:
    commit = _hash_of(wanted.commit, project)
    base = _hash_of(wanted.base, project) if wanted.base else None
    is_known = False
    event: Any
    for selection in selections:
        places = Places(selection.history)
        if len(measured := places.measured(commit)) > 1:
            raise KernelwatchError(f"several measured commits begin with {wanted.commit!r}")
        place, base_place = places.first_with(commit), places.last_in(base) if base else None
        if place is None or (base and base_place is None):
            continue
        is_known = True
        full = selection.history.commits["commit"][place] if measured else commit
        for event in selection.events[selection.events["direction"] == "slower"].itertuples():
            is_suspect = min(event.before + 1, event.earliest) <= place <= max(event.commit_index, event.latest)
            if is_suspect and wanted.kind in (None, event.kind) and wanted.source in (None, event.source):
                yield Choice(selection, event, full, place, bool(measured), base_place)
    if not is_known:
        named = f"{wanted.base!r} and {wanted.commit!r}" if base else f"{wanted.commit!r} or a later commit"
        raise KernelwatchError(f"there are no results for {named} in {selections[0].history.folder}")


def _hash_of(name: str, project: Project) -> str:
    """Results may be at hand without their commits."""
    with suppress(KernelwatchError):
        return str(resolve(project, name).commit)
    if not re.fullmatch(r"[0-9a-fA-F]+", name):
        raise KernelwatchError(f"{name!r} is not a commit in {project.repo}")
    return name.lower()


def _distance(one: Choice) -> tuple[int, bool]:
    """From the range that the user named. A page may be older than the results, and then an event's ends have moved."""
    return abs(one.event.before - one.base_place) + abs(one.event.commit_index - one.place), not one.is_measured


def _best_fits(choices: Sequence[Choice]) -> list[Choice]:
    """The steps that the commit most likely caused, and the drifts that end there. Failing those, any drift."""

    def doubt(one: Choice) -> tuple[bool, bool]:
        return not one.event.before < one.place <= one.event.commit_index, not ends_there(one)

    def ends_there(one: Choice) -> bool:
        return one.is_measured and one.event.commit_index == one.place

    steps = [one for one in choices if one.event.kind == "step"]
    least = min(map(doubt, steps), default=None)
    drifts = [one for one in choices if one.event.kind == "drift"]
    return [one for one in steps if doubt(one) == least] + list(filter(ends_there, drifts)) or drifts


def _nothing_open(near: Sequence[Choice], wanted: Wanted) -> str:
    terms = {"--kind": wanted.kind, "--source": wanted.source}
    chosen = "".join(f" {option} {value}" for option, value in terms.items() if value)
    message = f"the history shows no open slowdown at {wanted.commit}{chosen}"
    if failing := next((one for one in near if one.event.state == "failing"), None):
        return f"{message}; to accept what fails there, run: {_command(failing, wanted)}"
    if near:
        return f"{message}: {near[0].title} is {near[0].event.state}"
    return f"{message}; `kernelwatch changes` lists them"


def _command(one: Choice, wanted: Wanted) -> str:
    *words, _ = accept_step(one.event, one.members, one.selection.history)
    others = [] if one.event.kind == "failure" else wanted.other_options
    return shlex.join([*words, wanted.reason, *others])
