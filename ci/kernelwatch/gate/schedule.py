"""The order of work: replicates in waves that fit the machine, then more of them where a verdict is still open."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

import pandas as pd

from kernelwatch.analysis.decide import judge_recording
from kernelwatch.analysis.estimate import FIRST_REPLICATES, most_suspect, next_replicates
from kernelwatch.gate.counters import CounterCollector
from kernelwatch.gate.deployment import Deployment
from kernelwatch.gate.plan import Plan
from kernelwatch.gate.replicates import Observe
from kernelwatch.gate.request import Progress
from kernelwatch.gate.retries import measure, restart_alone, restart_with_base_suite
from kernelwatch.gate.room import has_ram_for, room_for_pairs
from kernelwatch.gate.side import Side
from kernelwatch.gate.sides import Sides
from kernelwatch.gate.trial import Trial
from kernelwatch.gate.worker import Pair, Worker, close_pairs
from kernelwatch.results.context import Context
from kernelwatch.results.recording import COLUMNS, Recording

_AFTER_A_FLAKE = 16
"""The further replicates that head must survive once it has failed and then worked."""
_WORTH_STARTING_AHEAD = 10
"""Among so many series some are usually left open, and need another wave."""


class _Group(NamedTuple):
    """What trials must have in common to share a wave of pairs."""

    base: Side
    head: Side
    at_once: int
    on_host: bool


@dataclass
class Schedule:
    deployment: Deployment
    plan: Plan
    machine: Mapping[str, str]
    observe: Observe
    progress: Progress
    counters: CounterCollector
    _replicate_ids: "itertools.count[int]" = field(default_factory=itertools.count)
    _generations: "itertools.count[int]" = field(default_factory=itertools.count)

    def run(self, budget: float) -> None:
        """The first replicates take as long as they take. `budget` is the seconds for further ones."""
        for trial in self.plan.trials:
            restart_with_base_suite(trial)  # Where head's suite does not even import on base.
        first = self.deployment.request.replicates
        started, listed = monotonic(), [trial for trial in self.plan.trials if trial.entries]
        self._reach(dict.fromkeys(listed, first), math.inf)
        pace = (monotonic() - started) / max(first * len(listed), 1)
        # A fault that comes in every fifth process would otherwise pass for a single flake.
        flaky = [trial for trial in self.plan.trials if trial.can_be_timed and trial.faults.forgiven["head"]]
        self._reach({trial: trial.replicates + _AFTER_A_FLAKE for trial in flaky}, math.inf)
        deadline = monotonic() + budget
        while True:
            wanted, still_open = self._most_wanted(affordable=(deadline - monotonic()) / pace)
            if not wanted:
                return
            if monotonic() >= deadline:
                count = f"{still_open} verdict{' was' if still_open == 1 else 's were'}"
                self.deployment.notes.append(
                    f"{count} open to more replicates when the budget of {budget:g} s ran out."
                )
                return
            self.progress.announce(f"adding replicates to {len(wanted)} of {len(self.plan.trials)} benchmarks")
            self._reach(wanted, deadline)

    def recording(self) -> Recording:
        samples = pd.DataFrame([sample for trial in self.plan.trials for sample in trial.samples], columns=COLUMNS)
        return Recording(samples, self.plan.records, Context(elsewhere=self.plan.elsewhere))

    def _most_wanted(self, affordable: float) -> tuple[dict[Trial, int], int]:
        """The replicates that the most suspect trials should have next, and how many are open in all.

        `affordable` is about how many replicates the rest of the budget pays for.
        """
        estimates = judge_recording(self.recording()).estimates
        timeable = {trial.key: trial for trial in self.plan.trials if trial.can_be_timed}
        wanted = {key: count for key, count in next_replicates(estimates).items() if key in timeable}
        slowdowns = pd.Series({key: timeable[key].record.slowdown for key in wanted}, dtype=float)
        urgent = most_suspect(estimates.loc[list(wanted)], slowdowns)
        chosen, others = ({timeable[key]: wanted[key] for key in keys} for keys in (urgent, wanted))
        joined = chosen | sharing_waves(chosen, others)
        is_affordable = sum(count - trial.replicates for trial, count in joined.items()) <= affordable
        return joined if is_affordable else chosen, len(wanted)

    def _reach(self, wanted: Mapping[Trial, int], deadline: float) -> None:
        """Bring each trial up to its wanted number of replicates, one wave of live pairs at a time."""
        missing = {trial: count - trial.replicates for trial, count in wanted.items()}
        total = sum(missing.values())
        while monotonic() < deadline and (waiting := [trial for trial, count in missing.items() if count]):
            group = self._group(waiting[0])
            due = [trial for trial in waiting if self._group(trial) == group]
            pairs = self._new_pairs(wave_size(max(missing[trial] for trial in due), group.at_once), group)
            # Benchmarks that share a process go first, as the others force a restart.
            due.sort(key=lambda trial: (not trial.offers("shared process"), trial.place))
            for trial in due:
                if monotonic() < deadline:
                    self.progress.step(trial.key, total - sum(missing.values()), total)
                    assigned = dict(itertools.islice(pairs.items(), missing[trial]))
                    measure(trial, assigned, self.observe)
                    is_unfinished = missing[trial] > len(assigned)
                    self._start_ahead(trial, group, len(pairs), is_unfinished or len(due) >= _WORTH_STARTING_AHEAD)
                    has_restarted = restart_alone(trial) or restart_with_base_suite(trial)
                    if not has_restarted:
                        missing[trial] = missing[trial] - len(assigned) if trial.can_be_timed else 0
            close_pairs(pairs.values())

    def _start_ahead(self, trial: Trial, group: _Group, count: int, expects_wave: bool) -> None:
        """Starts the scripts that are likely to be needed next. Imports take the host, so none may be timed on it."""
        if not (trial.can_be_timed and trial.samples):
            return
        timed = (one for one in self.plan.trials if one.can_be_timed)
        if not all(one.offers("device time") and not one.offers("held setup") for one in timed):
            return
        if looks_slower := trial.looks_slower:
            self.counters.start_ahead(trial)
        needs_confirming = looks_slower and trial.replicates <= FIRST_REPLICATES
        owner = self._owner(group)
        is_current = group.head is owner.current.get("head")
        if (expects_wave or needs_confirming) and is_current and has_ram_for(self.machine, 2 * count):
            owner.start_ahead(count, is_background=True)

    def _owner(self, group: _Group) -> Sides:
        return next(one for one in self.deployment.matrix if group.head in one.all)

    def _group(self, trial: Trial) -> _Group:
        on_gpu = self.machine["gpu"] != "none" and (trial.offers("device") or trial.offers("gpu"))
        room = room_for_pairs(self.machine, max((entry.gpu_bytes for entry in trial.entries), default=0))
        at_once = (self.deployment.request.jobs or room) if trial.offers("concurrent") else 1
        return _Group(trial.sides["base"], trial.sides["head"], at_once, on_host=not on_gpu)

    def _new_pairs(self, count: int, group: _Group) -> dict[int, Pair]:
        sides = group.base, group.head
        owner = self._owner(group)
        self.deployment.make_room(owner)
        spares = [pair for pair in owner.spares if pair["head"].side is group.head]
        generation = next(self._generations)
        # Forks inherit their server's memory layout, which sways host time. So each wave on the host gets a new one.
        if (group.on_host and generation > 0) or not all(side.is_running for side in sides):
            for side in sides:
                side.start(generation)
            owner.spares, spares = [pair for pair in owner.spares if pair not in spares], []
        owner.spares = [pair for pair in owner.spares if pair not in spares[:count]]
        new: list[Pair] = [{side.name: Worker(side) for side in sides} for _ in range(count)]
        return {next(self._replicate_ids): pair for pair in [*spares, *new][:count]}


def sharing_waves(chosen: Mapping[Trial, int], others: Mapping[Trial, int]) -> dict[Trial, int]:
    """The others that need no run of a script beyond those for the chosen. It takes longer to start than to time."""
    runs: Counter[Side] = Counter()
    for trial, count in chosen.items():
        if trial.offers("surveyed"):
            runs[trial.sides["head"]] = max(runs[trial.sides["head"]], count - trial.replicates)
    return {trial: count for trial, count in others.items() if count - trial.replicates <= runs[trial.sides["head"]]}


def wave_size(replicates: int, at_once: int) -> int:
    """Splits the replicates evenly into as few waves as will fit."""
    return math.ceil(replicates / math.ceil(replicates / at_once))
