"""One attempt at some replicates of a trial: prepare, fingerprint, time, tear down."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing

from kernelwatch.gate.faults import Fault
from kernelwatch.gate.proof import fingerprints_first, is_proved_identical, take_fingerprints
from kernelwatch.gate.trial import Trial
from kernelwatch.gate.turns import Turn, alternating, keep, prepare, take_turns, time_replicate
from kernelwatch.gate.worker import Pair, Worker, close_pairs
from kernelwatch.results.recording import SIDES

Observe = Callable[[], Sequence[str]]
"""Gives notes on the machine's state, such as throttling."""


def measure_together(trial: Trial, pairs: Mapping[int, Pair], observe: Observe) -> None:
    """The usual way: both processes of a pair are alive, and take turns. `pairs` is keyed by replicate."""
    is_first_time = trial.replicates == 0
    first_pair, *unprepared = pairs.values()
    if trial.offers("surveyed") and trial.offers("concurrent") and trial.works:
        prepare(trial, [worker for pair in pairs.values() for worker in pair.values()])
        unprepared = []
    elif is_first_time or not trial.offers("concurrent"):
        # A first preparation may autotune, so each side has the machine to itself, and head finds base's choices.
        for side in SIDES:
            prepare(trial, [first_pair[side]])
    else:
        unprepared.insert(0, first_pair)

    if is_first_time and trial.works and fingerprints_first(trial):
        take_fingerprints(trial, first_pair)
        trial.record.identical = trial.accepts_proof and is_proved_identical(trial, first_pair)
    if trial.can_be_timed:
        prepare(trial, [worker for pair in unprepared for worker in pair.values()])
    elif is_first_time and not trial.works:
        take_turns(trial, first_pair, [SIDES])  # The side that still works may have a fault of its own to show.

    for replicate, pair in pairs.items():
        if trial.can_be_timed:
            keep(trial, replicate, time_replicate(trial, pair))
            trial.record.note(*observe())

    profiled = [first_pair] if is_first_time and trial.can_be_timed and not fingerprints_first(trial) else []
    for pair in profiled:
        take_fingerprints(trial, pair)
    _tear_down(trial, pairs)
    close_pairs(profiled)


def measure_alone(trial: Trial, pairs: Mapping[int, Pair], observe: Observe) -> None:
    """One process at a time, for a `setup` that two cannot hold at once."""
    for replicate, pair in pairs.items():
        if trial.can_be_timed:
            (order,) = alternating(SIDES, rounds=1, start=trial.replicates)
            keep(trial, replicate, [turn for side in order for turn in _run_alone(trial, pair[side])])
            trial.record.note(*observe())


def _run_alone(trial: Trial, worker: Worker) -> list[Turn]:
    """One process from start to end, as under asv."""
    side = worker.side.name
    with closing(worker):
        prepare(trial, [worker])
        turns = time_replicate(trial, {side: worker})
        if trial.works_on(side) and trial.record.sides[side].fingerprint is None and not trial.replicates:
            take_fingerprints(trial, {side: worker})
        if trial.works_on(side):
            with trial.recording_faults(side):
                worker.tear_down()
    return turns


def _tear_down(trial: Trial, pairs: Mapping[int, Pair]) -> None:
    """A `teardown` may trip over another process's files, so head is blamed only if it also fails alone."""
    failed_on_head = []
    for pair in pairs.values():
        for side, worker in pair.items():
            try:
                worker.tear_down()
            except Fault:
                if side == "head":
                    failed_on_head.append(worker)
    if failed_on_head and trial.works_on("head"):
        _run_alone(trial, failed_on_head[0])
