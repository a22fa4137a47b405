"""Tells a benchmark that is broken from one whose `setup` two processes cannot hold at once."""

from contextlib import closing

from kernelwatch.gate.faults import Fault
from kernelwatch.gate.side import Side
from kernelwatch.gate.worker import Worker


def setup_clash(side: Side, name: str) -> str | None:
    """How a second process fails to run the `setup` that a first one holds. The benchmark itself is not called."""
    with closing(Worker(side)) as first, closing(Worker(side)) as second:
        try:
            first.set_up(name)
        except Fault:
            return None
        try:
            second.set_up(name)
        except Fault as fault:
            return str(fault)
    return None
