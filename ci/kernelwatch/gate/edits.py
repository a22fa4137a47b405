"""What keeps a change from weakening its own gate: settings come from base, and edits to the gate are shown."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.checkout import working_files
from kernelwatch.gate.git import Revision, read_file, top_of
from kernelwatch.git_command import git
from kernelwatch.project import Project
from kernelwatch.settings import Settings, parse_settings

_MOST_NAMES = 10


def settings_in_force(project: Project, revisions: Mapping[str, Revision], check: bool) -> tuple[Settings, list[str]]:
    """Base's settings, and notes on them."""
    path, top = project.root / "pyproject.toml", top_of(project.repo)
    base, head = (read_file(path, revisions[side], top) for side in ("base", "head"))
    # Head's are checked now, as they will be the next run's base. A file that is no TOML at all is for its build.
    with suppress(tomllib.TOMLDecodeError):
        if check and tomllib.loads(head):
            parse_settings(head, f"the pyproject.toml of {revisions['head'].name}")
    try:
        settings = parse_settings(base, "base's pyproject.toml")
    except KernelwatchError as error:
        return Settings(), [f"The default settings apply: {error}."]
    with suppress(KernelwatchError):
        if parse_settings(head, str(path)) != settings:
            return settings, ["The change edits [tool.kernelwatch]. Base's settings were used."]
    return settings, []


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


def describe_edits(what: str, names: list[str]) -> list[str]:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    shown = ", ".join(names[:_MOST_NAMES]) + more
    return [f"The {what} differs from base's, in {shown}. Both sides ran the working tree's."] if names else []


def _is_source(path: Path) -> bool:
    return not path.is_symlink() and "__pycache__" not in path.parts
