"""A benchmark declared with `kernelwatch.measure.benchmark`. This module alone needs Python 3.11 and torch."""

from __future__ import annotations

import statistics
from contextlib import ExitStack
from typing import Any

from kernelwatch.measure.declare import Series
from kernelwatch.measure.fingerprint.previewed import previewed_fingerprint
from kernelwatch.measure.machine import active_arch, describe_machine
from kernelwatch.measure.prepare import release_memory
from kernelwatch.measure.roofline import measure_ceilings
from kernelwatch.measure.state import ProcessState, forget_compiled
from kernelwatch.portable.origin import prove_origin
from kernelwatch.worker.job import Skipped
from kernelwatch.worker.profile import profile_calls
from kernelwatch.worker.runner_internals import arguments, set_up
from kernelwatch.worker.suite import Found
from kernelwatch.worker.tuning import forget_tuning, share_tuning

__all__ = [
    "KernelJob",
    "ProcessState",
    "describe_machine",
    "forget_compiled",
    "hold_setup",
    "measure_ceilings",
    "preview",
]


class KernelJob:
    def __init__(self, found: Found, teardown: ExitStack) -> None:
        release_memory()
        share_tuning()
        forget_tuning()
        hold_setup(found, teardown)
        # A median would drop a cost that comes only in some calls.
        prepared = _series(found).prepare(statistics.fmean)
        if prepared is None:
            raise Skipped("not for this device")
        self._prepared = prepared
        self.details = {key: value for key, value in vars(prepared.details).items() if key != "fingerprint"}

    def sample(self, number: int) -> float:
        return self._prepared.timer.sample()

    def fingerprint(self) -> Any:
        return self._prepared.fingerprint()

    def profile(self, calls: int) -> Any:
        return profile_calls(self._prepared.call, calls)


def hold_setup(found: Found, teardown: ExitStack) -> None:
    reason = set_up(found.benchmark)
    teardown.callback(found.benchmark.do_teardown)
    if reason is not None:
        raise Skipped(reason)


def preview(found: Found, arch: str | None) -> Any:
    """For this machine's own device, unless an architecture is named."""
    series, arch = _series(found), arch or active_arch()
    if ("cpu" if arch == "cpu" else "cuda") not in series.case.devices:
        raise Skipped("not for this device")
    fingerprint = previewed_fingerprint(series.case, series.contender, arch)
    prove_origin()
    return fingerprint


def _series(found: Found) -> Series:
    return Series(found.case, next(iter(arguments(found.benchmark)), None))
