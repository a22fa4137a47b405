"""What the gate tells a side's workers about a command, and what its first run tells the later ones."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from kernelwatch.command import Command
from kernelwatch.series import Series
from kernelwatch.suite import ImportFailure
from kernelwatch.worker.live.timed import Measured

Source = Literal["live", "output", "whole"]
"""Where a series' values come from: a timer that was taken over, what the command writes, or its run time."""


@dataclass(frozen=True)
class Spec:
    command: Command
    tree: str
    """The side's copy of the repository, built. Each run gets a copy of that."""
    folder: str
    """Where in it the command runs."""
    linked: list[str]
    """The paths in it that are linked and not copied."""
    timeout: float
    survey: str
    """The file that holds its `Survey`."""
    gpu_lock: str
    has_harness: bool = False
    """Whether its files show that it is meant to time something, and so is never timed whole."""
    is_nvbench: bool = False


@dataclass(frozen=True)
class Found:
    series: Series
    source: Source
    measured: Measured = field(default_factory=Measured)
    skipped: str = ""
    selector: str = ""
    """Google Benchmark's name for it."""
    namesakes: str = ""
    """For a live timing: its name before it was told from others of that name."""
    hints: dict[str, str | None] = field(default_factory=dict)
    """What told it from them."""
    known: dict[str, str] = field(default_factory=dict)
    """All that could have."""
    inputs: dict[str, str] = field(default_factory=dict)
    sizes: dict[str, str] = field(default_factory=dict)
    is_part: bool = False
    """Whether it is the GPU's part of the timing that comes before it in the survey."""


@dataclass(frozen=True)
class Survey:
    found: list[Found] = field(default_factory=list)
    """In the order in which the command reaches them."""
    failure: ImportFailure | None = None
    may_be_a_flake: bool = False
    seconds: float = 0


def read_survey(path: str) -> Survey:
    """Empty until the command has run."""
    return msgspec.json.decode(Path(path).read_bytes(), type=Survey) if Path(path).exists() else Survey()
