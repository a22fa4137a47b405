"""One asv result file, opened so that readings can be merged into it."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.reading import Reading
from kernelwatch.results.asv_file import MOST_BYTES, Catalog, Unreadable, parse_object, parse_result, read_bytes
from kernelwatch.results.cells import COLUMNS, Cell, Row, cell_of, cells_of, valueless_cell, with_cells
from kernelwatch.results.imported_runs import ImportedRun, Place, Status, Value, place_of, pooled, values_of
from kernelwatch.results.register import natural_order
from kernelwatch.results.versions import SECTION, SECTION_VERSION, Workloads

_ASV_VERSION = 2


class _StoredRun(msgspec.Struct):
    file: str
    options: str
    content: str
    series: dict[str, dict[str, int | Status]]
    """How many samples it gave to each."""


class Section(msgspec.Struct, omit_defaults=True):
    """What kernelwatch adds to the file. Series are given by benchmark, and then by their joined parameters."""

    version: int
    complete: list[str] = []
    """The commands that ran to their end."""
    sources: dict[str, dict[str, list[str]]] = {}
    """Each command's series."""
    imported: list[_StoredRun] = []
    """In the order of their samples."""
    workloads: Workloads = {}


class OpenResult:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.header: dict[str, Any] = _read(path) if path.exists() else {}
        """The file's keys, other than its rows and the section."""
        columns = self.header.pop("result_columns", COLUMNS)
        rows = self.header.pop("results", {})
        self._rows: dict[str, Row] = {name: dict(zip(columns, row, strict=False)) for name, row in rows.items()}
        try:
            self.section = msgspec.convert(self.header.pop(SECTION, {"version": SECTION_VERSION}), Section)
            self._cells = {name: cells_of(row) for name, row in self._rows.items()}
        except (ValueError, TypeError) as error:
            raise KernelwatchError(f"cannot add to {path}: {error}") from error
        self._imported = self._stored_runs()
        self._imported_places = {place for run in self._imported for place in run.values}
        self._started: dict[str, int] = {}
        self._versions: dict[str, str] = {}

    @property
    def has_measured(self) -> bool:
        """Whether anything in it was measured here, by asv or from a command."""
        return any(self.is_measured(name, key) for name, cells in self._cells.items() for key in cells)

    @property
    def places(self) -> set[Place]:
        return {(name, key) for name, cells in self._cells.items() for key in cells}

    @property
    def imported(self) -> Sequence[ImportedRun]:
        return self._imported

    def is_measured(self, benchmark: str, key: str) -> bool:
        return self.has(benchmark, key) and (benchmark, key) not in self._imported_places

    def has(self, benchmark: str, key: str) -> bool:
        return key in self._cells.get(benchmark, {})

    def replace(self, reading: Reading, time: int, workload: str = "") -> None:
        place = place_of(reading.series)
        if place in self._imported_places:
            self._imported_places.remove(place)
            self._imported = [rest for run in self._imported if (rest := _without(run, place)).values]
        self._set(place, values_of([reading])[place], time)
        self.set_workload(place, workload)

    def set_imported(self, runs: Iterable[ImportedRun]) -> None:
        """Each series gets the samples of all its runs, whatever their order. One that none has any more is removed."""
        self._imported = sorted(runs, key=lambda run: (run.content, run.file, run.options))
        values: dict[Place, list[Value]] = {}
        for run in self._imported:
            for place, value in run.values.items():
                values.setdefault(place, []).append(value)
        for name, key in self._imported_places - values.keys():
            del self._cells[name][key]
            self._started[name] = self.header["date"]
            self.set_workload((name, key), "")
        self._imported_places = set(values)
        for place, own in values.items():
            self._set(place, pooled(own), self.header["date"])

    def set_workload(self, place: Place, workload: str) -> None:
        name, key = place
        own = self.section.workloads.setdefault(name, {})
        if workload:
            own[key] = workload
        else:
            own.pop(key, None)
        if not own:
            del self.section.workloads[name]

    def set_version(self, benchmark: str, version: str) -> None:
        if not self._rows.get(benchmark, {}).get("version"):
            self._versions[benchmark] = version

    def note_source(self, source: str, series: Iterable[tuple[str, str]], complete: bool) -> None:
        given: dict[str, list[str]] = {}
        for name, key in sorted(series, key=lambda one: (one[0], natural_order(one[1]))):
            given.setdefault(name, []).append(key)
        self.section.sources[source] = given
        if complete:
            self.section.complete = sorted({*self.section.complete, source})

    def series_of(self, source: str) -> set[tuple[str, str]]:
        return {(name, key) for name, keys in self.section.sources.get(source, {}).items() for key in keys}

    def text(self) -> str:
        rows = dict(self._rows)
        for name, time in self._started.items():
            rows[name] = with_cells(rows.get(name, {}), self._cells[name]) | {"started_at": time}
            if name in self._versions:
                rows[name]["version"] = self._versions[name]
        self.section.imported = list(map(_as_stored, self._imported))
        emptied = {name for name in self._started if not self._cells[name]}
        results = {name: _as_list(row) for name, row in rows.items() if name not in emptied}
        document = self.header | {"result_columns": COLUMNS, "results": results, "version": _ASV_VERSION}
        text = json.dumps(document | {SECTION: msgspec.to_builtins(self.section)}, sort_keys=True)
        if len(text) > MOST_BYTES:
            raise KernelwatchError(f"{self.path} would be larger than the limit of {MOST_BYTES >> 20} MiB")
        return text

    def _stored_runs(self) -> list[ImportedRun]:
        samples = {(name, key): iter(self._cells[name][key].get("samples", [])) for name, key in self.places}
        runs = []
        for run in self.section.imported:
            counts = {(name, key): count for name, own in run.series.items() for key, count in own.items()}
            values: dict[Place, Value] = {
                place: count if isinstance(count, str) else tuple(itertools.islice(samples[place], max(count, 0)))
                for place, count in counts.items()
                if place in samples
            }
            runs.append(ImportedRun(run.file, run.options, run.content, values))
        return runs

    def _set(self, place: Place, value: Value, time: int) -> None:
        name, key = place
        cell: Cell = valueless_cell(value == "skipped") if isinstance(value, str) else cell_of(value)
        cells = self._cells.setdefault(name, {})
        # As text, since NaN does not equal itself.
        if key not in cells or json.dumps(cells[key], sort_keys=True) != json.dumps(cell, sort_keys=True):
            cells[key] = cell
            self._started[name] = time


def _without(run: ImportedRun, place: Place) -> ImportedRun:
    return dataclasses.replace(run, values={other: value for other, value in run.values.items() if other != place})


def _as_stored(run: ImportedRun) -> _StoredRun:
    series: dict[str, dict[str, int | Status]] = {}
    for (name, key), value in run.values.items():
        series.setdefault(name, {})[key] = value if isinstance(value, str) else len(value)
    return _StoredRun(run.file, run.options, run.content, series)


def _read(path: Path) -> dict[str, Any]:
    try:
        content = read_bytes(path)
        document = parse_object(content)
        faults = parse_result(content, Catalog()).header.faults
        if faults:
            raise Unreadable(faults[0])
        if document["version"] != _ASV_VERSION:
            raise Unreadable("it is in asv's first format, which `asv update` converts")
    except Unreadable as reason:
        raise KernelwatchError(f"cannot add to {path}: {reason}") from reason
    return document


def _as_list(row: Row) -> list[Any]:
    """asv drops a row's trailing nulls."""
    values = [row.get(column) for column in COLUMNS]
    while values and values[-1] is None:
        values.pop()
    return values
