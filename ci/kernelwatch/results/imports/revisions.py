"""Finds the commit of an imported run, and its date."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from kernelwatch.errors import KernelwatchError
from kernelwatch.git_command import ask_git

_HASH = re.compile(r"[0-9a-f]{7,64}", re.IGNORECASE)
_HASH_IN_TEXT = re.compile(r"(?<![0-9a-z])g?([0-9a-f]{7,64})(?![0-9a-z])", re.IGNORECASE)
_DESCRIBED = re.compile(r".+-[0-9]+-g([0-9a-f]{7,64})")
_DIRTY = re.compile(r"(?i)(?<![a-z])(dirty|uncommitt?ed)(?![a-z])")
_MANGLED = re.compile(r"[0-9][.,]?[0-9]*E\+[0-9]+")
_YEAR_FIRST = re.compile(r"([0-9]{4})[/.]([0-9]{2})[/.]([0-9]{2})[- ]?")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEARS = range(1970, 2262)


class Commit(NamedTuple):
    name: str
    """The full hash, if git knows it."""
    date: int | None
    """Git's, in milliseconds since 1970."""


class Revisions:
    def __init__(self, repo: Path) -> None:
        self._repo = repo
        self._known: dict[str, Commit | None] = {}
        self._branches = {"HEAD", *ask_git(repo, "for-each-ref", "--format=%(refname:short)", "refs/heads").split()}

    def look_up(self, labels: Iterable[str]) -> None:
        """Asks git about many at once, which spares the other methods a call for each."""
        wanted = sorted({one for label in labels if (one := _revision(label)).isprintable()} - self._known.keys())
        if not wanted:
            return
        stdin = "".join(f"{one}^{{commit}}\n" for one in wanted).encode()
        answers = ask_git(self._repo, "cat-file", "--batch-check", stdin=stdin, offline=True).splitlines()
        found = {
            one: line.split()[0] for one, line in zip(wanted, answers, strict=False) if line.split()[1] == "commit"
        }
        stdin = "".join(f"{one}\n" for one in found.values()).encode()
        listed = ask_git(self._repo, "rev-list", "--no-walk", "--timestamp", "--format=%at", "--stdin", stdin=stdin)
        lines = listed.splitlines()
        dates = {title.split()[-1]: int(at or 0) * 1000 for title, at in zip(lines[::2], lines[1::2], strict=True)}
        self._known |= {one: Commit(found[one], dates.get(found[one])) if one in found else None for one in wanted}

    def given(self, text: str) -> Commit:
        """That of `--commit`, which may be any revision."""
        full = ask_git(self._repo, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{text}^{{commit}}")
        if not (full or _HASH.fullmatch(text)):
            raise KernelwatchError(f"--commit {text!r} is no hash, and git does not know it in {self._repo}")
        return self.named(full or text)

    def named(self, label: str) -> Commit:
        """What a file calls its commit: a hash, a tag, or any other name that lasts."""
        if known := self._in_git(label):
            return known
        if label in self._branches:
            raise KernelwatchError(f"its commit {label!r} is a branch, which does not say what was measured")
        if _MANGLED.fullmatch(label):
            raise KernelwatchError(f"its commit {label!r} is a hash that a spreadsheet took for a number")
        revision = _revision(label)
        return Commit(revision if _HASH.fullmatch(revision) else _DIRTY.sub("", label).rstrip("-+_. "), None)

    def in_path(self, path: Path) -> tuple[Commit, str] | None:
        """The commit in the file's name or else its nearest folder's, with that name. Git must know it."""
        path = path.absolute()
        around = (self._repo, *self._repo.parents)
        for part in (path, *(folder for folder in path.parents if folder not in around)):
            commits = {commit for match in _HASH_IN_TEXT.finditer(part.name) if (commit := self._in_git(match[1]))}
            if len(commits) > 1:
                raise KernelwatchError(f"{part.name} names several commits; choose one with --commit")
            if commits:
                return commits.pop(), part.name
        return None

    def without_hashes(self, name: str) -> str:
        return _HASH_IN_TEXT.sub(lambda match: "" if self._in_git(match[1]) else match[0], name)

    def file_hash(self, commit: Commit, file: str) -> str:
        """Empty if git does not know the file at that commit."""
        path = f"{commit.name}:./{file}"
        is_known = commit.date is not None and file and file.isprintable()
        return ask_git(self._repo, "rev-parse", "--verify", "--quiet", path, offline=True).strip() if is_known else ""

    def _in_git(self, label: str) -> Commit | None:
        self.look_up([label])
        return self._known.get(_revision(label))


def hashes_in(path: Path) -> list[str]:
    return _HASH_IN_TEXT.findall(str(path.absolute()))


def is_dirty(label: str) -> bool:
    return bool(_DIRTY.search(label))


def parse_date(text: str) -> int:
    """ISO 8601, in UTC unless it says otherwise; or seconds or milliseconds since 1970."""
    try:
        if re.fullmatch(r"[0-9]{9,10}(\.[0-9]*)?|[0-9]{12,13}", text):
            date = _EPOCH + timedelta(seconds=float(text) / (1000 if float(text) > 1e11 else 1))
        else:
            date = datetime.fromisoformat(_YEAR_FIRST.sub(r"\1-\2-\3 ", text, count=1).removesuffix("UTC").strip())
        if date.year not in _YEARS:
            raise ValueError
    except ValueError as error:
        raise KernelwatchError(
            f"the date {text!r:.60} must be written as 2025-01-31, with or without a time"
        ) from error
    return (date.replace(tzinfo=date.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)


def _revision(label: str) -> str:
    """For git. Of names, only a tag's stays with its commit."""
    label = _DIRTY.sub("", label).rstrip("-+_. ")
    if described := _DESCRIBED.fullmatch(label):
        return described[1]
    if _HASH.fullmatch(label):
        return label.lower()
    return f"refs/tags/{label}" if re.fullmatch(r"[\w.+/-]+", label) else "refs/tags/"
