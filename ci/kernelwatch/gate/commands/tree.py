"""One revision's copy of the repository, completed and built, from which its commands run."""

import os
import shlex
import subprocess
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from kernelwatch.command import Command, Words
from kernelwatch.gate.checkout import LeftOut
from kernelwatch.gate.commands.building import implied_steps
from kernelwatch.gate.commands.files import is_compiled
from kernelwatch.gate.commands.filling import WorkingTree, copy_files
from kernelwatch.gate.commands.paths import in_copy, named_paths, paths_in, relocated
from kernelwatch.gate.edits import settings_on
from kernelwatch.gate.git import Revision, top_of
from kernelwatch.gate.install import BuildError, Installation, Installer
from kernelwatch.gate.logs import read_from
from kernelwatch.gate.matrix import Environment
from kernelwatch.gate.workspace import Workspace
from kernelwatch.portable.cache import cache_folder
from kernelwatch.project import Project
from kernelwatch.settings import Settings

_BORROWED = ("third_party", "3rdparty", "vendor", "external", "extern")
_LARGE_BYTES = 8 << 20


@dataclass(frozen=True)
class Tree:
    top: Path
    installation: Installation
    linked: list[str]
    """What was built, is large or is somebody else's. Each run links to these, and copies the rest."""
    lent: list[str]
    """The scripts that the revision lacks, and has from the working tree."""


@dataclass
class Trees:
    """Makes them."""

    project: Project
    commands: Sequence[Command]
    given_build: tuple[Words, ...]
    """From the command line. It takes the place of every revision's own."""
    settings: Settings
    """The working tree's."""
    workspace: Workspace
    held: ExitStack
    announce: Callable[[str], None]
    rivals: Sequence[Revision] = ()
    """The revisions of the comparison."""
    _count: int = field(default=0, init=False)

    def make(
        self,
        revision: Revision,
        side: str,
        environment: Environment,
        log: Path,
        reverted: Mapping[str, Path] = {},
    ) -> Tree:
        """`reverted` files are taken from elsewhere.

        A revision is built as its own settings say, or else as the working tree's, which may be what mends them.
        """
        own = self.given_build or settings_on(self.project, revision).build or self.settings.build
        *others, last = dict.fromkeys([own, self.given_build or self.settings.build])
        for steps in others:
            with suppress(BuildError):
                return self._make(revision, side, environment, steps, log, reverted)
        return self._make(revision, side, environment, last, log, reverted)

    def _make(
        self,
        revision: Revision,
        side: str,
        environment: Environment,
        steps: Sequence[Words],
        log: Path,
        reverted: Mapping[str, Path],
    ) -> Tree:
        # Paths of equal length on both sides, as they lie in the environment and so sway the layout of memory.
        folder = self.workspace.subfolder("trees", f"{self._count:03}")
        self._count += 1
        copy, own, lent = folder / "project", set[str](), list[str]()

        def fill() -> LeftOut:
            left_out = self.working_tree.copy(revision.commit, copy)
            copy_files(reverted, copy)
            data = paths_in(self.workspace.variables, self._top)
            for named in map(self._named, self.commands):
                lent.extend(self.working_tree.lend_scripts(named, copy))
                data += named
            self.working_tree.lend_data(data, copy)
            self.working_tree.turn_links(copy)
            self.working_tree.turn_paths(copy)
            own.update(os.path.relpath(path, copy) for path in copy.rglob("*"))
            return left_out

        installer = Installer(
            self.project, revision, side, folder, self.workspace, log, self.held, self.announce, fill, self.rivals
        )
        installation = installer.install(environment)
        variables = in_copy(installation.variables, self._top, copy, self.workspace.folder)
        # A replicate is ended before it can clear up. Inductor's cache would move along, and start empty.
        variables["TMPDIR"] = str(self.workspace.subfolder(str(folder), "tmp"))
        variables.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder("inductor")))
        for step in steps or self._implied_steps(copy):
            self._build(step, revision, side, copy, variables, log)
        self._check_programs(revision, side, copy, is_built=bool(steps))
        return Tree(copy, replace(installation, variables=variables), list(_linked(copy, copy, own)), lent)

    @cached_property
    def working_tree(self) -> WorkingTree:
        return WorkingTree(self._top)

    @property
    def _top(self) -> Path:
        return top_of(self.project.repo)

    def _named(self, command: Command) -> list[str]:
        return named_paths(command, self.project.root, self._top)

    def _missing_programs(self, copy: Path) -> list[Path]:
        """As they lie in the working tree."""
        found = []
        for command in self.commands:
            folder = self.project.root / command.folder
            paths = [Path(os.path.normpath(folder / command.words[0]))] if "/" in command.words[0] else []
            paths += filter(is_compiled, (self._top / name for name in self._named(command)))
            inside = (path for path in paths if path.is_relative_to(self._top) and not os.path.isabs(command.words[0]))
            found += [path for path in inside if not (copy / path.relative_to(self._top)).exists()]
        return found

    def _implied_steps(self, copy: Path) -> list[Words]:
        programs = self._missing_programs(copy)
        return list(
            dict.fromkeys(step for one in programs for step in implied_steps(one, self.project.root, self._top))
        )

    def _check_programs(self, revision: Revision, side: str, copy: Path, is_built: bool) -> None:
        """After a build, a program that is missing is left to fail as it is run, since base may not have it yet."""
        missing = self._missing_programs(copy)
        if missing and not is_built and not implied_steps(missing[0], self.project.root, self._top):
            name = missing[0].relative_to(self._top)
            advice = "each side must build its own, so say how with --build" if missing[0].exists() else ""
            raise BuildError("base", f"{revision.name} has no {name}" + (advice and f"; {advice}"))

    def _build(
        self, step: Words, revision: Revision, side: str, copy: Path, variables: Mapping[str, str], log: Path
    ) -> None:
        words, seconds = relocated(step, self._top, self.project.root), self.project.install_timeout
        self.announce(f"{revision.name}: {shlex.join(words)[:100]}")
        start = log.stat().st_size
        with log.open("ab") as output:
            try:
                status = subprocess.call(
                    words,
                    cwd=copy / self.project.root.relative_to(self._top),
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    timeout=seconds,
                )
                problem = status and f"failed with exit status {status}"
            except subprocess.TimeoutExpired:
                problem = f"took over {seconds:g} s"
            except OSError as error:
                problem = f"cannot be started ({error.strerror})"
        if problem:
            shown = textwrap.shorten(shlex.join(words), 200, break_on_hyphens=False)
            message = f"{revision.name} does not build: `{shown}` {problem}; see {log}"
            raise BuildError(side, message, read_from(log, start))


def _linked(folder: Path, top: Path, own: set[str]) -> Iterable[str]:
    for path in folder.iterdir():
        name = os.path.relpath(path, top)
        if name not in own or path.name in _BORROWED or path.lstat().st_size > _LARGE_BYTES:
            yield name
        elif path.is_dir() and not path.is_symlink():
            yield from _linked(path, top, own)
