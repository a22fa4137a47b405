"""The shortest time that the roofline allows each series."""

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

from kernelwatch.gate.faults import Fault
from kernelwatch.gate.trial import Trial
from kernelwatch.gate.worker import Worker


@dataclass
class Floors:
    timeout: float
    _ceilings: dict[str, float] = field(default_factory=dict)

    def measure_in(self, worker: Worker, trials: Iterable[Trial]) -> None:
        """With a process that has started CUDA already, and whose work is done."""
        if (timed := _timed(trials)) and self._missing(timed) and worker.is_fit_for(timed[-1].name):
            with suppress(Fault):  # `add_to` tries again.
                self._measure(worker, timed)

    def add_to(self, trials: Iterable[Trial]) -> None:
        """Raises Fault."""
        timed = _timed(trials)
        if self._missing(timed):
            with closing(Worker(timed[-1].sides["head"])) as worker:
                self._measure(worker, timed)
        for trial in timed:
            work = trial.record.sides["head"].details
            trial.record.floor = max(work.bytes / self._ceilings["bytes"], work.flops / self._ceilings[work.dtype])

    def _missing(self, trials: Sequence[Trial]) -> list[str]:
        return sorted({trial.record.sides["head"].details.dtype for trial in trials} - self._ceilings.keys())

    def _measure(self, worker: Worker, trials: Sequence[Trial]) -> None:
        self._ceilings |= worker.request(dict[str, float], self.timeout, "measure_ceilings", self._missing(trials))


def _timed(trials: Iterable[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.samples and trial.offers("device")]
