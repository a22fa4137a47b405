"""`kernelwatch-accepted.toml`: accepted slowdowns and known broken benchmarks. See docs/reference/formats.md."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
import tomlkit
from tomlkit.items import AoT, Table

from kernelwatch.errors import KernelwatchError
from kernelwatch.git_command import ask_git, committed_text
from kernelwatch.results.atomic import write_text
from kernelwatch.results.history import History
from kernelwatch.results.stored import Format
from kernelwatch.settings import check_keys, parse_slowdown

NAME = "kernelwatch-accepted.toml"
_TITLE = "# Known slowdowns and broken benchmarks, recorded by `kernelwatch accept`.\n"

Identity = tuple[str, str, str]


class Configured(Protocol):
    @property
    def config(self) -> Path: ...


@dataclass(frozen=True)
class Acceptance:
    """One benchmark of an entry under `[[accepted]]`."""

    benchmark: str
    up_to: float
    """The largest slowdown that is excused; 0.1 is 10%."""
    reason: str
    after: str
    """The last commit without the change."""
    commit: str = ""
    """The first commit with the change. If empty, the change is the one that adds this entry to the repository."""
    landed: str = ""
    """The commit that added this entry, if git can tell. It is not stored."""

    @property
    def identity(self) -> Identity:
        """An entry stays the same one when its reason or its limit is edited."""
        return self.benchmark, self.after, self.commit


@dataclass(frozen=True)
class KnownBroken:
    """One benchmark of an entry under `[[broken]]`."""

    benchmark: str
    reason: str
    after: str = ""
    """If a change breaks it on purpose, the last commit without that change."""


class AcceptedFile(NamedTuple):
    slower: Sequence[Acceptance] = ()
    broken: Sequence[KnownBroken] = ()


class _SlowerEntry(msgspec.Struct):
    reason: str
    after: str
    up_to: dict[str, object]
    commit: str | None = None

    def __post_init__(self) -> None:
        _check_entry(self.reason, after=self.after, commit=self.commit)
        # TOML takes a name with dots, if it has no quotes, for nested tables.
        if not self.up_to or any(isinstance(limit, dict) for limit in self.up_to.values()):
            raise ValueError('the entry needs a line for each benchmark, such as up_to."suite.time_it" = "10%"')
        try:
            for limit in self.up_to.values():
                parse_slowdown(limit)
        except KernelwatchError as error:
            raise ValueError(error) from error


class _BrokenEntry(msgspec.Struct):
    reason: str
    benchmarks: list[str]
    after: str | None = None

    def __post_init__(self) -> None:
        _check_entry(self.reason, after=self.after)


class _Entries(msgspec.Struct):
    accepted: tuple[_SlowerEntry, ...] = ()
    broken: tuple[_BrokenEntry, ...] = ()


_FORMAT = Format("a valid list of accepted changes", 1, _Entries)


def accepted_path(project: Configured) -> Path:
    return project.config.parent.resolve() / NAME


def read_accepted(project: Configured | None) -> list[Acceptance]:
    """The working tree's accepted slowdowns; none without a project or a file. An invalid file is an error."""
    if project is None:
        return []
    path = accepted_path(project)
    slower = parse_accepted(_read_text(path), path).slower
    added_by = _adding_commits(path) if any(not one.commit for one in slower) else {}
    return [replace(one, landed=added_by.get(one.identity, "")) for one in slower]


def read_broken(project: Configured) -> list[KnownBroken]:
    path = accepted_path(project)
    return list(parse_accepted(_read_text(path), path).broken)


def parse_accepted(text: str, source: str | Path, is_past: bool = False) -> AcceptedFile:
    """Of entries with one identity, the last holds. Unknown keys are errors, except in a commit that `is_past`."""
    try:
        document = tomllib.loads(text)
        entries = _FORMAT.convert(document, source) if document else _Entries()
        if not is_past:
            check_keys(document, ["version", *_Entries.__struct_fields__])
            for kind, record in ("accepted", _SlowerEntry), ("broken", _BrokenEntry):
                for index, entry in enumerate(document.get(kind, [])):
                    check_keys(entry, record.__struct_fields__, f" at `$.{kind}[{index}]`")
    except (ValueError, RecursionError) as error:
        raise KernelwatchError(f"{source} is not {_FORMAT.title}: {error}") from error
    slower = [
        Acceptance(name, parse_slowdown(limit), entry.reason, entry.after, entry.commit or "")
        for entry in entries.accepted
        for name, limit in entry.up_to.items()
    ]
    broken = [
        KnownBroken(name, entry.reason, entry.after or "") for entry in entries.broken for name in entry.benchmarks
    ]
    return AcceptedFile(list({one.identity: one for one in slower}.values()), broken)


