"""Profiles both sides of what looks slower, once all timing is over."""

from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from functools import cache

import pandas as pd

from kernelwatch.analysis.cause import same_launches
from kernelwatch.analysis.hotspots import can_be_profiled
from kernelwatch.gate.faults import Fault
from kernelwatch.gate.plan import Plan
from kernelwatch.gate.proof import fingerprints_last, take_fingerprints
from kernelwatch.gate.request import Progress
from kernelwatch.gate.trial import Trial
from kernelwatch.gate.turns import FEWEST_FOR_SPIKES
from kernelwatch.gate.worker import Worker
from kernelwatch.suite import Profile, Sampling

_MOST_SERIES = 20
_MOST_CALLS = 1000
_SECONDS = 0.2
"""About what one side's profiled calls would take without the profiler."""


def add_fingerprints(plan: Plan, worse: pd.DataFrame) -> None:
    """For those that give one value a process. A fingerprint runs them again, and under a profiler far more slowly."""
    trials = {trial.key: trial for trial in plan.trials if trial.can_be_timed and fingerprints_last(trial)}
    for trial in [trials[key] for key in worse.index if key in trials][:_MOST_SERIES]:
        for name, side in trial.sides.items():
            try:
                with closing(Worker(side)) as worker:
                    worker.prepare(trial.name)
                    worker.receive(Sampling, trial.timeout)
                    worker.request(float, trial.timeout, "sample", 1)
                    take_fingerprints(trial, {name: worker})
            except Fault as fault:
                trial.record.note(f"no fingerprint on {name}: {fault}")


def add_profiles(plan: Plan, worse: pd.DataFrame, progress: Progress) -> None:
    """`worse` holds the alarming estimates, worst first."""
    trials = {trial.key: trial for trial in plan.trials if trial.can_be_timed and _needs_profile(trial)}
    chosen = [trials[key] for key in worse.index if key in trials][:_MOST_SERIES]
    with ExitStack() as held:
        # A script goes on from one timing to the next, where a new worker would have to start it again.
        lasting = cache(lambda side: held.enter_context(closing(Worker(side))))
        for done, trial in enumerate(sorted(chosen, key=lambda trial: trial.place)):
            progress.step(f"profiling {trial.key}", done, len(chosen) + 1)
            calls = _calls(trial, spikes=bool(worse.at[trial.key, "spikes"]))
            goes_on = trial.offers("surveyed") and not trial.offers("held setup")
            for name, side in trial.sides.items():
                try:
                    with nullcontext(lasting(side)) if goes_on else closing(Worker(side)) as worker:
                        worker.prepare(trial.name)
                        worker.receive(Sampling, trial.timeout)
                        profile = worker.request(Profile, trial.timeout, "profile", calls)
                    trial.record.sides[name] = replace(trial.record.sides[name], profile=profile)
                except Fault as fault:
                    trial.record.note(f"no profile on {name}: {fault}")
                    break


def _needs_profile(trial: Trial) -> bool:
    base, head = (seen.fingerprint for seen in trial.record.sides.values())
    if trial.offers("surveyed") and base and head and not same_launches(base, head):
        return False  # It has a cause, and another would take a further run of each script.
    return not trial.is_timed_on_device and can_be_profiled(trial.record.unit, trial.record.higher_is_better)


def _calls(trial: Trial, spikes: bool) -> int:
    if "once" in trial.timers:
        return 1
    # The samples of a benchmark with a clock of its own need not be wall time.
    by_warm_up = [sampling.turn / sampling.number for sampling in trial.samplings if sampling.turn is not None]
    seconds = max(by_warm_up or [sample.value for sample in trial.samples])
    affordable = min(int(_SECONDS / max(seconds, 1e-6)), _MOST_CALLS)
    return max(affordable, FEWEST_FOR_SPIKES if spikes else 1)
