"""What keeps a change from weakening its own gate: settings come from base, and edits to the gate are shown."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import json5

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.checkout import copy_suite, working_files
from kernelwatch.gate.git import Revision, read_file, top_of
from kernelwatch.gate.source import SuiteSource
from kernelwatch.git_command import git
from kernelwatch.project import Project
from kernelwatch.settings import Settings, parse_settings

_MOST_NAMES = 10


@dataclass(frozen=True)
class SuiteEdit:
    files: list[str]
    suite: Path | None
    """A copy of base's; None if it had none."""

    @cached_property
    def source(self) -> SuiteSource:
        assert self.suite is not None
        return SuiteSource(self.suite)


def settings_in_force(project: Project, revisions: Mapping[str, Revision], check: bool) -> tuple[Settings, list[str]]:
    """Base's settings, and notes on them."""
    path, top = project.root / "pyproject.toml", top_of(project.repo)
    base, head = (read_file(path, revisions[side], top) for side in ("base", "head"))
    # Head's are checked now, as they will be the next run's base.
    if check and ("kernelwatch" in head or _is_toml(head)):
        parse_settings(head, f"the pyproject.toml of {revisions['head'].name}")
    try:
        settings = parse_settings(base, "base's pyproject.toml", is_past=True)
    except KernelwatchError as error:
        return Settings(), [f"The default settings apply: {error}."]
    with suppress(KernelwatchError):
        if parse_settings(head, str(path)) != settings:
            return settings, ["The change edits [tool.kernelwatch]. Base's settings were used."]
    return settings, []


def project_on(project: Project, revision: Revision) -> Project | None:
    """As a revision configures it; None if it does not."""
    text = read_file(project.config.resolve(), revision, top_of(project.repo))
    with suppress(KernelwatchError, ValueError, TypeError, AttributeError):
        return Project.from_settings(json5.loads(text.removeprefix("\ufeff")), project.config)
    return None


def suite_edit(project: Project, on_base: Project | None, base: Revision, scratch: Path) -> SuiteEdit | None:
    """None if the working tree has base's suite."""
    top, before = top_of(project.repo), on_base or project
    if not project.benchmark_dir.is_relative_to(top):
        return None
    before = before if before.benchmark_dir.is_relative_to(top) else project
    files = edited_files(project, base, project.benchmark_dir)
    if before.benchmark_dir != project.benchmark_dir:
        files.append(before.benchmark_dir.relative_to(top).as_posix())
    return SuiteEdit(files, copy_suite(before, str(base.commit), scratch)) if files else None


def edited_files(project: Project, revision: Revision, path: Path) -> list[str]:
    """The files at or under `path` in which the working tree differs from a commit."""
    top = top_of(project.repo)
    if project.url or not path.is_relative_to(top):
        return []
    folder = path.relative_to(top).as_posix()
    listing = git(top, "ls-tree", "-r", "-z", str(revision.commit), "--", folder)
    entries = (entry.split("\t", 1) for entry in listing.split("\0") if entry)
    before = {name: stage.split()[2] for stage, name in entries if stage.startswith("100")}
    names = [name for name in working_files(top, [folder]) if _is_source(top / name)]
    # `git diff` would miss untracked files, and refresh the index.
    hashes = git(top, "hash-object", "--", *names).split() if names else []
    now = dict(zip(names, hashes, strict=True))
    return sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))


def describe_edits(suite: list[str], config: list[str]) -> list[str]:
    """Of the files that were edited."""
    notes = []
    if suite:
        more = f" and {len(suite) - _MOST_NAMES} more" if len(suite) > _MOST_NAMES else ""
        where = ", ".join(suite[:_MOST_NAMES]) + more
        notes.append(f"The suite differs from base's, in {where}. What the edit reaches ran from base's suite too.")
    if config:
        notes.append(f"The change edits {config[0]}. Both sides were built and run as the working tree's says.")
    return notes


def _is_toml(text: str) -> bool:
    """A file that is none, and says nothing of kernelwatch, is for the build to refuse."""
    with suppress(tomllib.TOMLDecodeError):
        return bool(tomllib.loads(text))
    return False


def _is_source(path: Path) -> bool:
    return not path.is_symlink() and "__pycache__" not in path.parts
