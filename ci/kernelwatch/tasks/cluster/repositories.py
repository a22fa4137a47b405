"""A git repository and its submodules as data: the whole line of commits, but the files of only a few.

Its configuration and hooks stay behind, as they may hold credentials.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from kernelwatch.command import lies_within
from kernelwatch.gate import submodules
from kernelwatch.gate.repository import NotFetched, Repository
from kernelwatch.git_command import git
from kernelwatch.tasks.cluster.large_files import large_files


@dataclass(frozen=True)
class Checkout:
    head: str
    index: str
    unedited: Sequence[str]
    """A node could not tell, without the user's filters and line endings."""
    ignored: Sequence[str]
    """Nor does it have the user's own rules for that."""


@dataclass(frozen=True)
class Packed:
    git_folder: Path
    checkout: Checkout | None
    object_format: str
    refs: Sequence[str]
    """As `git update-ref --stdin` takes them."""
    commits: Sequence[str]
    """Those whose files it has."""
    shallow: bytes
    pack: bytes
    large_files: Mapping[str, bytes]
    """By their path in the git folder."""

    @property
    def identity(self) -> tuple[object, ...]:
        """git does not always make the same pack of the same objects."""
        return self.git_folder, self.checkout, self.refs, self.commits, self.shallow, *self.large_files


def pack_repositories(top: Path, wanted: Sequence[str], ignored: Sequence[Path]) -> list[Packed]:
    """The repository comes first. What cannot be had is left out, for the task that needs it to report."""
    return list(_pack(Repository.at(top), top / ".git", wanted, [str(path.relative_to(top)) for path in ignored]))


def _pack(source: Repository, git_folder: Path, wanted: Sequence[str], ignored: Sequence[str] = ()) -> Iterator[Packed]:
    checkout = _checkout(source, ignored) if source.is_checked_out else None
    asked = _lines(f"{name}^{{commit}}" for name in (*wanted, *([checkout.head] if checkout else [])))
    found = source.git("cat-file", "--batch-check=%(objectname)", stdin=asked).splitlines()
    commits = sorted({line for line in found if " " not in line})
    listing = "for-each-ref", "--format=update %(refname) %(objectname)", "refs/heads", "refs/tags"
    refs = source.git(*listing).splitlines() if checkout else []

    tips = _lines([*commits, *(line.split()[2] for line in refs)])
    history = source.git("rev-list", "--objects", "--filter=tree:0", "--stdin", stdin=tips)
    # With their paths, by which git finds what to compress against what.
    contents = source.git("rev-list", "--objects", "--no-walk", "--stdin", stdin=_lines(commits)).split("\n")
    with TemporaryDirectory() as scratch:
        name = source.git("pack-objects", "--quiet", f"{scratch}/sent", stdin=_lines([history, *contents]))
        pack = Path(scratch, f"sent-{name}.pack").read_bytes()
    shallow = source.git_folders()[-1] / "shallow"
    ends = shallow.read_bytes() if shallow.exists() else b""
    object_format = source.git("rev-parse", "--show-object-format")
    yield Packed(git_folder, checkout, object_format, refs, commits, ends, pack, large_files(source, commits, contents))

    has_submodules = any(line.endswith(" .gitmodules") for line in contents)
    for (inner, name), pinned in _submodule_commits(source, commits if has_submodules else []).items():
        # Where `gate/submodules.py` looks for them.
        yield from _pack(
            inner, inner.folder / ".git" if inner.is_checked_out else git_folder / "modules" / name, pinned
        )


def _checkout(source: Repository, ignored: Sequence[str]) -> Checkout:
    index = source.git("ls-files", "-z", "--stage")
    entries = (entry.split("\t", 1) for entry in index.split("\0") if entry)
    files = {name for fields, name in entries if not fields.startswith(submodules.MODE)}
    edited = source.git("diff-files", "-z", "--name-only").split("\0")
    return Checkout(source.git("rev-parse", "HEAD"), index, sorted(files - set(edited)), ignored)


def _submodule_commits(source: Repository, commits: Sequence[str]) -> dict[tuple[Repository, str], list[str]]:
    """By a repository that has them, and the submodule's name. What none has is fetched, here and not on the nodes."""
    found: dict[tuple[Repository, str], list[str]] = {}
    for submodule in _submodules(source, commits):
        inner = submodule.find()
        with suppress(NotFetched):
            inner = inner or (None if submodule.is_turned_off else submodule.fetch())
        if inner:
            found.setdefault((inner, "" if inner.is_checked_out else submodule.name), []).append(submodule.commit)
    # One that is checked out has working files, whichever commit it is at.
    entries = source.git("ls-files", "-z", "--stage").split("\0") if source.is_checked_out else []
    for path in (source.folder / entry.split("\t", 1)[1] for entry in entries if entry.startswith(submodules.MODE)):
        if (path / ".git").exists():
            found.setdefault((Repository.at(path), ""), [])
    return found


def _submodules(source: Repository, commits: Sequence[str]) -> Iterator[submodules.Submodule]:
    """Each once for every commit at which it is pinned."""
    seen: set[tuple[str, str]] = set()
    for commit in commits:
        entries = (
            entry.split("\t", 1) for entry in source.git("ls-tree", "-r", "-d", "-z", commit).split("\0") if entry
        )
        pinned = {(path, fields.split()[2]) for fields, path in entries if fields.startswith(submodules.MODE)}
        if new := dict(sorted(pinned - seen)):
            seen |= pinned
            with TemporaryDirectory() as tree:
                declared = source.ask("cat-file", "blob", f"{commit}:.gitmodules")
                Path(tree, ".gitmodules").write_bytes(_lines([declared]))
                # git refuses such a name too, as it would lead out of the git folder.
                yield from (one for one in submodules.submodules_of(source, new, Path(tree)) if lies_within(one.name))


def unpack_repository(packed: Packed, git_folder: Path) -> None:
    """Its working files are not written. Several may share a git folder."""
    checkout, folder = packed.checkout, git_folder.parent if packed.checkout else git_folder
    folder.mkdir(parents=True, exist_ok=True)
    bare = [] if checkout else ["--bare"]
    git(folder, "init", "--quiet", "--template=", f"--object-format={packed.object_format}", *bare)
    target = Repository(folder, is_checked_out=bool(checkout))
    for name, content in packed.large_files.items():
        (git_folder / name).parent.mkdir(parents=True, exist_ok=True)
        (git_folder / name).write_bytes(content)
    if packed.shallow:
        with (git_folder / "shallow").open("ab") as shallow:
            shallow.write(packed.shallow)
    target.git("index-pack", "--stdin", stdin=packed.pack)
    if checkout:
        target.git("update-ref", "--no-deref", "HEAD", checkout.head)
        target.git("update-ref", "--stdin", stdin=_lines(packed.refs))
        target.git("update-index", "-z", "--index-info", stdin=os.fsencode(checkout.index))
        target.git("update-index", "--assume-unchanged", "-z", "--stdin", stdin=_lines(checkout.unedited, end="\0"))
        (git_folder / "info").mkdir(exist_ok=True)
        rules = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", f"/{name}") for name in checkout.ignored)
        (git_folder / "info/exclude").write_bytes(_lines(rules))


def _lines(lines: Iterable[str], end: str = "\n") -> bytes:
    return os.fsencode("".join(line + end for line in lines))
