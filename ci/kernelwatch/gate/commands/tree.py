"""One revision's copy of the repository, completed and built, from which its commands run."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelwatch.command import Command, Words
from kernelwatch.gate.checkout import copy_tree, working_files
from kernelwatch.gate.commands.building import implied_steps
from kernelwatch.gate.commands.files import in_copy, is_compiled, is_environment, is_suite_file, named_paths, relocated
from kernelwatch.gate.git import Revision, top_of
from kernelwatch.gate.install import BuildError, Installation, Installer
from kernelwatch.gate.logs import read_from
from kernelwatch.gate.matrix import Environment
from kernelwatch.gate.workspace import Workspace
from kernelwatch.project import Project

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
    workspace: Workspace
    held: ExitStack
    announce: Callable[[str], None]
    _count: int = field(default=0, init=False)

    def make(
        self,
        revision: Revision,
        side: str,
        environment: Environment,
        builds: Sequence[tuple[Words, ...]],
        log: Path,
        reverted: Mapping[str, Path] = {},
    ) -> Tree:
        """`builds` are the ways to build it, which are tried in turn. `reverted` files are taken from elsewhere."""
        *others, last = dict.fromkeys(builds)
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

        def fill() -> None:
            self._copy(revision, copy)
            _copy_files(reverted, copy)
            lent.extend(self._lend(copy))
            own.update(os.path.relpath(path, copy) for path in copy.rglob("*"))

        installer = Installer(self.project, revision, side, folder, self.workspace, log, self.held, self.announce, fill)
        installation = installer.install(environment)
        for step in steps or self._implied_steps(copy):
            self._build(step, revision, side, copy, installation.variables, log)
        self._check_programs(revision, side, copy, is_built=bool(steps))
        installation = replace(installation, variables=in_copy(installation.variables, self._top, copy))
        return Tree(copy, installation, list(_linked(copy, copy, own)), lent)

    @property
    def _top(self) -> Path:
        return top_of(self.project.repo)

    def _named(self, command: Command) -> list[str]:
        return named_paths(command, self.project.root, self._top)

    def _copy(self, revision: Revision, copy: Path) -> None:
        copy_tree(self._top, revision.commit, copy, untracked_in=[])
        if revision.commit is None:
            _copy_files({name: self._top / name for name in self._untracked()}, copy)

    def _untracked(self) -> list[str]:
        """Without what was built, which a build would take to be up to date, or would even go on with in place."""
        names = set(working_files(self._top, ["."])) - set(working_files(self._top, ["."], untracked=False))
        folders = {folder for name in names for folder in Path(name).parents if folder.name}
        made = {
            one for one in folders if (self._top / one / "CMakeCache.txt").exists() or is_environment(self._top / one)
        }
        return sorted(
            name for name in names if made.isdisjoint(Path(name).parents) and not is_compiled(self._top / name)
        )

    def _lend(self, copy: Path) -> list[str]:
        """Give a revision the scripts and the data that it lacks. A program that was built is never lent."""
        lent, untracked = [], self._untracked()
        known = [*working_files(self._top, ["."], untracked=False), *untracked]
        for named in map(self._named, self.commands):
            missing = [name for name in named if not os.path.lexists(copy / name)]
            scripts = [name for name in missing if any(Path(one).is_relative_to(name) for one in known)]
            data = [name for name in missing if _is_data(self._top / name)]
            beside = known if scripts else [name for name in untracked if not name.endswith(".py")]
            wanted = (one for one in beside if is_suite_file(one, named) or any(map(Path(one).is_relative_to, scripts)))
            _copy_files({one: self._top / one for one in (*wanted, *data) if not os.path.lexists(copy / one)}, copy)
            lent += scripts
        return lent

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
                    env=in_copy(variables, self._top, copy),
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
            message = f"{revision.name} does not build: `{shlex.join(words)[:200]}` {problem}; see {log}"
            raise BuildError(side, message, read_from(log, start))


def _is_data(file: Path) -> bool:
    return file.is_file() and not os.access(file, os.X_OK) and not is_compiled(file)


def _copy_files(sources: Mapping[str, Path], copy: Path) -> None:
    for name, source in sources.items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).unlink(missing_ok=True)
        shutil.copy(source, copy / name, follow_symlinks=False)


def _linked(folder: Path, top: Path, own: set[str]) -> Iterable[str]:
    for path in folder.iterdir():
        name = os.path.relpath(path, top)
        if name not in own or path.name in _BORROWED or path.lstat().st_size > _LARGE_BYTES:
            yield name
        elif path.is_dir() and not path.is_symlink():
            yield from _linked(path, top, own)
