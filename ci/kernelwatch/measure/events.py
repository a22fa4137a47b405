"""Timing with CUDA events."""

from collections.abc import Callable

import torch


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
