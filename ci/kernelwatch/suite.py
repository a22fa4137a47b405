"""The suite protocol: all that the gate knows of benchmarks, whatever kind they are.

A `Suite` lists its series and finds the `Benchmark` behind one. A benchmark is prepared, gives samples and gives a
fingerprint. Anything more is a capability that it lists. Workers import this, so it needs only Python 3.8.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Dict, List, Literal, NamedTuple, Protocol

from kernelwatch.series import Series

if TYPE_CHECKING:
    from kernelwatch.fingerprint import Fingerprint

Capability = Literal[
    "concurrent",  # Several processes can prepare it at once, and stay prepared while others are timed.
    "shared process",  # The next benchmark can reuse its process, unless `has_changed_process`.
    "held setup",  # It has a setup that lasts from `set_up` to `tear_down`, and that two processes may clash in.
    "early fingerprint",  # Its fingerprint is that of the prepared call, and can be taken before the timing.
    "preview",  # It may be able to tell what it would launch without running.
    "device",  # It runs on torch's device, and counts its bytes and FLOPs.
    "gpu",  # It is timed on a GPU, though without `device`.
    "device time",  # Its samples hold none of the host's time, and its process can be started ahead.
    "part",  # It measures a part of another series, which is enough where only one side has it.
    "surveyed",  # Listing it has tuned and fingerprinted it. Such series are reached in the order of their listing.
    "counters",  # On a GPU, it can make one call for Nsight Compute to read the hardware counters of.
]
TimerKind = Literal["graph", "queued", "events", "wall", "once"]
"""A CUDA graph; CUDA events, without or with the host's time; the host's clock; or one value from each process."""
Profile = Dict[str, List[float]]
"""By function: its calls, own seconds and cumulative seconds in one call of the benchmark."""
Counters = Dict[str, float]
"""By the name of a metric in Nsight Compute: its sum over the kernels of one call."""


class Skipped(Exception):
    """The benchmark does not apply here."""


class NoValue(Exception):
    """The benchmark ran, and gave NaN. asv takes that for a skip."""


class BadValue(Exception):
    """The benchmark ran, and gave neither a finite number nor NaN."""


class Failed(Exception):
    """Another process failed to run the benchmark. `symptom` is as in an `Observation`."""

    def __init__(self, message: str, trace: str = "", symptom: str = "") -> None:
        super().__init__(message)
        self.trace, self.symptom = trace, symptom


@dataclass(frozen=True)
class Entry:
    """A series as its suite lists it."""

    series: Series
    capabilities: tuple[Capability, ...] = ()
    module: str = ""
    combination: int = 0
    """The index of its parameters among all that the benchmark has; if it is `surveyed`, its place in the list."""
    timeout: float | None = None
    cache: str | None = None
    """Equal for the benchmarks that share a `setup_cache`."""
    cache_timeout: float | None = None
    gpu_bytes: int = 0
    """The GPU memory that its process is known to take."""
    cores: int = 0
    """If it has declared that several processes may be measured at the same moment: how many cores each needs."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The dtypes and shapes of those that are known, by name."""
    sizes: dict[str, str] = field(default_factory=dict)
    """The whole numbers that it is known to be given, and the lengths of its lists, by name."""
    hints: dict[str, str] = field(default_factory=dict)
    """Values that would become parameters if another series had its name."""


class ImportFailure(NamedTuple):
    message: str
    trace: str


@dataclass(frozen=True)
class Contents:
    entries: list[Entry] = field(default_factory=list)
    import_errors: dict[str, ImportFailure] = field(default_factory=dict)
    """By module. The suite's own package has the empty name."""
    versions: dict[str, str] = field(default_factory=dict)
    """Of Python, and of the libraries that the suite loaded."""


@dataclass(frozen=True)
class Sampling:
    """How a prepared benchmark is timed."""

    timer: TimerKind | None = None
    cached: bool = False
    """Whether the data is small enough to be served from a cache, not from memory."""
    bytes: int = 0
    flops: int = 0
    dtype: str = ""
    """These three describe the work of one call, and need the `device` capability."""
    inputs: str = ""
    """The dtypes, shapes and strides of its tensors."""
    memory: int | None = None
    """The peak GPU memory of one call, in bytes."""
    unchecked: str = ""
    """The reason for which its check was waived."""
    number: int = 1
    """How many calls fill a sample."""
    turn: float | None = None
    """The seconds that a sample takes, if the benchmark has warmed itself up to find out."""
    rounds: int | None = None
    """The most samples that one process can give, if the benchmark fixes how often it runs."""


@dataclass(frozen=True)
class Footprint:
    """What a process took of the machine, for a benchmark that is not known to be `concurrent`."""

    gpu_bytes: int
    host_bytes: int
    holds_files: bool
    """Whether it has a file, a lock or a socket open while it is set up."""


class Benchmark(ABC):
    """One series, in the process that measures it."""

    @abstractmethod
    def prepare(self) -> Sampling: ...

    @abstractmethod
    def sample(self, number: int) -> float:
        """Both sides get the same `number`: the smaller of the two that `prepare` asked for."""

    @abstractmethod
    def fingerprint(self) -> Fingerprint | None: ...

    @abstractmethod
    def profile(self, calls: int) -> Profile: ...

    def prepare_regular(self) -> Sampling:
        """As `prepare`, where another process has found that all its calls do the same work."""
        return self.prepare()

    def fingerprint_ahead(self) -> None:
        """May do the work of `fingerprint` now, if that leaves the process fit for timing."""
        return

    def footprint(self) -> Footprint | None:
        """Once it has given samples. None unless it has used a GPU."""
        return None

    def fill_cache(self) -> None:
        """For an entry with a `cache`: leave in the current folder what its users will find there."""
        raise NotImplementedError

    def set_up(self) -> None:
        """With `held setup`: the first step of `prepare`, and no more."""
        raise NotImplementedError

    def tear_down(self) -> None:
        raise NotImplementedError

    def has_changed_process(self) -> bool:
        """Whether the next benchmark could notice that this one ran. Only a `shared process` can tell."""
        return True

    def preview(self, arch: str | None) -> Fingerprint | None:
        """With `preview`: for an architecture such as `sm_90`, or else for this machine's device."""
        raise NotImplementedError

    def count(self, label: str, as_graph: bool) -> None:
        """With `counters`: make one prepared call with CUDA's profiler on, in an NVTX range named `label`."""
        raise NotImplementedError


class Suite(Protocol):
    def contents(self) -> Contents: ...

    def find(self, name: str, module: str, combination: int) -> Benchmark:
        """The arguments come from an `Entry`, which another process may have listed."""
