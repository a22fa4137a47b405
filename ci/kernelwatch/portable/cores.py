"""Start every CPU sample from the same cores.

Cores differ in speed from moment to moment, above all in a virtual machine, and a process tends to stay on one. Base on
one core and head on another would differ in every round of a replicate.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def pinned_threads() -> Iterator[None]:
    """Hold this thread to the first core and the others to the rest. Afterwards they are free, but tend to stay."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    if len(cores) < 2:
        yield
        return
    first = {min(cores)}
    _confine(first, cores - first)
    try:
        yield
    finally:
        _confine(cores, cores)


def _confine(this: set[int], others: set[int]) -> None:
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread, this if thread == threading.get_native_id() else others)
