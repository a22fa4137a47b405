"""Parses one asv result file, in format 1 or 2, into flat arrays with a *cell* for each parameter combination."""

import json
import math
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kernelwatch.errors import one_line
from kernelwatch.results.versions import SECTION, NewerWorkloads, workloads_in
from kernelwatch.series import memory_name

MOST_BYTES = 128 * 2**20
MOST_CELLS = 1_000_000
STATUSES = ("ok", "failed", "skipped", "invalid")
_OK, _FAILED, _SKIPPED, _INVALID = range(len(STATUSES))
_FIELDS = ("result", "params", "version", "started_at", "stats_ci_99_a", "stats_ci_99_b")
_LAST_MILLISECOND = 2**63 // 10**6
"""In the year 2262, where pandas' timestamps end."""


class Unreadable(Exception):
    """The message completes a sentence about the file, as in "it is empty"."""


class Entry(NamedTuple):
    """One version of a benchmark with one grid of parameters. Its cells are in the order of `itertools.product`."""

    benchmark: str
    version: str
    axes: list[list[str]]
    cells: int
    name_length: int
    """Roughly the length of all its cells' names together."""
    workloads: dict[str, str]
    """A hash of what each cell measured, by its joined parameters, where one was stored."""


class Catalog:
    """Numbers the distinct entries. Most files repeat the same ones, so each is checked and stored once."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = list(entries)
        self._grids: dict[tuple[str, str], list[tuple[object, int]]] = {}
        for number, entry in enumerate(self.entries):
            self._grids.setdefault((entry.benchmark, entry.version), []).append((entry.axes, number))

    def number(self, benchmark: str, version: object, grid: object, workloads: dict[str, str]) -> int:
        grids = self._grids.setdefault((benchmark, "" if version is None else str(version)), [])
        for known, number in reversed(grids):
            if known == grid and self.entries[number].workloads == workloads:
                return number
        if not (isinstance(grid, list) and all(isinstance(axis, list) for axis in grid)):
            raise Unreadable("its parameters are not lists")
        if as_text(benchmark) != benchmark:
            raise Unreadable("its name is not valid Unicode")
        axes = [[as_text(value) for value in axis] for axis in grid]
        if axes != grid:
            return self.number(benchmark, version, axes, workloads)
        cells = 1
        for axis in axes:
            cells = min(cells * len(axis), MOST_CELLS + 1)
        name_length = cells * (len(benchmark) + sum(max(map(len, axis), default=0) + 2 for axis in axes))
        grids.append((axes, len(self.entries)))
        self.entries.append(Entry(benchmark, as_text(version), axes, cells, name_length, workloads))
        return len(self.entries) - 1


class Header(NamedTuple):
    machine: str
    env: str
    commit: str
    date: int | None
    measured: int | None
    """Like `date`, in milliseconds since 1970."""
    toolchain: dict[str, str]
    faults: list[str]
    """What was wrong with the parts that are left out or invalid."""
    sources: list[str]
    """The commands that ran to their end."""


class ResultFile(NamedTuple):
    header: Header
    entries: NDArray[np.int32]
    """Numbers in a `Catalog`. The arrays below hold the cells of these entries, end to end."""
    value: NDArray[np.float64]
    status: NDArray[np.int8]
    low: NDArray[np.float64]
    high: NDArray[np.float64]


def read_bytes(path: Path) -> bytes:
    try:
        info = path.stat()
        if not stat.S_ISREG(info.st_mode):
            raise Unreadable("it is not a regular file")
        if info.st_size > MOST_BYTES:
            raise Unreadable(f"it is larger than the limit of {MOST_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(error.strerror or one_line(error)) from error


def parse_object(content: bytes) -> dict[str, Any]:
    try:
        # msgspec would refuse the bare NaN that asv writes for a skipped combination.
        document = json.loads(content)
    except RecursionError as error:
        raise Unreadable("it is nested too deeply") from error
    except UnicodeDecodeError as error:
        raise Unreadable(f"it is not UTF-8 text, at byte {error.start}") from error
    except ValueError as error:
        raise Unreadable(f"it is not JSON: {error}" if content.strip() else "it is empty") from error
    if not isinstance(document, dict):
        raise Unreadable("it is not a JSON object")
    return document


def parse_result(content: bytes, catalog: Catalog) -> ResultFile:
    document = parse_object(content)
    try:
        return _flatten(document, catalog)
    except NewerWorkloads as error:
        raise Unreadable(str(error)) from error
    except RecursionError as error:
        raise Unreadable("it is nested too deeply") from error


def as_text(value: object) -> str:
    """With lone surrogates escaped. JSON strings and file names may hold them, and UTF-8 cannot."""
    text = "" if value is None else str(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _flatten(document: dict[str, Any], catalog: Catalog) -> ResultFile:
    if not (isinstance(document.get("commit_hash"), str) and document["commit_hash"]):
        raise Unreadable("it has no commit_hash, so it is not an asv result")
    numbers, faults = [], []
    values: list[object] = []
    lows: list[object] = []
    highs: list[object] = []
    starts = []
    name_length = 0
    workloads = workloads_in(document)
    workloads |= {memory_name(name): own for name, own in workloads.items()}
    for name, row in _rows(document):
        try:
            if row is None:
                raise Unreadable("it is not a list of columns")
            result, grid, version, started, low, high = row
            number = catalog.number(name, version, grid or [], workloads.get(name) or {})
        except Unreadable as fault:
            faults.append(f"{as_text(name)} is left out, as {fault}")
            continue
        entry = catalog.entries[number]
        cells = entry.cells
        name_length += entry.name_length
        if len(values) + cells > MOST_CELLS:
            raise Unreadable(f"it holds more than the limit of {MOST_CELLS:,} parameter combinations")
        if name_length > MOST_BYTES:
            raise Unreadable(f"the names of its parameter combinations pass the limit of {MOST_BYTES >> 20} MiB")
        if type(result) is not list:
            result = [None] * cells if result is None else [result]
        if len(result) != cells:
            counts = f"{len(result)} values for {cells} parameter combinations"
            faults.append(f"{entry.benchmark} counts as invalid, as it has {counts}")
            result = [math.inf] * cells
        numbers.append(number)
        starts.append(started)
        values += result
        lows += low if type(low) is list and len(low) == cells else [None] * cells
        highs += high if type(high) is list and len(high) == cells else [None] * cells
    value, status = _numbers(values)
    low, high = (np.where(status == _OK, _numbers(bounds)[0], np.nan) for bounds in (lows, highs))
    return ResultFile(_header(document, starts, faults), np.array(numbers, np.int32), value, status, low, high)


def _header(document: dict[str, Any], starts: list[object], faults: list[str]) -> Header:
    facts = {"python": document["python"]} if document.get("python") else {}
    for section in ("env_vars", "requirements", "params"):
        facts |= _section(document, section)
    toolchain = {as_text(name): as_text(value) for name, value in facts.items()}
    machine = toolchain.pop("machine", "")
    date, measured = _latest([document.get("date")]), _latest(starts)
    if date is None:
        faults = [*faults, "the commit has no date, so it comes last unless git or another file dates it"]
    env, commit = as_text(document.get("env_name")), as_text(document["commit_hash"])
    complete = _section(document, SECTION).get("complete")
    sources = list(map(as_text, complete)) if isinstance(complete, list) else []
    return Header(machine, env, commit, date, measured, toolchain, faults, sources)


def _rows(document: dict[str, Any]) -> Iterator[tuple[str, tuple[Any, ...] | None]]:
    """Each benchmark's name and `_FIELDS`, from either format; None if its row is malformed."""
    results, version = document.get("results"), document.get("version")
    if version not in (1, 2):
        raise Unreadable(f"its format version is {version!r:.40}, not 1 or 2")
    if not isinstance(results, dict):
        raise Unreadable("it has no results")
    if version == 1:
        versions, starts = _section(document, "benchmark_version"), _section(document, "started_at")
        for name, entry in results.items():
            entry = entry if isinstance(entry, dict) else {"result": entry}
            bounds = _intervals(entry.get("stats"))
            yield name, (entry.get("result"), entry.get("params"), versions.get(name), starts.get(name), *bounds)
        return
    columns = document.get("result_columns")
    if not (isinstance(columns, list) and "result" in columns):
        raise Unreadable("it has no result_columns")
    pick = itemgetter(*(columns.index(field) if field in columns else -1 for field in _FIELDS))
    # asv drops a row's trailing nulls. One more null stands, at index -1, for the columns that the file lacks.
    nulls = [None] * (len(columns) + 1)
    for name, row in results.items():
        yield name, pick(row + nulls) if type(row) is list else None


