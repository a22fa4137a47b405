"""Reads the Bencher Metric Format: for each benchmark and each of its measures, a value."""

import math
from typing import Any

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.documents import Owners, typed
from kernelwatch.harnesses.names import benchmark_name
from kernelwatch.harnesses.reading import Reading
from kernelwatch.series import Series

_BUILT_IN = {
    "latency": ("seconds", 1e9),
    "build-time": ("seconds", 1),
    "throughput": ("operations/s", 1),
    "file-size": ("bytes", 1),
    "estimated-cycles": ("cycles", 1),
    "instructions": ("instructions", 1),
}
"""Each one's unit here, and how many of Bencher's units make one."""


class _Metric(msgspec.Struct):
    value: float


def readings(document: dict[str, Any]) -> list[Reading]:
    """Each measure is a suite. The format has no units, so only Bencher's own measures get one."""
    found, owners = [], Owners()
    for name, measures in typed(document, dict[str, dict[str, _Metric]], "in the Bencher Metric Format").items():
        for measure, metric in measures.items():
            slug = "-".join(measure.lower().replace("_", " ").split())
            if not (slug and benchmark_name(name) and math.isfinite(metric.value)):
                raise KernelwatchError(f"the measure {measure!r} of {name!r} needs a name and a finite value")
            unit, scale = _BUILT_IN.get(slug, ("", 1))
            is_cost = slug in _BUILT_IN and slug != "throughput"
            series = Series(benchmark_name(slug, name), (), unit, False if is_cost else None)
            owners.claim(series, (name, measure), f"the {measure} of {name}")
            found.append(Reading(series, (metric.value / scale,)))
    return found
