"""Series whose values a command writes: as Google Benchmark's or NVBench's JSON, or as rows."""

import json
import os
import re
import statistics
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses import google_benchmark, nvbench, rows
from kernelwatch.harnesses.reading import Reading
from kernelwatch.suite import Failed, Skipped
from kernelwatch.worker.commands.process import Process
from kernelwatch.worker.commands.spec import Found, Spec

_GOOGLE_FILTER = "--benchmark_filter="
_GOOGLE_SECONDS = "0.05"
"""Its own half second would keep the two sides' turns far apart. Every release takes the number without a unit."""
_SPECIAL = re.compile(r"[.\[\]\\()*+?{}|^$]")


def google_variables() -> dict[str, str]:
    return {"BENCHMARK_MIN_TIME": os.environ.get("BENCHMARK_MIN_TIME", _GOOGLE_SECONDS)}


def read_outputs(process: Process) -> list[Reading]:
    """Of a run that has ended. Only Google Benchmark's readings keep their selectors."""
    try:
        found = [reading for report in _reports(process.reports.decode(errors="replace")) for reading in _read(report)]
        with (
            process.output.open(errors="replace") as printed,
            process.rows.open(encoding="utf-8-sig", errors="replace") as written,
        ):
            found += rows.readings(printed, written)
    except KernelwatchError as error:
        raise process.failure(f"gave results that cannot be used: {error}") from error
    return found


class Outputs:
    """Runs the command for a sample. What else that run gave is kept, as the next sample of those series."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._unused: dict[str, Reading] = {}

    def sample(self, found: Found) -> float:
        name = found.series.name
        if name not in self._unused:
            self._unused = {reading.series.name: reading for reading in self._run(found.selector)}
        reading = self._unused.pop(name, None)
        if reading is None:
            raise Failed(f"`{self._spec.command.text}` gave it in its first run, and not in this one")
        if reading.failure:
            raise Failed(reading.failure)
        if reading.skipped:
            raise Skipped(reading.skipped)
        if reading.series.unit != found.series.unit:
            raise Failed(f"its unit was {found.series.unit}, and now is {reading.series.unit}")
        return statistics.median(reading.samples)

    def run_time(self) -> float:
        with closing(Process(self._spec, False, self._spec.command.words)) as process:
            process.next_event()
            return process.seconds

    def _run(self, selector: str) -> list[Reading]:
        words, variables = self._spec.command.words, google_variables()
        if selector:
            words = tuple(word for word in words if not word.startswith(_GOOGLE_FILTER))
            variables["BENCHMARK_FILTER"] = "^" + _SPECIAL.sub(r"\\\g<0>", selector) + "$"
        with closing(Process(self._spec, False, words, variables)) as process:
            process.next_event()
            return read_outputs(process)


def _reports(text: str) -> Iterator[Any]:
    while text := text.lstrip():
        try:
            report, end = json.JSONDecoder().raw_decode(text)
        except ValueError as error:
            raise KernelwatchError(f"its report is not JSON: {error}") from error
        yield report
        text = text[end:]


def _read(report: Any) -> list[Reading]:
    if isinstance(report, dict) and "context" in report:
        return google_benchmark.readings(report)
    return [Reading(one.series, one.samples, one.failure, one.skipped) for one in nvbench.readings(report)]
