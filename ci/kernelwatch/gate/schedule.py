"""The order of work: replicates in waves that fit the machine, then more of them where a verdict is still open."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from time import monotonic

import pandas as pd

from kernelwatch.analysis.decide import judge_recording
from kernelwatch.analysis.estimate import is_futile, most_suspect, next_replicates
from kernelwatch.analysis.looks import CONFIRMING_REPLICATES, EARLY_REPLICATES, FIRST_REPLICATES
from kernelwatch.gate.counters import CounterCollector
from kernelwatch.gate.deployment import Deployment
from kernelwatch.gate.floors import Floors
from kernelwatch.gate.plan import Plan
from kernelwatch.gate.replicates import Surroundings
from kernelwatch.gate.request import Progress
from kernelwatch.gate.retries import restart_with_base_suite
from kernelwatch.gate.side import Side
from kernelwatch.gate.supply import Group, Supply
from kernelwatch.gate.trial import Trial, missing_of
from kernelwatch.gate.wave import Wave
from kernelwatch.gate.worker import Pair, close_pairs
from kernelwatch.results.context import Context
from kernelwatch.results.recording import COLUMNS, Recording

_AFTER_A_FLAKE = 16
"""The further replicates that head must survive once it has failed and then worked."""
_WORTH_STARTING_AHEAD = 10
"""Among so many series some are usually left open, and need another wave."""


@dataclass
class Schedule:
    deployment: Deployment
    plan: Plan
    machine: Mapping[str, str]
    observe: Callable[[], Sequence[str]]
    progress: Progress
    counters: CounterCollector
    floors: Floors
    _paces: dict[Group, float] = field(default_factory=dict)
    """The seconds that a replicate took in each group's latest wave."""
    _wanted: dict[Trial, int] = field(default_factory=dict)
    _total: int = 0
    """The replicates that were missing of those wanted."""
    _early: set[Trial] = field(default_factory=set)
    """The trials that are yet to have their early look."""

    def run(self, budget: float) -> None:
        """The first replicates take as long as they take. `budget` is the seconds for further ones."""
        for trial in self.plan.trials:
            restart_with_base_suite(trial)  # Where head's suite does not even import on base.
        asked = self.deployment.request.replicates
        listed = [trial for trial in self.plan.trials if trial.entries]
        self._early = set() if asked else set(filter(self._may_stop_early, listed))
        self._reach(dict.fromkeys(listed, asked or FIRST_REPLICATES), math.inf)
        self._early.clear()
        # A fault that comes in every fifth process would otherwise pass for a single flake.
        flaky = [trial for trial in self.plan.trials if trial.can_be_timed and trial.faults.forgiven["head"]]
        self._reach({trial: trial.replicates + _AFTER_A_FLAKE for trial in flaky}, math.inf)
        deadline = monotonic() + budget
        while True:
            wanted, still_open = self._most_wanted(seconds=deadline - monotonic())
            if not wanted:
                break
            self.progress.announce(f"adding replicates to {len(wanted)} of {len(self.plan.trials)} benchmarks")
            self._reach(wanted, deadline)
        if still_open:
            count = f"{still_open} verdict{' was' if still_open == 1 else 's were'} open to more replicates"
            self.deployment.notes.append(
                f"{count} when the budget of {budget:g} s ran out."
                if monotonic() >= deadline
                else f"{count}, but too noisy to be settled within the budget of {budget:g} s."
            )

    def recording(self) -> Recording:
        samples = pd.DataFrame([sample for trial in self.plan.trials for sample in trial.samples], columns=COLUMNS)
        return Recording(samples, self.plan.records, Context(elsewhere=self.plan.elsewhere))

    @cached_property
    def _supply(self) -> Supply:
        return Supply(self.deployment, self.machine)

    def _may_stop_early(self, trial: Trial) -> bool:
        """Not if all its processes start side by side, so that a second step would cost more than it could save."""
        is_set_up_at_once = bool(trial.cores) and trial.offers("held setup")
        is_measured_at_once = trial.pairs_on(int(self.machine["num_cpu"])) >= FIRST_REPLICATES
        return not (trial.offers("surveyed") or is_set_up_at_once or is_measured_at_once)

    def _most_wanted(self, seconds: float) -> tuple[dict[Trial, int], int]:
        """The replicates that the most suspect trials should have in so many seconds, and how many are open in all."""
        estimates = judge_recording(self.recording()).estimates
        timeable = {trial.key: trial for trial in self.plan.trials if trial.can_be_timed}
        wanted = {key: count for key, count in next_replicates(estimates).items() if key in timeable}
        # A script's runs start side by side, so a whole wave costs little more, and its other series can share it.
        scripts = (key for key in wanted if timeable[key].is_live_script)
        wanted |= {key: max(wanted[key], CONFIRMING_REPLICATES) for key in scripts}
        if seconds <= 0 or not wanted:
            return {}, len(wanted)
        paces = pd.Series({key: self._paces[self._supply.group_of(timeable[key])] for key in wanted})
        slowdowns = pd.Series({key: timeable[key].record.slowdown for key in wanted}, dtype=float)
        estimates = estimates.loc[list(wanted)]
        if not self.deployment.request.strict:
            estimates = estimates[~is_futile(estimates, slowdowns, seconds / paces)]
        urgent = most_suspect(estimates, slowdowns)
        chosen, others = ({timeable[key]: wanted[key] for key in keys} for keys in (urgent, estimates.index))
        joined = chosen | sharing_waves(chosen, others)
        cost = sum((count - trial.replicates) * paces[trial.key] for trial, count in joined.items())
        return joined if cost <= seconds else chosen, len(wanted)

    def _reach(self, wanted: Mapping[Trial, int], deadline: float) -> None:
        """Bring each trial up to its wanted number of replicates, one wave at a time."""
        self._wanted = dict(wanted)
        self._total = sum(self._missing().values())
        while monotonic() < deadline and (missing := self._missing()):
            by_group: dict[Group, list[Trial]] = {}
            for trial in missing:
                by_group.setdefault(self._supply.group_of(trial), []).append(trial)
            sizes = {one: wave_size(max(missing[trial] for trial in due), one.at_once) for one, due in by_group.items()}
            # The GPU goes first, so that the host's servers can start meanwhile.
            group, *later = sorted(by_group, key=lambda one: one.on_host and not one.is_command)
            with self._supply.pairs(sizes[group], group) as pairs:
                for other in later:
                    self._supply.start_servers_ahead(sizes[other], other, now=group)
                # While the wave starts CUDA, cores are idle that can import the suite under Nsight Compute.
                if not (group.on_host or group.is_command) and group.at_once >= EARLY_REPLICATES:
                    self.counters.start_ahead(by_group[group][0])
                self._run_wave(group, by_group[group], pairs, deadline)

    def _missing(self) -> dict[Trial, int]:
        return missing_of(self._wanted)

    def _run_wave(self, group: Group, due: list[Trial], pairs: dict[int, Pair], deadline: float) -> None:
        end_all = partial(close_pairs, pairs.values())
        surroundings = Surroundings(self.observe, self._quieten_host, end_all, int(self.machine["num_cpu"]))
        wave = Wave(pairs, self.machine, surroundings, self.deployment.request.jobs)

        def go_on() -> None:
            goals = {trial: EARLY_REPLICATES if trial in self._early else self._wanted[trial] for trial in due}
            for trial in wave.reach(goals, deadline):
                missing = self._missing()
                self.progress.step(trial.key, self._total - sum(missing.values()), self._total)
                self._start_ahead(trial, group, len(pairs), trial in missing or len(due) >= _WORTH_STARTING_AHEAD)

        go_on()
        self._look_early()
        go_on()
        self._paces[group] = wave.pace
        if not group.on_host:
            self.floors.measure_in(next(iter(pairs.values()))["head"], due)

    def _look_early(self) -> None:
        """Of the trials that have come far enough, those that are plainly unchanged get no more replicates."""
        ready = {trial for trial in self._early if trial.replicates >= EARLY_REPLICATES}
        self._early -= ready
        if sound := [trial for trial in ready if trial.can_be_timed and not any(trial.faults.forgiven.values())]:
            is_plain = judge_recording(self.recording()).estimates["plain"]
            self._wanted |= {trial: trial.replicates for trial in sound if is_plain[trial.key]}

    def _quieten_host(self) -> None:
        self._supply.await_imports()
        self.counters.await_start()

    def _start_ahead(self, trial: Trial, group: Group, count: int, expects_wave: bool) -> None:
        """Starts what is likely to be needed next."""
        if not (trial.can_be_timed and trial.samples):
            return
        if not group.is_command:
            if not group.on_host and trial.looks_slower:
                self.counters.attach_ahead(trial)
            return
        # Nothing tells when a script has done its imports, which take the host. So none may be timed on it.
        timed = (one for one in self.plan.trials if one.can_be_timed)
        if not all(one.offers("device time") and not one.offers("held setup") for one in timed):
            return
        if looks_slower := trial.looks_slower:
            self.counters.start_ahead(trial)
        if expects_wave or (looks_slower and trial.replicates <= FIRST_REPLICATES):
            self._supply.start_scripts_ahead(count, group)


def sharing_waves(chosen: Mapping[Trial, int], others: Mapping[Trial, int]) -> dict[Trial, int]:
    """The others, unless they need more runs of a script than the chosen do. It takes longer to start than to time."""
    runs: Counter[Side] = Counter()
    for trial, count in chosen.items():
        runs[trial.sides["head"]] = max(runs[trial.sides["head"]], count - trial.replicates)
    return {
        trial: count
        for trial, count in others.items()
        if not trial.offers("surveyed") or count - trial.replicates <= runs[trial.sides["head"]]
    }


def wave_size(replicates: int, at_once: int) -> int:
    """Splits the replicates evenly into as few waves as will fit."""
    return math.ceil(replicates / math.ceil(replicates / at_once))