def record_accepted(path: Path, slower: Sequence[Acceptance], broken: Sequence[KnownBroken] = ()) -> None:
    """Append the entries that the file lacks, so that its comments and layout stay as they are."""
    text = _read_text(path)
    known = parse_accepted(text, path)
    slower = [one for one in slower if one not in known.slower]
    broken = [one for one in broken if one not in known.broken]
    if not tomllib.loads(text):
        text = _TITLE + tomlkit.dumps({"version": _FORMAT.version}) + text
    for kind, tables in ("accepted", _slower_tables(slower)), ("broken", _broken_tables(broken)):
        if tables:
            text = text.rstrip("\n") + "\n\n" + tomlkit.dumps({kind: AoT(tables)})
    parse_accepted(text, f"{path}, with the new entries,")
    # A shell can pass on bytes that are not text.
    write_text(path.resolve(), text.encode(errors="replace").decode())


def place_acceptances(accepted: Sequence[Acceptance], history: History) -> Iterator[tuple[Acceptance, int, int]]:
    """Each acceptance that the history can place, with the first and the last place at which its change may show."""
    commits = history.commits["commit"].tolist()
    places = {commit: place for place, commit in enumerate(commits)}

    @cache
    def locate(commit: str) -> tuple[int, bool] | None:
        """The place of this commit or else of its last measured ancestor, and whether it was measured itself."""
        if measured := [place for place, one in enumerate(commits) if one.startswith(commit)]:
            return measured[-1], True
        ancestors = ask_git(history.repo, "rev-list", commit, "--").split() if history.repo else []
        return (max(places.get(one, -1) for one in ancestors), False) if ancestors else None

    # A change that was accepted again, say after a rebase, is still one change.
    for (_, commit), one in {(one.benchmark, one.commit or one.landed): one for one in accepted}.items():
        if commit and (end := locate(commit)):
            place, is_measured = end
            # A commit that was not measured shows in the next one that was.
            last = place if is_measured else place + 1
            start = locate(one.after)
            yield one, min(start[0] + 1, last) if start else last, last


def _check_entry(reason: str, **hashes: str | None) -> None:
    if not reason.strip():
        raise ValueError("the entry needs a reason")
    for key, value in hashes.items():
        if value is not None and not re.fullmatch(r"[0-9a-f]{7,64}", value):
            raise ValueError(f"{key} must be a commit's hash, not {value!r}")


def _slower_tables(slower: Sequence[Acceptance]) -> list[Table]:
    limits: dict[tuple[str, str, str], dict[str, float]] = {}
    for one in slower:
        limits.setdefault((one.reason, one.after, one.commit), {})[one.benchmark] = one.up_to
    tables = []
    for (reason, after, commit), by_name in limits.items():
        table = tomlkit.table().add("reason", reason).add("after", after)
        if commit:
            table.add("commit", commit)
        for name, limit in sorted(by_name.items()):
            table.add(tomlkit.key(["up_to", name]), f"{100 * limit:.10g}%")
        tables.append(table)
    return tables


def _broken_tables(broken: Sequence[KnownBroken]) -> list[Table]:
    names: dict[tuple[str, str], list[str]] = {}
    for one in broken:
        names.setdefault((one.reason, one.after), []).append(one.benchmark)
    tables = []
    for (reason, after), benchmarks in names.items():
        table = tomlkit.table().add("reason", reason)
        if after:
            table.add("after", after)
        tables.append(table.add("benchmarks", tomlkit.item(sorted(benchmarks)).multiline(True)))
    return tables


def _adding_commits(path: Path) -> dict[Identity, str]:
    """By entry, the first commit that held it. Only first parents count, so merge, squash and rebase all agree."""
    added_by: dict[Identity, str] = {}
    for commit in ask_git(path.parent, "rev-list", "--first-parent", "HEAD", "--", path.name).split():
        with suppress(KernelwatchError):
            text = committed_text(path.parent, commit, f"./{path.name}")
            added_by |= {one.identity: commit for one in parse_accepted(text, commit, is_past=True).slower}
    return added_by


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError as error:
        raise KernelwatchError(f"cannot use {path}: it is not in UTF-8") from error
