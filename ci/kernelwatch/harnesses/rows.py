"""Reads the rows that a script with a timer of its own prints or writes. docs/reference/commands.md has the format."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.names import benchmark_name, series_of
from kernelwatch.harnesses.reading import Reading
from kernelwatch.harnesses.units import in_unit
from kernelwatch.series import Series

ROWS_VARIABLE = "KERNELWATCH_ROWS"
"""Names a file to which a command may write rows."""
_LONGEST_QUOTE = 200
# Progress may precede a row on its line. One in Python's own quotes is found too, and then refused.
_PRINTED = re.compile(r"""\{\s*["'](?=(?:.*["'])?benchmark["']\s*:)(?=(?:.*["'])?value["']\s*:)""")


class _Row(msgspec.Struct):
    benchmark: str
    value: float | list[float] | None
    unit: str
    params: dict[str, Any] = {}
    higher_is_better: bool | None = None


def readings(printed: Iterable[str], written: Iterable[str]) -> list[Reading]:
    """Every line that was written is a row. Of those that were printed, the ones that look like one are."""
    lines = [line[match.start() :] for line in printed if (match := _PRINTED.search(line))]
    found: dict[str, Reading] = {}
    for line in dict.fromkeys(line.strip() for line in (*lines, *written) if line.strip()):
        reading = _reading(line)
        if found.setdefault(reading.series.name, reading) is not reading:
            raise KernelwatchError(
                f"it gave two rows for {reading.series.name}; "
                "tell them apart with `params`, or give repeats as one list in `value`"
            )
    return list(found.values())


def _reading(line: str) -> Reading:
    try:
        # Python's own JSON has a bare NaN, which msgspec would refuse.
        row = msgspec.convert(json.loads(line), _Row)
    except (ValueError, RecursionError) as error:
        raise KernelwatchError(f"its row {line[:_LONGEST_QUOTE]!r} cannot be read: {error}") from error
    if not (benchmark := benchmark_name(row.benchmark)):
        raise KernelwatchError(f"its row {line[:_LONGEST_QUOTE]!r} has an empty name")
    params = {name: repr(value) for name, value in row.params.items()}
    reading = in_unit(_as_given(row, series_of(benchmark, params, row.unit, row.higher_is_better)), row.unit)
    if reading.series.direction_in_doubt():
        raise KernelwatchError(
            f"its row for {reading.series.name} needs higher_is_better, "
            f"as the unit {row.unit!r} does not tell which is better"
        )
    return reading


def _as_given(row: _Row, series: Series) -> Reading:
    values = row.value if isinstance(row.value, list) else [math.nan if row.value is None else row.value]
    if not values or any(map(math.isnan, values)):
        return Reading(series, skipped="its row has no value")
    if any(map(math.isinf, values)):
        return Reading(series, failure="its row has an infinite value")
    return Reading(series, tuple(values))
