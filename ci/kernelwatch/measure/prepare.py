"""From a case to a timer, by way of the check."""

import gc
import statistics
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from kernelwatch.fingerprint import Fingerprint
from kernelwatch.measure.case import Case, Function
from kernelwatch.measure.check import Expectation
from kernelwatch.measure.fingerprint.captured import captured_fingerprint
from kernelwatch.measure.fingerprint.previewed import previewed_fingerprint
from kernelwatch.measure.fingerprint.profiled import profiled_fingerprint
from kernelwatch.measure.fingerprint.survey import survey_calls
from kernelwatch.measure.rotation import Plan, Rotation, plan_rotation
from kernelwatch.measure.tensors import Arguments, copy_arguments, tensors_in, whole_storage
from kernelwatch.measure.timers import Average, EventTimer, GraphTimer, Timer, WallTimer
from kernelwatch.portable.origin import prove_origin
from kernelwatch.suite import Sampling

_SEED = 0


@dataclass(frozen=True)
class Prepared:
    timer: Timer
    details: Sampling
    fingerprint: Callable[[], Fingerprint | None]
    """With the `events` timer this attaches a profiler, after which the process is unfit for timing."""
    call: Callable[[], object]
    """Makes one call, with its inputs restored."""


def prepare(case: Case, contender: str | None, device: str, average: Average = statistics.median) -> Prepared:
    """Build the callable and check it; raises WrongResult rather than time a wrong one.

    `average` makes a sample of calls that are timed one by one, as on a CPU.
    """
    torch.manual_seed(_SEED)
    arguments = case.inputs(device)
    if not isinstance(arguments, tuple):
        raise TypeError(f"the inputs of {case.name} must be a tuple of arguments, not {type(arguments).__name__}")
    function = case.function if contender is None else case.contenders[contender](case.function)
    expected = Expectation(case.reference, arguments, case.tolerance)
    _check(function, arguments, expected)
    prove_origin()

    flops = int(case.flops(*arguments))
    touched = list(tensors_in((arguments, expected.result)))
    moved = int(case.bytes(*arguments)) if case.bytes else sum(tensor.nbytes for tensor in touched)
    timer: Timer
    fingerprint: Callable[[], Fingerprint | None]
    if device == "cpu":
        plan = Plan(sets=1, calls=1, cached=True)
        rotation = Rotation(arguments, expected.mutated, plan, device)
        timer = WallTimer(function, rotation, average)
        fingerprint = partial(previewed_fingerprint, case, contender, "cpu")
    else:
        cache = torch.cuda.get_device_properties().L2_cache_size
        plan = plan_rotation(moved, flops, cache, mutates=bool(expected.mutated))
        rotation = Rotation(arguments, expected.mutated, plan, device)
        if case.capture and not _waits_for_device(function, rotation.sets[0]):
            survey = survey_calls(function, rotation)
            timer = GraphTimer(function, rotation, survey.graphs_to_time(plan.calls))
            # What is timed is the graph, and work that escaped its capture would look fast.
            timer.sample()
            expected.check(timer.results[-1], rotation.sets[-1])
            fingerprint = partial(captured_fingerprint, survey, timer.graphs[0], rotation, arguments)
        else:
            timer = EventTimer(function, rotation)
            fingerprint = partial(profiled_fingerprint, partial(function, *arguments))
    dtype = str(touched[0].dtype if touched else torch.float32).removeprefix("torch.")
    details = Sampling(timer.kind, plan.cached, moved, flops, dtype)
    return Prepared(timer, details, fingerprint, partial(rotation.call, function))


def _check(function: Function, arguments: Arguments, expected: Expectation) -> None:
    first, second = copy_arguments(arguments), copy_arguments(arguments)
    # The allocator tends to hand the first call's buffers to the second. Filled with NaN, they show any element that
    # is never written, where a right answer left behind by earlier work would hide it.
    _poison(function(*first))
    expected.check(function(*second), second)


def _poison(result: object) -> None:
    for tensor in tensors_in(result):
        whole_storage(tensor).fill_(0xFF)


def _waits_for_device(function: Function, arguments: Arguments) -> bool:
    """Found out beforehand, because a failed capture leaves the process unable to use CUDA."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            function(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return any("called a synchronizing CUDA operation" in str(warning.message) for warning in caught)


def release_memory() -> None:
    """Give back what earlier benchmarks held, for a process that runs many beside others on one GPU."""
    gc.collect()
    torch.cuda.empty_cache()
