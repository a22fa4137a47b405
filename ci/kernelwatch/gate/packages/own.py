"""A revision's own packages, and the words for how those of two sides differ."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from urllib.parse import unquote

from kernelwatch.gate.edits import listed_names
from kernelwatch.gate.git import Revision, resolve, top_of
from kernelwatch.gate.packages.choice import TOOLCHAIN, Chooser, differing_names
from kernelwatch.gate.packages.declared import Declared, imported_modules, read_declared
from kernelwatch.gate.packages.edited import edited_names, may_decide_packages
from kernelwatch.gate.packages.installed import Inventory, take_inventory
from kernelwatch.gate.packages.overlay import Overlay, OverlayMaker
from kernelwatch.git_command import ask_git
from kernelwatch.portable.children import PATH_VARIABLE
from kernelwatch.project import BUILD_SECONDS, Project


@dataclass(frozen=True)
class Packages:
    """Empty where the revisions agree, and the environment is used as it is."""

    versions: Mapping[str, str] = field(default_factory=dict)
    """Of all that the revision can import."""
    asked: Sequence[str] = ()
    """The names of those on which it differs from a rival."""
    overlay: Overlay | None = None
    notes: Sequence[str] = ()

    @property
    def is_own(self) -> bool:
        return self.overlay is not None and self.overlay.folder.exists()

    def added_to(self, variables: Mapping[str, str]) -> dict[str, str]:
        """They go behind the revision's own code, and ahead of all else."""
        if self.overlay is None:
            return dict(variables)
        code, rest = (variables.get(name, "").split(os.pathsep) for name in (PATH_VARIABLE, "PYTHONPATH"))
        first = [*code, *self.overlay.import_path]
        paths = {
            PATH_VARIABLE: first,
            "PYTHONPATH": [*first, *rest],
            "PATH": [str(self.overlay.scripts), variables.get("PATH", os.defpath)],
        }
        return {**variables, **{name: os.pathsep.join(dict.fromkeys(filter(None, one))) for name, one in paths.items()}}

    def for_build(self, variables: Mapping[str, str]) -> dict[str, str]:
        """A folder that holds nothing would only keep a cached build from being found."""
        return self.added_to(variables) if self.is_own else dict(variables)


