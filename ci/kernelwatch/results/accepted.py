"""`kernelwatch-accepted.toml`: accepted slowdowns and known broken benchmarks. See docs/reference/formats.md."""

import re
import tomllib
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.git_command import ask_git, committed_text
from kernelwatch.results.stored import Format
from kernelwatch.settings import check_keys, parse_slowdown

NAME = "kernelwatch-accepted.toml"


class Scope(NamedTuple):
    """Which of a history's changes an entry is about. None stands for any."""

    kind: str | None = None
    source: str | None = None
    machine: str | None = None
    env: str | None = None


ANY_SCOPE = Scope()
_KEYS_OF_VERSION_2 = (*Scope._fields, "worst_value")

Identity = tuple[str, str, str, Scope, bool]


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
    scope: Scope = ANY_SCOPE
    worst_value: float | None = None
    """The limit for a change to, from or across zero, which has no ratio. `up_to` is then 0."""

    @property
    def is_narrow(self) -> bool:
        """Whether it covers just one change in a series. Such an entry needs version 2."""
        return self.scope != ANY_SCOPE or self.worst_value is not None

    @property
    def identity(self) -> Identity:
        """An entry stays the same one when its reason or its limit is edited."""
        return self.benchmark, self.after, self.commit, self.scope, self.worst_value is None

    @property
    def change(self) -> tuple[str, str, Scope, bool]:
        """What is accepted. A change that was accepted again, say after a rebase, is still one change."""
        return self.benchmark, self.commit or self.landed, self.scope, self.worst_value is None


@dataclass(frozen=True)
class KnownBroken:
    """One benchmark of an entry under `[[broken]]`."""

    benchmark: str
    reason: str
    after: str = ""
    """If a change breaks it on purpose, the last commit without that change."""
    landed: str = field(default="", compare=False)
    """The commit that added this entry, if git can tell. It is not stored."""

    @property
    def identity(self) -> tuple[str, str]:
        return self.benchmark, self.after


class AcceptedFile(NamedTuple):
    slower: Sequence[Acceptance] = ()
    broken: Sequence[KnownBroken] = ()


class _SlowerEntry(msgspec.Struct):
    reason: str
    after: str
    commit: str | None = None
    kind: Literal["step", "drift"] | None = None
    source: str | None = None
    machine: str | None = None
    env: str | None = None
    up_to: dict[str, object] = {}
    worst_value: dict[str, Any] = {}

    def __post_init__(self) -> None:
        _check_entry(self.reason, after=self.after, commit=self.commit)
        limits = [*self.up_to.values(), *self.worst_value.values()]
        # TOML takes a name with dots, if it has no quotes, for nested tables.
        if not limits or any(isinstance(limit, dict) for limit in limits):
            raise ValueError('the entry needs a line for each benchmark, such as up_to."suite.time_it" = "10%"')
        for value in self.worst_value.values():
            if type(value) not in (int, float) or not abs(value) < 1e300:
                raise ValueError(f"worst_value must be a finite number, not {value!r:.40}")
        try:
            for limit in self.up_to.values():
                parse_slowdown(limit)
        except KernelwatchError as error:
            raise ValueError(error) from error

    def acceptances(self) -> list[Acceptance]:
        scope = Scope(self.kind, self.source, self.machine, self.env)
        shared = Acceptance("", 0, self.reason, self.after, self.commit or "", scope=scope)
        ratios = [replace(shared, benchmark=name, up_to=parse_slowdown(limit)) for name, limit in self.up_to.items()]
        values = [replace(shared, benchmark=name, worst_value=value) for name, value in self.worst_value.items()]
        return ratios + values


class _BrokenEntry(msgspec.Struct):
    reason: str
    benchmarks: list[str]
    after: str | None = None

    def __post_init__(self) -> None:
        _check_entry(self.reason, after=self.after)

    def known_broken(self) -> list[KnownBroken]:
        return [KnownBroken(name, self.reason, self.after or "") for name in self.benchmarks]


class _Entries(msgspec.Struct):
    accepted: tuple[_SlowerEntry, ...] = ()
    broken: tuple[_BrokenEntry, ...] = ()


_FORMAT = Format("a valid list of accepted changes", 2, _Entries)


def accepted_path(project: Configured) -> Path:
    return project.config.parent.resolve() / NAME


def read_accepted(project: Configured) -> list[Acceptance]:
    """The working tree's accepted slowdowns; none without a file. An invalid file is an error."""
    path = accepted_path(project)
    slower = parse_accepted(read_accepted_text(path), path).slower
    added_by = _adding_commits(path) if any(not one.commit for one in slower) else {}
    return [replace(one, landed=added_by.get(one.identity, "")) for one in slower]


def read_broken(project: Configured) -> list[KnownBroken]:
    path = accepted_path(project)
    broken = parse_accepted(read_accepted_text(path), path).broken
    added_by = _adding_commits(path) if broken else {}
    return [replace(one, landed=added_by.get(one.identity, "")) for one in broken]


def parse_accepted(text: str, source: str | Path, is_past: bool = False) -> AcceptedFile:
    """Of entries with one identity, the last holds. Unknown keys are errors, except in a commit that `is_past`."""
    slower, broken = parse_tables(text, source, is_past)
    by_identity = {one.identity: one for table in slower for one in table}
    return AcceptedFile(list(by_identity.values()), [one for table in broken for one in table])


def parse_tables(
    text: str, source: str | Path, is_past: bool = False
) -> tuple[list[list[Acceptance]], list[list[KnownBroken]]]:
    """What each `[[accepted]]` and each `[[broken]]` holds."""
    try:
        document = tomllib.loads(text)
        entries = _FORMAT.convert(document, source) if document else _Entries()
        if not is_past:
            _check_keys(document)
    except (ValueError, RecursionError) as error:
        raise KernelwatchError(f"{source} is not {_FORMAT.title}: {error}") from error
    return [entry.acceptances() for entry in entries.accepted], [entry.known_broken() for entry in entries.broken]


def _check_keys(document: dict[str, Any]) -> None:
    check_keys(document, ["version", *_Entries.__struct_fields__])
    for kind, record in ("accepted", _SlowerEntry), ("broken", _BrokenEntry):
        for index, entry in enumerate(document.get(kind, [])):
            where = f" at `$.{kind}[{index}]`"
            check_keys(entry, record.__struct_fields__, where)
            for key in _KEYS_OF_VERSION_2:
                if key in entry and document["version"] < 2:
                    raise ValueError(f"the key {key!r}{where} needs `version = 2`")


def _check_entry(reason: str, **hashes: str | None) -> None:
    if not reason.strip():
        raise ValueError("the entry needs a reason")
    for key, value in hashes.items():
        if value is not None and not re.fullmatch(r"[0-9a-f]{7,64}", value):
            raise ValueError(f"{key} must be a commit's hash, not {value!r}")


def _adding_commits(path: Path) -> dict[Hashable, str]:
    """By entry, the first commit that held it. Only first parents count, so merge, squash and rebase all agree."""
    added_by: dict[Hashable, str] = {}
    for commit in ask_git(path.parent, "rev-list", "--first-parent", "HEAD", "--", path.name).split():
        with suppress(KernelwatchError):
            text = committed_text(path.parent, commit, f"./{path.name}")
            added_by |= {one.identity: commit for kind in parse_accepted(text, commit, is_past=True) for one in kind}
    return added_by


def read_accepted_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError as error:
        raise KernelwatchError(f"cannot use {path}: it is not in UTF-8") from error
