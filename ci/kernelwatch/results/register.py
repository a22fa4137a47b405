"""The register: the units, directions and series of the benchmarks that were recorded or imported.

`benchmarks.json` lists them too, for asv's sake, but every `asv run` rewrites that file without them.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.asv_file import Unreadable, parse_object, read_bytes
from kernelwatch.results.described import LISTED_BY, LISTING, Benchmark, is_in_suite
from kernelwatch.results.stored import Format
from kernelwatch.series import Series

REGISTER = "kernelwatch.benchmarks"
_LISTING_VERSION = 2
_LONGEST_FILE_NAME = 240
_DIGITS = re.compile(r"([0-9]{1,30})")


class Member(msgspec.Struct, frozen=True):
    """One series of a benchmark."""

    params: tuple[str, ...] = ()
    param_names: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()


class Registered(msgspec.Struct, frozen=True):
    unit: str
    higher_is_better: bool | None
    series: list[Member]
    version: str = ""


Register = dict[str, Registered]


class _File(msgspec.Struct):
    benchmarks: Register


_FORMAT = Format("a register of benchmarks", 1, _File)


def read_register(results: Path) -> Register:
    """Empty if the folder has none."""
    try:
        return _FORMAT.read(results / REGISTER).benchmarks
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise KernelwatchError(f"cannot read {results / REGISTER}: {error.strerror}") from error


def parse_register(text: str, source: str) -> Register:
    return _FORMAT.loads(text, source).benchmarks


def register_of(all_series: Iterable[Series], source: str) -> Register:
    groups: dict[str, list[Series]] = {}
    for series in dict.fromkeys(all_series):
        groups.setdefault(series.benchmark, []).append(series)
    register = {}
    for name, group in groups.items():
        model = next((one for one in group if one.declared_higher_is_better is not None), group[0])
        for series in group:
            check_alike(model, series)
        members = [Member(one.params, one.param_names, (source,) if source else ()) for one in group]
        members.sort(key=lambda member: member.param_names)
        register[name] = Registered(model.unit, model.declared_higher_is_better, _distinct(members))
    return register


def merged(first: Register, second: Register, advice: str = "") -> Register:
    """Where both name a series' parameters, or give a version, `first` is kept. `advice` ends an error."""
    register = first | second
    for name in first.keys() & second.keys():
        one, other = first[name], second[name]
        check_alike(*(Series(name, (), each.unit, each.higher_is_better) for each in (one, other)), advice=advice)
        higher = other.higher_is_better if one.higher_is_better is None else one.higher_is_better
        members = _distinct([*one.series, *other.series])
        register[name] = Registered(one.unit, higher, members, one.version or other.version)
    return register


def without_series(register: Register, gone: set[tuple[str, str]]) -> Register:
    """`gone` has benchmarks with their joined parameters. One that loses its last series loses its unit too."""
    kept = {}
    for name, one in register.items():
        if members := [member for member in one.series if (name, ", ".join(member.params)) not in gone]:
            kept[name] = msgspec.structs.replace(one, series=members)
    return kept


def with_directions(register: Register, new: Register) -> Register:
    """With the directions that `new` states, for the benchmarks that no command gives."""
    stated = {name: one.higher_is_better for name, one in new.items() if one.higher_is_better is not None}
    return register | {
        name: msgspec.structs.replace(one, higher_is_better=stated[name])
        for name, one in register.items()
        if name in stated and not any(member.sources for member in one.series)
    }


def check_alike(one: Series, other: Series, *, advice: str = "") -> None:
    """asv keeps one unit for a whole benchmark."""
    if one.unit != other.unit:
        units = f"{one.unit or 'no unit'} and in {other.unit or 'no unit'}"
        raise KernelwatchError(
            f"{one.benchmark} has values in {units}; a benchmark has one unit, so rename one{advice}"
        )
    both_are_known = not (one.direction_in_doubt() or other.direction_in_doubt())
    if both_are_known and one.higher_is_better() != other.higher_is_better():
        raise KernelwatchError(f"{one.benchmark} has values where higher is better, and others where lower is{advice}")


def natural_order(text: str) -> tuple[list[str | int], str]:
    """Puts 512 before 1024."""
    return [int(part) if at % 2 else part for at, part in enumerate(_DIGITS.split(text))], text


def with_registered(listed: Mapping[str, Benchmark], register: Register) -> dict[str, Benchmark]:
    """What asv's suite says of a benchmark comes first."""
    benchmarks = dict(listed)
    for name, one in register.items():
        series = {", ".join(member.params): member.params for member in one.series}
        if name in listed and listed[name].in_suite:
            benchmarks[name] = replace(listed[name], series=series)
            continue
        benchmarks[name] = Benchmark(
            name=name,
            kind="track",
            unit=one.unit,
            version=one.version,
            param_names=_param_names(one),
            higher_is_better=one.higher_is_better,
            series=series,
            sources={", ".join(member.params): member.sources for member in one.series},
            in_suite=False,
        )
    return benchmarks


def suite_of(listing: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of a `benchmarks.json` that asv wrote."""
    return {name: entry for name, entry in listing.items() if is_in_suite(entry)}


def read_suite(results: Path) -> dict[str, Any]:
    try:
        return suite_of(parse_object(read_bytes(results / LISTING))) if (results / LISTING).exists() else {}
    except Unreadable as reason:
        raise KernelwatchError(f"cannot add to {results / LISTING}: {reason}") from reason


def asv_entries(register: Register) -> dict[str, Any]:
    """For `benchmarks.json`, whose own version has the key `version`. `asv publish` names a file after each entry."""
    names = (name for name in register if name != "version" and len(name.encode()) <= _LONGEST_FILE_NAME)
    return {name: _asv_entry(name, register[name]) for name in names}


def description_texts(suite: Mapping[str, Any], register: Register) -> dict[str, str]:
    """The register's file and then `benchmarks.json`, by name."""
    listing = asv_entries(register) | dict(suite) | {"version": _LISTING_VERSION}
    return {
        REGISTER: _FORMAT.dumps(_File(dict(sorted(register.items())))) + "\n",
        LISTING: json.dumps(listing, indent=4, sort_keys=True),
    }


def one_axis(joined: list[str]) -> list[list[str]]:
    """asv knows only full grids, so a benchmark's series are the values of one axis. Their names come out the same."""
    return [] if joined == [""] else [joined]


def _asv_entry(name: str, one: Registered) -> dict[str, Any]:
    params = one_axis([", ".join(member.params) for member in one.series])
    entry = {"name": name, "type": "track", "unit": one.unit, "code": "", "version": one.version or None}
    direction = {} if one.higher_is_better is None else {"higher_is_better": one.higher_is_better}
    names = [", ".join(_param_names(one))] if params else []
    return entry | direction | {"params": params, "param_names": names, "listed_by": LISTED_BY}


def _param_names(one: Registered) -> tuple[str, ...]:
    """Where the series call a position by different names, it gets them all."""
    spellings = sorted({member.param_names for member in one.series})
    names = [" / ".join(dict.fromkeys(filter(None, position))) for position in zip_longest(*spellings)]
    count = max((len(member.params) for member in one.series), default=0)
    return (*names, *(f"param{at + 1}" for at in range(len(names), count)))


def _distinct(members: Iterable[Member]) -> list[Member]:
    found: dict[str, Member] = {}
    for member in members:
        key = ", ".join(member.params)
        known = found.get(key, member)
        named = known if known.param_names else member
        found[key] = Member(named.params, named.param_names, tuple(sorted({*known.sources, *member.sources})))
    return [found[key] for key in sorted(found, key=natural_order)]
