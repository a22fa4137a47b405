"""What the gate can ask of a worker. Each public method is a request, and its result goes back as JSON."""

from __future__ import annotations

import os
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from kernelwatch.suite import Benchmark, Contents, Footprint, Profile, Sampling, Suite
from kernelwatch.worker.crowd import among_others

if TYPE_CHECKING:
    from kernelwatch.fingerprint import Fingerprint


class Requests:
    gate: Connection
    _benchmark: Benchmark

    def __init__(self, suite: Suite) -> None:
        self._suite = suite

    def contents(self) -> Contents:
        return self._suite.contents()

    def fill_cache(self, name: str, module: str, combination: int, folder: str) -> None:
        self._open(name, module, combination, folder).fill_cache()

    def prepare(self, name: str, module: str, combination: int, folder: str) -> Sampling:
        return self._open(name, module, combination, folder).prepare()

    def prepare_regular(self, name: str, module: str, combination: int, folder: str) -> Sampling:
        return self._open(name, module, combination, folder).prepare_regular()

    def prepare_among_others(self, name: str, module: str, combination: int, folder: str) -> Sampling:
        with among_others(self.gate):
            sampling = self.prepare(name, module, combination, folder)
        self._benchmark.fingerprint_ahead()
        return sampling

    def set_up(self, name: str, module: str, combination: int, folder: str) -> None:
        self._open(name, module, combination, folder).set_up()

    def preview(self, name: str, module: str, combination: int, arch: str | None) -> object:
        return _compact(self._open(name, module, combination, os.curdir).preview(arch))

    def sample(self, number: int) -> float:
        return self._benchmark.sample(number)

    def fingerprint(self) -> object:
        return _compact(self._benchmark.fingerprint())

    def footprint(self) -> Footprint | None:
        return self._benchmark.footprint()

    def profile(self, calls: int) -> Profile:
        return self._benchmark.profile(calls)

    def count(self, label: str, as_graph: bool) -> None:
        self._benchmark.count(label, as_graph)

    def tear_down(self) -> None:
        self._benchmark.tear_down()

    def has_changed_process(self) -> bool:
        return hasattr(self, "_benchmark") and self._benchmark.has_changed_process()

    # These three need torch, so they are asked only where a benchmark has the `device` capability.

    def start_ahead(self, is_background: bool) -> None:
        from kernelwatch.measure.machine import active_arch

        active_arch()  # It starts the driver, but makes no context on the GPU.

    def describe_machine(self) -> dict[str, str]:
        from kernelwatch.measure.machine import describe_machine

        return describe_machine()

    def measure_ceilings(self, dtypes: list[str]) -> dict[str, float]:
        from kernelwatch.measure.roofline import measure_ceilings

        return measure_ceilings(dtypes)

    def _open(self, name: str, module: str, combination: int, folder: str) -> Benchmark:
        os.chdir(folder)
        self._benchmark = self._suite.find(name, module, combination)
        return self._benchmark


def _compact(fingerprint: Fingerprint | None) -> object:
    if fingerprint is None:
        return None
    from kernelwatch.fingerprint import share_kernels  # It needs a newer Python than a plain suite does.

    return share_kernels(fingerprint)
