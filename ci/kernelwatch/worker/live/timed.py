"""What a script hands to one of its timers, and what is told of it to the worker."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, Callable, ContextManager, Literal, NamedTuple

from kernelwatch.suite import Sampling

Method = Literal["cold", "graph", "loop"]
"""What the script's timer measures: single calls with an empty cache, a CUDA graph, or calls one after another."""


class Rounds(NamedTuple):
    """For a script that has fixed how often the callable runs."""

    warm_up: int
    count: int  # type: ignore[assignment]
    calls: int


@dataclass(frozen=True)
class Timed:
    call: Callable[[], object]
    method: Method = "loop"
    before_call: Callable[[], object] = lambda: None
    block: Callable[[], ContextManager[object]] = nullcontext
    """The script's own setup and teardown, around each run of calls."""
    most: int = 10**7
    """The calls that one setup is good for."""
    rounds: Rounds | None = None


@dataclass(frozen=True)
class Site:
    """All that may name a timing. Each value is a repr."""

    file: str
    parts: list[str] = field(default_factory=list)
    """Of the benchmark's name, after that of the file or the test."""
    params: dict[str, str] = field(default_factory=dict)
    hints: dict[str, str] = field(default_factory=dict)
    """More values, best first, in case the others leave two timings with one name."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The dtype and shape of each tensor that the callable refers to, by its variable."""
    sizes: dict[str, str] = field(default_factory=dict)
    """Likewise each whole number, also if it is written in the call, and the length of each list."""
    test: str = ""
    test_params: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Measured:
    """What the first run of a script learns of one timing."""

    sampling: Sampling = field(default_factory=Sampling)
    values: list[float] = field(default_factory=list)
    """Seconds per call, as the script gets them back."""
    host: float = 0
    """The seconds that Python takes to launch one call."""
    gpu_bytes: int = 0
    """The most GPU memory that the process has held."""
    fingerprint: dict[str, Any] | None = None
    versions: dict[str, str] = field(default_factory=dict)
    on_gpu: Sampling | None = None
    """How to time its kernels alone, if the host's time may hide them."""
