"""The series of a command, and the requests that only a command has."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import msgspec

from kernelwatch.fingerprint import Fingerprint, inline_kernels
from kernelwatch.suite import Benchmark, Capability, Contents, Entry, Profile, Sampling, Skipped
from kernelwatch.worker.commands.outputs import Outputs
from kernelwatch.worker.commands.script import Script
from kernelwatch.worker.commands.spec import Found, Spec, Survey, read_survey
from kernelwatch.worker.commands.survey import take_survey
from kernelwatch.worker.requests import Requests

_UNCHECKED = "a command has no reference to compare its results with"
_BY_TIMER: dict[str, tuple[Capability, ...]] = {
    "graph": ("gpu", "counters", "device time"),
    "queued": ("gpu", "counters", "device time"),
    "events": ("gpu", "counters"),
}
_NICEST = 19
_SLOWER_IN_A_CROWD = 16
"""How many times as long as its first run a script may take, with all the other replicates beside it."""


class CommandSuite:
    def __init__(self, spec: Path) -> None:
        self.spec = msgspec.json.decode(spec.read_bytes(), type=Spec)
        self.script, self._outputs = Script(self.spec), Outputs(self.spec)

    def contents(self) -> Contents:
        """Empty until the survey has been taken."""
        survey = read_survey(self.spec.survey)
        timeout = 2 * self.spec.timeout + _SLOWER_IN_A_CROWD * survey.seconds
        gpu_bytes = max((found.measured.gpu_bytes for found in survey.found), default=0)
        # A skipped timing joins the others' waves, rather than start one of its own.
        timed = next((found for found in survey.found if found.source == "live" and not found.skipped), None)
        entries = [
            Entry(
                found.series,
                _capabilities(timed if found.skipped and timed else found),
                "",
                place,
                timeout,
                gpu_bytes=gpu_bytes,
                inputs=found.inputs,
                sizes=found.sizes,
                hints=found.known,
            )
            for place, found in enumerate(survey.found)
        ]
        versions = {name: version for found in survey.found for name, version in found.measured.versions.items()}
        return Contents(entries, {"": survey.failure} if survey.failure else {}, versions)

    def find(self, name: str, module: str, combination: int) -> Benchmark:
        found = self._survey.found[combination]
        if found.source == "live":
            return _Live(self.script, found, self._survey)
        prefix = f"{self.spec.command.name}." if self.spec.command.name else ""
        own = replace(found, series=replace(found.series, benchmark=found.series.benchmark.removeprefix(prefix)))
        return _Run(found, self._outputs.run_time if found.source == "whole" else partial(self._outputs.sample, own))

    @cached_property
    def _survey(self) -> Survey:
        return read_survey(self.spec.survey)


class CommandRequests(Requests):
    _suite: CommandSuite

    def survey(self) -> bool:
        """Whether it failed in a way that another try might not."""
        survey = take_survey(self._suite.spec)
        Path(self._suite.spec.survey).write_bytes(msgspec.json.encode(survey))
        return survey.may_be_a_flake

    def prepare_with(self, name: str, module: str, combination: int, folder: str, shared: list[Capability]) -> Sampling:
        """`shared` are the capabilities that the gate has left it, so that both sides are timed alike."""
        benchmark = self._open(name, module, combination, folder)
        return benchmark.prepare(shared) if isinstance(benchmark, _Live) else benchmark.prepare()

    def has_changed_process(self) -> bool:
        """A script's timings follow each other in one process, as they do when its user runs it."""
        return False

    def start_ahead(self, is_background: bool) -> None:
        if is_background:
            os.nice(_NICEST)
        self._suite.script.start()


class _Run(Benchmark):
    """Each sample is a run of the command."""

    def __init__(self, found: Found, sample: Callable[[], float]) -> None:
        self._found, self._sample = found, sample

    def prepare(self) -> Sampling:
        return replace(self._found.measured.sampling, unchecked=_UNCHECKED)

    def sample(self, number: int) -> float:
        return self._sample()

    def fingerprint(self) -> Fingerprint | None:
        return None

    def profile(self, calls: int) -> Profile:
        return {}


class _Live(Benchmark):
    """A callable that a script has handed to one of its timers."""

    def __init__(self, script: Script, found: Found, survey: Survey) -> None:
        self._script, self._found, self._survey = script, found, survey

    def prepare(self, capabilities: Sequence[Capability] = ()) -> Sampling:
        if self._found.skipped:
            raise Skipped(self._found.skipped)
        measured = self._found.measured
        timer = measured.sampling.timer
        if timer in ("queued", "graph") and "device time" not in capabilities:
            timer = "events"
        self.set_up()
        self._script.ask("prepare", timer, measured.host)
        inputs = ", ".join(self._found.inputs.values())
        return replace(measured.sampling, timer=timer, inputs=inputs, unchecked=_UNCHECKED)

    def sample(self, number: int) -> float:
        return float(self._script.ask("sample", number))

    def fingerprint(self) -> Fingerprint | None:
        fields = msgspec.to_builtins(self._found.measured.fingerprint)
        return msgspec.convert(inline_kernels(fields), Fingerprint) if fields else None

    def profile(self, calls: int) -> Profile:
        return dict(self._script.ask("profile", calls))

    def count(self, label: str, as_graph: bool) -> None:
        self._script.ask("count", label, as_graph)

    def set_up(self) -> None:
        self._script.go_to(self._found, self._survey)

    def tear_down(self) -> None:
        self._script.close()


def _capabilities(found: Found) -> tuple[Capability, ...]:
    if found.source != "live":
        return "surveyed", "shared process"
    own = _BY_TIMER.get(str(found.measured.sampling.timer), ())
    if found.is_part:
        own = (*own, "part")
    return "surveyed", "shared process", "concurrent", *own
