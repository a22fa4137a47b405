"""A long run: deals out seeds, tallies the outcomes, and shrinks the failures."""

import itertools
import time
from collections import Counter
from dataclasses import dataclass, field

from tests.solder.fuzz.compare import Outcome, Verdict, compare_if_exact, compare_seed
from tests.solder.fuzz.shrink import shrink
from tests.solder.fuzz.simpler_programs import simpler_programs
from tests.solder.fuzz.workers import Lost

PROGRESS_SECONDS = 10


@dataclass
class Tally:
    verdicts: Counter = field(default_factory=Counter)
    fallbacks: Counter = field(default_factory=Counter)
    mismatches: dict = field(default_factory=dict)
    seconds: float = 0

    @property
    def compared(self):
        return self.verdicts[Verdict.MATCH] + self.verdicts[Verdict.MISMATCH]

    def add(self, seed, outcome):
        self.verdicts[outcome.verdict] += 1
        self.fallbacks.update(outcome.fallbacks)
        if outcome.verdict is Verdict.MISMATCH:
            self.mismatches[seed] = outcome

    @property
    def progress(self):
        return (
            f"{self.compared} programs compared in {self.seconds:.0f} s, {len(self.mismatches)} mismatches; besides, "
            f"{self.verdicts[Verdict.TORCH_FAULT]} faults of torch's own and {self.verdicts[Verdict.NOT_RUN]} not run"
        )

    @property
    def summary(self):
        fallbacks = ", ".join(f"{name} {count}" for name, count in self.fallbacks.most_common())
        return f"{self.progress}; fallbacks: {fallbacks or 'none'}"


def as_outcome(result):
    return (
        Outcome(Verdict.MISMATCH, result.kind, f"{result.kind}: {result.detail}")
        if isinstance(result, Lost)
        else result
    )


def run(workers, rung, first, count, jobs, seconds, task=compare_seed):
    """Takes seeds in order until `count` programs have been compared, so the jobs do not affect which."""
    tally, seeds, start, reported = Tally(), itertools.count(first), time.monotonic(), 0
    while True:
        while len(workers.busy) < min(jobs, count - tally.compared) and tally.seconds < seconds:
            seed = next(seeds)
            workers.submit(seed, task, seed, rung)
        if not workers.busy:
            return tally
        seed, result = workers.collect()
        outcome, tally.seconds = as_outcome(result), time.monotonic() - start
        tally.add(seed, outcome)
        if outcome.verdict is not Verdict.MATCH:
            print(f"seed {seed}: {outcome.verdict.value}: {outcome.detail}", flush=True)
        if tally.seconds > reported + PROGRESS_SECONDS:
            reported = tally.seconds
            print(tally.progress, flush=True)


def shrunk(program, outcome, judge, seconds):
    """The simplest program found that `judge` fails in the same way, and its outcome."""
    outcomes = {program: outcome}

    def still_fails(candidate):
        found = outcomes[candidate] = judge(candidate)
        return (found.verdict, found.kind) == (outcome.verdict, outcome.kind)

    smallest = shrink(program, simpler_programs, still_fails, seconds)
    return smallest, outcomes[smallest]


def judge_in(workers, rung):
    return lambda program: as_outcome(workers.call(compare_if_exact, program, rung))
