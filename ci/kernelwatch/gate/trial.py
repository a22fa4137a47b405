"""What is known of one series while a run measures it."""

import statistics
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelwatch.fingerprint import Fingerprint
from kernelwatch.gate.faults import Fault, Faults
from kernelwatch.gate.side import Side
from kernelwatch.results.recording import SIDES, Record
from kernelwatch.suite import Capability, Entry, Footprint, Sampling, TimerKind


class Sample(NamedTuple):
    benchmark: str
    replicate: int
    side: str
    round: int
    value: float


@dataclass(eq=False)
class Trial:
    """`turns`, `proof`, `replicates` and `retries` hold the steps that fill it in, from the smallest to the largest."""

    name: str
    key: str
    """Its name among the samples."""
    sides: dict[str, Side]
    record: Record
    accepts_proof: bool
    """Whether a proof that both sides do the same can replace the timing."""
    faults: Faults = field(default_factory=Faults)
    fallback: Side | None = None
    """Base under its own suite, in case head's suite does not run there."""
    samples: list[Sample] = field(default_factory=list)
    replicates: int = 0
    was_tried: bool = False
    footprint: Footprint | None = None
    """The larger of both sides' first processes, for a plain benchmark that uses a GPU."""
    may_spike: bool = True
    """Until a replicate shows that head's calls all take about the same time."""
    setup_clash: str | None = None
    """The error that a second process got from `setup`. If there is one, only one process runs at a time."""
    fallback_reason: str = ""
    """The error that made base fall back on its own suite."""

    def __post_init__(self) -> None:
        for name, side in self.sides.items():
            if absence := side.listing.absence(self.name):
                self.record.sides[name] = absence

    @property
    def entries(self) -> list[Entry]:
        """From each side that lists it."""
        return [side.listing.entries[self.name] for side in self.sides.values() if self.name in side.listing.entries]

    @property
    def place(self) -> int:
        """Among the series of its command, which a script reaches in one order. 0 for any other."""
        return self.entries[-1].combination if self.entries and self.offers("surveyed") else 0

    @property
    def timeout(self) -> float:
        return max(side.timeout_of(self.name) for side in self.sides.values() if self.name in side.listing.entries)

    @property
    def samplings(self) -> list[Sampling]:
        """From each side that is prepared."""
        return [seen.details for seen in self.record.sides.values() if seen.details.timer]

    @property
    def timers(self) -> list[TimerKind]:
        return [sampling.timer for sampling in self.samplings if sampling.timer]

    @property
    def is_timed_on_device(self) -> bool:
        """Whether its samples hold none of the host's time. False until it is prepared."""
        return bool(self.timers) and set(self.timers) <= {"graph", "queued"}

    @property
    def works(self) -> bool:
        return all(self.works_on(side) for side in SIDES)

    @property
    def can_be_timed(self) -> bool:
        """Whether it works on both sides, and no proof has made the timing needless."""
        return self.works and not self.record.identical

    @property
    def is_open(self) -> bool:
        """Whether it may get replicates. A side that lacks it is no reason not to try the other."""
        return self.can_be_timed or not self.was_tried

    @property
    def cores(self) -> int:
        """What each process needs, if both sides declare that several may run at once. Otherwise 0."""
        declared = [entry.cores for entry in self.entries]
        return max(declared) if declared and all(declared) else 0

    @property
    def has_cache(self) -> bool:
        return any(entry.cache for entry in self.entries)

    @property
    def holds_setup(self) -> bool:
        """On either side."""
        return any("held setup" in entry.capabilities for entry in self.entries)

    @property
    def is_live_script(self) -> bool:
        """Whether it is a callable that a script hands to its timer. Such scripts start side by side."""
        return self.offers("surveyed") and self.offers("concurrent")

    @property
    def is_regular(self) -> bool:
        """Whether on each side, all calls were found to do the same work."""
        return all(one is not None and one.period == 1 for one in self._fingerprints)

    @property
    def is_serial(self) -> bool:
        """Whether on each side, no two launches can run at once."""
        return not self.offers("surveyed") and all(one is not None and one.is_serial for one in self._fingerprints)

    @property
    def _fingerprints(self) -> list[Fingerprint | None]:
        return [self.record.sides[side].fingerprint if side in self.record.sides else None for side in SIDES]

    @property
    def looks_slower(self) -> bool:
        """A rough guess from its times, by which work is started early. No verdict rests on it."""
        base, head = (statistics.median(one.value for one in self.samples if one.side == side) for side in SIDES)
        return head > base * (1 + self.record.slowdown / 2)

    def pairs_on(self, cores: int) -> int:
        """How many pairs can be measured at the same moment on so many cores. 0 if not even base and head can."""
        return cores // (2 * self.cores) if self.cores else 0

    def offers(self, capability: Capability) -> bool:
        return all(capability in entry.capabilities for entry in self.entries)

    def works_on(self, side: str) -> bool:
        """True until the side is seen to fail, to be wrong, or to lack or skip the series."""
        return side not in self.record.sides or self.record.sides[side].status == "ok"

    @contextmanager
    def recording_faults(self, side: str) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            self.faults.add(self.record, side, fault.observation)


def missing_of(wanted: Mapping[Trial, int]) -> dict[Trial, int]:
    """How many of their wanted replicates the open trials still lack."""
    counts = {trial: count - trial.replicates for trial, count in wanted.items() if trial.is_open}
    return {trial: count for trial, count in counts.items() if count > 0}
