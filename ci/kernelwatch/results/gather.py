"""Sorts the cells of many result files into series."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.asv_file import STATUSES, Entry, ResultFile
from kernelwatch.results.described import Benchmark, from_name
from kernelwatch.results.versions import Marks, entry_versions
from kernelwatch.series import Series

MOST_SERIES = 1_000_000


class _Key(NamedTuple):
    machine: str
    env: str
    benchmark: str
    param_values: tuple[str, ...]
    duplicate: int
    """How many earlier combinations in its grid have the same reprs, which an old asv allowed."""


def gather(
    files: Sequence[ResultFile], entries: Sequence[Entry], benchmarks: Mapping[str, Benchmark]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A history's `series` and `points`, from its files in order."""
    keys, numbers = _number_cells(files, entries, benchmarks)
    by_name = sorted(range(len(keys)), key=lambda number: keys[number][:3])
    counts = np.zeros(len(keys), np.int64)
    for of_file in numbers:
        counts[of_file] += 1

    # A counting sort. No file holds a series twice, so all of a file's cells can be put in their rows at once.
    next_row = np.empty_like(counts)
    next_row[by_name] = np.cumsum(counts[by_name]) - counts[by_name]
    run, cell = np.empty((2, counts.sum()), np.int32)
    value, low, high = np.empty((3, len(run)))
    own = entry_versions(entries, pd.unique(np.concatenate([file.entries for file in files])).tolist())
    marked = _marked_cells(files, entries, own)
    labels = sorted({*own.values(), *(label for of_file in marked for label in of_file.values())})
    versions = pd.Categorical([own.get(number) for number in range(len(entries))], labels)
    status, version = np.empty(len(run), np.int8), np.empty(len(run), versions.codes.dtype)
    cells = np.array([entry.cells for entry in entries])
    for number, (file, of_file) in enumerate(zip(files, numbers, strict=True)):
        rows = next_row[of_file]
        next_row[of_file] += 1
        run[rows], cell[rows] = number, np.arange(len(rows))
        value[rows], status[rows], low[rows], high[rows] = file.value, file.status, file.low, file.high
        version[rows] = np.repeat(versions.codes[file.entries], cells[file.entries])
        if marked[number]:
            version[rows[list(marked[number])]] = versions.categories.get_indexer(pd.Index(marked[number].values()))

    points = {
        "series": np.repeat(np.arange(len(keys), dtype=np.int32), counts[by_name]),
        "run": run,
        "value": value,
        "status": pd.Categorical.from_codes(status, pd.Index(STATUSES)),
        "version": pd.Categorical.from_codes(version, dtype=versions.dtype),
        "low": low,
        "high": high,
        "cell": cell,
    }
    series = _describe([keys[number] for number in by_name], benchmarks)
    last_runs = run[np.cumsum(counts[by_name]) - 1]
    series.loc[_dropped(series, last_runs, files, benchmarks), "current"] = False
    return series, pd.DataFrame(points, copy=False)


def _dropped(
    series: pd.DataFrame, last_runs: NDArray[np.int32], files: Sequence[ResultFile], benchmarks: Mapping[str, Benchmark]
) -> list[int]:
    """The series whose command has run to its end at a later commit, without them."""
    headers = [file.header for file in files]
    newest = {(one.machine, one.env, source): run for run, one in enumerate(headers) for source in one.sources}
    if not newest:
        return []
    dropped = []
    for row, (machine, env, name, params) in enumerate(series[["machine", "env", "benchmark", "params"]].to_numpy()):
        sources = benchmarks[name].sources.get(params, ()) if name in benchmarks else ()
        runs = [newest[machine, env, source] for source in sources if (machine, env, source) in newest]
        last = last_runs[row]
        if runs and max(runs) > last and headers[max(runs)].commit != headers[last].commit:
            dropped.append(row)
    return dropped


def _marked_cells(
    files: Sequence[ResultFile], entries: Sequence[Entry], own: Mapping[int, str]
) -> list[dict[int, str]]:
    """For each file, the versions of the cells that measured another workload than their series first did."""
    if not any(entry.workloads for entry in entries):
        return [{}] * len(files)
    marks = Marks()

    def of_file(machine: str, env: str, listed: bytes) -> dict[int, str]:
        found: dict[int, str] = {}
        start = 0
        for number in np.frombuffer(listed, np.int32).tolist():
            if (entry := entries[number]).workloads:
                found |= {start + cell: label for cell, label in marks.of((machine, env), entry, own[number]).items()}
            start += entry.cells
        return found

    # A mark depends on the file before, so only a file that repeats that one's entries can reuse its marks.
    latest: dict[tuple[str, str], tuple[bytes, dict[int, str]]] = {}
    marked = []
    for file in files:
        place, listed = (file.header.machine, file.header.env), file.entries.tobytes()
        if place not in latest or latest[place][0] != listed:
            latest[place] = listed, of_file(*place, listed)
        marked.append(latest[place][1])
    return marked


def _number_cells(
    files: Sequence[ResultFile], entries: Sequence[Entry], benchmarks: Mapping[str, Benchmark]
) -> tuple[list[_Key], list[NDArray[np.intp]]]:
    """The series in order of appearance, and for each file which of them its cells belong to."""
    numbers: dict[_Key, int] = {}

    @cache
    def of_entry(machine: str, env: str, number: int) -> list[int]:
        entry, found = entries[number], []
        seen = Counter[tuple[str, ...]]()
        registered = benchmarks[entry.benchmark].series if entry.benchmark in benchmarks else {}
        for stored in itertools.product(*entry.axes):
            values = registered.get(", ".join(stored), stored) if registered else stored
            key = _Key(machine, env, entry.benchmark, values, seen[values])
            found.append(numbers.setdefault(key, len(numbers)))
            seen[values] += 1
        if len(numbers) > MOST_SERIES:
            raise KernelwatchError(f"the results hold more than the limit of {MOST_SERIES:,} series")
        return found

    @cache
    def of_file(machine: str, env: str, listed: bytes) -> NDArray[np.intp]:
        parts = (of_entry(machine, env, number) for number in np.frombuffer(listed, np.int32).tolist())
        return np.fromiter(itertools.chain.from_iterable(parts), np.intp)

    of_files = [of_file(file.header.machine, file.header.env, file.entries.tobytes()) for file in files]
    return list(numbers), of_files


def _describe(keys: Sequence[_Key], benchmarks: Mapping[str, Benchmark]) -> pd.DataFrame:
    described = {name: benchmarks.get(name) or from_name(name) for name in {key.benchmark for key in keys}}
    knows_suite = any(one.in_suite for one in benchmarks.values())
    rows = []
    for machine, env, benchmark, values, duplicate in keys:
        known, params = described[benchmark], ", ".join(values)
        name = Series(benchmark, values).name
        if duplicate:
            name += f" #{duplicate + 1}"
        current = known.has(values) if benchmark in benchmarks else not knows_suite
        rows.append((name, machine, env, benchmark, params, values, known.unit, known.kind, current))
    columns = ["name", "machine", "env", "benchmark", "params", "param_values", "unit", "kind", "current"]
    return pd.DataFrame(rows, columns=columns)
