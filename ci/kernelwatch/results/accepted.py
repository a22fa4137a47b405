"""`kernelwatch-accepted.toml`: known slowdowns and known broken series. docs/history.md gives the format."""

import fcntl
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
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
_KEYS = {"accepted": ("reason", "after", "commit", "up_to"), "broken": ("reason", "after", "benchmarks")}
_HEADER = f"# Known slowdowns and broken benchmarks, recorded by `kernelwatch accept`.\nversion = {VERSION}\n"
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


@dataclass(frozen=True)
class KnownBroken:
    """One benchmark of an entry under `[[broken]]`."""

    benchmark: str
    reason: str
    after: str = ""
    """If a change breaks it on purpose, the last commit without that change."""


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


def read_broken(project: Configured) -> list[KnownBroken]:
    path = accepted_path(project)
    return parse_broken(_text_of(path), str(path))


def parse_accepted(text: str, where: str, is_past: bool = False) -> list[Acceptance]:
    """Of entries with one identity, the last holds. In a commit that `is_past`, unknown keys are passed over."""
    return list({one.identity: one for one in _parse(text, where, is_past)[0]}.values())


def parse_broken(text: str, where: str, is_past: bool = False) -> list[KnownBroken]:
    return _parse(text, where, is_past)[1]


@contextmanager
def editing(project: Configured) -> Iterator[None]:
    """Keeps other writers out. The lock is on the configuration, as the file itself is replaced by each of them."""
    with project.config.open("rb") as config:
        fcntl.flock(config, fcntl.LOCK_EX)
        yield


def record_accepted(path: Path, accepted: Sequence[Acceptance], broken: Sequence[KnownBroken] = ()) -> None:
    """Append entries, and leave the file's comments and layout as they are."""
    text = _text_of(path)
    parse_accepted(text, str(path))
    if not tomllib.loads(text):
        text = _HEADER + text
    for lines in (*_accepted_entries(accepted), *_broken_entries(broken)):
        text = text.rstrip("\n") + "\n\n" + "\n".join(lines) + "\n"
    parse_accepted(text, f"the new entries of {path}")
    write_text(path.resolve(), text)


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


def _accepted_entries(accepted: Sequence[Acceptance]) -> Iterator[list[str]]:
    entries: dict[tuple[str, str, str], dict[str, float]] = {}
    for one in accepted:
        entries.setdefault((one.reason, one.after, one.commit), {})[one.benchmark] = one.up_to
    for (reason, after, commit), limits in entries.items():
        lines = ["[[accepted]]", f"reason = {_quoted(reason)}", f"after = {_quoted(after)}"]
        if commit:
            lines.append(f"commit = {_quoted(commit)}")
        yield lines + [f'up_to.{_quoted(name)} = "{100 * limit:.10g}%"' for name, limit in sorted(limits.items())]


def _broken_entries(broken: Sequence[KnownBroken]) -> Iterator[list[str]]:
    entries: dict[tuple[str, str], list[str]] = {}
    for one in broken:
        entries.setdefault((one.reason, one.after), []).append(one.benchmark)
    for (reason, after), names in entries.items():
        lines = ["[[broken]]", f"reason = {_quoted(reason)}"]
        if after:
            lines.append(f"after = {_quoted(after)}")
        yield [*lines, "benchmarks = [", *(f"    {_quoted(name)}," for name in sorted(names)), "]"]


def _parse(text: str, where: str, is_past: bool) -> tuple[list[Acceptance], list[KnownBroken]]:
    try:
        document = tomllib.loads(text.removeprefix("\ufeff"))
        version = document.get("version")
        if type(version) is int and version > VERSION:
            raise ValueError(f"it has format version {version}; upgrade kernelwatch to read it")
        if not is_past:
            _check_keys(document, ("version", *_KEYS), "it")
        if document and type(version) is not int:
            raise ValueError(f"it must begin with `version = {VERSION}`")
        accepted, broken = (_entries(document, kind, is_past) for kind in _KEYS)
        return (
            [one for number, entry in accepted for one in _parse_entry(entry, number)],
            [one for number, entry in broken for one in _parse_broken(entry, number)],
        )
    except (ValueError, RecursionError) as error:
        raise KernelwatchError(f"cannot use {where}: {error}") from error


def _entries(document: Mapping[str, Any], kind: str, is_past: bool) -> list[tuple[int, dict[str, Any]]]:
    """Numbered, and with what both kinds have checked."""
    entries = document.get(kind, [])
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise ValueError(f"each entry must begin with [[{kind}]]")
    for number, entry in enumerate(entries, 1):
        title = f"entry {number}" if kind == "accepted" else f"[[broken]] entry {number}"
        if not is_past:
            _check_keys(entry, _KEYS[kind], title)
        if not (isinstance(entry.get("reason"), str) and entry["reason"].strip()):
            raise ValueError(f"{title} needs a reason")
        for key in ("after", "commit"):
            value, is_needed = entry.get(key), (kind, key) == ("accepted", "after")
            if (key in entry or is_needed) and not (isinstance(value, str) and _HASH.fullmatch(value)):
                raise ValueError(f"in {title}, {key} must be a commit's hash, not {value!r}")
    return list(enumerate(entries, 1))


def _check_keys(table: Mapping[str, Any], keys: Sequence[str], title: str) -> None:
    if unknown := [key for key in table if key not in keys]:
        raise ValueError(f"{title} has the unknown key {unknown[0]!r}; the keys are {', '.join(keys)}")


def _parse_broken(entry: Mapping[str, Any], number: int) -> list[KnownBroken]:
    names = entry.get("benchmarks")
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ValueError(f'[[broken]] entry {number} needs a list of names, such as benchmarks = ["suite.time_it"]')
    return [KnownBroken(name, entry["reason"], entry.get("after", "")) for name in names]


def _parse_entry(entry: Mapping[str, Any], number: int) -> list[Acceptance]:
    reason, after, commit, limits = entry["reason"], entry["after"], entry.get("commit", ""), entry.get("up_to")
    if not (isinstance(limits, dict) and limits) or any(isinstance(limit, dict) for limit in limits.values()):
        raise ValueError(f'entry {number} needs a line for each benchmark, such as up_to."suite.time_it" = "10%"')
    try:
        return [Acceptance(name, parse_slowdown(limit), reason, after, commit) for name, limit in limits.items()]
    except KernelwatchError as error:
        raise ValueError(f"in entry {number}, {error}") from error


def _landings(path: Path) -> dict[tuple[str, str, str], str]:
    """The commit along first parents that first held each entry, so a merge, squash or rebase makes no difference."""
    landings: dict[tuple[str, str, str], str] = {}
    for commit in ask_git(path.parent, "rev-list", "--first-parent", "HEAD", "--", path.name).split():
        with suppress(KernelwatchError):
            held = parse_accepted(ask_git(path.parent, "cat-file", "blob", f"{commit}:./{path.name}"), commit, True)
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
