"""Deploys a comparison's commands. Each side runs its own scripts, as a script may hold the kernel that it times.

So that a change cannot hide a loss by editing a script, base's version of what it edits also runs on head's code.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kernelwatch.analysis.looks import FIRST_REPLICATES
from kernelwatch.command import Command
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.commands import files, paths
from kernelwatch.gate.commands.launch import Launcher, environment_for, finish_surveys, for_commands, start_surveys
from kernelwatch.gate.commands.pairing import named_like, still_made, timed_like, unpaired_words
from kernelwatch.gate.commands.renames import find_renames
from kernelwatch.gate.commands.tree import Tree, Trees
from kernelwatch.gate.edits import listed_names
from kernelwatch.gate.git import changed_files, top_of
from kernelwatch.gate.gpu import visible_gpu
from kernelwatch.gate.install import BuildError
from kernelwatch.gate.listing import Listing
from kernelwatch.gate.request import Progress, Request
from kernelwatch.gate.room import room_on_host
from kernelwatch.gate.side import Side
from kernelwatch.gate.sides import Sides
from kernelwatch.gate.workspace import Workspace
from kernelwatch.harnesses.names import whole_series
from kernelwatch.measure.machine import describe_host
from kernelwatch.results.recording import SIDES, Observation
from kernelwatch.settings import Settings, settings_at_hand


class CommandDeployer:
    def __init__(
        self,
        request: Request,
        on_base: Settings,
        workspace: Workspace,
        logs: Mapping[str, Path],
        progress: Progress,
        held: ExitStack,
        running: ExitStack,
    ) -> None:
        self._request, self._on_base, self._logs = request, on_base, logs
        self._progress, self._running = progress, running
        self._here = settings_at_hand(request.project.root)
        self._project, self._top = for_commands(request.project, self._here), top_of(request.project.repo)
        self._commands, self._dropped = self._select()
        everything = [*self._commands, *self._dropped]
        specs = {side: request.measured_in or request.environments.get(side) for side in SIDES}
        found = {side: environment_for(specs[side], everything) for side in SIDES} if everything else {}
        self._environments = {side: one for side, one in found.items() if one}
        rivals = list(request.revisions.values())
        self._trees = Trees(
            self._project, everything, request.build, self._here, workspace, held, progress.announce, rivals
        )
        self._launcher = Launcher(self._project, on_base, workspace, request.timeout or self._here.timeout)
        self.notes: list[str] = []

    def deploy(self, is_alone: bool) -> Iterator[Sides]:
        """Each is surveyed. `is_alone` says that no asv suite is measured beside them."""
        if len(self._environments) < len(SIDES):
            return
        dropped = list(self._dropped)
        for command in self._commands:
            before = next((one for one in dropped if self._succeeds(command, one)), command)
            dropped = [one for one in dropped if one != before]
            yield _timed_alike(self._compare(command, before, is_alone and len(self._commands) == 1))
        for command in dropped:
            self.notes.append(f"The change drops `{command.text}`, so it ran as base has it.")
            yield _timed_alike(replace(self._sides(command), former=self._survey_former(command), repeats_all=True))
        if lent := self._own["base"].lent:
            self.notes.append(f"Base has no {listed_names(lent)}, so it ran the working tree's.")

    def _select(self) -> tuple[list[Command], list[Command]]:
        """Those to run, and those that only base has."""
        request, root = self._request, self._project.root
        commands = [request.command] if request.command else list(self._here.commands)
        on_base = [] if request.command or not request.checks_settings else self._on_base.commands
        dropped = [one for one in on_base if one not in commands]
        # A run of a few series, as a report suggests it, need not start every script.
        suites = {one: files.suite_of(one, self._named(one)) for one in (*commands, *dropped)}
        wanted = [[name for name in suites.values() if _starts_with(one.pattern, name)] for one in request.patterns]
        if wanted and all(wanted):
            is_needed = {one: not name or any(name in names for names in wanted) for one, name in suites.items()}
            commands, dropped = ([one for one in some if is_needed[one]] for some in (commands, dropped))
        current, former = ([paths.with_words(one, self._top, root) for one in some] for some in (commands, dropped))
        return current, former

    def _named(self, command: Command) -> list[str]:
        return paths.named_paths(command, self._project.root, self._top)

    def _succeeds(self, command: Command, other: Command) -> bool:
        """Whether it is the other with new arguments."""
        is_new = all(paths.with_words(one, self._top, self._project.root) != command for one in self._on_base.commands)
        return is_new and command.name == other.name and self._named(command)[:1] == self._named(other)[:1]

    def _compare(self, command: Command, before: Command, is_alone: bool) -> Sides:
        sides = replace(self._sides(command), current=self._start(command, self._own))
        self._progress.step(f"running {command.text}", 0, 1)
        workers = start_surveys(sides.current)
        if is_alone and visible_gpu() and files.waits_for_gpu(self._launcher.named_files(command, self._own["head"])):
            first = self._request.replicates or FIRST_REPLICATES
            sides.start_ahead(min(first, self._request.jobs or room_on_host(describe_host())))
        finish_surveys(workers)
        self._check(sides.current)
        base, head = (sides.current[side] for side in SIDES)
        if any(name.endswith(whole_series(command.words).name) for name in head.listing.entries):
            self.notes.append(f"`{command.text}` called no timer and gave no rows, so its whole run was timed.")
        self._pair(base, head.listing)
        edited = self._edited(before)
        if edited or before != command:
            self._guard_edit(sides, before, edited)
        return sides

    def _pair(self, side: Side, head: Listing) -> None:
        """Gives the side's series the names that they have on head."""
        words = unpaired_words(side.listing, head)
        renames = find_renames(self._own["base"].top, self._own["head"].top, self._changed, words) if words else {}
        side.adopt(named_like(side.listing, head, renames))
        self.notes += [f"The change renames {old} to {new}." for old, new in sorted(renames.items())]

    def _guard_edit(self, sides: Sides, before: Command, edited: list[str]) -> None:
        """Pairs only the calls that both scripts make, and runs base's script on head's code."""
        base, head = (sides.current[side].listing for side in SIDES)
        sides.current["base"].adopt(still_made(base, head))
        sides.repeats_all = before != sides.command or bool(set(self._changed) - set(edited))
        gone = {name: entry for name, entry in base.entries.items() if name not in head.entries}
        if sides.repeats_all:
            sides.former = self._survey_former(before)
            for side in sides.former.values():
                self._pair(side, head)
        elif gone and not head.import_errors:
            # Head's code with base's script would be base itself, and say nothing of a kernel in the script.
            unseen = Listing(import_errors={"": Observation("absent", "its script no longer makes this call")})
            sides.former = {
                "base": sides.current["base"].listed(Listing(gone)),
                "head": sides.current["head"].listed(unseen),
            }
            for side in sides.former.values():
                self._running.enter_context(closing(side))
        what = listed_names(edited) if edited else f"the command `{before.text}`"
        again = " Base's version ran on head's code too." if sides.repeats_all else ""
        self.notes.append(f"The change edits {what}. Each side ran its own scripts.{again}")

    def _sides(self, command: Command) -> Sides:
        return Sides(dict(self._environments), {side: self._own[side].installation for side in SIDES}, command=command)

    def _start(self, command: Command, trees: Mapping[str, Tree]) -> dict[str, Side]:
        sides = self._launcher.sides(command, trees, self._logs)
        return {name: self._running.enter_context(closing(side)) for name, side in sides.items()}

    def _check(self, sides: Mapping[str, Side]) -> None:
        """A failure on head alone is the change's, and gets a verdict."""
        base, head = (sides[side].listing.import_errors.get("") for side in SIDES)
        if base and head:
            lacking = self._trees.working_tree.left_out(self._own["head"].top)
            missed = [name for name in lacking if re.search(rf"\b{re.escape(Path(name).name)}\b", head.trace)]
            hint = f"; it may need {listed_names(missed)}, which git does not track and so is not in its copy"
            raise KernelwatchError(head.message + (hint if missed else ""), head.trace)
        for side, failure in zip(SIDES, (base, head), strict=True):
            if failure:
                self._progress.announce(f"on {side}, {failure.message}", failure.trace)
        if base:
            self.notes.append(f"On base, {base.message}.")

    def _survey_former(self, command: Command) -> dict[str, Side]:
        self._progress.step(f"running base's version of {command.text}", 0, 1)
        reverted = self._reverted
        sides = self._start(
            command,
            {"base": self._own["base"], "head": self._own["base"] if isinstance(reverted, BuildError) else reverted},
        )
        if isinstance(reverted, BuildError):
            sides["head"].unbuilt = Observation("failed", str(reverted), reverted.trace)
        finish_surveys(start_surveys({name: side for name, side in sides.items() if not side.unbuilt}))
        return sides

    @cached_property
    def _own(self) -> dict[str, Tree]:
        return {side: self._make(side) for side in SIDES}

    @cached_property
    def _reverted(self) -> Tree | BuildError:
        """Head's code with base's scripts."""
        names = {name for command in (*self._commands, *self._dropped) for name in self._edited(command)}
        try:
            return self._make("head", {name: self._own["base"].top / name for name in names})
        except BuildError as error:
            return error

    def _make(self, side: str, reverted: Mapping[str, Path] = {}) -> Tree:
        revision = self._request.revisions[side]
        self._progress.step(f"installing {revision.name}", 0, 1)
        return self._trees.make(revision, side, self._environments[side], self._logs[side], reverted)

    @cached_property
    def _changed(self) -> list[str]:
        base, head = (self._request.revisions[side].commit for side in SIDES)
        return changed_files(self._top, str(base), head)

    def _edited(self, command: Command) -> list[str]:
        """Base's files for this command that the change edits or deletes."""
        base = self._own["base"]
        scripts = self._launcher.named_files(command, base)
        # At the top of a project, what lies beside a script is the code under test.
        helpers = (one for one in files.helpers_of(scripts) if one.parent != base.top)
        named = [os.path.relpath(path, base.top) for path in (*scripts, *helpers)]
        others = {name for other in self._commands for name in self._named(other)} - set(named)
        data = files.data_of(scripts, self._changed)
        edited = (
            name for name in self._changed if (name in data or files.is_suite_file(name, named)) and name not in others
        )
        return [
            name
            for name in edited
            if (base.top / name).is_file() and not _are_equal(base.top / name, self._own["head"].top / name)
        ]


def _timed_alike(sides: Sides) -> Sides:
    for pair in filter(None, (sides.current, sides.former)):
        base, head = (pair[side] for side in SIDES)
        base.adopt(timed_like(base.listing, head.listing))
        head.adopt(timed_like(head.listing, base.listing))
    return sides


def _are_equal(one: Path, other: Path) -> bool:
    return other.is_file() and one.read_bytes() == other.read_bytes()


def _starts_with(pattern: str, suite: str) -> bool:
    return bool(suite) and "|" not in pattern.partition(r"\(")[0] and pattern.replace("\\", "").startswith(f"^{suite}.")
