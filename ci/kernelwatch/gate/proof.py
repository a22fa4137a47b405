"""Takes a trial's fingerprints, which explain a change or prove that there is none."""

import statistics
from contextlib import suppress
from dataclasses import replace

from kernelwatch.analysis.cause import proves_identical
from kernelwatch.gate.faults import Fault
from kernelwatch.gate.trial import Trial
from kernelwatch.gate.turns import ROUNDS, alternating, pause_if_timed_on_host, prepare, take_turns
from kernelwatch.gate.worker import Pair, Worker
from kernelwatch.results.recording import SIDES


def fingerprints_first(trial: Trial) -> bool:
    """Otherwise they take a profiler, which leaves a process unfit for timing."""
    return trial.offers("surveyed") or (trial.offers("early fingerprint") and "events" not in trial.timers)


def fingerprints_last(trial: Trial) -> bool:
    """Whether they are left until the timing is over, and taken only to explain an alarm."""
    return "once" in trial.timers and not fingerprints_first(trial)


def take_fingerprints(trial: Trial, pair: Pair) -> None:
    workers = list(pair.values())
    # A benchmark that is not concurrent runs its `setup` again here, which may take a port or a file.
    batches = [workers] if trial.offers("concurrent") else [[worker] for worker in workers]
    ended = []
    for batch in batches:
        for worker in batch:
            worker.send("fingerprint")
        for worker in batch:
            try:
                _receive_fingerprint(trial, worker)
                pause_if_timed_on_host(trial, worker)
            except Fault as fault:
                trial.record.note(f"no fingerprint on {worker.side.name}: {fault}")
                ended.append(worker)
    if fingerprints_first(trial):
        prepare(trial, ended)


def take_previews(trial: Trial, pair: Pair) -> None:
    """For a wrong result, which cannot be prepared and so has no other fingerprint."""
    for worker in pair.values():
        if trial.name in worker.side.listing.entries:
            with suppress(Fault):
                worker.preview(trial.name, None)
                _receive_fingerprint(trial, worker)
                worker.pause()


def is_proved_identical(trial: Trial, pair: Pair) -> bool:
    base, head = (trial.record.sides[side] for side in SIDES)
    are_timed_alike = base.details == head.details and base.details.timer == "graph"
    if not (are_timed_alike and proves_identical(base.fingerprint, head.fingerprint)):
        return False
    # A launch can have a few settings that CUDA will not report, so the proof must also survive one timed replicate.
    turns = take_turns(trial, pair, alternating(SIDES, ROUNDS["graph"]))
    if not trial.works:
        return False
    times = {side: statistics.median(turn.value for turn in turns if turn.side == side) for side in SIDES}
    trial.record.glimpse = times
    return times["head"] < times["base"] * (1 + trial.record.slowdown / 2)


def _receive_fingerprint(trial: Trial, worker: Worker) -> None:
    side, fingerprint = worker.side.name, worker.receive_fingerprint(trial.timeout)
    trial.record.sides[side] = replace(trial.record.sides[side], fingerprint=fingerprint)