def _intervals(stats: object) -> tuple[list[object], list[object]]:
    """Format 1's lower and upper bounds."""
    lows, highs = [], []
    for one in stats if type(stats) is list else [stats]:
        pair = one.get("ci_99") if type(one) is dict else None
        low, high = pair if type(pair) is list and len(pair) == 2 else (None, None)
        lows.append(low)
        highs.append(high)
    return lows, highs


def _section(document: dict[str, Any], name: str) -> dict[str, Any]:
    section = document.get(name)
    return section if isinstance(section, dict) else {}


def _latest(times: list[object]) -> int | None:
    milliseconds, _ = _numbers(times)
    valid = milliseconds[np.abs(milliseconds) < _LAST_MILLISECOND]
    return int(valid.max()) if len(valid) else None


def _numbers(cells: list[object]) -> tuple[NDArray[np.float64], NDArray[np.int8]]:
    """The values, NaN unless finite, and their statuses. Arrow keeps null apart from NaN, which NumPy does not."""
    try:
        array = pa.array(cells, pa.float64())
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        array = pa.array([_number(cell) for cell in cells], pa.float64())
    value = array.to_numpy(zero_copy_only=False, writable=True)
    status = np.zeros(len(value), np.int8)
    status[np.isnan(value)] = _SKIPPED
    if array.null_count:
        status[array.is_null().to_numpy(zero_copy_only=False)] = _FAILED
    infinite = np.isinf(value)
    status[infinite], value[infinite] = _INVALID, np.nan
    return value, status


def _number(cell: object) -> float | None:
    """Infinity stands for anything that is not a number."""
    if isinstance(cell, int | float):
        with suppress(OverflowError):
            return float(cell)
    return None if cell is None else math.inf
