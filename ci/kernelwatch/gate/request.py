"""What a comparison is asked to do, and how it tells of its progress."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from kernelwatch.command import Command, Words
from kernelwatch.gate.git import Revision
from kernelwatch.project import Project


@dataclass(frozen=True)
class Request:
    project: Project
    revisions: Mapping[str, Revision]
    logs: Path
    patterns: Sequence[re.Pattern[str]] = ()
    environments: Mapping[str, str | None] = field(default_factory=dict)
    """By side; by default the project's own."""
    replicates: int | None = None
    """How many every series starts with; by default as many as it needs to be tested."""
    jobs: int | None = None
    """How many pairs are alive at once; by default as many as the machine has room for."""
    slowdown: float | None = None
    """This and the budgets take the place of the settings."""
    budget: float | None = None
    counter_budget: float | None = None
    strict: bool = False
    always_time: bool = False
    shard: tuple[int, int] = (1, 1)
    checks_settings: bool = True
    """Whether a mistake in head's settings stops the run."""
    measured_in: str | None = None
    """The one environment to run in, by the name that it has in the history."""
    command: Command | None = None
    """The one to run, in place of the project's suite and commands."""
    build: tuple[Words, ...] = ()
    timeout: float | None = None
    """These two take the place of the commands' settings."""

    def selects(self, name: str) -> bool:
        return not self.patterns or any(pattern.search(name) for pattern in self.patterns)

    def narrowed(self, base: str, head: str, names: Iterable[str], environment: str | None) -> "Request":
        """For these benchmarks between two commits of the past, whose settings nobody can mend any more."""
        revisions = {"base": Revision(base[:8], base), "head": Revision(head[:8], head)}
        patterns = [re.compile(f"^{re.escape(name)}$") for name in names]
        return replace(self, revisions=revisions, patterns=patterns, checks_settings=False, measured_in=environment)

    @property
    def compares_environments(self) -> bool:
        return self.environments.get("base") != self.environments.get("head")


class Progress(Protocol):
    def step(self, doing: str, done: int, total: int) -> None: ...

    def announce(self, message: str, trace: str = "") -> None: ...
