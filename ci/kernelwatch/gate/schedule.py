"""The order of work: replicates in waves that fit the machine, then more of them where a verdict is still open."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic

import pandas as pd

from kernelwatch.analysis.decide import weigh_recording
from kernelwatch.analysis.estimate import next_looks
from kernelwatch.gate.plan import Plan
from kernelwatch.gate.request import Progress
from kernelwatch.gate.side import Worker
from kernelwatch.gate.stage import Stage
from kernelwatch.gate.trial import Pair, Trial, close_pairs
from kernelwatch.results.recording import COLUMNS, Recording

_GPU_BYTES_PER_PAIR = 8 << 30
_HOST_BYTES_PER_PAIR = 4 << 30


@dataclass
class Schedule:
    stage: Stage
    plan: Plan
    machine: Mapping[str, str]
    observe: Callable[[], Sequence[str]]
    progress: Progress
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)
    _parents_used: bool = False

    def run(self, budget: float) -> None:
        self._reach({trial.name: self.stage.request.replicates for trial in self.plan.trials}, math.inf)
        deadline = monotonic() + budget
        while wanted := self._still_open():
            if monotonic() >= deadline:
                count = f"{len(wanted)} verdict{' was' if len(wanted) == 1 else 's were'}"
                self.stage.notes.append(f"{count} open to more replicates when the budget of {budget:g} s ran out.")
                return
            self.progress.announce(f"adding replicates to {len(wanted)} of {len(self.plan.trials)} benchmarks")
            self._reach(wanted, deadline)

    def recording(self) -> Recording:
        trials = self.plan.trials
        samples = pd.DataFrame([sample for trial in trials for sample in trial.samples], columns=COLUMNS)
        return Recording(samples, {trial.name: trial.record for trial in trials}, {"elsewhere": self.plan.elsewhere})

    def _still_open(self) -> dict[str, int]:
        """Alarms are confirmed before the budget goes to anything else."""
        assessed = weigh_recording(self.recording()).assessed
        able = {trial.name for trial in self.plan.trials if trial.is_open}
        wanted = {name: count for name, count in next_looks(assessed).items() if name in able}
        return {name: count for name, count in wanted.items() if assessed.at[name, "verdict"] == "slower"} or wanted

    def _reach(self, wanted: Mapping[str, int], deadline: float) -> None:
        trials = [trial for trial in self.plan.trials if trial.name in wanted]
        short = {trial.name: wanted[trial.name] - trial.replicates for trial in trials}
        total, jobs, on_gpu = sum(short.values()), self.stage.request.jobs, self.machine["gpu"] != "none"
        kernels, plain = ([trial for trial in trials if trial.entry.kernel is kind] for kind in (True, False))
        groups = [(kernels, jobs or room_for_pairs(self.machine), not on_gpu), (plain, 1, True)]
        if not on_gpu and not jobs:
            groups = [(kernels + plain, 1, True)]
        for (group, at_once, on_host), base in itertools.product(groups, ("base", "unedited")):
            while monotonic() < deadline and (due := [one for one in group if short[one.name] and one.base == base]):
                pairs = self._new_pairs(wave_size(max(short[trial.name] for trial in due), at_once), on_host, base)
                for trial in due:
                    if monotonic() < deadline:
                        self.progress.step(trial.name, total - sum(short.values()), total)
                        share = dict(itertools.islice(pairs.items(), short[trial.name]))
                        self._measure(trial, share)
                        short[trial.name] = short[trial.name] - len(share) if trial.is_open else 0
                close_pairs(pairs.values())

    def _new_pairs(self, count: int, on_host: bool, base: str) -> dict[int, Pair]:
        if on_host and self._parents_used:
            self.stage.renew_parents(base)
        self._parents_used = True
        sides = self.stage.sides[base], self.stage.sides["head"]
        return {next(self._numbers): {side.name: Worker(side) for side in sides} for _ in range(count)}

    def _measure(self, trial: Trial, pairs: Mapping[int, Pair]) -> None:
        trial.measure(pairs, self.observe)
        unedited = self.stage.sides.get("unedited")
        if unedited and trial.record.sides["base"].status != "ok" and not trial.replicates:
            # The edit to the suite may be why.
            listing = self.stage.listings["unedited"]
            seen = listing.absence(trial.name) or trial.try_alone(unedited, listing.entries[trial.name])
            trial.record.sides["unedited"] = seen


def room_for_pairs(machine: Mapping[str, str]) -> int:
    if machine["gpu"] == "none":
        return 1  # So that each replicate has parents of its own.
    by_host = min(int(machine["num_cpu"]) // 2, int(machine["ram"]) // _HOST_BYTES_PER_PAIR)
    return max(1, min(by_host, int(machine["gpu_ram"]) // _GPU_BYTES_PER_PAIR))


def wave_size(replicates: int, at_once: int) -> int:
    """Splits the replicates evenly into as few waves as will fit."""
    return math.ceil(replicates / math.ceil(replicates / at_once))
