"""Reads one file of any format that can be imported."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.names import benchmark_name
from kernelwatch.harnesses.reading import Reading
from kernelwatch.harnesses.units import in_unit
from kernelwatch.results.asv_file import Unreadable, parse_object, read_bytes
from kernelwatch.results.digest import digest
from kernelwatch.results.imports import tool_tables
from kernelwatch.results.imports.columns import LIKELY_TITLES, is_long
from kernelwatch.results.imports.found import Found, Options
from kernelwatch.results.imports.json_files import read_document
from kernelwatch.results.imports.long_table import read_long_table
from kernelwatch.results.imports.perf_report import read_perf_report
from kernelwatch.results.imports.revisions import Revisions
from kernelwatch.results.tables import TableFile

MOST_SAMPLES = 1001
"""Of a series in JSON, where pytest-benchmark may save hundreds of thousands. A table keeps all, as it may grow."""
_SUFFIXES = (".json", ".csv", ".tsv", ".parquet")
_BEFORE_TEXT = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"
_TIME_STAMP = re.compile(
    r"(?<![0-9])20[0-9]{2}-?[01][0-9]-?[0-3][0-9]([T_ -][0-9]{2}([:_-]?[0-9]{2}){1,2}Z?)?(?![0-9])"
)


def files_in(paths: Iterable[Path]) -> Iterator[Path]:
    """A folder stands for the JSON files and tables below it."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        below = (one for one in path.rglob("[!.]*") if one.suffix.lower() in _SUFFIXES and one.is_file())
        if not (files := sorted(below)):
            raise KernelwatchError(f"{path} holds no file that ends in {', '.join(_SUFFIXES)}")
        yield from files


def read_file(path: Path, options: Options, revisions: Revisions) -> list[Found]:
    try:
        content = read_bytes(path)
        is_json = path.suffix.lower() == ".json" or content.lstrip(_BEFORE_TEXT).startswith(b"{")
        runs = _read_json(content) if is_json else _read_table(path, options, revisions)
    except Unreadable as reason:
        raise KernelwatchError(str(reason)) from reason
    except RecursionError as error:
        raise KernelwatchError("it is nested too deeply") from error
    return [_completed(found, options, is_json) for found in runs if found.readings]


def _read_json(content: bytes) -> list[Found]:
    document = parse_object(content)
    # Not of the bytes, which an editor's formatting would change.
    known_as = digest(json.dumps(document, sort_keys=True))
    return [replace(found, content=known_as) for found in read_document(document)]


def _read_table(path: Path, options: Options, revisions: Revisions) -> list[Found]:
    file = TableFile(path)
    named = (title for own in options.columns.values() for title in own)
    titles = file.titles([*LIKELY_TITLES, *tool_tables.TITLES, *named, *options.params])
    if found := tool_tables.read_tool_table(file, titles, options):
        return [found]
    if is_long(titles, options):
        return read_long_table(file, titles, options)
    # Triton names the file after the plot. People add the commit or the day, which must not start a new series.
    names = (_TIME_STAMP.sub("", revisions.without_hashes(name)) for name in (path.stem, path.absolute().parent.name))
    plot = next(filter(None, (name.removesuffix("dirty").strip("-_.@ ") for name in names)), "plot")
    return [read_perf_report(file, titles, plot, options)]


def _completed(found: Found, options: Options, is_json: bool) -> Found:
    """With what the options add to what the file says."""

    def named(benchmark: str) -> str:
        return f"{benchmark_name(options.name)}.{benchmark}" if options.name else benchmark

    readings, workloads = [], {}
    for given in found.readings:
        reading = in_unit(given, options.unit) if is_json and not given.series.unit else given
        series = replace(reading.series, benchmark=named(reading.series.benchmark))
        if not (series.name + series.unit + "".join(series.param_names)).isprintable() or not series.benchmark:
            raise KernelwatchError(f"the series {series.name!a:.100} needs a name and a unit that can be printed")
        readings.append(replace(_thinned(reading) if is_json else reading, series=series))
        if given.series in found.workloads:
            workloads[series] = found.workloads[given.series]
    versions = {named(benchmark): version for benchmark, version in found.versions.items()}
    return replace(found, readings=readings, versions=versions, workloads=workloads)


def _thinned(reading: Reading) -> Reading:
    """Evenly spaced quantiles keep the median and the spread."""
    if len(reading.samples) <= MOST_SAMPLES:
        return reading
    return replace(reading, samples=tuple(np.quantile(reading.samples, np.linspace(0, 1, MOST_SAMPLES)).tolist()))
