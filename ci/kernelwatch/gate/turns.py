"""Prepares a pair of workers, and has them take turns at being timed."""

import random
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kernelwatch.gate.trial import Sample, Trial
from kernelwatch.gate.worker import Pair, Worker
from kernelwatch.results.recording import SIDES, Observation
from kernelwatch.suite import Sampling

# A CPU's samples scatter far more than a GPU's. Queued calls have one set of tensors, whose placement outweighs that.
ROUNDS = {"graph": 10, "queued": 8, "events": 10, "wall": 20, "once": 1}
_FEWEST_ROUNDS, _WIDEST_AGREEMENT = 4, 0.005
"""Of a graph, whose every replay does the same work."""
FEWEST_FOR_SPIKES = 6
"""The rounds that even a slow benchmark gets while it may spike, since a spike hits only some calls."""
SECONDS_PER_SIDE = 0.25
"""A slow benchmark gets fewer rounds, so that one side of a replicate takes about this long."""
_SPIKE = 1.15
"""A sample this many times the median may be a spike."""


class Turn(NamedTuple):
    side: str
    round: int
    value: float


def prepare(trial: Trial, workers: Iterable[Worker]) -> None:
    """All at once."""
    asked = []
    for worker in workers:
        if trial.works_on(worker.side.name):
            with trial.recording_faults(worker.side.name):
                worker.prepare(trial.name)
                asked.append(worker)
    for worker in asked:
        with trial.recording_faults(worker.side.name):
            sampling = worker.receive(Sampling, trial.timeout)
            trial.record.sides.setdefault(worker.side.name, Observation("ok", details=sampling))
            pause_if_timed_on_host(trial, worker)


def time_replicate(trial: Trial, pair: Pair) -> list[Turn]:
    """`pair` may hold one side alone."""
    sides = list(pair)
    # Each sample of a graph has a warm-up of its own.
    is_replayed = trial.timers == ["graph", "graph"] and len(sides) == 2 and not trial.offers("surveyed")
    rounds = min((ROUNDS[timer] for timer in trial.timers), default=0)
    if seconds := [sampling.turn for sampling in trial.samplings if sampling.turn is not None]:
        affordable = 2 * round(SECONDS_PER_SIDE / max(*seconds, 1e-9) / 2)
        rounds = min(rounds, max(affordable, FEWEST_FOR_SPIKES if trial.may_spike else 1))
    elif "once" not in trial.timers and not is_replayed:
        take_turns(trial, pair, [random.sample(sides, len(sides))])  # Warms up, and is not kept.
    rounds = min([rounds, *(sampling.rounds for sampling in trial.samplings if sampling.rounds)])
    # Each side goes first in half of the rounds, or with a single round in half of the replicates.
    orders = alternating(sides, rounds, start=trial.replicates)
    first = _FEWEST_ROUNDS if is_replayed else rounds
    turns = take_turns(trial, pair, _shuffled(orders[:first]))
    if is_replayed and not (trial.works and _agree(turns, trial.record.slowdown)):
        turns += take_turns(trial, pair, _shuffled(orders[first:]), start=first)
    return turns


def _shuffled(orders: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    return random.sample(orders, len(orders))


def _agree(turns: Sequence[Turn], slowdown: float) -> bool:
    """Whether the rounds' ratios lie so close together that further ones would hardly move their median."""
    base, head = ([turn.value for turn in turns if turn.side == side] for side in SIDES)
    if min(*base, *head) <= 0:
        return False
    ratios = [after / before for before, after in zip(base, head, strict=True)]
    return max(ratios) / min(ratios) - 1 < min(slowdown / 6, _WIDEST_AGREEMENT)


def take_turns(trial: Trial, pair: Pair, orders: Sequence[Sequence[str]], start: int = 0) -> list[Turn]:
    """A round for each order of the sides. After a fault the other side goes on, in case it has the same fault."""
    number = min((sampling.number for sampling in trial.samplings), default=1)
    turns = []
    for index, order in enumerate(orders, start):
        for side in order:
            if trial.works_on(side):
                with trial.recording_faults(side):
                    turns.append(Turn(side, index, pair[side].request(float, trial.timeout, "sample", number)))
                    pause_if_timed_on_host(trial, pair[side])
    return turns


def sample_at_once(trial: Trial, pairs: Mapping[int, Pair]) -> dict[int, list[Turn]]:
    """One sample from every worker at the same moment, by replicate. They start in random order."""
    workers = [(replicate, side) for replicate, pair in pairs.items() for side in pair]
    random.shuffle(workers)
    for replicate, side in workers:
        pairs[replicate][side].send("sample", 1)
    turns: dict[int, list[Turn]] = {replicate: [] for replicate in pairs}
    for replicate, side in workers:
        with trial.recording_faults(side):
            turns[replicate].append(Turn(side, 0, pairs[replicate][side].receive(float, trial.timeout)))
    return turns


def keep(trial: Trial, replicate: int, turns: Sequence[Turn]) -> None:
    """Unless a side has just failed."""
    if trial.works:
        trial.samples += [Sample(trial.key, replicate, *turn) for turn in turns]
        trial.replicates += 1
        on_head = [turn.value for turn in turns if turn.side == "head"]
        if max(on_head) <= _SPIKE * statistics.median(on_head):
            trial.may_spike = False


def pause_if_timed_on_host(trial: Trial, worker: Worker) -> None:
    if trial.record.sides[worker.side.name].details.timer not in ("graph", "queued", "events"):
        worker.pause()


def alternating(sides: Sequence[str], rounds: int, start: int = 0) -> list[Sequence[str]]:
    return [sides[::-1] if index % 2 else sides for index in range(start, start + rounds)]
