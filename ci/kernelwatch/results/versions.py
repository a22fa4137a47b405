"""A value's version: its benchmark's, and a mark once its series measures another workload under that version.

asv has one version for a whole benchmark, and takes it before anything runs. So the plugin also stores a hash of what
each series was really given, in a section of the result file that asv ignores.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from kernelwatch.results.command_workload import CommandWorkload, parse_workload

Workloads = dict[str, dict[str, str]]
"""Hashes, by benchmark and then by the joined reprs of its parameters."""
_Key = tuple[object, ...]

SECTION, SECTION_VERSION = "kernelwatch", 1
_RECORDED = "recorded"
"""The version of a benchmark that has workloads and no version of its own."""
_TWO_PARTS = re.compile(r"([0-9a-f]{16})\.[0-9a-f]{8}")


class NewerWorkloads(Exception):
    """A later release wrote them."""


class _Entry(Protocol):
    @property
    def benchmark(self) -> str: ...
    @property
    def version(self) -> str: ...
    @property
    def axes(self) -> list[list[str]]: ...
    @property
    def workloads(self) -> Mapping[str, str]: ...


def with_workloads(document: dict[str, Any], workloads: Workloads) -> dict[str, Any]:
    return document | {SECTION: document.get(SECTION, {}) | {"version": SECTION_VERSION, "workloads": workloads}}


def workloads_in(document: Any) -> Workloads:
    match document:
        case {"kernelwatch": {"version": int(version)}} if version > SECTION_VERSION:
            raise NewerWorkloads(f"its workloads have format version {version}; upgrade kernelwatch to read them")
        case {"kernelwatch": {"workloads": dict(workloads)}}:
            return {
                name: own
                for name, own in workloads.items()
                if isinstance(own, dict)
                and all(isinstance(one, str) and (key + one).isprintable() for key, one in own.items())
            }
    return {}


def entry_versions(entries: Sequence[_Entry], in_order: Sequence[int]) -> dict[int, str]:
    """By the entry's number, where `in_order` has those in use, oldest first.

    A version without a second part may be from a release that wrote none. It joins the first that adds one to it.
    """
    longer: dict[tuple[str, str], str] = {}
    for entry in map(entries.__getitem__, in_order):
        if match := _TWO_PARTS.fullmatch(entry.version):
            longer.setdefault((entry.benchmark, match[1]), entry.version)
    used = {number: entries[number] for number in in_order}
    return {number: longer.get((one.benchmark, one.version), one.version) for number, one in used.items()}


class Marks:
    """To be given the entries oldest first. A value with no hash is taken to have the series' first workload."""

    def __init__(self) -> None:
        self._first: dict[_Key, str] = {}
        self._last: dict[_Key, CommandWorkload] = {}
        self._labels: dict[tuple[_Key, str, str], str] = {}

    def of(self, place: tuple[str, str], entry: _Entry, version: str) -> dict[int, str]:
        """The versions of the cells that differ from `version`. `place` is the machine and the environment."""
        found = {}
        for cell, values in enumerate(itertools.product(*entry.axes)):
            if not (workload := entry.workloads.get(", ".join(values))):
                continue
            series, label = (place, entry.benchmark, version, values), version or _RECORDED
            if recorded := parse_workload(workload):
                workload = self._label(series, recorded)
            if workload != self._first.setdefault(series, workload):
                label += f"+{workload}"
            if label != version:
                found[cell] = label
        return found

    def _label(self, series: _Key, workload: CommandWorkload) -> str:
        """While the arguments and the benchmark's files stay, other inputs are the work of the code under test."""
        last = self._last.get(series)
        continued = last and workload.continues(last) and self._labels[series, last.arguments, last.files]
        self._last[series] = workload
        return self._labels.setdefault((series, workload.arguments, workload.files), continued or workload.label)
