"""Timing with CUDA events."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def announcing_timings(before: Callable[[], object]) -> Iterator[None]:
    """Calls `before` whenever code makes an event to time with, as the autotuners of Triton and Inductor do."""
    kind: Any = torch.cuda.Event
    stock = kind.__new__

    def new(cls: type, enable_timing: bool = False, *others: Any, **options: Any) -> Any:
        if enable_timing:
            before()
        return stock(cls, enable_timing, *others, **options)

    kind.__new__ = staticmethod(new)
    try:
        yield
    finally:
        kind.__new__ = staticmethod(stock)


def device_seconds(run: Callable[[], object], restore: Callable[[], object], untimed: int = 1) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    # An untimed run takes the device back from any other process, and keeps it busy while the host queues the rest.
    for _ in range(untimed):
        restore()
        run()
    restore()
    start.record()
    run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1e-3
