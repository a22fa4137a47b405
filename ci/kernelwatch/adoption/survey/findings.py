"""What a survey of a repository finds."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath

from kernelwatch.command import Command, Words


@dataclass(frozen=True)
class LeftOut:
    path: PurePosixPath
    reason: str
    is_benchmark: bool = True
    """False for what times something, but for another end: an example, or a tuner."""


@dataclass
class Findings:
    """The benchmarks of one kind."""

    summary: str = ""
    """What the commands run, as in "3 scripts that call do_bench"."""
    commands: list[Command] = field(default_factory=list)
    build: list[Words] = field(default_factory=list)
    imports: set[str] = field(default_factory=set)
    """The top-level modules that the commands take from outside the repository."""
    left_out: list[LeftOut] = field(default_factory=list)
