"""The fingerprint of a call that no CUDA graph holds. It lacks the arguments, so it explains but never proves."""

import json
import math
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from kernelwatch.fingerprint import Fingerprint, Launch
from kernelwatch.measure.fingerprint.extensions import kernel_finder
from kernelwatch.measure.fingerprint.loaded import Loaded, loaded_kernels
from kernelwatch.measure.fingerprint.names import library_kernel

_TRANSFERS = {"gpu_memcpy": "memcpy", "gpu_memset": "memset"}
_MOST_LAUNCHES = 2000


def profiled_fingerprint(call: Callable[[], object]) -> Fingerprint | None:
    """None if the trace is empty, as it also is where the profiler may not see the GPU."""
    torch.cuda.synchronize()
    # `torch.profiler` wraps this, and takes seconds to import Inductor first.
    with torch.autograd.profiler.profile(use_cpu=False, use_device="cuda", use_kineto=True) as profiler:
        call()
        torch.cuda.synchronize()
    with tempfile.TemporaryDirectory() as scratch:
        trace = Path(scratch, "trace.json")
        profiler.export_chrome_trace(str(trace))
        events = json.loads(trace.read_bytes())["traceEvents"]
    launches = traced_launches(events, loaded_kernels())
    streams = {event["args"].get("stream") for event in events if event.get("cat") in ("kernel", *_TRANSFERS)}
    return Fingerprint(launches, is_serial=len(streams) == 1) if launches else None


def traced_launches(events: Iterable[Mapping[str, Any]], loaded: Sequence[Loaded]) -> tuple[Launch, ...]:
    variants: dict[str, list[Loaded]] = {}
    for one in loaded:
        variants.setdefault(one.name, []).append(replace(one, describe=cache(one.describe)))
    on_device = (event for event in events if event.get("cat") in ("kernel", *_TRANSFERS))
    launches, find_kernel = [], kernel_finder()
    for event in sorted(on_device, key=lambda event: event["ts"])[:_MOST_LAUNCHES]:
        if event["cat"] in _TRANSFERS:
            launches.append(Launch(library_kernel(_TRANSFERS[event["cat"]])))
            continue
        facts = event["args"]
        # A trace has no handles, and an autotuner leaves several kernels of one name. The newest that fits is taken.
        figures = facts["registers per thread"], math.prod(facts["block"])
        named = reversed(variants.get(event["name"], []))
        best = max(named, key=lambda one: (one.registers == figures[0], one.threads == figures[1]), default=None)
        # A trace counts static shared memory with the launch's.
        kernel = best.describe() if best else replace(find_kernel(event["name"]), shared=0)
        launches.append(Launch(kernel, tuple(facts["grid"]), tuple(facts["block"]), facts["shared memory"]))
    return tuple(launches)
