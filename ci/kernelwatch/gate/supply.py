"""Supplies waves with their pairs of workers, and starts ahead what the next wave will need."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelwatch.gate.deployment import Deployment
from kernelwatch.gate.faults import Fault
from kernelwatch.gate.room import has_ram_for, room_for_pairs, room_for_servers
from kernelwatch.gate.side import Side
from kernelwatch.gate.sides import Sides
from kernelwatch.gate.trial import Trial
from kernelwatch.gate.worker import Pair, Worker, close_pairs


class Group(NamedTuple):
    """What trials must have in common to share a wave."""

    base: Side
    head: Side
    at_once: int
    on_host: bool
    is_command: bool


@dataclass
class Supply:
    deployment: Deployment
    machine: Mapping[str, str]
    _replicates: "itertools.count[int]" = field(default_factory=itertools.count)
    _generations: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))
    _timed_on_host: set[Side] = field(default_factory=set)
    _servers: dict[Side, int] = field(default_factory=dict)
    _importing: list[Side] = field(default_factory=list)
    _ahead: dict[Group, list[Pair]] = field(default_factory=dict)

    def group_of(self, trial: Trial) -> Group:
        base, head, is_command = trial.sides["base"], trial.sides["head"], trial.offers("surveyed")
        on_gpu = self.machine["gpu"] != "none" and (trial.offers("device") or trial.offers("gpu"))
        if trial.offers("concurrent"):
            room = room_for_pairs(self.machine, max((entry.gpu_bytes for entry in trial.entries), default=0))
        else:
            room = room_for_servers(self.machine, max(base.import_bytes, head.import_bytes))
            room = self._servers.setdefault(head, room)  # A trial must stay in its group.
        at_once = 1 if is_command and not trial.offers("concurrent") else self.deployment.request.jobs or room
        return Group(base, head, at_once, not on_gpu, is_command)

    @contextmanager
    def pairs(self, count: int, group: Group) -> Iterator[dict[int, Pair]]:
        """By replicate."""
        self.deployment.make_room(self._owner(group))
        pairs = self._ahead.pop(group, None) or self._new_pairs(count, group)
        yield {next(self._replicates): pair for pair in pairs}
        close_pairs(pairs)
        for worker in (worker for pair in pairs for worker in pair.values()):
            if worker.side not in (group.base, group.head):
                worker.side.close()

    def start_servers_ahead(self, count: int, group: Group, now: Group) -> None:
        """For a wave on the host, while a wave of `now` runs on the GPU."""
        is_next = group.on_host and not (now.on_host or now.is_command or group.is_command) and not self._ahead
        if is_next and self._owner(group) is self._owner(now) and has_ram_for(self.machine, 2 * count):
            self._ahead[group] = self._pairs_of([self._with_own_servers(group) for _ in range(count)])

    def start_scripts_ahead(self, count: int, group: Group) -> None:
        owner = self._owner(group)
        if group.head is owner.current.get("head") and has_ram_for(self.machine, 2 * count):
            owner.start_ahead(count, is_background=True)

    def await_imports(self) -> None:
        while self._importing:
            side = self._importing.pop()
            with suppress(Fault):  # Its worker meets the fault again.
                if side.is_running:
                    side.wait()

    def _owner(self, group: Group) -> Sides:
        return next(one for one in self.deployment.matrix if group.head in one.all)

    def _new_pairs(self, count: int, group: Group) -> list[Pair]:
        sides, owner = (group.base, group.head), self._owner(group)
        spares = [pair for pair in owner.spares if pair["head"].side is group.head]
        # Forks inherit their server's memory layout, which sways host time. So on the host, no server serves twice.
        has_served = group.on_host and not self._timed_on_host.isdisjoint(sides)
        if has_served or not all(side.is_running for side in sides):
            generation = next(self._generations)
            for side in sides:
                side.start(generation)
            owner.spares, spares = [pair for pair in owner.spares if pair not in spares], []
        owner.spares = [pair for pair in owner.spares if pair not in spares[:count]]
        by_pair = [sides] * count
        if group.on_host:
            self._timed_on_host.update(sides)
            if not group.is_command:
                by_pair[1:] = [self._with_own_servers(group) for _ in range(count - 1)]
        return [*spares, *self._pairs_of(by_pair)][:count]

    def _with_own_servers(self, group: Group) -> tuple[Side, Side]:
        generation = next(self._generations)
        return group.base.with_own_server(generation), group.head.with_own_server(generation)

    def _pairs_of(self, by_pair: list[tuple[Side, Side]]) -> list[Pair]:
        self._importing += itertools.chain(*by_pair)
        return [{side.name: Worker(side) for side in both} for both in by_pair]
