"""A benchmark declared with `kernelwatch.measure.benchmark`. This module alone needs Python 3.11 and torch."""

from __future__ import annotations

import statistics
from contextlib import ExitStack, suppress
from typing import Any

from kernelwatch.fingerprint import Fingerprint
from kernelwatch.measure.case import Case
from kernelwatch.measure.counted import count_call
from kernelwatch.measure.fingerprint.previewed import previewed_fingerprint
from kernelwatch.measure.machine import active_arch, active_device
from kernelwatch.measure.prepare import prepare, release_memory
from kernelwatch.measure.state import ProcessState, forget_compiled
from kernelwatch.measure.sweep import combination
from kernelwatch.portable.origin import prove_origin
from kernelwatch.suite import Profile, Sampling, Skipped
from kernelwatch.worker import runner_internals as asv
from kernelwatch.worker.crowd import wait_until_alone
from kernelwatch.worker.plain import AsvBenchmark
from kernelwatch.worker.profile import profile_calls
from kernelwatch.worker.tuning import forget_tuning, share_tuning


class KernelBenchmark(AsvBenchmark):
    def __init__(self, benchmark: Any, case: Case, suite_package: str) -> None:
        super().__init__(benchmark)
        self._chosen = combination(case, asv.arguments(benchmark))
        self._teardown = ExitStack()
        # An earlier benchmark in this process must not sway what this one compiles, or how it is tuned.
        forget_compiled()
        forget_tuning()
        self._state = ProcessState(suite_package)
        self._fingerprint: Fingerprint | None = None

    def prepare(self) -> Sampling:
        return self._prepare(is_regular=False)

    def prepare_regular(self) -> Sampling:
        return self._prepare(is_regular=True)

    def _prepare(self, is_regular: bool) -> Sampling:
        release_memory()
        share_tuning()
        self.set_up()
        device = active_device()
        self._chosen.require(device)
        case, contender = self._chosen.case, self._chosen.contender
        # A median would drop a cost that comes only in some calls.
        self._prepared = prepare(case, contender, device, statistics.fmean, wait_until_alone, is_regular)
        return self._prepared.details

    def sample(self, number: int) -> float:
        return self._prepared.timer.sample()

    def fingerprint(self) -> Fingerprint | None:
        return self._fingerprint or self._prepared.fingerprint()

    def fingerprint_ahead(self) -> None:
        if self._prepared.details.timer == "graph":
            with suppress(Exception):  # `fingerprint` meets it again.
                self._fingerprint = self._prepared.fingerprint()

    def profile(self, calls: int) -> Profile:
        return profile_calls(self._prepared.call, calls)

    def count(self, label: str, as_graph: bool) -> None:
        count_call(self._prepared.restore, self._prepared.run, label, as_graph)

    def set_up(self) -> None:
        reason_to_skip = asv.set_up(self._benchmark)
        self._teardown.callback(self._benchmark.do_teardown)
        if reason_to_skip is not None:
            raise Skipped(reason_to_skip)

    def tear_down(self) -> None:
        self._teardown.close()

    def has_changed_process(self) -> bool:
        return self._state.has_changed()

    def preview(self, arch: str | None) -> Fingerprint | None:
        arch = arch or active_arch()
        self._chosen.require("cpu" if arch == "cpu" else "cuda")
        fingerprint = previewed_fingerprint(self._chosen.case, self._chosen.contender, arch)
        prove_origin()
        return fingerprint
