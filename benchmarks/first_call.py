"""The time of a program's first call, in a process that has compiled nothing."""

import multiprocessing
import os
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from kernelwatch.measure import Case, WrongResult
from kernelwatch.measure.case import Inputs, Tolerance
from kernelwatch.measure.check import Expectation
from kernelwatch.measure.machine import active_device
from kernelwatch.measure.outcome import Outcome
from kernelwatch.portable.origin import prove_origin

from .contenders import COMPILERS, Contenders, Function, with_gradients

CACHE_VARIABLES = ("SOLDER_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")


@dataclass(frozen=True)
class Workload:
    function: Function
    inputs: Inputs
    contenders: Contenders = field(default_factory=COMPILERS.copy)
    tolerance: Tolerance = None
    trains: bool = False
    """Whether the function returns a loss, whose gradients are part of the call."""

    @classmethod
    def of(cls, case: Case) -> "Workload":
        return cls(case.function, case.inputs, dict(case.contenders), case.tolerance, bool(case.passes))

    def step(self, function: Function) -> Function:
        return with_gradients(function) if self.trains else function


def first_call_seconds(workload: Workload, contender: str, caches: Path) -> float:
    """Measured in a fork, which has torch and solder imported already. This process stays as fresh as it was."""
    if torch.cuda.is_initialized() or torch._dynamo.utils.compilation_time_metrics:
        raise RuntimeError("a first call needs a process that has neither compiled anything nor used CUDA")
    return _in_fork(partial(_measure, workload, contender, caches))


def _measure(workload: Workload, contender: str, caches: Path) -> float:
    os.environ.update({name: str(caches / name.lower()) for name in CACHE_VARIABLES})
    # CUDA starts sooner with one work queue, and these programs use one stream.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    torch.manual_seed(0)
    device = active_device()
    arguments = workload.inputs(device)
    # Eager goes first, and so pays for starting CUDA and its libraries.
    expected = Expectation.of(workload.step(workload.function), arguments, workload.tolerance)
    torch.get_device_module(device).synchronize()
    started = time.perf_counter()
    result = workload.step(workload.contenders[contender](workload.function))(*arguments)
    torch.get_device_module(device).synchronize()
    seconds = time.perf_counter() - started
    expected.check(Outcome.of(result, arguments))
    prove_origin()
    return seconds


def _in_fork(work: Callable[[], float]) -> float:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def answer() -> None:
        try:
            sender.send(work())
        except WrongResult as error:
            sender.send(error)
        except Exception as error:  # Dynamo's own cannot be pickled.
            traceback.print_exc()
            sender.send(RuntimeError(f"{type(error).__name__}: {error}"))

    child = context.Process(target=answer)
    with receiver:
        with sender:
            child.start()
        try:
            outcome: float | Exception | None = receiver.recv()
        except EOFError:
            outcome = None
    child.join()
    if outcome is None:
        raise RuntimeError(f"the compiling process died with exit code {child.exitcode}")
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
