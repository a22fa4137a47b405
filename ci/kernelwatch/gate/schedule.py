"""The order of work: replicates in waves that fit the machine, then more of them where a verdict is still open."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

import pandas as pd

from kernelwatch.analysis.decide import weigh_recording
from kernelwatch.analysis.estimate import most_suspect, next_looks
from kernelwatch.gate.plan import Plan
from kernelwatch.gate.request import Progress
from kernelwatch.gate.side import Side
from kernelwatch.gate.stage import Stage
from kernelwatch.gate.trial import Pair, Trial, close_pairs
from kernelwatch.gate.worker import Worker
from kernelwatch.results.recording import COLUMNS, Recording

_AFTER_A_FLAKE = 16
_GPU_BYTES_PER_PAIR = 8 << 30
_HOST_BYTES_PER_PAIR = 4 << 30


class _Group(NamedTuple):
    """What trials must have in common to share a wave of pairs."""

    base: Side
    head: Side
    at_once: int
    on_host: bool


@dataclass
class Schedule:
    stage: Stage
    plan: Plan
    machine: Mapping[str, str]
    observe: Callable[[], Sequence[str]]
    progress: Progress
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)
    _generations: "itertools.count[int]" = field(default_factory=itertools.count)

    def run(self, budget: float) -> None:
        self._reach({trial: self.stage.request.replicates for trial in self.plan.trials if trial.is_listed}, math.inf)
        # A fault that comes in every fifth process would otherwise pass for a single flake.
        flaky = [trial for trial in self.plan.trials if trial.is_open and trial.faults.forgiven["head"]]
        self._reach({trial: trial.replicates + _AFTER_A_FLAKE for trial in flaky}, math.inf)
        deadline = monotonic() + budget
        while True:
            wanted, still_open = self._next_looks()
            if not wanted:
                return
            if monotonic() >= deadline:
                count = f"{still_open} verdict{' was' if still_open == 1 else 's were'}"
                self.stage.notes.append(f"{count} open to more replicates when the budget of {budget:g} s ran out.")
                return
            self.progress.announce(f"adding replicates to {len(wanted)} of {len(self.plan.trials)} benchmarks")
            self._reach(wanted, deadline)

    def recording(self) -> Recording:
        samples = pd.DataFrame([sample for trial in self.plan.trials for sample in trial.samples], columns=COLUMNS)
        return Recording(samples, self.plan.records, {"elsewhere": self.plan.elsewhere})

    def _next_looks(self) -> tuple[dict[Trial, int], int]:
        """The replicates that the most suspect trials should have next, and how many are open in all."""
        assessed = weigh_recording(self.recording()).assessed
        able = {trial.key: trial for trial in self.plan.trials if trial.is_open}
        wanted = {key: count for key, count in next_looks(assessed).items() if key in able}
        slowdowns = pd.Series({key: able[key].record.slowdown for key in wanted}, dtype=float)
        return {able[key]: wanted[key] for key in most_suspect(assessed.loc[list(wanted)], slowdowns)}, len(wanted)

    def _reach(self, wanted: Mapping[Trial, int], deadline: float) -> None:
        short = {trial: count - trial.replicates for trial, count in wanted.items()}
        total = sum(short.values())
        while monotonic() < deadline and (waiting := [trial for trial, count in short.items() if count]):
            group = self._group(waiting[0])
            due = [trial for trial in waiting if self._group(trial) == group]
            pairs = self._new_pairs(wave_size(max(short[trial] for trial in due), group.at_once), group)
            # A plain benchmark leaves its process unfit for another, while kernels can share theirs.
            for trial in sorted(due, key=lambda trial: not trial.is_kernel):
                if monotonic() < deadline:
                    self.progress.step(trial.key, total - sum(short.values()), total)
                    share = dict(itertools.islice(pairs.items(), short[trial]))
                    trial.measure(share, self.observe)
                    if not (trial.go_alone() or trial.fall_back()):
                        short[trial] = short[trial] - len(share) if trial.is_open else 0
            close_pairs(pairs.values())

    def _group(self, trial: Trial) -> _Group:
        on_gpu = self.machine["gpu"] != "none"
        at_once = (self.stage.request.jobs or room_for_pairs(self.machine)) if trial.is_kernel else 1
        return _Group(trial.sides["base"], trial.sides["head"], at_once, on_host=not (on_gpu and trial.is_kernel))

    def _new_pairs(self, count: int, group: _Group) -> dict[int, Pair]:
        sides = group.base, group.head
        self.stage.make_room(next(one for one in self.stage.matrix if group.head in one.all))
        generation = next(self._generations)
        # Forks share their parent's memory layout, which sways host time alike in all of them.
        if (group.on_host and generation) or not all(side.is_running for side in sides):
            for side in sides:
                side.start(generation)
        return {next(self._numbers): {side.name: Worker(side) for side in sides} for _ in range(count)}


def room_for_pairs(machine: Mapping[str, str]) -> int:
    if machine["gpu"] == "none":
        return 1  # So that each replicate has parents of its own.
    by_host = min(int(machine["num_cpu"]) // 2, int(machine["ram"]) // _HOST_BYTES_PER_PAIR)
    return max(1, min(by_host, int(machine["gpu_ram"]) // _GPU_BYTES_PER_PAIR))


def wave_size(replicates: int, at_once: int) -> int:
    """Splits the replicates evenly into as few waves as will fit."""
    return math.ceil(replicates / math.ceil(replicates / at_once))
