"""What asv has no column for: how a benchmark was timed, how much work it does, and what it launches."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.results.atomic import write_json
from kernelwatch.results.fields import from_fields
from kernelwatch.results.fingerprint import Fingerprint

VERSION = 1
# asv would read a second `.json` in a machine's folder as a result.
SUFFIX = ".details"

TimerKind = Literal["graph", "events", "wall"]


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

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"fingerprint": self.fingerprint and self.fingerprint.to_json()}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Details":
        stored = entry.get("fingerprint")
        return from_fields(cls, {**entry, "fingerprint": stored and Fingerprint.from_json(stored)})


def read_details(path: Path) -> dict[str, Details]:
    """The details in a side file by benchmark; none if there is no such file."""
    try:
        document = json.loads(path.read_bytes())
        if document["version"] > VERSION:
            raise KernelwatchError(f"{path} has format version {document['version']}; upgrade kernelwatch to read it")
        return {name: Details.from_json(entry) for name, entry in document["benchmarks"].items()}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise KernelwatchError(f"cannot read {path}: {one_line(error)}") from error


def record_details(path: Path, benchmark: str, details: Details) -> None:
    entries = read_details(path) | {benchmark: details}
    write_json(path, {"version": VERSION, "benchmarks": {name: entries[name].to_json() for name in sorted(entries)}})
