"""One attempt at some replicates of a trial: prepare, fingerprint, time, tear down."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import astuple, dataclass

from kernelwatch.gate.faults import Fault
from kernelwatch.gate.proof import fingerprints_first, fingerprints_last, is_proved_identical, take_fingerprints
from kernelwatch.gate.trial import Trial
from kernelwatch.gate.turns import Turn, alternating, keep, prepare, sample_at_once, take_turns, time_replicate
from kernelwatch.gate.worker import Pair, Worker, close_pairs
from kernelwatch.results.recording import SIDES
from kernelwatch.suite import Footprint


@dataclass(frozen=True)
class Surroundings:
    """What else goes on in a run."""

    observe: Callable[[], Sequence[str]]
    """Gives notes on the machine's state, such as throttling."""
    quieten_host: Callable[[], None] = lambda: None
    """Waits for the imports that were started ahead."""
    end_others: Callable[[], None] = lambda: None
    """Ends the workers of other trials, to free their memory."""
    cores: int = 1


def measure_together(trial: Trial, pairs: Mapping[int, Pair], surroundings: Surroundings) -> None:
    """The usual way: both processes of a pair are alive, and take turns. `pairs` is keyed by replicate."""
    is_first_time = trial.replicates == 0
    first_pair, *unprepared = pairs.values()
    if trial.is_live_script and trial.works:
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
        workers = [worker for pair in unprepared for worker in pair.values()]
        for batch in [workers] if trial.offers("concurrent") else [[worker] for worker in workers]:
            prepare(trial, batch)
    elif is_first_time and not trial.works:
        take_turns(trial, first_pair, [SIDES])  # The side that still works may have a fault of its own to show.

    _time(trial, pairs, surroundings)

    fingerprints_now = is_first_time and not (fingerprints_first(trial) or fingerprints_last(trial))
    profiled = [first_pair] if fingerprints_now and trial.can_be_timed else []
    for pair in profiled:
        if not trial.offers("concurrent"):
            trial.footprint = _footprint(trial, pair)
        take_fingerprints(trial, pair)
    _tear_down(trial, pairs)
    close_pairs(profiled)


def _time(trial: Trial, pairs: Mapping[int, Pair], surroundings: Surroundings) -> None:
    if not trial.is_timed_on_device:
        surroundings.quieten_host()
    may_overlap = set(trial.timers) == {"once"} and not trial.faults.need_room
    at_once = trial.pairs_on(surroundings.cores) if may_overlap else 0
    waiting = list(pairs.items())
    while waiting and trial.can_be_timed:
        if at_once:
            batch, waiting = dict(waiting[:at_once]), waiting[at_once:]
            for replicate, turns in sample_at_once(trial, batch).items():
                keep(trial, replicate, turns)
        else:
            replicate, pair = waiting.pop(0)
            keep(trial, replicate, time_replicate(trial, pair))
        trial.record.note(*surroundings.observe())


def _footprint(trial: Trial, pair: Pair) -> Footprint | None:
    found = []
    for side, worker in pair.items():
        with trial.recording_faults(side):
            found.append(worker.request(Footprint | None, trial.timeout, "footprint"))  # type: ignore[arg-type]
            worker.pause()
    return Footprint(*map(max, *map(astuple, found))) if len(found) == len(pair) and all(found) else None


def measure_alone(trial: Trial, pairs: Mapping[int, Pair], surroundings: Surroundings) -> None:
    """One process at a time, for a `setup` that two cannot hold at once."""
    surroundings.quieten_host()
    for replicate, pair in pairs.items():
        if trial.can_be_timed:
            (order,) = alternating(SIDES, rounds=1, start=trial.replicates)
            keep(trial, replicate, [turn for side in order for turn in _run_alone(trial, pair[side])])
            trial.record.note(*surroundings.observe())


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
