"""A quick look at whether revisions may ask for different packages. Most changes end here."""

import re
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.gate.git import Revision
from kernelwatch.git_command import git

SETUP_ACTION = ".github/actions/kernelwatch/action.yml"
_DECLARES = re.compile(
    r"(.*/)?((?!CMakeLists)[^/]+\.(txt|in|lock|ya?ml)|(pyproject|pixi|pylock[^/]*)\.toml|setup\.(py|cfg)|asv\.conf[^/]*)"
)


def edited_names(top: Path, revision: Revision, present: Revision) -> list[str]:
    """The tracked files in which a revision may differ from the present one."""
    if revision.commit in (None, present.commit):
        return []
    command, other = (["diff-tree", "-r"], [present.commit]) if present.commit else (["diff-index"], [])
    return git(top, *command, "-z", "--name-only", str(revision.commit), *other, "--").split("\0")[:-1]


def may_decide_packages(top: Path, names: Sequence[str]) -> bool:
    """Whether one of these files may declare packages, or be part of one that is installed from the repository."""
    if any(map(_DECLARES.fullmatch, names)):
        return True
    installing = filter(Path.is_file, [top / SETUP_ACTION, *top.glob("requirements*.txt")] if names else [])
    words = {word for path in installing for word in re.split(r"['\"/\[\s]", path.read_text(errors="replace"))}
    return any(name.partition("/")[0].partition(" ")[0] in words for name in names)
