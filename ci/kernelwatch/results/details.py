"""What asv has no column for: how a benchmark was timed, how much work it does, and what it launches."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.fingerprint import Fingerprint
from kernelwatch.results.atomic import write_text
from kernelwatch.results.stored import Format
from kernelwatch.suite import TimerKind

# asv would read a second `.json` in a machine's folder as a result.
SUFFIX = ".details"


@dataclass(frozen=True)
class Details:
    timer: TimerKind
    cached: bool
    """Whether the data is small enough to be served from a cache, not from memory."""
    bytes: int
    flops: int
    dtype: str = "float32"
    """That of the first input, which decides the peak rate of arithmetic."""
    fingerprint: Fingerprint | None = None
    peak_bytes: float | None = None
    peak_flops: float | None = None
    """The roofline: what this machine was measured to stream, and to multiply in `dtype`, in a second."""


@dataclass(frozen=True)
class _DetailsFile:
    benchmarks: dict[str, Details]


# Version 2 adds the timer `queued`.
_FORMAT = Format("a file of details", 2, _DetailsFile)


def read_details(path: Path) -> dict[str, Details]:
    """By series. Empty if there is no such file."""
    try:
        return _FORMAT.read(path).benchmarks
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise KernelwatchError(f"cannot read {path}: {one_line(error)}") from error


def record_details(path: Path, series: str, details: Details) -> None:
    write_text(path, details_text(read_details(path) | {series: details}))


def details_text(entries: Mapping[str, Details]) -> str:
    return _FORMAT.dumps(_DetailsFile({name: entries[name] for name in sorted(entries)}), indent=2) + "\n"
