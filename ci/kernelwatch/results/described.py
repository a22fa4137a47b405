"""Reads `benchmarks.json`, which describes the suite as asv last saw it."""

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernelwatch.results.asv_file import Unreadable, as_text, parse_object, read_bytes
from kernelwatch.series import is_memory, timed_name

LISTING = "benchmarks.json"
LISTED_BY = "kernelwatch"
"""Marks the entries that asv did not write."""
# asv takes a benchmark's type from the start of its name. For a removed benchmark, only the name is left.
_PREFIX = re.compile(r"(?:(time(?:raw)?|mem|peakmem)_|(Time(?:raw)?|Mem|PeakMem)[A-Z_])")
_KINDS = {"time": "time", "timeraw": "time", "mem": "memory", "peakmem": "peakmemory"}
_UNITS = {"time": "seconds", "memory": "bytes", "peakmemory": "bytes"}


@dataclass(frozen=True)
class Benchmark:
    name: str
    kind: str
    """asv's type: `time`, `memory`, `peakmemory` or `track`."""
    unit: str
    version: str = ""
    param_names: tuple[str, ...] = ()
    params: tuple[tuple[str, ...], ...] = ()
    """For each parameter, the reprs of its values."""
    code: str = ""
    higher_is_better: bool | None = None
    """Stock asv records the attribute of a function. The plugin adds that of a class or a module."""
    series: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    """If it was recorded or imported: the reprs of each series, by their joined text. They need not fill a grid."""
    sources: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    """The commands that gave each of those series."""
    in_suite: bool = True
    """Whether asv runs it."""

    def has(self, param_values: tuple[str, ...]) -> bool:
        if not self.in_suite:
            return ", ".join(param_values) in self.series
        return len(param_values) == len(self.params) and all(map(operator.contains, self.params, param_values))


def read_benchmarks(path: Path) -> dict[str, Benchmark]:
    """Raises `Unreadable`."""
    entries = parse_object(read_bytes(path)).items()
    try:
        return {as_text(name): _from_entry(as_text(name), entry) for name, entry in entries if isinstance(entry, dict)}
    except RecursionError as error:
        raise Unreadable("it is nested too deeply") from error


def is_in_suite(entry: object) -> bool:
    return isinstance(entry, dict) and entry.get("listed_by") != LISTED_BY


def with_memory(listed: Mapping[str, Benchmark], measured: Iterable[str]) -> dict[str, Benchmark]:
    """Adds the peak memory of listed benchmarks, where it was measured. asv does not list it, as it does not run it."""
    timed = {name: listed[timed_name(name)] for name in measured if is_memory(name) and timed_name(name) in listed}
    return dict(listed) | {
        name: replace(one, name=name, kind="peakmemory", unit="bytes", higher_is_better=False)
        for name, one in timed.items()
        if one.in_suite or name not in listed
    }


def from_name(name: str) -> Benchmark:
    """For a benchmark that `benchmarks.json` does not list."""
    if is_memory(name):
        return Benchmark(name, "peakmemory", "bytes")
    prefix = _PREFIX.match(name.rpartition(".")[2])
    kind = _KINDS[(prefix[1] or prefix[2]).lower()] if prefix else "track"
    return Benchmark(name, kind, _UNITS.get(kind, ""))


def _from_entry(name: str, entry: dict[str, Any]) -> Benchmark:
    implied, higher_is_better = from_name(name), entry.get("higher_is_better")
    return Benchmark(
        name=name,
        kind=as_text(entry.get("type") or implied.kind),
        unit=as_text(entry.get("unit", implied.unit)),
        version=as_text(entry.get("version")),
        param_names=tuple(map(as_text, _listed(entry.get("param_names")))),
        params=tuple(tuple(map(as_text, _listed(axis))) for axis in _listed(entry.get("params"))),
        code=as_text(entry.get("pretty_source") or entry.get("code")),
        higher_is_better=higher_is_better if isinstance(higher_is_better, bool) else None,
        in_suite=is_in_suite(entry),
    )


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
