"""Tells the CSV of hyperfine, Google Benchmark and pytest-benchmark, whose statistics are no results of their own."""

import math
from collections.abc import Sequence

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses import google_benchmark, hyperfine
from kernelwatch.results.delimited import column_name
from kernelwatch.results.digest import digest
from kernelwatch.results.imports.columns import has_commits
from kernelwatch.results.imports.found import Found, Options
from kernelwatch.results.imports.json_files import commit_in_context
from kernelwatch.results.tables import TableFile

_HYPERFINE = ("command", "mean", "stddev", "median", "user", "system", "min", "max")
_GOOGLE = ("name", "iterations", "real_time", "cpu_time", "time_unit")
_PYTEST = ("name", "min", "max", "mean", "stddev", "median", "iqr", "outliers")
TITLES = (*_HYPERFINE, *_GOOGLE, *_PYTEST)
_PARAMETER = "parameter_"


def read_tool_table(file: TableFile, titles: Sequence[str], options: Options) -> Found | None:
    """None for any other table, and for one that people have made a long table of by adding its commits."""
    names = set(map(column_name, titles))
    is_extended = has_commits(titles, options)
    if names >= set(_GOOGLE):
        if not is_extended:
            return _google_benchmark(file)
        if file.read_text(["name"])["name"].str.endswith(("_stddev", "_BigO")).any():
            raise KernelwatchError(
                "it has Google Benchmark's rows of statistics, such as _mean and _stddev, among its times; "
                "delete those, or import each commit's own file"
            )
    elif names >= set(_HYPERFINE) and not is_extended:
        return _hyperfine(file, titles)
    elif names >= set(_PYTEST) and not is_extended:
        raise KernelwatchError(
            "it is the CSV of pytest-benchmark, which does not say what run or commit a row is from; "
            "import the JSON that it was made from, such as the folder .benchmarks"
        )
    return None


def _hyperfine(file: TableFile, titles: Sequence[str]) -> Found:
    parameters = {column_name(title): title.strip() for title in titles if column_name(title).startswith(_PARAMETER)}
    rows = file.read(["command", "median"], ["median"], list(parameters)).to_dict("records")
    results = [
        {
            "command": row["command"],
            "mean": row["median"],
            "parameters": {title[len(_PARAMETER) :]: row[name] for name, title in parameters.items() if row[name]},
        }
        for row in rows
    ]
    return Found(hyperfine.readings({"results": results}), content=digest(results), kind="table")


def _google_benchmark(file: TableFile) -> Found:
    optional = ["time_unit", "error_occurred", "error_message"]
    rows = []
    for row in file.read(["name", "iterations", "real_time"], ["iterations", "real_time"], optional).to_dict("records"):
        if math.isnan(row["real_time"]):
            has_failed = row.get("error_occurred", "").lower() == "true"
            reasons = dict.fromkeys(("error_message", "skip_message"), row.get("error_message", ""))
            rows.append({"name": row["name"], "error_occurred": has_failed, "skipped": not has_failed, **reasons})
        elif not row["name"].endswith(("_BigO", "_RMS")):
            rows.append({title: row[title] for title in ("name", "iterations", "real_time", "time_unit")})
    context = dict(line.split(": ", 1) for line in file.lines_above(_GOOGLE) if ": " in line)
    commit, is_dirty = commit_in_context(context)
    return Found(google_benchmark.readings({"benchmarks": rows}), commit, is_dirty, content=digest(rows), kind="table")
