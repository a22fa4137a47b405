"""Reads the JSON of hyperfine's `--export-json`."""

import shlex
from typing import Any

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.documents import Owners, checked_times, typed
from kernelwatch.harnesses.names import cell_repr, series_of, whole_series
from kernelwatch.harnesses.reading import Reading
from kernelwatch.series import Series


class _Result(msgspec.Struct):
    command: str
    mean: float
    median: float | None = None
    times: list[float] | None = None
    exit_codes: list[int | None] = []
    parameters: dict[str, str] = {}


class _Document(msgspec.Struct):
    results: list[_Result]


def readings(document: dict[str, Any]) -> list[Reading]:
    found, owners = [], Owners()
    for index, result in enumerate(typed(document, _Document, "hyperfine's JSON").results):
        series = _series(result)
        owners.claim(series, index, repr(result.command))
        # With `--ignore-failure`, a command that crashed at once would look like a speedup.
        if any(code != 0 for code in result.exit_codes):
            found.append(Reading(series, failure="it did not exit with status 0", selector=result.command))
            continue
        times = result.times or [result.mean if result.median is None else result.median]
        found.append(Reading(series, checked_times(times, result.command), selector=result.command))
    return found


def _series(result: _Result) -> Series:
    """A parameter may show only in `--prepare`, or the command may have a name that hides it."""
    try:
        words = shlex.split(result.command)
    except ValueError:
        words = result.command.split()
    if not any(words):
        raise KernelwatchError("one of its commands is empty")
    whole = whole_series(words)
    hidden = {name: cell_repr(value) for name, value in result.parameters.items() if value not in result.command}
    params = dict(zip(whole.param_names, whole.params, strict=True))
    return series_of(whole.benchmark, params | dict(sorted(hidden.items())))
