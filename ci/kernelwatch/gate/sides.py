"""The sides that are compared with each other."""

from dataclasses import dataclass, field

from kernelwatch.command import Command
from kernelwatch.gate.install import Installation
from kernelwatch.gate.matrix import Environment
from kernelwatch.gate.packages.own import differences
from kernelwatch.gate.side import Side
from kernelwatch.gate.worker import Pair, Worker


@dataclass
class Sides:
    """Base and head in one entry of asv's matrix, or under one command. Each mapping has both, or is empty."""

    environments: dict[str, Environment]
    installations: dict[str, Installation]
    current: dict[str, Side] = field(default_factory=dict)
    """Under the working tree's suite; for a command, each under its own. Empty if the change drops the entry."""
    former: dict[str, Side] = field(default_factory=dict)
    """Under base's suite. Empty unless the change edits the suite or drops the entry."""
    command: Command | None = None
    repeats_all: bool = False
    """For a command: whether all its series also run from base's suite, and not only those that head lacks."""
    spares: list[Pair] = field(default_factory=list)
    """Workers of `current` whose scripts have been started ahead."""

    @property
    def name(self) -> str:
        return self.environments["head"].name

    @property
    def differ_in_packages(self) -> bool:
        base, head = (self.installations[side].packages for side in ("base", "head"))
        return bool(differences(base, head) or self.environments["head"].replaces)

    @property
    def all(self) -> list[Side]:
        return [*self.current.values(), *self.former.values()]

    def start_ahead(self, count: int, is_background: bool = False) -> None:
        """Have so many spare pairs import their libraries. Each waits where it would first use the GPU."""
        while len(self.spares) < count:
            self.spares.append({name: Worker(side) for name, side in self.current.items()})
            for worker in self.spares[-1].values():
                worker.start_ahead(is_background)

    def close(self) -> None:
        self.spares.clear()
        for side in self.all:
            side.close()
