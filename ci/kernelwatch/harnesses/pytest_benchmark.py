"""Reads the JSON of pytest-benchmark's `--benchmark-json`, `--benchmark-save` and `--benchmark-autosave`."""

from typing import Any

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.documents import Owners, checked_times, typed
from kernelwatch.harnesses.names import holds_index, pytest_series
from kernelwatch.harnesses.reading import Reading
from kernelwatch.series import CASE


class _Stats(msgspec.Struct):
    median: float
    data: list[float] | None = None


class _Test(msgspec.Struct):
    fullname: str
    stats: _Stats
    params: dict[str, Any] | None = None


class _Document(msgspec.Struct):
    benchmarks: list[_Test]


def readings(document: dict[str, Any]) -> list[Reading]:
    tests = typed(document, _Document, "pytest-benchmark's JSON").benchmarks
    ids: dict[tuple[str, str], set[str]] = {}
    for test in tests:
        if not test.fullname.partition("::")[2]:
            raise KernelwatchError(f"{test.fullname!r} is not the id of a test")
        # pytest leaves the file out of the id of a test that lies outside its root.
        if test.fullname.startswith("::"):
            test.fullname = f".py{test.fullname}"
        series = pytest_series(test.fullname, test.params)
        ids.setdefault((series.benchmark, series.name), set()).add(test.fullname)
    by_id = {benchmark for (benchmark, _), own in ids.items() if len(own) > 1}
    found, owners = [], Owners()
    for test in tests:
        series = pytest_series(test.fullname, test.params)
        series = pytest_series(test.fullname, test.params, by_id=True) if series.benchmark in by_id else series
        owners.claim(series, test.fullname, test.fullname)
        samples = checked_times(test.stats.data or [test.stats.median], test.fullname)
        found.append(Reading(series, samples, selector=test.fullname))
    return found


def numbered(document: dict[str, Any], found: list[Reading]) -> set[str]:
    """The ids of the tests that only their place among the parameters names. `found` are the document's readings."""
    return {
        reading.selector
        for test, reading in zip(document["benchmarks"], found, strict=True)
        if CASE in reading.series.param_names
        and holds_index(reading.selector.partition("[")[2][:-1], test.get("params") or {})
    }
