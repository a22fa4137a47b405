"""Measures subgraphs and operators. All compile side by side; then each has the device to itself."""

import random
import statistics
import sys
import time
import types
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from kernelwatch.measure.graphs import capture, capture_stream
from kernelwatch.measure.roofline import measure_ceilings

from .case import Function, Subgraph
from .operators import Operator
from .result import Result, compiled, profile_kernels, random_state, require_close
from .workers import Worker, share_out, summary

Case = Subgraph | Operator
_ROUNDS = 9
_MOST_SETS = 16
_PROFILED_CALLS = 5
_ready: dict[str, "Prepared"] = {}


class Prepared:
    """A case with each contender that compiles it and gives eager's result."""

    def __init__(self, case: Case, device: str, contenders: Sequence[str]) -> None:
        self.case, self.device = case, device
        self.functions: dict[str, Function] = {}
        self.result = Result(case.name, count=case.count)
        function, inputs = case.function(device), self.inputs(0)
        state = random_state(device)
        with FlopCounterMode(display=False) as counter:
            outputs = tree_leaves(function(*inputs))
        is_random = state != random_state(device)
        self.result.has_backward = any(one.requires_grad for one in outputs)
        self.flops = counter.get_total_flops() * (3 if self.result.has_backward else 1)
        self.result.moved = case.moved or sum(one.nbytes * (1 + one.requires_grad) for one in (*inputs, *outputs))
        self._outputs = [torch.empty_like(one, device="meta") for one in outputs if one.requires_grad]
        del inputs, outputs
        want = self._outcome(function)
        for contender in contenders:
            try:
                if build := self._build(contender):
                    require_close(self._outcome(build), want, is_random)
                    self.functions[contender] = build
            except Exception as error:
                self.result.faults[contender] = summary(error)

    def _build(self, contender: str) -> Function | None:
        if contender == "liger":
            return self.case.liger() if isinstance(self.case, Operator) else None
        function = self.case.function(self.device)
        if isinstance(function, types.FunctionType):  # Dynamo counts recompiles by code object.
            function = types.FunctionType(
                function.__code__.replace(), function.__globals__, closure=function.__closure__
            )
        return compiled(function, contender)

    def inputs(self, seed: int) -> Sequence[Tensor]:
        torch.manual_seed(seed)
        return self.case.inputs(self.device)

    def call(self, function: Function, seed: int) -> tuple[Callable[[], list[Tensor]], Sequence[Tensor]]:
        """A call on inputs of its own, and those inputs."""
        inputs = self.inputs(seed)
        leaves = [one for one in inputs if one.requires_grad]
        gradients = [torch.randn_like(one, device=self.device) for one in self._outputs]

        def run() -> list[Tensor]:
            outputs: list[Tensor] = tree_leaves(function(*inputs))
            if not gradients:
                return outputs
            found = torch.autograd.grad(
                [one for one in outputs if one.requires_grad], leaves, gradients, allow_unused=True
            )
            return outputs + [one for one in found if one is not None]

        return run, inputs

    def _outcome(self, function: Function) -> list[Tensor]:
        run, inputs = self.call(function, 0)
        return run() + [one for one in inputs if not one.requires_grad]

    def sampler(self, function: Function) -> Callable[[], float]:
        if self.device == "cpu":
            return _wall_sampler(*self.call(function, 0))
        # So many sets of inputs that none is still in the cache at its next turn, unless the case is tiny.
        cache = torch.cuda.get_device_properties().L2_cache_size
        sets = min(_MOST_SETS, max(2, 1 + 3 * cache // self.result.moved))
        return _graph_sampler([self.call(function, seed) for seed in range(sets)])


def _restorer(inputs: Sequence[Tensor]) -> Callable[[], object]:
    """A position that every call advances would run off the end of its cache."""
    counters = [(one, one.clone()) for one in inputs if not one.is_floating_point() and one.numel() == 1]
    return lambda: [one.copy_(first) for one, first in counters]


def _wall_sampler(run: Callable[[], object], inputs: Sequence[Tensor]) -> Callable[[], float]:
    restore = _restorer(inputs)

    def sample() -> float:
        restore()
        run()
        started = time.perf_counter()
        run()
        return time.perf_counter() - started

    return sample


def _graph_sampler(calls: Sequence[tuple[Callable[[], object], Sequence[Tensor]]]) -> Callable[[], float]:
    def run_all() -> None:
        for run, _ in calls:
            run()

    restore = _restorer([one for _, inputs in calls for one in inputs])
    run_all()
    graph, _ = capture(run_all)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def sample() -> float:
        restore()
        graph.replay()  # Keeps the device busy while the host launches the replays that count.
        start.record()
        graph.replay()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e-3 / (2 * len(calls))

    return sample


def prepare(case: Case, device: str, contenders: Sequence[str]) -> Prepared:
    if device == "cuda":  # A backward pass runs on the stream of its forward pass, and only this one can be captured.
        torch.cuda.set_stream(capture_stream())
    return Prepared(case, device, contenders)


def _prepare(case: Case, device: str, contenders: Sequence[str]) -> None:
    _ready[case.name] = prepare(case, device, contenders)
    torch.cuda.empty_cache()


def _time(name: str, ceilings: dict[str, float]) -> Result:
    case = _ready[name]
    # Some of liger's operators wait for the device, which a CUDA graph cannot hold, so only the profiler times them.
    samplers = {one: case.sampler(function) for one, function in case.functions.items() if one != "liger"}
    samples: dict[str, list[float]] = {contender: [] for contender in samplers}
    for _ in range(_ROUNDS):
        for contender in random.sample(list(samplers), len(samplers)):
            samples[contender].append(samplers[contender]())
    case.result.seconds = {contender: statistics.median(values) for contender, values in samples.items()}
    case.result.floor = max(case.result.moved / ceilings["bytes"], case.flops / ceilings["bfloat16"])
    del samplers
    torch.cuda.empty_cache()
    return case.result


def _profile(name: str) -> dict[str, Any]:
    case = _ready[name]
    calls = {one: case.call(function, 0)[0] for one, function in case.functions.items() if one != "eager"}
    kernels = {contender: profile_kernels(run, _PROFILED_CALLS) for contender, run in calls.items()}
    del calls
    torch.cuda.empty_cache()
    return kernels


def _start_profiler() -> None:
    profile_kernels(partial(torch.ones, 1, device="cuda"))


def measure(cases: Sequence[Case], device: str, contenders: Sequence[str], jobs: int) -> list[Result]:
    results = {case.name: Result(case.name) for case in cases}
    owners: dict[str, Worker] = {}

    def compile_case(worker: Worker, case: Case) -> None:
        try:
            worker.ask(_prepare, case, device, contenders)
            owners[case.name] = worker
            print(f"compiled {case.name}", file=sys.stderr)
        except RuntimeError as error:
            results[case.name].faults = dict.fromkeys(contenders, str(error))

    with ExitStack() as stack:
        workers = [stack.enter_context(closing(Worker())) for _ in range(min(jobs, len(cases)))]
        share_out(workers, cases, compile_case)
        with closing(Worker()) as fresh:
            ceilings = fresh.ask(measure_ceilings, ["bfloat16"])
        for name, worker in owners.items():
            try:
                results[name] = worker.ask(_time, name, ceilings)
            except RuntimeError as error:
                results[name].faults = dict.fromkeys(contenders, str(error))
        if device == "cuda":  # Last, since a process that has had a profiler is unfit for timing.
            with suppress(RuntimeError):
                share_out(workers, workers, lambda _, worker: worker.ask(_start_profiler))
            for name, worker in owners.items():
                with suppress(RuntimeError):
                    results[name].kernels = worker.ask(_profile, name)
    return list(results.values())
