"""A command's first run, which finds its series. It also compiles and tunes, and takes the fingerprints."""

import fcntl
import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from time import monotonic
from typing import IO

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.names import whole_series
from kernelwatch.portable.origin import prove_children
from kernelwatch.series import Series
from kernelwatch.suite import Failed, ImportFailure, Sampling
from kernelwatch.worker.commands.naming import hints_of, name_timings, read_site
from kernelwatch.worker.commands.outputs import google_variables, read_outputs
from kernelwatch.worker.commands.process import Process
from kernelwatch.worker.commands.spec import Found, Spec, Survey
from kernelwatch.worker.live.timed import Measured, Site

_NOTHING = (
    "timed nothing: it called no do_bench, Timer or pytest-benchmark fixture, and gave no rows or report. "
    "pytest-benchmark is off under xdist and --benchmark-disable"
)
_NATIVE_TABLE = re.compile(rb"^(Benchmark +Time +CPU +Iterations|# Benchmark Results$)", re.MULTILINE)
_UNREAD = (
    "ran Google Benchmark or NVBench, whose report did not arrive; "
    "give the program itself as the command, or leave --benchmark_out out of its script"
)
_UNTIMED = "this point of the plot called no do_bench; if it has a timer of its own, print its result as a row"
_AT_ONCE = "times in several processes or threads at once, and they would disturb each other; run one at a time"
_GPU_TIME = ".gpu_time"
_LONGEST_REPEATED = 0.25
"""A whole command that takes longer runs once in a replicate."""


def take_survey(spec: Spec) -> Survey:
    started = monotonic()
    timings: list[tuple[Site, Found]] = []
    others: list[Found] = []
    failure = None
    try:
        with open(spec.gpu_lock, "a") as lock, closing(_start(spec)) as process:
            try:
                _follow(process, lock, timings)
                others = _without_timers(spec, process, has_timings=any(one.skipped != _UNTIMED for _, one in timings))
            finally:
                with process.output.open("rb") as output:
                    shutil.copyfileobj(output, sys.stderr.buffer)
                sys.stderr.flush()
        prove_children()
    except Failed as error:
        failure = error
    except KernelwatchError as error:
        # Whatever it timed may have been another revision's code.
        timings, others, failure = [], [], Failed(f"`{spec.command.text}` ran the wrong code: {error}")
    named = (*_with_gpu_parts(name_timings(timings)), *others)
    found = [replace(one, series=prefixed(one.series, spec)) for one in named]
    if twice := next((name for name, count in Counter(one.series.name for one in found).items() if count > 1), None):
        found, failure = [], Failed(f"`{spec.command.text}` has two benchmarks that are both named {twice}")
    if failure is None:
        return Survey(found, seconds=monotonic() - started)
    # Nothing shows that the script expected what its callables raised.
    found = [one for one in found if not one.skipped]
    problem = ImportFailure(str(failure), failure.trace)
    return Survey(found, problem, failure.symptom != "timeout", monotonic() - started)


def prefixed(series: Series, spec: Spec) -> Series:
    return replace(series, benchmark=f"{spec.command.name}.{series.benchmark}") if spec.command.name else series


def _with_gpu_parts(timings: list[Found]) -> Iterator[Found]:
    for one in timings:
        yield one
        if one.measured.on_gpu:
            series = replace(one.series, benchmark=one.series.benchmark + _GPU_TIME)
            measured = replace(one.measured, sampling=one.measured.on_gpu)
            yield replace(one, series=series, measured=measured, namesakes="", is_part=True)


def _start(spec: Spec) -> Process:
    return Process(spec, True, spec.command.words, google_variables())


def _follow(process: Process, lock: IO[str], timings: list[tuple[Site, Found]]) -> None:
    while event := process.next_event():
        if event[0] == "device":
            # An autotuner needs the GPU to itself.
            fcntl.flock(lock, fcntl.LOCK_EX)
            process.answer("go")
            continue
        site = read_site(event[1])
        found = Found(Series(""), "live", inputs=site.inputs, sizes=site.sizes, known=hints_of(site))
        if event[0] == "untimed":
            timings.append((site, replace(found, skipped=_UNTIMED)))
            process.answer("go")
            continue
        status, answer, *_ = process.ask("survey")
        if status == "ok":
            if process.has_another_caller():
                raise process.failure(_AT_ONCE)
            measured = msgspec.convert(answer, Measured)
            timings.append((site, replace(found, measured=measured)))
            process.ask("resume", [])
        else:
            # If the script does not expect that, it fails as a whole.
            timings.append((site, replace(found, skipped=f"it raised {answer}")))


def _without_timers(spec: Spec, process: Process, has_timings: bool) -> list[Found]:
    once = Measured(Sampling("once"))
    found = [Found(one.series, "output", once, selector=one.selector) for one in read_outputs(process)]
    if found or has_timings:
        return found
    if _NATIVE_TABLE.search(process.output.read_bytes()):
        raise process.failure(_UNREAD)
    if spec.has_harness:
        raise process.failure(_NOTHING)
    is_quick = process.seconds < _LONGEST_REPEATED
    measured = Measured(Sampling("wall", turn=process.seconds)) if is_quick else once
    return [Found(whole_series(spec.command.words), "whole", measured)]
