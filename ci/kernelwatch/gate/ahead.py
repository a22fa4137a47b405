"""Has the workers of several trials prepare at once, before any of those trials is measured.

This only saves time. A worker keeps its answer until its trial asks for it, and one that has none prepares then.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from time import monotonic

from kernelwatch.gate.faults import Fault
from kernelwatch.gate.trial import Trial
from kernelwatch.gate.worker import Pair, Waiting, Worker, close_workers
from kernelwatch.results.recording import SIDES


def can_prepare_ahead(trial: Trial) -> bool:
    if not trial.works or trial.faults.need_room or trial.has_cache:
        return False
    if trial.offers("concurrent"):
        return not (trial.offers("surveyed") or trial.holds_setup)
    return bool(trial.cores) or (trial.footprint is not None and not trial.footprint.holds_files)


def fill_caches_ahead(trials: Iterable[Trial], at_once: int) -> None:
    """Of those that have declared their cores. A `setup_cache` that fails here runs again, alone, when it is needed."""
    users = {
        (side, key): trial.name
        for trial in trials
        if trial.cores and trial.works
        for side in trial.sides.values()
        if (key := side.listing.entries[trial.name].cache) and key not in side.caches
    }
    waiting = list(users.items())
    while waiting:
        started = []
        for (side, key), name in waiting[:at_once]:
            with suppress(Fault):
                started.append((side, key, side.start_filling(name)))
        for side, key, filled in started:
            with suppress(Fault):
                side.caches.add(key, filled())
        del waiting[:at_once]


def prepare_ahead(step: Mapping[Trial, Mapping[int, Pair]]) -> None:
    workers = {trial: [pair[side] for pair in pairs.values() for side in SIDES] for trial, pairs in step.items()}
    if sum(map(len, step.values())) < 2 or not all(map(can_prepare_ahead, step)):
        return
    asked = [(trial, worker) for trial, own in workers.items() for worker in own]
    for trial, worker in asked:
        worker.ask_whether_fit_for(trial.name)
    close_workers([worker for trial, worker in asked if not worker.is_fit_for(trial.name)])
    for trial, worker in asked:
        with suppress(Fault):
            may_tune = trial.offers("concurrent") and not trial.was_tried
            worker.prepare_ahead(trial.name, may_tune, trial.is_regular)
    started = monotonic()
    for trial, worker in asked:
        worker.await_preparation(trial.timeout, since=started)
    for trial, own in workers.items():
        _drop_unsound(trial, own)


def _drop_unsound(trial: Trial, workers: Sequence[Worker]) -> None:
    """Ends the processes whose preparation the crowd may have spoilt."""
    # Only the first may tune. The others must find its choice, and some tuners have already looked for one.
    waiting = [(one, one.prepared) for one in workers[1:] if isinstance(one.prepared, Waiting)]
    close_workers([one for one, word in waiting if not word.shares_timings])
    if trial.was_tried and trial.offers("concurrent"):
        return
    # Two processes may clash as they first build something, or in a plain benchmark's setup.
    faults = {one: one.prepared.observation for one in workers if isinstance(one.prepared, Fault)}
    failed = [one for one, seen in faults.items() if seen.status == "failed" and seen.symptom != "crash"]
    # Such a setup may also skip, as it finds something in use.
    skipped = [one for one, seen in faults.items() if seen.status == "skipped" and not trial.offers("concurrent")]
    doubtful = failed + skipped
    if not doubtful:
        return
    trial.footprint = None
    # But an error that base does not have may be head's own, and counts once.
    raised = [one for one in failed if faults[one].symptom not in ("timeout", "memory")]
    counted = raised[:1] if all(one.side.name == "head" for one in raised) else []
    kept = [*counted, *(one for one in faults if one not in doubtful)]
    close_workers([one for one in workers if one not in kept])
