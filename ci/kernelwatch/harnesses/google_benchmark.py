"""Reads the JSON of Google Benchmark's `--benchmark_out` and `--benchmark_format=json`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.documents import Owners, checked_times, typed
from kernelwatch.harnesses.names import native_name
from kernelwatch.harnesses.reading import Reading
from kernelwatch.harnesses.units import per_second
from kernelwatch.series import Series

_NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
_NAMED = re.compile(r"([^:<>]+):(?!:)(.+)")
_CLOCKS = ("real_time", "manual_time", "process_time")
_EFFORT = ("repeats", "min_time", "min_warmup_time")
"""These say how long to measure and not what, so a series outlasts a change to them."""
_STATISTICS = ("mean", "median", "stddev", "cv", "BigO", "RMS")


class _Row(msgspec.Struct):
    name: str
    run_name: str = ""
    run_type: str = ""
    aggregate_name: str = ""
    family_index: int | None = None
    iterations: float | None = None
    real_time: float | None = None
    time_unit: str = "ns"
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False
    skip_message: str = ""
    big_o: str = ""
    rms: float | None = None


class _Document(msgspec.Struct):
    benchmarks: list[_Row]


def readings(document: dict[str, Any]) -> list[Reading]:
    rows = typed(document, _Document, "Google Benchmark's JSON").benchmarks
    by_name = {row.name: row for row in rows}
    runs: dict[Series, list[_Row]] = {}
    owners = Owners()
    for row in rows:
        if row.big_o or row.rms is not None or row.aggregate_name in ("BigO", "RMS"):
            continue
        _complete_row(row, by_name)
        series = series_of_run(row.run_name)
        owners.claim(series, (row.run_name, row.family_index), row.run_name)
        runs.setdefault(series, []).append(row)
    return [_reading(series, own) for series, own in runs.items()]


def series_of_run(run_name: str) -> Series:
    """`Fixture/Copy/1024/n:4` is the benchmark `Fixture.Copy`, with the parameters `arg0` and `n`."""
    path, names, values = [], list[str](), list[str]()
    for at, part in enumerate(_parts(run_name)):
        named = _NAMED.fullmatch(part)
        if at == 0 or not (values or named or part in _CLOCKS or _NUMBER.fullmatch(part)):
            path.append(part)
        elif not (named and named[1] in _EFFORT):
            value = named[2] if named else part
            names.append(named[1] if named else "clock" if part in _CLOCKS else f"arg{len(values)}")
            values.append(value if _NUMBER.fullmatch(value) else repr(value))
    if not (benchmark := native_name(*path)):
        raise KernelwatchError(f"the benchmark {run_name!r} has no name")
    return Series(benchmark, tuple(values), param_names=tuple(names))


def _parts(run_name: str) -> Iterator[str]:
    """A slash among a template's arguments divides nothing."""
    pending: list[str] = []
    for piece in run_name.split("/"):
        pending.append(piece)
        part = "/".join(pending)
        if part.count("<") <= part.count(">"):
            yield part
            pending = []
    yield from pending


def _complete_row(row: _Row, by_name: Mapping[str, _Row]) -> None:
    """In CSV, and in JSON before version 1.5, only the end of its name marks an aggregate."""
    if row.run_name:
        return
    run, _, statistic = row.name.rpartition("_")
    spread = by_name.get(f"{run}_stddev") if f"{run}_mean" in by_name else None
    # A benchmark may add statistics of its own. Like the others, they count repetitions as their iterations.
    is_own = spread and row.iterations and row.iterations == spread.iterations and f"{row.name}_mean" not in by_name
    if spread and (statistic in _STATISTICS or is_own):
        row.run_name, row.run_type, row.aggregate_name = run, "aggregate", statistic
    else:
        row.run_name = row.name


def _reading(series: Series, rows: list[_Row]) -> Reading:
    name = rows[0].run_name
    for row in rows:
        if row.error_occurred:
            return Reading(series, failure=row.error_message or "it reported an error", selector=name)
    ran = [row for row in rows if not row.skipped]
    if not ran:
        return Reading(series, skipped=rows[0].skip_message or "it was skipped", selector=name)
    timed = (
        [row for row in ran if row.run_type != "aggregate"]
        or [row for row in ran if row.aggregate_name == "median"]
        or [row for row in ran if row.aggregate_name == "mean"]
    )
    if not timed:
        raise KernelwatchError(f"{name} has neither repetitions nor their median")
    return Reading(series, checked_times(map(_seconds, timed), name), selector=name)


def _seconds(row: _Row) -> float:
    if row.real_time is None:
        raise KernelwatchError(f"{row.name} has no real_time")
    if not (count := per_second(row.time_unit)):
        raise KernelwatchError(f"{row.name} has the unknown time_unit {row.time_unit!r}")
    return row.real_time / count
