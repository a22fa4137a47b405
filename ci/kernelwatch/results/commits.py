"""The order of the measured commits: git's where a repository holds them, else that of their dates."""

import heapq
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from kernelwatch.git_command import ask_git

_HASH = re.compile(r"[0-9a-fA-F]{7,64}")


class Commit(NamedTuple):
    commit: str
    date: int | None
    """In milliseconds since 1970."""
    subject: str
    hash: str
    """In full, as git has it. Empty, like `subject`, if git lacks the commit."""


def order_commits(dates: Mapping[str, int | None], repos: Iterable[Path]) -> tuple[list[Commit], Path | None]:
    """The commits oldest first, and the repository that holds the most of them. The others are merged in by date."""
    best: Path | None = None
    held: list[Commit] = []
    for repo in dict.fromkeys(repos):
        found = _in_git_order(repo, dates) if len(held) < len(dates) else []
        if len(found) > len(held):
            best, held = repo, found
    lacking = dates.keys() - {one.commit for one in held}
    others = sorted((Commit(commit, dates[commit], "", "") for commit in lacking), key=_by_date)
    return list(heapq.merge(held, others, key=_by_date)), best


def _by_date(one: Commit) -> tuple[bool, int, str]:
    return one.date is None, one.date or 0, one.commit


def _in_git_order(repo: Path, dates: Mapping[str, int | None]) -> list[Commit]:
    hashes = {commit.lower(): commit for commit in sorted(dates) if _HASH.fullmatch(commit)}
    walk = ["rev-list", "--ignore-missing", "--date-order", "--reverse", "--encoding=UTF-8", "--format=%H %at %s"]
    listed = ask_git(repo, *walk, "--stdin", stdin="".join(f"{commit}\n" for commit in hashes).encode(), offline=True)
    # Results may name commits by short hashes.
    lengths = sorted(set(map(len, hashes)))
    held = []
    # A line "commit HASH" comes before each formatted one.
    for line in listed.split("\n")[1::2]:
        for length in lengths:
            if commit := hashes.pop(line[:length], None):
                full_hash, seconds, subject = line.split(" ", 2)
                held.append(Commit(commit, dates[commit] or int(seconds or 0) * 1000, subject, full_hash))
    return held
