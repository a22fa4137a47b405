"""A git repository and its submodules as data: the whole line of commits, but the files of only a few.

Its configuration and hooks stay behind, as they may hold credentials.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from kernelwatch.git_command import ask_git, git

_SUBMODULE = "160000"
_LFS_OBJECT = re.compile(r"^oid sha256:([0-9a-f]{64})$", re.MULTILINE)
_LONGEST_POINTER = 1024


@dataclass(frozen=True)
class Repository:
    top: Path
    object_format: str
    head: str
    refs: str
    """As `git update-ref --stdin` takes them."""
    index: str
    commits: Sequence[str]
    """Those whose files it has."""
    pack: bytes
    extras: Mapping[str, bytes]
    """Other files in `.git`."""

    @property
    def identity(self) -> tuple[object, ...]:
        """git does not always make the same pack of the same objects."""
        return self.top, self.head, self.refs, self.index, self.commits, *self.extras, self.extras["info/exclude"]


def pack_repositories(top: Path, wanted: Sequence[str], ignored: Sequence[Path] = ()) -> Iterator[Repository]:
    """With the files of `wanted` and of HEAD. What it lacks is left out, for the task that needs it to report."""
    commits = _commits(top, [*wanted, "HEAD"])
    refs = git(top, "for-each-ref", "--format=create %(refname) %(objectname)", "refs/heads", "refs/tags")
    tips = [line.split()[2] for line in refs.splitlines()]
    history = git(top, "rev-list", "--objects", "--filter=tree:0", "--stdin", stdin=_lines([*commits, *tips]))
    # With their paths, by which git finds what to compress against what.
    contents = git(top, "rev-list", "--objects", "--no-walk", "--stdin", stdin=_lines(commits)).split("\n")
    with TemporaryDirectory() as scratch:
        name = git(top, "pack-objects", "--quiet", f"{scratch}/sent", stdin=_lines([history, *contents]))
        pack = Path(scratch, f"sent-{name}.pack").read_bytes()

    # The user's own rules for what to ignore do not travel.
    rules = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", f"/{path.relative_to(top)}") for path in ignored)
    extras = {"info/exclude": _lines(rules), **_lfs_objects(top, contents)}
    if (shallow := top / git(top, "rev-parse", "--git-path", "shallow")).exists():
        extras["shallow"] = shallow.read_bytes()
    object_format, head = git(top, "rev-parse", "--show-object-format", "HEAD").split()
    index = git(top, "ls-files", "-z", "--stage")
    yield Repository(top, object_format, head, refs, index, commits, pack, extras)

    for path in _submodules(index):
        if (top / path / ".git").exists():
            yield from pack_repositories(top / path, _pinned(top, commits, path))


def unpack_repository(repository: Repository, top: Path) -> None:
    """Its working files are not written."""
    top.mkdir(parents=True, exist_ok=True)
    git(top, "init", "--quiet", "--template=", f"--object-format={repository.object_format}")
    for name, content in repository.extras.items():
        (top / ".git" / name).parent.mkdir(parents=True, exist_ok=True)
        (top / ".git" / name).write_bytes(content)
    git(top, "index-pack", "--stdin", stdin=repository.pack)
    git(top, "update-ref", "--no-deref", "HEAD", repository.head)
    git(top, "update-ref", "--stdin", stdin=_lines(repository.refs.splitlines()))
    git(top, "update-index", "-z", "--index-info", stdin=os.fsencode(repository.index))


def _commits(top: Path, names: Iterable[str]) -> list[str]:
    asked = _lines(f"{name}^{{commit}}" for name in names)
    found = ask_git(top, "cat-file", "--batch-check=%(objectname)", stdin=asked, offline=True)
    return sorted({line for line in found.splitlines() if " " not in line})


def _submodules(index: str) -> list[str]:
    return sorted({entry.split("\t", 1)[1] for entry in index.split("\0") if entry.startswith(_SUBMODULE)})


def _pinned(top: Path, commits: Iterable[str], path: str) -> list[str]:
    entries = (git(top, "ls-tree", commit, "--", path).split() for commit in commits)
    return [entry[2] for entry in entries if entry[:1] == [_SUBMODULE]]


def _lfs_objects(top: Path, objects: Iterable[str]) -> dict[str, bytes]:
    """Those that the pointers among `objects` stand for, as far as they have been fetched."""
    folder = top / git(top, "rev-parse", "--git-common-dir")
    if not (folder / "lfs").is_dir():
        return {}
    names = _lines(line.partition(" ")[0] for line in objects)
    sizes = map(str.split, git(top, "cat-file", "--batch-check", stdin=names).splitlines())
    small = (name for name, kind, size in sizes if kind == "blob" and int(size) <= _LONGEST_POINTER)
    pointed = sorted(set(_LFS_OBJECT.findall(git(top, "cat-file", "--batch", stdin=_lines(small)))))
    paths = (f"lfs/objects/{one[:2]}/{one[2:4]}/{one}" for one in pointed)
    return {path: (folder / path).read_bytes() for path in paths if (folder / path).is_file()}


def _lines(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))