@dataclass
class Supplier:
    """For one revision in one Python."""

    project: Project
    revision: Revision
    rivals: Sequence[Revision]
    """Those that it is timed against."""
    python: str
    variables: Mapping[str, str]
    checkout: Path
    log: Path
    held: ExitStack
    announce: Callable[[str], None]

    def supply(self, left_to_asv: Collection[str] | None = None) -> Packages:
        """Raises NotInstalled. `left_to_asv` is for an environment that asv has made: what its matrix names."""
        if not self._may_differ:
            return Packages(versions={} if left_to_asv is None else self._versions(made_by_asv=True))
        declared = self._declared
        if left_to_asv is not None:
            # asv installs by its own commands, so only the environment tells which files count.
            asks = ([ask for ask in one.asks if ask.name not in left_to_asv] for one in declared)
            declared = [Declared([replace(ask, is_binding=False) for ask in some]) for some in asks]
        elif not differing_names(declared):
            return Packages(notes=self._other_edits())
        own, *rivals, present = declared
        choice = Chooser(own, rivals, present, self._inventory, self._imported).choose()
        versions, edited = self._versions(left_to_asv is not None), differing_names([own, *rivals])
        # Paths of equal length on both sides, as they lie in the environment and so sway the layout of memory.
        overlay = Overlay.named("", self._inventory) if choice.differing else None
        if choice.wanted:
            timeout = max(self.project.install_timeout, BUILD_SECONDS)
            overlay, installed = OverlayMaker(
                self.python, self._inventory, choice, self.checkout, self.variables, timeout, self.log, self.announce
            ).make(self.held)
            built = {ask.name: f" ({ask.content[:8]})" for ask in own.asks if ask.content}
            versions |= {name: one.label + built.get(name, "") for name, one in installed.items()}
        notes = self._other_edits()
        notes += [f"{ask.source} still asks for {ask}, and a changed line overruled it." for ask in choice.overruled]
        if left_to_asv is None and (ignored := [name for name in choice.ignored if name in edited]):
            notes.append(
                f"Not measured: the change to {listed_names(ignored)}. It is in an optional list of requirements "
                "that this environment was not installed from."
            )
        if unused := [name for name in choice.unused if name in edited]:
            notes.append(f"Not measured: the change to {listed_names(unused)}, which is not seen to be in use.")
        if one_sided := [name for name in choice.one_sided if name in edited] + self._of_some_extras([own, *rivals]):
            notes.append(
                f"Not measured: doing without {listed_names(one_sided)}. One side does not ask for it, "
                "but can import it from the environment."
            )
        asked = [name for name in choice.differing if name in edited and name not in one_sided]
        return Packages(versions, asked, overlay, notes)

    def leave_as_it_is(self) -> Packages:
        """For a Python that the user has named."""
        names = sorted(differing_names(self._declared[:-1])) if self._may_differ else []
        note = (
            f"The sides ask for different versions of {listed_names(names)}. --env names a Python, which ran as it is."
        )
        return Packages(notes=[note] if names else [])

    @cached_property
    def _top(self) -> Path:
        return top_of(self.project.repo)

    @cached_property
    def _present(self) -> Revision:
        """That for which the environment is taken to be made."""
        return resolve(self.project, "HEAD") if self.project.url else Revision("working tree", None)

    @cached_property
    def _edited(self) -> dict[str | None, list[str]]:
        return {one.commit: edited_names(self._top, one, self._present) for one in (self.revision, *self.rivals)}

    @cached_property
    def _may_differ(self) -> bool:
        return any(may_decide_packages(self._top, names) for names in self._edited.values())

    @cached_property
    def _declared(self) -> list[Declared]:
        """Its own, its rivals' and the present revision's."""
        revisions = (self.revision, *self.rivals, self._present)
        by_commit = {one.commit: one for one in revisions}
        read = {
            commit: read_declared(self.project, one, partial(self._local, one), lambda: self._inventory)
            for commit, one in by_commit.items()
        }
        return [read[one.commit] for one in revisions]

    @cached_property
    def _inventory(self) -> Inventory:
        return take_inventory(self.python, self.variables)

    def _versions(self, made_by_asv: bool) -> dict[str, str]:
        """asv installs the project itself from a file, and its version may name the commit."""
        packages = self._inventory.packages.items()
        return {name: one.label for name, one in packages if not (made_by_asv and one.url.startswith("file:"))}

    def _of_some_extras(self, revisions: Sequence[Declared]) -> list[str]:
        """The installed packages that only some revisions ask for, through an extra."""
        needs = [
            {name for ask in one.asks for name in self._inventory.extra_needs(ask.requirement)} for one in revisions
        ]
        return sorted((set.union(*needs) - set.intersection(*needs)) & self._inventory.packages.keys())

    def _imported(self) -> set[str]:
        return {
            name for one in {self.revision, *self.rivals, self._present} for name in imported_modules(self._top, one)
        }

    def _local(self, revision: Revision, path: str) -> tuple[str, str]:
        """A package in the repository: the name under which it is installed, and its content."""
        edited = {commit: [name for name in names if _overlap(name, path)] for commit, names in self._edited.items()}
        if not any(edited.values()):
            return "", ""
        address = f"file://{self._top / path}"
        name = next((name for name, one in self._inventory.packages.items() if unquote(one.url) == address), "")
        if not edited.get(revision.commit):
            return name, ""
        # A path within a submodule has no object here, but the submodule has its commit.
        holder = min(path, *edited[revision.commit], key=len)
        return name, ask_git(self._top, "rev-parse", f"{revision.commit}:{holder}")

    def _other_edits(self) -> list[str]:
        """What pip cannot give one side alone, such as a Python or a system package."""
        own, *rivals, _ = self._declared
        notes = []
        for rival in rivals:
            for file in sorted(own.others.keys() & rival.others.keys()):
                if lines := sorted(set(own.others[file]) ^ set(rival.others[file])):
                    notes.append(
                        f"Not measured: the change to the setup in {file}, which both sides share: "
                        f"{listed_names(lines)}. To compare two setups, use --base-env and --head-env."
                    )
        return notes


def _overlap(one: str, other: str) -> bool:
    return Path(one).is_relative_to(other) or Path(other).is_relative_to(one)


def differences(base: Packages, head: Packages) -> list[str]:
    """The names of the packages that the sides have in different versions, the more telling first."""
    names = base.versions.keys() | head.versions.keys() if base.versions and head.versions else set()
    differing = (name for name in names if base.versions.get(name) != head.versions.get(name))
    return sorted(differing, key=lambda name: (name not in TOOLCHAIN, name not in head.asked, name))


def describe_packages(base: Packages, head: Packages) -> list[str]:
    names, notes = differences(base, head), []
    if names:
        steps = [f"{name} {base.versions.get(name, 'none')} to {head.versions.get(name, 'none')}" for name in names]
        notes.append(f"Each side ran with its own packages. From base to head: {listed_names(steps)}.")
    if same := [f"{name} {head.versions[name]}" for name in head.asked if name not in names and name in head.versions]:
        notes.append(f"The change edits requirements, but both sides allow and ran with {listed_names(same)}.")
    return [*notes, *base.notes, *head.notes]
