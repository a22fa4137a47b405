"""What the gate can ask of a worker. Each public method is a verb, and returns JSON."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import Any

from kernelwatch.worker.job import Job
from kernelwatch.worker.plain import PlainJob, fill_cache
from kernelwatch.worker.suite import Found, Suite


class Verbs:
    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._job: Job | None = None
        self._state: Any = None
        self._teardown = ExitStack()

    def listing(self) -> dict[str, Any]:
        return self._suite.listing

    def cache(self, name: str, module: str, choice: int, folder: str) -> None:
        os.chdir(folder)
        fill_cache(self._suite.find(name, module, choice).benchmark)

    def prepare(self, name: str, module: str, choice: int, folder: str) -> dict[str, Any]:
        self._job = None
        os.chdir(folder)
        found = self._begin(name, module, choice)
        self._job = job = _kernels().KernelJob(found, self._teardown) if found.case else PlainJob(found.benchmark)
        return dict(job.details)

    def set_up(self, name: str, module: str, choice: int, folder: str) -> None:
        os.chdir(folder)
        _kernels().hold_setup(self._suite.find(name, module, choice), self._teardown)

    def tear_down(self) -> None:
        self._teardown.close()

    def is_spent(self) -> bool:
        """Whether the last kernel benchmark may have changed what the next would run under."""
        return bool(self._state and self._state.has_changed())

    def sample(self, number: int) -> float:
        assert self._job is not None
        return self._job.sample(number)

    def inspect(self) -> Any:
        assert self._job is not None
        fingerprint = self._job.fingerprint()
        return fingerprint and fingerprint.to_json()

    def profile(self, calls: int) -> Any:
        assert self._job is not None
        return self._job.profile(calls)

    def preview(self, name: str, module: str, arch: str | None) -> Any:
        fingerprint = _kernels().preview(self._begin(name, module), arch)
        return fingerprint and fingerprint.to_json()

    def describe(self) -> Any:
        return _kernels().describe_machine()

    def ceilings(self, dtypes: list[str]) -> Any:
        return _kernels().measure_ceilings(dtypes)

    def _begin(self, name: str, module: str, choice: int | None = None) -> Found:
        found = self._suite.find(name, module, choice)
        if found.case:
            _kernels().forget_compiled()
            self._state = _kernels().ProcessState(self._suite.package)
        return found


def _kernels() -> Any:
    from kernelwatch.worker import kernel

    return kernel
