"""A side's faults, and which of them get another try."""

from dataclasses import dataclass, field, replace

from kernelwatch.results.recording import SIDES, Observation, Record


class Fault(Exception):
    """A side cannot do what it was asked."""

    def __init__(self, observation: Observation) -> None:
        super().__init__(observation.message)
        self.observation = observation


@dataclass
class Faults:
    """Those of one trial. A fault is *forgiven* by taking it off the record, so that the side is tried again."""

    base_retries: int = 3
    """More than head's one: a flake on base would leave head's speed unseen."""
    need_room: bool = False
    """Whether pairs must be alive one at a time, as the gate's own crowd of processes may have used up the memory."""
    forgiven: dict[str, list[Observation]] = field(default_factory=lambda: {side: [] for side in SIDES})
    _before: dict[str, Observation | None] = field(default_factory=dict)
    """For each side with a new fault, how it stood until then."""

    def add(self, record: Record, side: str, seen: Observation) -> None:
        earlier = record.sides.get(side)
        self._before.setdefault(side, earlier)
        if earlier is None or earlier.status != "wrong":
            record.sides[side] = replace(seen, fingerprint=earlier.fingerprint if earlier else None)

    def forgive(self, record: Record, has_run: bool) -> bool:
        """Forgive the new faults if all of them get another try. `has_run` says whether a replicate has succeeded."""
        before, self._before = self._before, {}
        new = {side: record.sides[side] for side in before}
        if not new or ("head" in new and new["head"].status == "wrong"):
            return False
        if not self.need_room and any(seen.symptom == "memory" for seen in new.values()):
            self.need_room = True
        elif all(len(self.forgiven[side]) < self._retries(side, seen, has_run) for side, seen in new.items()):
            for side, seen in new.items():
                self.forgiven[side].append(seen)
        else:
            return False
        for side in new:
            if earlier := before[side]:
                record.sides[side] = earlier
            else:
                del record.sides[side]
        return True

    def settle(self, record: Record, replicates: int) -> None:
        """Bring the notes on faults up to date, once no more tries follow."""
        base, head = record.sides["base"], record.sides["head"]
        if head.status == "ok" and base.status != "ok" and replicates:
            record.note(f"base stopped working after {replicates} replicates: {base.message}")
        for side, faults in self.forgiven.items():
            notes = [f"{side} {seen.status} once, and was tried again: {seen.message}" for seen in faults]
            record.notes = [other for other in record.notes if other not in notes]
            if record.sides[side].status == "ok":
                record.note(*notes)

    def _retries(self, side: str, seen: Observation, has_run: bool) -> int:
        if side == "base":
            return 1 if seen.symptom == "timeout" else self.base_retries
        # If head skips or hangs from the start, it would only do so again.
        is_lasting = not has_run and (seen.status == "skipped" or seen.symptom == "timeout")
        return 0 if is_lasting else 1
