"""Where any commit, measured or not, lies among a history's measured commits."""

import re
from collections.abc import Iterable

from kernelwatch.git_command import ask_git
from kernelwatch.results.history import History

_HASH = re.compile(r"[0-9a-f]{4,64}")


class Places:
    """A place is an index into the history's commits. Commits are given by their hash, which may be short."""

    def __init__(self, history: History) -> None:
        self._repo = history.repo
        commits = history.commits["commit"].str.lower()
        self._places = {commit: place for place, commit in enumerate(commits) if _HASH.fullmatch(commit)}
        self._lengths = set(map(len, self._places))
        self._first_with: dict[str, int | None] = {}
        self._last_in: dict[str, int | None] = {}

    def measured(self, commit: str) -> list[int]:
        """Several only if the hash is too short to tell them apart."""
        return self._of([commit]) or [place for one, place in self._places.items() if one.startswith(commit)]

    def first_with(self, commit: str) -> int | None:
        """The first place at which the commit's effect can show. None if it is newer, or on another branch."""
        if commit not in self._first_with:
            found = self.measured(commit)
            if not found:
                found = self._listed(["--ancestry-path", "--ignore-missing"], [f"^{commit}", *self._places])
            self._first_with[commit] = min(found, default=None)
        return self._first_with[commit]

    def last_in(self, commit: str) -> int | None:
        """The place of this commit, or else of its last measured ancestor."""
        if commit not in self._last_in:
            self._last_in[commit] = max(self.measured(commit) or self._listed([], [commit]), default=None)
        return self._last_in[commit]

    def _listed(self, options: list[str], revisions: list[str]) -> list[int]:
        if self._repo is None:
            return []
        stdin = "".join(f"{revision}\n" for revision in revisions).encode()
        return self._of(ask_git(self._repo, "rev-list", *options, "--stdin", stdin=stdin, offline=True).split())

    def _of(self, commits: Iterable[str]) -> list[int]:
        # Results may name commits by short hashes.
        prefixes = {commit[:length] for commit in commits for length in self._lengths}
        return [self._places[prefix] for prefix in prefixes if prefix in self._places]
