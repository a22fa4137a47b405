"""Reads a table with a row for each value, such as one from `kernelwatch export`."""

import math
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import pandas as pd

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.names import benchmark_name, cell_repr
from kernelwatch.harnesses.reading import Reading
from kernelwatch.harnesses.units import in_unit
from kernelwatch.results.delimited import column_name
from kernelwatch.results.digest import digest
from kernelwatch.results.export import without_guard
from kernelwatch.results.history import COLUMNS
from kernelwatch.results.imports.columns import REPETITIONS, ROLES, Columns, find_columns
from kernelwatch.results.imports.found import Found, Options
from kernelwatch.results.imports.json_files import machine_name
from kernelwatch.results.tables import TableFile
from kernelwatch.series import Series

_STATUSES = {
    **dict.fromkeys(("", "ok", "pass", "passed", "success"), "ok"),
    **dict.fromkeys(("failed", "fail", "failure", "error", "invalid", "timeout", "oom"), "failed"),
    **dict.fromkeys(("skipped", "skip"), "skipped"),
}
_DIRECTIONS = {"": None, **dict.fromkeys(("true", "yes", "1"), True), **dict.fromkeys(("false", "no", "0"), False)}
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|, |.""", re.DOTALL)
_RUN = ["commit", "machine", "env"]
_FIRST_WORKLOAD = "first"


def read_long_table(file: TableFile, titles: Sequence[str], options: Options) -> list[Found]:
    columns = find_columns(titles, options)
    is_export = set(COLUMNS) <= set(map(column_name, titles))
    value = columns.roles["value"]
    optional = [*(name for name in columns.roles.values() if name != value), *columns.params, *columns.others]
    cells = file.read([*columns.benchmark, value], [value], optional)
    table = pd.DataFrame({role: cells[columns.roles[role]] if role in columns.roles else "" for role in ROLES})
    for role in ("machine", "env", "commit", "unit"):
        table[role] = table[role].map(cache(without_guard))
    if columns.roles.get("machine", "").startswith("gpu"):
        table["machine"] = table["machine"].map(cache(machine_name))
    default_unit = columns.unit or options.unit
    if not (default_unit or "unit" in columns.roles):
        raise KernelwatchError("it does not give its values' unit; add --unit ms, GB/s or the like")
    table["unit"] = table["unit"].replace("", default_unit)
    table["series"] = pd.Series(_all_series(cells, table, columns, is_export), dtype=object)
    table["benchmark"] = cells[columns.benchmark[0]]
    table["version"] = cells["version"] if is_export else ""
    table["status"] = table["status"].map(cache(lambda text: _meaning(text, _STATUSES, "status")))
    if not is_export:
        _check_repeats(cells, table, columns)
    marked = {series for series, version in table[["series", "version"]].to_numpy() if "+" in version}
    units = sorted(set(table["unit"]))
    return [_run(rows, marked, is_export, columns.quantity, units) for _, rows in table.groupby(_RUN, sort=False)]


def split_reprs(joined: str) -> tuple[str, ...]:
    """Undoes `", ".join`, where values may hold commas within quotes or brackets."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(joined):
        depth += (token in "([{<") - (token in ")]}>")
        if token == ", " and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return tuple(parts) if joined else ()


def _all_series(cells: pd.DataFrame, table: pd.DataFrame, columns: Columns, is_export: bool) -> list[Series]:
    @cache
    def series(path: tuple[str, ...], values: tuple[str, ...], joined: str, unit: str, direction: str) -> Series:
        name = ".".join(map(without_guard, path))
        if not (is_export or joined) and (call := re.fullmatch(r"([^(]*[^( ])\((.*)\)", name)):
            name, joined = call.groups()
        # The apostrophe that guards `-1, 2` has no partner, unlike that of `'-O2'`.
        listed = split_reprs(without_guard(joined) if "'" in _TOKEN.findall(joined) else joined)
        names = (*(f"param{at + 1}" for at in range(len(listed))), *columns.params.values()) if values else ()
        params = (*listed, *(cell_repr(without_guard(one)) for one in values))
        higher = _meaning(direction, _DIRECTIONS, "higher_is_better")
        return Series(name if is_export else benchmark_name(name), params, unit, higher, names)

    paths = zip(*(cells[name] for name in columns.benchmark), strict=True)
    values = zip(*(cells[name] for name in columns.params), strict=True) if columns.params else [()] * len(cells)
    return list(map(series, paths, values, table["params"], table["unit"], table["higher_is_better"]))


def _meaning(text: str, meanings: dict[str, Any], role: str) -> Any:
    if text.lower() not in meanings:
        known = ", ".join(filter(None, meanings))
        raise KernelwatchError(f"its {role} {text!r:.60} is none of {known}; leave the column out with --ignore")
    return meanings[text.lower()]


def _check_repeats(cells: pd.DataFrame, table: pd.DataFrame, columns: Columns) -> None:
    """Rows of one name and commit are taken for repeats, so they must not be different sizes or dtypes."""
    names = table["series"].map(lambda series: series.name)
    others = [name for name in columns.others if name not in REPETITIONS]
    counts = cells[others].groupby([names, *(table[role] for role in _RUN)], sort=False).nunique()
    if differing := [name for name in others if (counts[name] > 1).any()]:
        name = counts.index[(counts[differing] > 1).any(axis=1)][0][0]
        raise KernelwatchError(
            f"rows of {name} at one commit differ in {', '.join(map(repr, differing))}; "
            "add --param TITLE for each column that tells series apart, and --ignore TITLE for each other"
        )


def _run(rows: pd.DataFrame, marked: set[Series], is_export: bool, quantity: str, units: Sequence[str]) -> Found:
    samples: dict[Series, list[float]] = {}
    failed, versions, workloads = set(), {}, {}
    for series, value, status, label in rows[["series", "value", "status", "version"]].to_numpy():
        own = samples.setdefault(series, [])
        if status == "ok" and math.isfinite(value):
            own.append(value)
        elif status == "failed" or math.isinf(value):
            failed.add(series)
        version, _, workload = label.partition("+")
        if version:
            versions[series.benchmark] = version
        # A mark shows only where an earlier value has another hash.
        if series in marked:
            workloads[series] = workload or _FIRST_WORKLOAD
    readings = []
    for series, own in samples.items():
        reason = {} if own else {"failure" if series in failed else "skipped": "the table says so"}
        reading = Reading(series, tuple(own), **reason)
        # asv's suite may go on with an exported series, in the unit that it has always had.
        readings.append(reading if is_export else in_unit(reading, series.unit))
    commit, machine, env = rows[_RUN].iloc[0]
    date = min(filter(None, rows["date"]), default="")
    content = digest(quantity, sorted(map(ascii, zip(rows["benchmark"].tolist(), rows["value"].tolist(), strict=True))))
    return Found(
        readings,
        commit,
        date=date,
        machine={"machine": machine},
        env=env,
        versions=versions,
        workloads=workloads,
        is_export=is_export,
        content=content,
        units=units,
        kind="long table",
    )
