"""Which benchmarks a change can affect, by the files that it touches. A file that no rule covers affects them all."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from kernelwatch.gate.edits import settings_on
from kernelwatch.gate.git import Revision, top_of
from kernelwatch.git_command import git
from kernelwatch.project import Project
from kernelwatch.results.accepted import NAME as ACCEPTED

_GATES_OWN = re.compile(
    rf"(.*/)?(pyproject\.toml|asv\.conf\.jsonc?|{re.escape(ACCEPTED)})"
    r"|\.gitmodules|\.github/(actions/kernelwatch/|workflows/kernelwatch-).*",
    re.DOTALL,
)
"""Files that say how everything is built and judged, which no setting may exempt."""
_PROSE = re.compile(
    r"([^/]+|(.*/)?README)\.(md|rst)"
    r"|(docs?|\.github)/.*\.(md|rst|png|jpe?g|gif|svg)"
    r"|(LICEN[CS]E|COPYING|NOTICE|AUTHORS)(\.txt)?|CITATION\.cff|(\.github/|docs/)?CODEOWNERS"
)
_ABSENT, _PLAIN_FILE = "000000", "100644"


class Scope(NamedTuple):
    is_everything: bool
    patterns: tuple[str, ...] = ()
    """Unless it is everything, those of the benchmarks to time."""

    @property
    def is_empty(self) -> bool:
        return not (self.is_everything or self.patterns)


class _Change(NamedTuple):
    path: str
    old_mode: str
    new_mode: str


def scope_of(project: Project, base: str, head: str) -> Scope:
    """By base's settings. Git matches the globs, and a file selects the benchmarks of every glob that it matches."""
    selected: dict[str, list[str]] = defaultdict(list)
    for glob, patterns in settings_on(project, Revision(base[:8], base)).paths.items():
        for change in _changes(project.root, base, head, f":(glob){glob}"):
            selected[change.path] += patterns
    for change in _changes(top_of(project.repo), base, head):
        if _GATES_OWN.fullmatch(change.path) or not (change.path in selected or _is_prose(project, change)):
            return Scope(is_everything=True)
    return Scope(False, tuple(sorted({pattern for patterns in selected.values() for pattern in patterns})))


def _is_prose(project: Project, change: _Change) -> bool:
    """Text in a package or beside the benchmarks may be their data, and packaging fails without its README."""
    path = PurePosixPath(change.path)
    is_plain = {change.old_mode, change.new_mode} <= {_ABSENT, _PLAIN_FILE}
    may_break_a_build = change.new_mode == _ABSENT and path.parts[0] not in ("doc", "docs", ".github")
    is_in_suite = (top_of(project.repo) / path).is_relative_to(project.benchmark_dir)
    return bool(_PROSE.fullmatch(change.path)) and is_plain and not (may_break_a_build or is_in_suite)


def _changes(folder: Path, base: str, head: str, *pathspecs: str) -> list[_Change]:
    """With paths from the top of the repository. A renamed file counts under both its names."""
    command = "diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", base, head, "--", *pathspecs
    fields = git(folder, *command, variables={"GIT_LITERAL_PATHSPECS": "0"}).split("\0")[:-1]
    return [_Change(path, *modes[1:].split()[:2]) for modes, path in zip(fields[::2], fields[1::2], strict=True)]
