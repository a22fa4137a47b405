"""Sorts the cells of many result files into series."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.asv_file import STATUSES, Entry, ResultFile
from kernelwatch.results.described import Benchmark, undescribed

MOST_SERIES = 1_000_000


class _Key(NamedTuple):
    machine: str
    env: str
    benchmark: str
    param_values: tuple[str, ...]
    twin: int
    """Counts the earlier combinations of its entry that print alike, as an old asv let them."""


def gather(
    files: Sequence[ResultFile], entries: Sequence[Entry], benchmarks: Mapping[str, Benchmark]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A history's `series` and `points`, from its files in order."""
    keys, numbers = _number_cells(files, entries)
    by_name = sorted(range(len(keys)), key=lambda number: keys[number][:3])
    series = np.argsort(by_name).astype(np.int32)[numbers]
    order = _stable_order(series)

    sizes = [len(file.value) for file in files]
    run = np.repeat(np.arange(len(files), dtype=np.int32), sizes)[order]
    first_cells = np.cumsum([0, *sizes], dtype=np.int32)
    value, status, low, high = (
        np.concatenate([getattr(file, name) for file in files])[order] for name in ("value", "status", "low", "high")
    )
    points = {
        "series": np.repeat(np.arange(len(keys), dtype=np.int32), np.bincount(series, minlength=len(keys))),
        "run": run,
        "value": value,
        "status": pd.Categorical.from_codes(status, pd.Index(STATUSES)),
        "version": _versions(files, entries)[order],
        "low": low,
        "high": high,
        "cell": order.astype(np.int32) - first_cells[run],
    }
    return _describe([keys[number] for number in by_name], benchmarks), pd.DataFrame(points, copy=False)


def _stable_order(keys: NDArray[np.int32]) -> NDArray[np.int64]:
    """As a stable argsort of keys that are not negative, but through NumPy's much faster plain sort."""
    packed = keys.astype(np.int64) << 32
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= 2**32 - 1
    return packed


def _number_cells(files: Sequence[ResultFile], entries: Sequence[Entry]) -> tuple[list[_Key], NDArray[np.int32]]:
    """The series in order of appearance, and which of them each cell belongs to."""
    numbers: dict[_Key, int] = {}
    known: dict[tuple[str, str], dict[int, NDArray[np.int32]]] = {}
    parts: list[NDArray[np.int32]] = []
    for file in files:
        machine, env = file.header.machine, file.header.env
        of_entry = known.setdefault((machine, env), {})
        listed = file.entries.tolist()
        for number in itertools.filterfalse(of_entry.__contains__, listed):
            entry, seen, found = entries[number], Counter[tuple[str, ...]](), []
            for values in itertools.product(*entry.axes):
                twin = seen[values] = seen.get(values, -1) + 1
                found.append(numbers.setdefault(_Key(machine, env, entry.benchmark, values, twin), len(numbers)))
            if len(numbers) > MOST_SERIES:
                raise KernelwatchError(f"the results hold more than the limit of {MOST_SERIES:,} series")
            of_entry[number] = np.array(found, np.int32)
        parts += map(of_entry.__getitem__, listed)
    return list(numbers), np.concatenate(parts)


def _versions(files: Sequence[ResultFile], entries: Sequence[Entry]) -> "pd.Categorical[Any]":
    listed = np.concatenate([file.entries for file in files])
    used, places = np.unique(listed, return_inverse=True)
    versions = pd.Categorical([entries[number].version for number in used])
    cells = np.array([entries[number].cells for number in used])
    return pd.Categorical.from_codes(np.repeat(versions.codes[places], cells[places]), dtype=versions.dtype)


def _describe(keys: Sequence[_Key], benchmarks: Mapping[str, Benchmark]) -> pd.DataFrame:
    described = {name: benchmarks.get(name) or undescribed(name) for name in {key.benchmark for key in keys}}
    rows = []
    for machine, env, benchmark, values, twin in keys:
        known, params = described[benchmark], ", ".join(values)
        name = (f"{benchmark}({params})" if values else benchmark) + (f" #{twin + 1}" if twin else "")
        current = not benchmarks or (benchmark in benchmarks and known.has(values))
        rows.append((name, machine, env, benchmark, params, values, known.unit, known.kind, current))
    columns = ["name", "machine", "env", "benchmark", "params", "param_values", "unit", "kind", "current"]
    return pd.DataFrame(rows, columns=columns)
