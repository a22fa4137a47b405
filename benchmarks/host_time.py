"""What a call costs the host: guards, wrappers, allocations and launches, on tensors too small to matter."""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kernelwatch.measure.check import Expectation
from kernelwatch.measure.machine import active_device
from kernelwatch.measure.outcome import Outcome
from kernelwatch.measure.version import workload_version

from .chains import balance
from .contenders import COMPILERS, Function
from .inputs import normal

_WARM_UP_SAMPLES, _SAMPLES = 5, 20
_BURSTS = 10
# Few enough that CUDA's queue of launches never fills, which would make the host wait for the device.
_CALLS_IN_A_BURST = 8

tiny = normal(gpu=[(32, 32)], cpu=[(32, 32)], dtype=torch.float32)


def _sample(function: Function, arguments: tuple[Tensor, ...], device: str) -> float:
    """Microseconds until a call returns, which on a GPU is before its work is done."""
    bursts = []
    for _ in range(_BURSTS):
        torch.get_device_module(device).synchronize()
        started = time.perf_counter()
        for _ in range(_CALLS_IN_A_BURST):
            function(*arguments)
        bursts.append(time.perf_counter() - started)
    return 1e6 * statistics.median(bursts) / _CALLS_IN_A_BURST


def checked_sampler(function: Function, contender: Callable[[Function], Function]) -> Callable[[], float]:
    torch.manual_seed(0)
    device = active_device()
    arguments = tiny(device)
    expected = Expectation.of(function, arguments)
    compiled = contender(function)
    expected.check(Outcome.of(compiled(*arguments), arguments))
    for _ in range(_WARM_UP_SAMPLES):
        _sample(compiled, arguments, device)
    # Later calls may take a shorter path than the first.
    expected.check(Outcome.of(compiled(*arguments), arguments))
    return partial(_sample, compiled, arguments, device)


def host_benchmark(function: Function) -> Function:
    samplers: dict[str, Callable[[], float]] = {}

    def setup(contender: str) -> None:
        samplers[contender] = checked_sampler(function, COMPILERS[contender])

    def track(contender: str) -> dict[str, Any]:
        return {"samples": [samplers[contender]() for _ in range(_SAMPLES)], "number": _CALLS_IN_A_BURST}

    track.__name__, track.__doc__ = function.__name__, function.__doc__
    version, source = workload_version(function, tiny)
    # `kernelwatch show` averages all that is in seconds into the speed of the generated code.
    vars(track).update(unit="µs", version=version, pretty_source=source, function=function)
    vars(track).update(params=list(COMPILERS), param_names=["contender"])
    # The gate may compile in many processes at once, but must time one at a time.
    vars(track).update(setup=setup, kernelwatch_cores=os.cpu_count())
    return track


@host_benchmark
def track_one_op(x: Tensor) -> Tensor:
    return x + 1


@host_benchmark
def track_many_kernels(x: Tensor) -> Tensor:
    return balance(x, 16)
