"""Reads the CSV of Triton's `perf_report`: a row for each x value, and a column for each line.

Recent releases end each line's title with the plot's `ylabel` in brackets. Older ones give only the line's name.
"""

import math
from collections.abc import Sequence

import pandas as pd

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.names import benchmark_name, cell_repr, series_of
from kernelwatch.harnesses.reading import Reading
from kernelwatch.harnesses.units import in_unit, known_unit, split_title
from kernelwatch.results.delimited import column_name
from kernelwatch.results.digest import digest
from kernelwatch.results.imports.found import Found, Options
from kernelwatch.results.tables import TableFile
from kernelwatch.series import CONTENDER

_NUMERAL = r"[-+]?[0-9]+([., '’][0-9]{3})*([.,][0-9]*)?([eE][-+]?[0-9]+)?"


def read_perf_report(file: TableFile, titles: Sequence[str], plot: str, options: Options) -> Found:
    ignored = set(map(column_name, options.ignored))
    by_name = {column_name(title): title.strip() for title in titles if column_name(title) not in {"", *ignored}}
    if len(by_name) < 2:
        raise KernelwatchError(f"it has the columns {', '.join(titles)!r:.200}, which are not a table of results")
    label = _ylabel(list(by_name.values()), options.unit)
    unit = known_unit(label or "") or options.unit
    if not unit:
        raise KernelwatchError(
            "it is read as a table of Triton's perf_report, and does not give its unit; add --unit ms, GB/s or the like"
        )
    reprs = _reprs(file, list(by_name))
    x_names = _x_names(reprs, by_name, label, options)
    lines = [name for name in by_name if name not in x_names]
    if not lines:
        raise KernelwatchError("it has no column of values")
    values = file.read(lines, lines, optional=x_names)[lines].dropna(how="all")
    rows = reprs.loc[values.index, x_names].to_numpy().tolist()
    readings = []
    for line in lines:
        contender = by_name[line] if label is None else split_title(by_name[line])[0]
        for row, value in zip(rows, values[line], strict=True):
            params = dict(zip(map(by_name.__getitem__, x_names), row, strict=True)) | {CONTENDER: repr(contender)}
            series = series_of(_benchmark(plot, unit), params)
            reading = Reading(series, skipped="it has no value") if math.isnan(value) else Reading(series, (value,))
            readings.append(in_unit(reading, unit))
    return Found(readings, content=digest(rows, values.to_numpy().tolist()), kind="table")


def _benchmark(plot: str, unit: str) -> str:
    """The gate and `record` time the same plot in seconds, and a benchmark has one unit."""
    is_time = in_unit(Reading(series_of(plot, {})), unit).series.unit == "seconds"
    return benchmark_name(plot if is_time else f"{plot} [{unit}]").replace(".", "_")


def _ylabel(titles: Sequence[str], given_unit: str) -> str | None:
    """None for an old file, where a line's name may end in brackets too, as in `Triton (fp16)`."""
    for title in reversed(titles[1:]):
        label = split_title(title)[1]
        if title.endswith(" ()") or known_unit(label) or (label and label.lower() == given_unit.lower()):
            return label
    return None


def _reprs(file: TableFile, names: list[str]) -> pd.DataFrame:
    """Each cell as a parameter's value. A column of numbers is read as any other table's is, however it was saved."""
    cells = file.read_text(names)
    numeric = [name for name in names if cells[name].str.fullmatch(_NUMERAL).all()]
    if numeric:
        cells[numeric] = file.read(numeric, numeric, [name for name in names if name not in numeric])[numeric].map(repr)
    # pandas writes None as an empty cell.
    return cells.replace("", "None").map(cell_repr).astype(str)


def _x_names(reprs: pd.DataFrame, titles: dict[str, str], label: str | None, options: Options) -> list[str]:
    first, *others = titles
    if options.params:
        if lacking := [title for title in options.params if column_name(title) not in titles]:
            raise KernelwatchError(f"it has no column {lacking[0]!r}")
        return [name for name in titles if name in map(column_name, options.params)]
    if label is not None:
        x_names = [first, *(name for name in others if not titles[name].endswith(f"({label})"))]
        if x_names != list(titles)[: len(x_names)]:
            raise _unclear(titles[x_names[-1]])
        return x_names
    is_whole = {name: reprs[name].str.fullmatch("-?[0-9]+").all() for name in titles}
    is_text = {name: reprs[name].str.fullmatch("""['"].*|True|False""").all() for name in titles}
    if not (is_whole[first] or is_text[first]) and is_whole[others[-1]]:
        raise _unclear(titles[others[-1]])
    x_names = [first]
    for name in others[:-1]:
        if not (is_text[name] or reprs[name].equals(reprs[first])):
            if is_whole[name]:
                raise _unclear(titles[name])
            break
        x_names.append(name)
    return x_names


def _unclear(title: str) -> KernelwatchError:
    advice = "name each column of sizes with --param, or leave one out with --ignore"
    return KernelwatchError(f"its column {title!r} may hold sizes or results; {advice}")
