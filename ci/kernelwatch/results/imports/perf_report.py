"""Reads the CSV of Triton's `perf_report`: a row for each x value, and a column for each line.

Recent releases end each line's title with the plot's `ylabel` in brackets. Older ones give only the line's name.
"""

import math
import re
from collections.abc import Sequence

import pandas as pd

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.names import benchmark_name, series_of, text_repr
from kernelwatch.harnesses.reading import Reading
from kernelwatch.results.delimited import column_name
from kernelwatch.results.imports.found import Found, Options
from kernelwatch.results.imports.units import in_unit, known_unit, split_title
from kernelwatch.results.tables import TableFile
from kernelwatch.series import CONTENDER

_WHOLE = re.compile(r"-?[0-9]+([.,]0*)?")
_COMMA_NUMBER = re.compile(r"-?[0-9]+,[0-9]+")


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
    cells = file.read_text(list(by_name))
    x_names = _x_names(cells, by_name, label, options)
    lines = [name for name in by_name if name not in x_names]
    if not lines:
        raise KernelwatchError("it has no column of values")
    values = file.read(list(by_name), lines)
    rows = list(zip(*(map(_x_repr, cells[name]) for name in x_names), strict=True))
    readings = []
    for line in lines:
        contender = by_name[line] if label is None else split_title(by_name[line])[0]
        for row, value in zip(rows, values[line], strict=True):
            params = dict(zip(map(by_name.__getitem__, x_names), row, strict=True)) | {CONTENDER: repr(contender)}
            series = series_of(_benchmark(plot, unit), params)
            reading = Reading(series, skipped="it has no value") if math.isnan(value) else Reading(series, (value,))
            readings.append(in_unit(reading, unit))
    return Found(readings)


def _benchmark(plot: str, unit: str) -> str:
    """The gate and `record` time the same plot in seconds, and a benchmark has one unit."""
    is_time = in_unit(Reading(series_of(plot, {})), unit).series.unit == "seconds"
    return benchmark_name(plot if is_time else f"{plot} [{unit}]").replace(".", "_")


def _ylabel(titles: Sequence[str], given_unit: str) -> str | None:
    """None for an old file, where a line's name may end in brackets too, as in `Triton (fp16)`."""
    label = split_title(titles[-1])[1]
    is_label = titles[-1].endswith(" ()") or known_unit(label) or (label and label.lower() == given_unit.lower())
    return label if is_label else None


def _x_names(cells: pd.DataFrame, titles: dict[str, str], label: str | None, options: Options) -> list[str]:
    first, *others = titles
    if options.params:
        if lacking := [title for title in options.params if column_name(title) not in titles]:
            raise KernelwatchError(f"it has no column {lacking[0]!r}")
        return [name for name in titles if name in map(column_name, options.params)]
    if label is not None:
        x_names = [first, *(name for name in others if not titles[name].endswith(f"({label})"))]
        if x_names != list(titles)[: len(x_names)]:
            raise KernelwatchError(f"its column {titles[x_names[-1]]!r} is not in {label}; leave it out with --ignore")
        return x_names
    x_names = [first]
    for name in others[:-1]:
        is_number = [text_repr(cell.replace(",", ".")) == cell.replace(",", ".") for cell in cells[name] if cell]
        if cells[name].equals(cells[first]) or (is_number and not any(is_number)):
            x_names.append(name)
        elif cells[name].str.fullmatch(_WHOLE.pattern).all():
            raise KernelwatchError(
                f"its column {titles[name]!r} may hold sizes or results; name each column of sizes with --param"
            )
        else:
            break
    return x_names


def _x_repr(cell: str) -> str:
    """pandas writes a size as `1024.000000`, with as many zeros as the script asked for."""
    text = cell.replace(",", ".") if _COMMA_NUMBER.fullmatch(cell) else cell
    if _WHOLE.fullmatch(text):
        return str(int(text.partition(".")[0]))
    return repr(float(text)) if text_repr(text) == text and text[-1].isdigit() else text_repr(text)
