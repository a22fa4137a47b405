"""Lets a benchmark be prepared among others, up to the point where it would time something, as an autotuner does."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

from kernelwatch.portable.channel import receive, send

_gate: list[Connection] = []


@contextmanager
def among_others(gate: Connection) -> Iterator[None]:
    _gate.append(gate)
    try:
        yield
    finally:
        _gate.clear()


def wait_until_alone(shares_timings: bool = False) -> None:
    """`shares_timings` says that, on going on, it will take over whatever another process has timed meanwhile."""
    if _gate:
        gate = _gate.pop()
        send(gate, "waiting", shares_timings, "", "")
        receive(gate)
