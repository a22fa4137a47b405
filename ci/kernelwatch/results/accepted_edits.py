"""Writes to `kernelwatch-accepted.toml`, so that the user's comments and layout stay as they are."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import tomlkit
from tomlkit.items import AoT, Table

from kernelwatch.results.accepted import (
    Acceptance,
    Identity,
    KnownBroken,
    Scope,
    parse_accepted,
    parse_tables,
    read_accepted_text,
)
from kernelwatch.results.atomic import write_text

_TITLE = "# Known slowdowns and broken benchmarks, recorded by `kernelwatch accept`.\n"
_HEADER = re.compile(r"^[ \t]*\[\[", re.MULTILINE)

Entry = TypeVar("Entry", Acceptance, KnownBroken)


class _Document:
    """A valid file, edited one table at a time. tomlkit would otherwise sort the tables by kind."""

    def __init__(self, text: str) -> None:
        self._texts: list[str] = []
        self._edited: dict[int, tomlkit.TOMLDocument] = {}
        self._tables: dict[str, list[tuple[int, int]]] = {"accepted": [], "broken": []}
        start = 0
        for end in [*(header.start() for header in _HEADER.finditer(text)), len(text)]:
            # If the part does not parse, what looked like a header lies inside a string.
            with suppress(tomllib.TOMLDecodeError):
                part = tomllib.loads(text[start:end])
                for kind, tables in self._tables.items():
                    if isinstance(part.get(kind), list):
                        tables += [(len(self._texts), index) for index in range(len(part[kind]))]
                self._texts.append(text[start:end])
                start = end
        self._texts[-1] += text[start:]

    def part(self, number: int) -> Any:
        if number not in self._edited:
            self._edited[number] = tomlkit.parse(self._texts[number])
        return self._edited[number]

    def table(self, kind: str, index: int) -> Any:
        number, index_in_part = self._tables[kind][index]
        return self.part(number)[kind][index_in_part]

    def text(self) -> str:
        return "".join(
            self._edited[at].as_string() if at in self._edited else one for at, one in enumerate(self._texts)
        )


def record_accepted(path: Path, slower: Sequence[Acceptance], broken: Sequence[KnownBroken] = ()) -> None:
    """Correct the reason and limit of the entries that the file has, and append the others."""
    text = read_accepted_text(path)
    slower_tables, broken_tables = parse_tables(text, path)
    if not tomllib.loads(text):
        text = _TITLE + "version = 1\n" + text
    slower = [replace(one, landed="") for one in slower]
    new_slower, new_broken = _lacking(slower, slower_tables), _lacking(broken, broken_tables)
    comments: dict[Identity, str] = {}

    document = _Document(text)
    for index, reason, staying, leaving in _corrections(slower, slower_tables):
        table = document.table("accepted", index)
        _set_reason(table, reason)
        for old, new in staying:
            if _limit(new) != _limit(old):
                table[_limit_key(new)][new.benchmark] = _limit(new)
        for one in leaving:
            comments[one.identity] = table[_limit_key(one)][one.benchmark].trivia.comment
            del table[_limit_key(one)][one.benchmark]
        new_slower += leaving
    for index, reason, _, moved in _corrections(broken, broken_tables):
        table = document.table("broken", index)
        _set_reason(table, reason)
        for fault in moved:
            table["benchmarks"].remove(fault.benchmark)
        new_broken += moved
    # Only if it must, so that older releases can still read the file.
    if any(one.is_narrow for one in slower):
        document.part(0)["version"] = 2

    text = document.text()
    for kind, tables in ("accepted", _slower_tables(new_slower, comments)), ("broken", _broken_tables(new_broken)):
        if tables:
            text = text.rstrip("\n") + "\n\n" + tomlkit.dumps({kind: AoT(tables)})
    parse_accepted(text, f"{path}, with the new entries,")
    # A shell can pass on bytes that are not text.
    write_text(path.resolve(), text.encode(errors="replace").decode())


def _lacking(entries: Sequence[Entry], tables: list[list[Entry]]) -> list[Entry]:
    known = {one.identity for table in tables for one in table}
    return list({one.identity: one for one in entries if one.identity not in known}.values())


def _corrections(
    entries: Sequence[Entry], tables: list[list[Entry]]
) -> Iterator[tuple[int, str, list[tuple[Entry, Entry]], list[Entry]]]:
    """For each table that holds some of `entries`: its index, its reason, what stays (old and new) and what leaves.

    A table has one reason, so a benchmark whose reason now differs from the others' must leave it.
    """
    wanted = {one.identity: one for one in entries}
    last_table = {one.identity: index for index, table in enumerate(tables) for one in table}
    for index, table in enumerate(tables):
        pairs = [(old, wanted[old.identity]) for old in table if old.identity in wanted]
        pairs = [(old, new) for old, new in pairs if last_table[old.identity] == index]
        if pairs:
            reason = pairs[0][1].reason if len(pairs) == len(table) else table[0].reason
            staying = [(old, new) for old, new in pairs if new.reason == reason]
            yield index, reason, staying, [new for _, new in pairs if new.reason != reason]


def _set_reason(table: Any, reason: str) -> None:
    if table["reason"] != reason:
        table["reason"] = reason


def _limit_key(one: Acceptance) -> str:
    return "up_to" if one.worst_value is None else "worst_value"


def _limit(one: Acceptance) -> str | float:
    return f"{100 * one.up_to:.10g}%" if one.worst_value is None else one.worst_value


def _slower_tables(slower: Sequence[Acceptance], comments: dict[Identity, str]) -> list[Table]:
    groups: dict[tuple[str, str, str, Scope], list[Acceptance]] = {}
    for one in slower:
        groups.setdefault((one.reason, one.after, one.commit, one.scope), []).append(one)
    tables = []
    for (reason, after, commit, scope), members in groups.items():
        table = tomlkit.table().add("reason", reason).add("after", after)
        if commit:
            table.add("commit", commit)
        for key, value in scope._asdict().items():
            if value is not None:
                table.add(key, value)
        for one in sorted(members, key=lambda one: (_limit_key(one), one.benchmark)):
            limit = tomlkit.item(_limit(one))
            if comment := comments.get(one.identity):
                limit.comment(comment)
            table.add(tomlkit.key([_limit_key(one), one.benchmark]), limit)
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
