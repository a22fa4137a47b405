"""One asv result file, opened so that readings can be merged into it."""

import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.reading import Reading
from kernelwatch.results.asv_file import MOST_BYTES, Catalog, Unreadable, parse_object, parse_result, read_bytes
from kernelwatch.results.cells import (
    COLUMNS,
    Cell,
    Row,
    cell_of,
    cells_of,
    is_skipped,
    samples_of,
    split_runs,
    valueless_cell,
    with_cells,
)
from kernelwatch.results.register import natural_order
from kernelwatch.results.versions import SECTION, SECTION_VERSION, Workloads

_ASV_VERSION = 2


class Section(msgspec.Struct, omit_defaults=True):
    """What kernelwatch adds to the file. Series are given by benchmark, and then by their joined parameters."""

    version: int
    complete: list[str] = []
    """The commands that ran to their end."""
    sources: dict[str, dict[str, list[str]]] = {}
    """Each command's series."""
    imported: dict[str, dict[str, list[int]]] = {}
    """How many of a series' samples came from each imported run."""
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
        self._started: dict[str, int] = {}
        self._versions: dict[str, str] = {}

    @property
    def has_measured(self) -> bool:
        """Whether anything in it was measured here, by asv or from a command."""
        return any(self.is_measured(name, key) for name, cells in self._cells.items() for key in cells)

    def is_measured(self, benchmark: str, key: str) -> bool:
        return key in self._cells.get(benchmark, {}) and key not in self.section.imported.get(benchmark, {})

    def has(self, benchmark: str, key: str) -> bool:
        return key in self._cells.get(benchmark, {})

    def replace(self, reading: Reading, time: int) -> None:
        name, key = reading.series.benchmark, ", ".join(reading.series.params)
        samples = samples_of(reading)
        self.section.imported.get(name, {}).pop(key, None)
        self._set(name, key, cell_of([samples]) if samples else valueless_cell(is_skipped(reading)), time)

    def pool(self, readings: Sequence[Reading], time: int) -> None:
        """Adds runs of one series to those imported before. The outcome is the same in any order, and when repeated.

        A value outweighs a failure, and a failure a skip.
        """
        name, key = readings[0].series.benchmark, ", ".join(readings[0].series.params)
        old = self._cells.get(name, {}).get(key, valueless_cell(skipped=True))
        lengths = self.section.imported.setdefault(name, {})
        runs = sorted(split_runs(old, lengths.get(key, [])) | set(filter(None, map(samples_of, readings))))
        lengths[key] = list(map(len, runs))
        skipped = math.isnan(old.get("result", 0)) and all(map(is_skipped, readings))
        self._set(name, key, cell_of(runs) if runs else valueless_cell(skipped), time)

    def has_other_runs(self, readings: Sequence[Reading]) -> bool:
        """Whether these runs of one series would be pooled with any that are not among them."""
        name, key = readings[0].series.benchmark, ", ".join(readings[0].series.params)
        old = split_runs(self._cells.get(name, {}).get(key, {}), self.section.imported.get(name, {}).get(key, []))
        new = set(filter(None, map(samples_of, readings)))
        return bool(old and new) and old != new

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
        self.section.imported = {name: own for name, own in self.section.imported.items() if own}
        results = {name: _as_list(row) for name, row in rows.items()}
        document = self.header | {"result_columns": COLUMNS, "results": results, "version": _ASV_VERSION}
        text = json.dumps(document | {SECTION: msgspec.to_builtins(self.section)}, sort_keys=True)
        if len(text) > MOST_BYTES:
            raise KernelwatchError(f"{self.path} would be larger than the limit of {MOST_BYTES >> 20} MiB")
        return text

    def _set(self, name: str, key: str, cell: Cell, time: int) -> None:
        cells = self._cells.setdefault(name, {})
        # As text, since NaN does not equal itself.
        if key not in cells or json.dumps(cells[key], sort_keys=True) != json.dumps(cell, sort_keys=True):
            cells[key] = cell
            self._started[name] = time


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
