"""A wave: the pairs of workers that are alive together, and which trial each of them takes next.

A wave works in steps. In a step, all its pairs prepare at once, each for the trial that it was given. Then they are
timed one after another, while the others are idle. Every replicate of a trial comes from another pair.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from kernelwatch.gate.ahead import can_prepare_ahead, fill_caches_ahead, prepare_ahead
from kernelwatch.gate.replicates import Surroundings
from kernelwatch.gate.retries import measure, restart_alone, restart_with_base_suite
from kernelwatch.gate.room import room_for_trial
from kernelwatch.gate.trial import Trial, missing_of
from kernelwatch.gate.worker import Pair, close_pairs

Step = dict[Trial, dict[int, Pair]]


class _Timing(NamedTuple):
    is_repeat: bool
    seconds: float
    replicates: int


@dataclass
class Wave:
    pairs: dict[int, Pair]
    """By replicate. A worker has no process until it is first asked for something."""
    machine: Mapping[str, str]
    surroundings: Surroundings
    jobs: int | None = None
    _taken: dict[Trial, set[int]] = field(default_factory=dict)
    _steps: list[_Timing] = field(default_factory=list)

    def reach(self, wanted: Mapping[Trial, int], deadline: float) -> Iterator[Trial]:
        """Bring each trial as near to its wanted replicates as these pairs can. Yields one whenever it gains some."""
        # Whatever a plain benchmark or a `setup_cache` does may be timed, by the suite if not by the gate.
        if any(trial.has_cache or not (trial.offers("device") or trial.offers("surveyed")) for trial in wanted):
            self.surroundings.quieten_host()
        fill_caches_ahead([trial for trial in wanted if not trial.was_tried], at_once=2 * len(self.pairs))
        while monotonic() < deadline and (step := self._next_step(wanted)):
            started, is_repeat = monotonic(), all(trial.was_tried for trial in step)
            is_serial = all(trial.is_serial for trial in wanted if trial.is_open)
            for base, head in (pair.values() for pair in self.pairs.values()):
                if not (base.is_alive or head.is_alive):
                    base.needs_one_queue = head.needs_one_queue = is_serial
            prepare_ahead(step)
            for trial, pairs in step.items():
                self._measure(trial, pairs)
                yield trial
            self._steps.append(_Timing(is_repeat, monotonic() - started, sum(map(len, step.values()))))

    @property
    def pace(self) -> float:
        """The seconds that another replicate would take. A trial's first ones also compile."""
        steps = [step for step in self._steps if step.is_repeat] or self._steps
        return sum(step.seconds for step in steps) / max(sum(step.replicates for step in steps), 1)

    def _measure(self, trial: Trial, pairs: dict[int, Pair]) -> None:
        measure(trial, pairs, self.surroundings)
        trial.was_tried = True
        self._taken.setdefault(trial, set()).update(pairs)
        if not trial.offers("shared process"):
            close_pairs(pairs.values())
        if restart_alone(trial) or restart_with_base_suite(trial):
            # Base may now be another side than these pairs have.
            self._taken[trial] = set(self.pairs)

    def _next_step(self, wanted: Mapping[Trial, int]) -> Step:
        missing = missing_of(wanted)
        unused = {trial: [one for one in self.pairs if one not in self._taken.get(trial, ())] for trial in missing}
        due = [trial for trial in missing if unused[trial]]
        # Those that share a process go first, as the others force a restart. Then those that are yet to be compiled.
        due.sort(key=lambda trial: (not trial.offers("shared process"), trial.was_tried, trial.place))
        if not due:
            return {}
        room = {trial: self._room(trial) for trial in due}
        if not can_prepare_ahead(due[0]):
            return {due[0]: {one: self.pairs[one] for one in unused[due[0]][: min(missing[due[0]], room[due[0]])]}}

        due = [trial for trial in due if can_prepare_ahead(trial)]
        due = [trial for trial in due if trial.offers("shared process") == due[0].offers("shared process")]
        # A process takes longer to start than a step takes, so a few trials use the same few pairs.
        width = max(len(due), *(wanted[trial] for trial in due))
        # A new trial gets a single pair if others can use the rest, since a proof may make the timing needless.
        share = max(1, min(width, len(self.pairs)) // max(1, sum(not trial.was_tried for trial in due)))
        step: Step = {}
        busy: set[int] = set()
        for trial in due:
            most = min(width, room[trial], *(room[other] for other in step)) - len(busy)
            count = min(most, missing[trial], missing[trial] if trial.was_tried or trial.cores else share)
            if count > 0 and (chosen := [one for one in unused[trial] if one not in busy][:count]):
                step[trial] = {one: self.pairs[one] for one in chosen}
                busy.update(chosen)
        return step

    def _room(self, trial: Trial) -> int:
        """How many of its pairs may be alive at once."""
        if trial.offers("concurrent"):
            return len(self.pairs)
        room = room_for_trial(self.machine, trial)
        return min(room, self.jobs or room)
