"""What a worker does with a benchmark, of whichever kind."""

from __future__ import annotations

from typing import Any, Protocol


class Skipped(Exception):
    """The benchmark does not apply here."""


class NoValue(Exception):
    """The benchmark ran, and gave NaN. asv takes that for a skip."""


class BadValue(Exception):
    """The benchmark ran, and gave neither a finite number nor NaN."""


class Job(Protocol):
    details: dict[str, Any]
    """Its `timer`, and what else the gate needs to know to take turns."""

    def sample(self, number: int) -> float: ...

    def fingerprint(self) -> Any:
        """A `Fingerprint`, or None if there is no way to take one."""

    def profile(self, calls: int) -> Any:
        """Where the time of a call goes, as `worker.profile` gives it."""
