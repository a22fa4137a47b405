"""Measures whole models: a cold compile, a warm start in a new process, then a step's time and peak memory."""

import os
import random
import statistics
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from . import zoo
from .result import Result, compiled, profile_kernels, random_state, require_close
from .workers import Worker, cores, share_out

_ROUNDS = 3
_CACHE_VARIABLES = ("SOLDER_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
_state: dict[str, Any] = {}


def _outcome(step: zoo.Step, target: zoo.Function) -> list[Tensor]:
    result = step.run(target)
    gradients = [weight.grad.flatten() for weight in step.module.parameters() if weight.grad is not None]
    # A sample of all gradients as one: some of a deep model's are only rounding errors.
    return [result.cpu(), torch.cat([one[::61] for one in gradients]).cpu()] if step.trains else [result.cpu()]


def _first_call(name: str, device: str, contender: str, caches: Path, core: int) -> float:
    """The seconds from `torch.compile` to the first result, on one core."""
    os.environ.update({variable: str(caches / name / contender / variable) for variable in _CACHE_VARIABLES})
    step = zoo.build(name, device)
    step.run(step.target)  # Eager pays for starting CUDA's libraries.
    step = zoo.build(name, device)
    torch.cuda.empty_cache()  # Many processes share the device.
    everywhere = cores()
    os.sched_setaffinity(0, {core} if device == "cuda" else everywhere)
    started = time.perf_counter()
    target = compiled(step.target, contender)
    step.run(target).sum().item()
    seconds = time.perf_counter() - started
    os.sched_setaffinity(0, everywhere)
    _state.update(step=step, target=target)
    torch.cuda.empty_cache()
    return seconds


def _check(name: str, device: str) -> None:
    """Compares the second step, since the first has moved caches and weights on."""
    twin = zoo.build(name, device)
    state = random_state(device)
    twin.run(twin.target)
    want = _outcome(twin, twin.target)
    del twin
    require_close(_outcome(_state["step"], _state["target"]), want, is_random=state != random_state(device))
    if device == "cuda":
        profile_kernels(partial(torch.ones, 1, device=device))  # The profiler takes seconds to start.
    torch.cuda.empty_cache()


def _sample(device: str, is_eager: bool) -> tuple[float, int, list[tuple[str, int, float]]]:
    """The seconds, peak memory and kernels of one step."""
    run = partial(_state["step"].run, _state["step"].target if is_eager else _state["target"])
    run()
    if device == "cpu":
        started = time.perf_counter()
        run()
        return time.perf_counter() - started, 0, []
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    kernels = profile_kernels(run)
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.empty_cache()
    return sum(seconds for _, _, seconds in kernels), peak, kernels


def measure(names: Sequence[str], device: str, compilers: Sequence[str], jobs: int, caches: Path) -> list[Result]:
    results = {name: Result(name) for name in names}
    slots = cores()[:jobs]

    def compile_cold(core: int, job: tuple[str, str]) -> None:
        name, contender = job
        try:
            with closing(Worker()) as worker:
                results[name].cold[contender] = worker.ask(_first_call, name, device, contender, caches, core)
            print(f"compiled {name} with {contender}", file=sys.stderr)
        except RuntimeError as error:
            results[name].faults[contender] = str(error)

    pairs = [(name, contender) for contender in compilers for name in names]
    share_out(slots, sorted(pairs, key=lambda pair: "train" not in pair[0]), compile_cold)  # The longest go first.
    together = max(1, len(slots) // len(compilers))
    for start in range(0, len(names), together):
        _start_warm_and_time([results[name] for name in names[start : start + together]], device, slots, caches)
    return list(results.values())


def _start_warm_and_time(results: Sequence[Result], device: str, slots: Sequence[int], caches: Path) -> None:
    def start(core: int, job: tuple[Result, str]) -> None:
        result, contender = job
        worker = workers[result.name, contender]
        try:
            seconds = worker.ask(_first_call, result.name, device, contender, caches, core)
            worker.ask(_check, result.name, device)
            result.warm[contender] = seconds
        except RuntimeError as error:
            result.faults[contender] = str(error)

    jobs = [(result, contender) for result in results for contender in result.cold]
    with ExitStack() as stack:
        workers = {(result.name, contender): stack.enter_context(closing(Worker())) for result, contender in jobs}
        share_out(slots, jobs, start)
        for result in results:
            _take_turns(result, {contender: workers[result.name, contender] for contender in result.warm}, device)


def _take_turns(result: Result, workers: dict[str, Worker], device: str) -> None:
    if workers:
        workers["eager"] = next(iter(workers.values()))
    samples: dict[str, list[float]] = {contender: [] for contender in workers}
    for _ in range(_ROUNDS):
        for contender in random.sample(list(workers), len(workers)):
            seconds, peak, kernels = workers[contender].ask(_sample, device, contender == "eager")
            samples[contender].append(seconds)
            result.peak[contender], result.kernels[contender] = peak, kernels
    result.seconds = {contender: statistics.median(values) for contender, values in samples.items()}
