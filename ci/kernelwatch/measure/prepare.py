"""From a case to a timer, by way of the check."""

import gc
import hashlib
import statistics
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import torch

from kernelwatch.fingerprint import Fingerprint
from kernelwatch.measure.autograd import undonated_buffers
from kernelwatch.measure.case import Case, Function
from kernelwatch.measure.checked import CheckedStep
from kernelwatch.measure.events import announcing_timings
from kernelwatch.measure.fingerprint.captured import captured_fingerprint
from kernelwatch.measure.fingerprint.previewed import previewed_fingerprint
from kernelwatch.measure.fingerprint.profiled import profiled_fingerprint
from kernelwatch.measure.fingerprint.survey import survey_calls
from kernelwatch.measure.graphs import capture_stream
from kernelwatch.measure.memory import peak_memory
from kernelwatch.measure.rotation import Plan, Rotation, plan_rotation
from kernelwatch.measure.shared import SharedByCopies
from kernelwatch.measure.tensors import Arguments, describe_tensors, tensors_in
from kernelwatch.measure.timers import Average, EventTimer, GraphTimer, Timer, WallTimer
from kernelwatch.measure.workload import Workload
from kernelwatch.portable.origin import prove_origin
from kernelwatch.suite import Sampling

_MEMORY_CALLS = 8
"""Peak memory is the most of so many calls, unless fewer are known to hold every kind of call."""
_LONGEST_INPUTS = 200


@dataclass(frozen=True)
class Prepared:
    timer: Timer
    details: Sampling
    fingerprint: Callable[[], Fingerprint | None]
    """With the `events` timer this attaches a profiler, after which the process is unfit for timing."""
    restore: Callable[[], object]
    run: Callable[[], object]
    """Makes one call, on the inputs that `restore` puts back."""

    def call(self) -> None:
        self.restore()
        self.run()


def prepare(
    case: Case,
    contender: str | None,
    device: str,
    average: Average = statistics.median,
    before_tuning: Callable[[], object] = lambda: None,
    is_regular: bool = False,
) -> Prepared:
    """Build the callable and check it; raises WrongResult rather than time a wrong one.

    `case` is that of one combination. `average` makes a sample of calls that are timed one by one, as on a CPU.
    `is_regular` is as for `survey_calls`.
    """
    with ExitStack() as held, ExitStack() as building:
        if device == "cuda":
            building.enter_context(announcing_timings(before_tuning))
        function = case.function if contender is None else case.contenders[contender](case.function)
        model = function if case.unchecked else case.reference
        workload = Workload(case, device, model)
        if case.pass_ == "backward" or workload.inputs.is_resumed:
            held.enter_context(undonated_buffers())
        if device == "cuda" and case.capture and (case.passes or workload.inputs.is_resumed):
            # A backward pass runs on the stream of its forward pass, and only this one can be captured.
            torch.cuda.synchronize()
            held.callback(torch.cuda.synchronize)
            held.enter_context(torch.cuda.stream(capture_stream()))
        try:
            checked = CheckedStep(case, workload, function)
        except SharedByCopies:
            workload = Workload(case, device, model, remake=True)
            checked = CheckedStep(case, workload, function)
        building.close()
        prove_origin()
        details = _describe(case, workload, checked)
        if device == "cpu":
            return _on_cpu(case, contender, checked, details, average)
        return _on_gpu(case, checked, details, is_regular)


def _describe(case: Case, workload: Workload, checked: CheckedStep) -> Sampling:
    first = next(tensors_in((workload.arguments, checked.expected.output)), torch.empty(0, dtype=torch.float32))
    inputs = describe_tensors(workload.arguments)
    if len(inputs) > _LONGEST_INPUTS:
        inputs = f"{inputs[:_LONGEST_INPUTS]}… ({hashlib.sha256(inputs.encode()).hexdigest()[:8]})"
    return Sampling(
        bytes=workload.bytes(checked.expected),
        flops=workload.flops(),
        dtype=str(first.dtype).removeprefix("torch."),
        inputs=inputs,
        unchecked=checked.unchecked,
    )


def _on_cpu(case: Case, contender: str | None, checked: CheckedStep, details: Sampling, average: Average) -> Prepared:
    step = checked.step
    rotation = Rotation(checked.operands, checked.mutated, Plan(sets=1, calls=1, cached=True), "cpu")
    return Prepared(
        WallTimer(step.call, rotation, average),
        replace(details, timer="wall", cached=True),
        partial(previewed_fingerprint, case, contender, "cpu"),
        rotation.restore,
        partial(step.call, *rotation.sets[0]),
    )


def _on_gpu(case: Case, checked: CheckedStep, details: Sampling, is_regular: bool) -> Prepared:
    step, cache = checked.step, torch.cuda.get_device_properties().L2_cache_size
    lengthen = step.runs_backward or bool(case.scratch)
    held = checked.held if case.passes or step.runs_backward else 0
    plan = plan_rotation(details.bytes, details.flops, cache, bool(checked.mutated) or lengthen, lengthen, held)
    rotation = Rotation(checked.operands, checked.mutated, plan, "cuda")
    run, restore = partial(step.call, *rotation.sets[0]), partial(rotation.restore, sets=1)
    timer: Timer
    fingerprint: Callable[[], Fingerprint | None]
    if case.capture and not checked.replaces_state and not _waits_for_device(step.call, rotation.sets[0]):
        survey = survey_calls(step.call, rotation, is_regular)
        memory = peak_memory(run, restore, survey.period or _MEMORY_CALLS)
        timer = GraphTimer(step.call, rotation, survey.graphs_to_time(plan.calls))
        checked.check_graph(timer, rotation)
        fingerprint = partial(captured_fingerprint, survey, timer.graphs[0], rotation)
    else:
        memory = peak_memory(run, restore, _MEMORY_CALLS)
        timer = EventTimer(step.call, rotation)
        fingerprint = partial(_profiled, run, rotation)
    details = replace(details, timer=timer.kind, cached=plan.cached, memory=memory)
    return Prepared(timer, details, fingerprint, rotation.restore, run)


def _profiled(run: Callable[[], object], rotation: Rotation) -> Fingerprint | None:
    rotation.restore()
    return profiled_fingerprint(run)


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
