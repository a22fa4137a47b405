"""`kernelwatch-accepted.toml`: slowdowns that are known and wanted. docs/history.md gives the format and its rules."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from kernelwatch.errors import KernelwatchError
from kernelwatch.git_command import ask_git
from kernelwatch.results.atomic import write_text
from kernelwatch.results.history import History
from kernelwatch.settings import parse_slowdown

VERSION = 1
NAME = "kernelwatch-accepted.toml"
_HEADER = f"# Known slowdowns, recorded by `kernelwatch accept`. Each excuses one change.\nversion = {VERSION}\n"
_HASH = re.compile(r"[0-9a-f]{7,64}")
_ESCAPED = re.compile(r'["\\\x00-\x1f\x7f]')


class Configured(Protocol):
    @property
    def config(self) -> Path: ...


@dataclass(frozen=True)
class Acceptance:
    """One benchmark of one entry."""

    benchmark: str
    up_to: float
    """The largest slowdown that is excused; 0.1 is 10%."""
    reason: str
    after: str
    """The last commit without the change."""
    commit: str = ""
    """The first commit with it. If empty, the change is the one that brings this entry into the repository."""
    landed: str = ""
    """The commit that did so, where git can tell. It is not stored."""

    @property
    def identity(self) -> tuple[str, str, str]:
        """An entry stays the same one when its reason or its limit is edited."""
        return self.benchmark, self.after, self.commit


def accepted_path(project: Configured) -> Path:
    return project.config.parent.resolve() / NAME


def read_accepted(project: Configured | None) -> list[Acceptance]:
    """The working tree's accepted changes; none without a project or a file. A broken file is an error."""
    if project is None:
        return []
    path = accepted_path(project)
    accepted = parse_accepted(_text_of(path), str(path))
    landings = _landings(path) if any(not one.commit for one in accepted) else {}
    return [replace(one, landed=landings.get(one.identity, "")) for one in accepted]


def parse_accepted(text: str, where: str) -> list[Acceptance]:
    """Of entries with one identity, the last holds."""
    try:
        document = tomllib.loads(text.removeprefix("\ufeff"))
        if not document:
            return []
        version, entries = document.get("version"), document.get("accepted", [])
        if type(version) is not int:
            raise ValueError(f"it must begin with `version = {VERSION}`")
        if version > VERSION:
            raise ValueError(f"it has format version {version}; upgrade kernelwatch to read it")
        if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
            raise ValueError("each entry must begin with [[accepted]]")
        found = [one for number, entry in enumerate(entries, 1) for one in _parse_entry(entry, number)]
    except (ValueError, RecursionError) as error:
        raise KernelwatchError(f"cannot use {where}: {error}") from error
    return list({one.identity: one for one in found}.values())


def record_accepted(path: Path, accepted: Sequence[Acceptance]) -> None:
    """Append entries, and leave the file's comments and layout as they are."""
    text = _text_of(path)
    if not parse_accepted(text, str(path)) and not tomllib.loads(text):
        text = _HEADER + text
    entries: dict[tuple[str, str, str], dict[str, float]] = {}
    for one in accepted:
        entries.setdefault((one.reason, one.after, one.commit), {})[one.benchmark] = one.up_to
    for (reason, after, commit), limits in entries.items():
        lines = ["", "[[accepted]]", f"reason = {_quoted(reason)}", f"after = {_quoted(after)}"]
        lines += [f"commit = {_quoted(commit)}"] * bool(commit)
        lines += [f'up_to.{_quoted(name)} = "{100 * limit:.10g}%"' for name, limit in sorted(limits.items())]
        text = text.rstrip("\n") + "\n" + "\n".join(lines) + "\n"
    parse_accepted(text, f"the new entries of {path}")
    write_text(path, text)


def place_acceptances(accepted: Sequence[Acceptance], history: History) -> Iterator[tuple[Acceptance, int, int]]:
    """Each acceptance that the history can place, with the first and the last place at which its change may show."""
    commits = history.commits["commit"].tolist()
    places = {commit: place for place, commit in enumerate(commits)}

    @cache
    def reached(commit: str) -> tuple[int, bool] | None:
        """The last place that is this commit or comes before it, and whether it is this commit."""
        if measured := [place for place, one in enumerate(commits) if one.startswith(commit)]:
            return measured[-1], True
        ancestors = ask_git(history.repo, "rev-list", commit, "--").split() if history.repo else []
        return (max(places.get(one, -1) for one in ancestors), False) if ancestors else None

    # A change that was accepted again, say after a rebase, is still one change.
    for (_, commit), one in {(one.benchmark, one.commit or one.landed): one for one in accepted}.items():
        if commit and (end := reached(commit)):
            # A commit that was not measured shows in the next one that was.
            last = end[0] + (not end[1])
            start = reached(one.after)
            yield one, min(start[0] + 1, last) if start else last, last


def _parse_entry(entry: Mapping[str, Any], number: int) -> list[Acceptance]:
    reason, after, commit, limits = entry.get("reason"), entry.get("after"), entry.get("commit", ""), entry.get("up_to")
    if not (isinstance(reason, str) and reason.strip()):
        raise ValueError(f"entry {number} needs a reason")
    for key, value in [("after", after), *[("commit", commit)] * ("commit" in entry)]:
        if not (isinstance(value, str) and _HASH.fullmatch(value)):
            raise ValueError(f"in entry {number}, {key} must be a commit's hash, not {value!r}")
    if not (isinstance(limits, dict) and limits) or any(isinstance(limit, dict) for limit in limits.values()):
        raise ValueError(f'entry {number} needs a line for each benchmark, such as up_to."suite.time_it" = "10%"')
    try:
        return [Acceptance(name, parse_slowdown(limit), reason, str(after), commit) for name, limit in limits.items()]
    except KernelwatchError as error:
        raise ValueError(f"in entry {number}, {error}") from error


def _landings(path: Path) -> dict[tuple[str, str, str], str]:
    """The commit along first parents that first held each entry, so a merge, squash or rebase makes no difference."""
    landings: dict[tuple[str, str, str], str] = {}
    for commit in ask_git(path.parent, "rev-list", "--first-parent", "HEAD", "--", path.name).split():
        with suppress(KernelwatchError):
            held = parse_accepted(ask_git(path.parent, "cat-file", "blob", f"{commit}:./{path.name}"), commit)
            landings |= {one.identity: commit for one in held}
    return landings


def _text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError as error:
        raise KernelwatchError(f"cannot use {path}: it is not in UTF-8") from error


def _quoted(text: str) -> str:
    """As a TOML string. Bytes that a shell passed on and that are no text become question marks."""
    text = text.encode(errors="replace").decode()
    return '"' + _ESCAPED.sub(lambda char: "\\" + (char[0] if char[0] in '"\\' else f"u{ord(char[0]):04x}"), text) + '"'
