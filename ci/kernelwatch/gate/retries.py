"""When a trial that went wrong is tried again, and in what other way."""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace

from kernelwatch.gate.faults import Fault, Faults
from kernelwatch.gate.proof import take_previews
from kernelwatch.gate.replicates import Surroundings, measure_alone, measure_together
from kernelwatch.gate.side import Side
from kernelwatch.gate.trial import Trial
from kernelwatch.gate.worker import Pair, Worker, close_pairs
from kernelwatch.results.recording import SIDES
from kernelwatch.suite import Entry, Sampling


def measure(trial: Trial, pairs: Mapping[int, Pair], surroundings: Surroundings) -> None:
    """Add a replicate from each pair, trying again for as long as `Faults` forgives what goes wrong."""
    attempt = measure_alone if trial.setup_clash else measure_together
    before, is_retry = trial.replicates, False
    while remaining := list(pairs.items())[trial.replicates - before :]:
        if trial.faults.need_room:
            surroundings.end_others()
            close_pairs(pairs.values())
        if trial.faults.need_room or (is_retry and not trial.offers("concurrent")):
            remaining = remaining[:1]
        attempt(trial, dict(remaining), surroundings)
        is_retry = True
        if not trial.can_be_timed and not trial.faults.forgive(trial.record, has_run=trial.replicates > 0):
            break
    trial.faults.settle(trial.record, trial.replicates)
    if trial.works and trial.fallback_reason:
        trial.record.note(f"each side ran its own suite, as head's does not run on base ({trial.fallback_reason})")
    if trial.works and trial.setup_clash:
        trial.record.note(f"timed in one process at a time, as two cannot hold its setup ({trial.setup_clash})")
    if not trial.works_on("head"):
        trial.samples.clear()
        _explain_head(trial, pairs)


def restart_with_base_suite(trial: Trial) -> bool:
    """If head's suite does not run on base, and base's own suite measures the series in the same way."""
    if trial.fallback is None or trial.replicates or trial.works_on("base"):
        return False
    on_head = trial.sides["head"].listing.entries.get(trial.name)
    if on_head is None or not _measure_alike(trial.fallback.listing.entries[trial.name], on_head):
        return False
    if trial.record.former and not trial.works_on("head"):
        return False  # There is nothing to time, and the record of base's suite already tells how base does.
    trial.fallback_reason = trial.record.sides["base"].message
    trial.sides["base"], trial.fallback = trial.fallback, None
    _start_again(trial)
    return True


def restart_alone(trial: Trial) -> bool:
    """With one process at a time, if the trial has failed and two processes are shown to clash in its `setup`."""
    has_failed = any(seen.status == "failed" and seen.symptom != "memory" for seen in trial.record.sides.values())
    may_clash = trial.holds_setup and trial.offers("concurrent") and len(trial.entries) == len(SIDES)
    if not (has_failed and may_clash) or trial.replicates or trial.setup_clash:
        return False
    trial.setup_clash = _setup_clash(trial.sides["base"], trial.name) or _setup_clash(trial.sides["head"], trial.name)
    if trial.setup_clash:
        _start_again(trial)
    return bool(trial.setup_clash)


def _start_again(trial: Trial) -> None:
    trial.faults = Faults()
    trial.record.identical = trial.was_tried = False
    trial.record.sides.clear()


def _measure_alike(one: Entry, other: Entry) -> bool:
    return one.series.unit == other.series.unit and set(one.capabilities) ^ set(other.capabilities) <= {"held setup"}


def _setup_clash(side: Side, name: str) -> str | None:
    """The error of a second process that runs the `setup` which a first one holds."""
    with closing(Worker(side)) as first, closing(Worker(side)) as second:
        try:
            first.set_up(name)
        except Fault:
            return None
        try:
            second.set_up(name)
        except Fault as fault:
            return str(fault)
    return None


def _explain_head(trial: Trial, pairs: Mapping[int, Pair]) -> None:
    pair, head = next(iter(pairs.values())), trial.record.sides["head"]
    if head.status == "wrong" and trial.offers("preview"):
        take_previews(trial, pair)
    elif head.symptom == "memory" and trial.works_on("base"):
        # Head is not to blame if it runs once it has the memory to itself.
        close_pairs(pairs.values())
        with suppress(Fault), closing(pair["head"]) as worker:
            worker.prepare(trial.name)
            sampling = worker.receive(Sampling, trial.timeout)
            worker.request(float, trial.timeout, "sample", sampling.number)
            crowded = replace(head, message=f"base and head each fit in memory, but not together: {head.message}")
            trial.record.sides |= dict.fromkeys(SIDES, crowded)
