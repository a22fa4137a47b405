"""One benchmark's course through a run: live pairs of processes that hold it, and take turns to be timed."""

import random
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kernelwatch.analysis.cause import proves_identical
from kernelwatch.gate.clash import setup_clash
from kernelwatch.gate.faults import Fault, Faults
from kernelwatch.gate.listing import Entry
from kernelwatch.gate.side import Side
from kernelwatch.gate.worker import Worker
from kernelwatch.results.fingerprint import Fingerprint
from kernelwatch.results.recording import SIDES, Observation, Record

# A CPU's samples scatter far more than a GPU's.
_ROUNDS = {"graph": 10, "events": 10, "wall": 20, "once": 1}
_PLAIN_SECONDS = 0.25
"""About what one side of one replicate of a plain benchmark may take."""
FEWEST_FOR_STALLS = 6
"""The calls that a slow benchmark gets until a replicate has shown that head's take about the same time."""
_UNEVEN = 1.15

Pair = Mapping[str, Worker]
"""One replicate's workers, by side."""
Turn = tuple[str, int, float]
"""A side, a round and its value."""


class Sample(NamedTuple):
    benchmark: str
    replicate: int
    side: str
    round: int
    value: float


@dataclass(eq=False)
class Trial:
    name: str
    key: str
    """Its name among the samples."""
    sides: dict[str, Side]
    record: Record
    may_skip: bool
    """Whether a proof that both sides do the same is enough."""
    faults: Faults = field(default_factory=Faults)
    fallback: Side | None = None
    """Base under its own suite."""
    samples: list[Sample] = field(default_factory=list)
    replicates: int = 0
    _may_stall: bool = True
    _why_alone: str | None = None
    _why_own_suite: str = ""

    def __post_init__(self) -> None:
        self._note_absences()
        self.fall_back()

    @property
    def is_listed(self) -> bool:
        return bool(self._entries)

    @property
    def is_kernel(self) -> bool:
        return all(entry.kernel for entry in self._entries)

    @property
    def timeout(self) -> float:
        return max(side.timeout_of(self.name) for side in self.sides.values() if self.name in side.listing.entries)

    @property
    def is_open(self) -> bool:
        """Whether there is any use in more replicates."""
        return self._healthy and not self.record.identical

    def details(self, key: str) -> list[Any]:
        return [seen.details[key] for seen in self.record.sides.values() if key in seen.details]

    def fall_back(self) -> bool:
        """Start again with base under its own suite, if head's does not run there and the two measure alike."""
        if self.fallback is None or self.replicates or self._is_sound("base"):
            return False
        own, now = self.fallback.listing.entries[self.name], self.sides["head"].listing.entries.get(self.name)
        # With head at fault too there is nothing to time, and base's own fate is on the former record.
        if (
            not now
            or (own.kernel, own.unit) != (now.kernel, now.unit)
            or (self.record.former and not self._is_sound("head"))
        ):
            return False
        self._why_own_suite = self.record.sides["base"].message
        self.sides["base"], self.fallback, self.faults = self.fallback, None, Faults()
        self.record.sides.clear()
        return True

    def go_alone(self) -> bool:
        """Start again with one process at a time, if it has failed and two are shown to clash in its `setup`."""
        has_failed = any(seen.status == "failed" and seen.symptom != "memory" for seen in self.record.sides.values())
        may_clash = self.is_kernel and len(self._entries) == len(SIDES) and any(one.has_setup for one in self._entries)
        if not (has_failed and may_clash) or self.replicates or self._why_alone:
            return False
        self._why_alone = setup_clash(self.sides["base"], self.name) or setup_clash(self.sides["head"], self.name)
        if self._why_alone:
            self.faults, self.record.identical = Faults(), False
            self.record.sides.clear()
        return bool(self._why_alone)

    def measure(self, pairs: Mapping[int, Pair], observe: Callable[[], Sequence[str]]) -> None:
        """Time these replicates. `observe` has notes on the machine's state."""
        target = self.replicates + len(pairs)
        while left := list(pairs.items())[len(pairs) - (target - self.replicates) :]:
            if self.faults.need_room:
                close_pairs(pairs.values())
            take = self._measure_alone if self._why_alone else self._measure_together
            take(dict(left[:1] if self.faults.need_room else left), observe)
            if not self.is_open and not self.faults.forgive(self.record, has_run=self.replicates > 0):
                break
        self.faults.settle(self.record, self.replicates)
        if self._why_own_suite and self._healthy:
            self.record.note(f"each side ran its own suite, as head's does not run on base ({self._why_own_suite})")
        if self._why_alone and self._healthy:
            self.record.note(f"timed in one process at a time, as two cannot hold its setup ({self._why_alone})")
        if not self._is_sound("head"):
            self.samples.clear()
            self._explain_fault(pairs)

    @property
    def _entries(self) -> list[Entry]:
        return [side.listing.entries[self.name] for side in self.sides.values() if self.name in side.listing.entries]

    @property
    def _healthy(self) -> bool:
        return all(map(self._is_sound, SIDES))

    def _note_absences(self) -> None:
        for name, side in self.sides.items():
            if absence := side.listing.absence(self.name):
                self.record.sides[name] = absence

    def _measure_together(self, pairs: Mapping[int, Pair], observe: Callable[[], Sequence[str]]) -> None:
        first, *others = pairs.values()
        is_new = self.replicates == 0
        # A first set-up may tune by timing, so it has the machine to itself, and head finds base's choices.
        # A plain benchmark's may take a port or a file.
        if is_new or not self.is_kernel:
            for side in SIDES:
                self._prepare([first[side]])
        else:
            others.insert(0, first)
        if is_new and self._healthy and self._inspects_first:
            self._inspect(first)
            self.record.identical = self.may_skip and self._proved_identical() and self._looks_no_slower(first)
        if self.is_open:
            self._prepare([worker for pair in others for worker in pair.values()])
        elif is_new and not self._healthy:
            self._take_turns(first, [SIDES])  # The sound side may have a fault of its own still to show.
        for replicate, pair in pairs.items():
            if self.is_open:
                self._time(replicate, pair)
                self.record.note(*observe())
        inspects_last = is_new and self.is_open and not self._inspects_first
        if inspects_last:
            self._inspect(first)
        self._tear_down(pairs)
        if inspects_last:
            close_pairs([first])  # A profiler leaves a process unfit for timing.

    def _measure_alone(self, pairs: Mapping[int, Pair], observe: Callable[[], Sequence[str]]) -> None:
        for replicate, pair in pairs.items():
            if self.is_open:
                (order,) = _alternating(1, start=self.replicates)
                self._keep(replicate, [value for side in order for value in self._run_alone(pair[side])])
                self.record.note(*observe())

    def _run_alone(self, worker: Worker) -> list[Turn]:
        """One process's whole course, as under asv."""
        side = worker.side.name
        with closing(worker):
            self._prepare([worker])
            self._take_turns({side: worker}, [[side]])  # Warms up, and is not kept.
            rounds = min((_ROUNDS[timer] for timer in self.details("timer")), default=0)
            values = self._take_turns({side: worker}, [[side]] * rounds)
            if self._is_sound(side) and self.record.sides[side].fingerprint is None and not self.replicates:
                self._inspect({side: worker})
            if self._is_sound(side):
                with self._recording_faults(worker):
                    worker.tear_down()
        return values

    def _tear_down(self, pairs: Mapping[int, Pair]) -> None:
        """One `teardown` may trip over another process's files, so head is blamed only for what it does alone too."""
        has_tripped = False
        for pair in pairs.values():
            for side, worker in pair.items():
                try:
                    worker.tear_down()
                except Fault:
                    has_tripped |= side == "head"
        if has_tripped and self._is_sound("head"):
            self._run_alone(next(iter(pairs.values()))["head"])

    def _prepare(self, workers: Sequence[Worker]) -> None:
        asked = []
        for worker in workers:
            if self._is_sound(worker.side.name):
                with self._recording_faults(worker):
                    worker.prepare(self.name)
                    asked.append(worker)
        for worker in asked:
            with self._recording_faults(worker):
                details = worker.receive(self.timeout)
                self.record.sides.setdefault(worker.side.name, Observation("ok", details=details))
                self._rest(worker)

    @property
    def _inspects_first(self) -> bool:
        return self.is_kernel and "events" not in self.details("timer")

    def _inspect(self, pair: Pair) -> None:
        if self.is_kernel:
            for worker in pair.values():
                worker.send("inspect")
        lost = []
        for side, worker in pair.items():
            try:
                if not self.is_kernel:  # Its `setup` runs again, and may take a port or a file.
                    worker.send("inspect")
                self._keep_fingerprint(side, worker.receive(self.timeout))
                self._rest(worker)
            except Fault as fault:
                self.record.note(f"no fingerprint on {side}: {fault}")
                lost.append(worker)
        if self._inspects_first:
            self._prepare(lost)

    def _proved_identical(self) -> bool:
        base, head = (self.record.sides[side] for side in SIDES)
        alike = base.details == head.details and base.details.get("timer") == "graph"
        return alike and proves_identical(base.fingerprint, head.fingerprint)

    def _looks_no_slower(self, pair: Pair) -> bool:
        """CUDA lets a launch set a few things that it will not tell, so a proof must also survive one replicate."""
        values = self._take_turns(pair, _alternating(_ROUNDS["graph"]))
        if not self._healthy:
            return False
        base, head = (statistics.median(value for name, _, value in values if name == side) for side in SIDES)
        return head < base * (1 + self.record.slowdown / 2)

    def _time(self, replicate: int, pair: Pair) -> None:
        rounds = min(_ROUNDS[timer] for timer in self.details("timer"))
        if self.is_kernel:
            self._take_turns(pair, [random.sample(SIDES, 2)])  # Warms up, and is not kept.
        elif turns := self.details("turn"):
            fewest = FEWEST_FOR_STALLS if self._may_stall else 1
            rounds = min(rounds, max(fewest, 2 * round(_PLAIN_SECONDS / max(*turns, 1e-9) / 2)))
        # Each side goes first in half of the rounds, or with a single round in half of the replicates.
        orders = _alternating(rounds, start=self.replicates)
        self._keep(replicate, self._take_turns(pair, random.sample(orders, rounds)))

    def _keep(self, replicate: int, values: Sequence[Turn]) -> None:
        if self._healthy:
            self.samples += [Sample(self.key, replicate, *value) for value in values]
            self.replicates += 1
            on_head = [value for side, _, value in values if side == "head"]
            self._may_stall &= max(on_head) > _UNEVEN * statistics.median(on_head)

    def _take_turns(self, pair: Pair, orders: Sequence[Sequence[str]]) -> list[Turn]:
        """After a fault the other side still takes its turns, in case it has the same one."""
        number, values = min(self.details("number"), default=1), []
        for index, side in ((index, side) for index, order in enumerate(orders) for side in order):
            if self._is_sound(side):
                with self._recording_faults(pair[side]):
                    values.append((side, index, pair[side].request(self.timeout, "sample", number)))
                    self._rest(pair[side])
        return values

    def _explain_fault(self, pairs: Mapping[int, Pair]) -> None:
        pair, head = next(iter(pairs.values())), self.record.sides["head"]
        if head.symptom == "memory" and self._is_sound("base"):
            close_pairs(pairs.values())
            with suppress(Fault), closing(pair["head"]) as alone:
                alone.prepare(self.name)
                alone.request(self.timeout, "sample", alone.receive(self.timeout).get("number", 1))
                crowded = replace(head, message=f"base and head each fit in memory, but not together: {head.message}")
                self.record.sides |= dict.fromkeys(SIDES, crowded)
        elif head.status == "wrong" and self.is_kernel:
            for side, worker in pair.items():
                if self.name in worker.side.listing.entries:
                    with suppress(Fault):
                        worker.preview(self.name, None)
                        self._keep_fingerprint(side, worker.receive(self.timeout))
                        worker.pause()

    def _keep_fingerprint(self, side: str, document: Mapping[str, object] | None) -> None:
        fingerprint = Fingerprint.from_json(document) if document else None
        self.record.sides[side] = replace(self.record.sides[side], fingerprint=fingerprint)

    def _rest(self, worker: Worker) -> None:
        if self.record.sides[worker.side.name].details.get("timer") not in ("graph", "events"):
            worker.pause()

    def _is_sound(self, side: str) -> bool:
        return side not in self.record.sides or self.record.sides[side].status == "ok"

    @contextmanager
    def _recording_faults(self, worker: Worker) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            self.faults.add(self.record, worker.side.name, fault.seen)


def close_pairs(pairs: Iterable[Pair]) -> None:
    for pair in pairs:
        for worker in pair.values():
            worker.close()


def _alternating(rounds: int, start: int = 0) -> list[Sequence[str]]:
    return [(SIDES, SIDES[::-1])[(start + index) % 2] for index in range(rounds)]
