"""What keeps a change from weakening its own gate: settings come from base, and edits to the gate are shown."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import json5

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.checkout import copy_suite, link_untracked, working_files
from kernelwatch.gate.git import Revision, changed_files, read_file, top_of
from kernelwatch.gate.source import SuiteSource
from kernelwatch.git_command import git
from kernelwatch.portable.origin import AUXILIARY
from kernelwatch.project import Project
from kernelwatch.settings import Settings, parse_settings

_MOST_NAMES = 10
_REGULAR_FILE = "100"
"""How such a file's mode starts in `git ls-tree`, which prints the mode, the type, the hash and the name."""


@dataclass(frozen=True)
class SuiteEdit:
    files: list[str]
    suite: Path | None
    """A copy of base's suite. None if base has no suite."""
    reaches_all: bool
    """Whether the edit goes beyond the suite's own Python files, so that any benchmark may depend on it."""

    @cached_property
    def source(self) -> SuiteSource:
        assert self.suite is not None
        return SuiteSource(self.suite)


def settings_in_force(
    project: Project, revisions: Mapping[str, Revision], check: bool
) -> tuple[Settings, Settings, list[str]]:
    """Base's settings, head's, and notes on them."""
    path, top = project.root / "pyproject.toml", top_of(project.repo)
    base, head = (read_file(path, revisions[side], top) for side in ("base", "head"))
    # Head's are checked now, as they will be the next run's base.
    if check and ("kernelwatch" in head or _is_toml(head)):
        parse_settings(head, f"the pyproject.toml of {revisions['head'].name}")
    on_head = Settings()
    with suppress(KernelwatchError):
        on_head = parse_settings(head, str(path), is_past=True)
    try:
        settings = parse_settings(base, "base's pyproject.toml", is_past=True)
    except KernelwatchError as error:
        return Settings(), on_head, [f"The default settings apply: {error}."]
    notes = [] if on_head == settings else ["The change edits [tool.kernelwatch]. Base's settings were used."]
    return settings, on_head, notes


def settings_on(project: Project, revision: Revision) -> Settings:
    """The defaults, if that revision's cannot be used."""
    text = read_file(project.root / "pyproject.toml", revision, top_of(project.repo))
    with suppress(KernelwatchError):
        return parse_settings(text, revision.name, is_past=True)
    return Settings()


def project_on(project: Project, revision: Revision) -> Project | None:
    """The project as that revision's `asv.conf.json` describes it. None if it has no usable one."""
    if not project.config.resolve().is_relative_to(top_of(project.repo)):
        return None
    text = read_file(project.config.resolve(), revision, top_of(project.repo))
    with suppress(KernelwatchError, ValueError, TypeError, AttributeError):
        return Project.from_settings(json5.loads(text), project.config)
    return None


def projects_by_side(project: Project, revisions: Mapping[str, Revision]) -> dict[str, Project]:
    """The working tree's configuration, with each side's own folders and commands where the change edits those."""
    own = {}
    for side, revision in revisions.items():
        is_edited = revision.commit and edited_files(project, revision, project.config.resolve())
        own[side] = (project_on(project, revision) if is_edited else None) or project
    found = dict.fromkeys(own, project)
    if own["base"].build != own["head"].build:
        found = {side: replace(project, build=own[side].build) for side in own}
    # The working tree's come first, as they may be what tells where an old commit's code lies.
    folders = {side: tuple(dict.fromkeys([*project.source_dirs, *own[side].source_dirs])) for side in own}
    return {side: replace(found[side], source_dirs=folders[side]) for side in own}


def suite_edit(
    project: Project, source: SuiteSource, on_base: Project | None, base: Revision, scratch: Path
) -> SuiteEdit | None:
    """How the working tree's suite, `source`, differs from base's. None if it does not."""
    top, before = top_of(project.repo), on_base or project
    if not project.benchmark_dir.is_relative_to(top):
        return None
    before = before if before.benchmark_dir.is_relative_to(top) else project
    files = edited_files(project, base, project.benchmark_dir)
    if before.benchmark_dir != project.benchmark_dir:
        files.append(before.benchmark_dir.relative_to(top).as_posix())
    inputs = _edited_inputs(project, source, base)
    if not files and not inputs:
        return None
    suite = copy_suite(before, str(base.commit), scratch)
    if suite:
        link_untracked(top, scratch, project.benchmark_dir)
    return SuiteEdit(files + inputs, suite, reaches_all=bool(inputs) or not all(one.endswith(".py") for one in files))


def _edited_inputs(project: Project, source: SuiteSource, base: Revision) -> list[str]:
    """Edited files outside the suite's folder that the suite may read, other than the code under test."""
    top, suite = top_of(project.repo), project.benchmark_dir
    if project.url or not (changed := changed_files(top, str(base.commit), None)):
        return []
    linked = {path.resolve() for path in suite.rglob("*") if path.is_symlink()}

    def is_input(name: str) -> bool:
        if any((top / name).is_relative_to(target) for target in linked):
            return True
        is_code = name.endswith(".py") and not set(Path(name).parts) & set(AUXILIARY)
        return not is_code and not (top / name).is_relative_to(suite) and source.may_read(name)

    return list(filter(is_input, changed))


def edited_files(project: Project, revision: Revision, path: Path) -> list[str]:
    """The files at or under `path` in which the working tree differs from a commit."""
    top = top_of(project.repo)
    if project.url or not path.is_relative_to(top):
        return []
    folder = path.relative_to(top).as_posix()
    listing = git(top, "ls-tree", "-r", "-z", str(revision.commit), "--", folder)
    entries = (entry.split("\t", 1) for entry in listing.split("\0") if entry)
    before = {name: fields.split()[2] for fields, name in entries if fields.startswith(_REGULAR_FILE)}
    names = [name for name in working_files(top, [folder]) if _is_source(top / name)]
    # `git diff` would miss untracked files, and refresh the index.
    hashes = git(top, "hash-object", "--", *names).split() if names else []
    now = dict(zip(names, hashes, strict=True))
    return sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))


def describe_edits(suite: list[str], config: list[str]) -> list[str]:
    """Of the files that were edited."""
    notes = []
    if suite:
        where = listed_names(suite)
        notes.append(f"The suite differs from base's, in {where}. What the edit reaches ran from base's suite too.")
    if config:
        notes.append(
            f"The change edits {config[0]}. Each side was built as its own says, and run as the working tree's."
        )
    return notes


def listed_names(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _is_toml(text: str) -> bool:
    """A pyproject.toml that is broken, and does not mention kernelwatch, is left for the build to refuse."""
    with suppress(tomllib.TOMLDecodeError):
        return bool(tomllib.loads(text))
    return False


def _is_source(path: Path) -> bool:
    return not path.is_symlink() and "__pycache__" not in path.parts
