"""Times some of each problem's candidates on a GPU, in this process, while the other cores compile the next ones."""

import itertools
import multiprocessing
import os
import random
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

from solder.codegen.module import print_module
from solder.errors import TritonError
from solder.frontend.capture import Runner
from solder.ir.node import leaves
from solder.matmul.registry import REGISTRY, Config
from solder.options import Options
from solder.pipeline import schedule
from solder.runtime import modules
from solder.runtime.timing import benchmark
from solder.target import device_target

from .problem import SM_90, Problem, ranked
from .times import Times

_MAX_INPUT_SETS = 8
_COLD_BYTES = 200 << 20  # Inputs are copied until they take this much, so that no call finds its own in L2.
_TOLERANCE = 1e-2


class Sample(NamedTuple):
    """Which configs are timed beside the rival: the cheapest, and others at random from a shortlist."""

    cheapest: int
    others: int
    shortlist: int

    def of(self, configs: Sequence[Config], seed: str) -> list[Config | None]:
        rest = configs[self.cheapest : self.shortlist]
        return [None, *configs[: self.cheapest], *random.Random(seed).sample(rest, min(self.others, len(rest)))]


def measure(problems: Sequence[Problem], sample: Sample, seconds: float) -> Iterator[tuple[Problem, Times]]:
    """As many of the problems as there is time for, in order."""
    deadline = time.monotonic() + seconds
    slots = range(1 + sample.cheapest + sample.others)
    problems[0].lowered()  # The workers inherit what the first trace imports.
    with multiprocessing.get_context("fork").Pool(max(len(os.sched_getaffinity(0)) - 1, 1)) as pool:
        built = pool.imap(partial(_build, sample), itertools.product(problems, slots))
        _require_hopper()  # Only now, as a forked process cannot use its parent's CUDA.
        for problem in problems:
            try:
                found = [built.next(timeout=max(deadline - time.monotonic(), 0)) for _ in slots]
            except multiprocessing.TimeoutError:
                return
            yield problem, _time(problem, dict(filter(None, found)))
            if time.monotonic() > deadline:
                return


def _require_hopper() -> None:
    if not torch.cuda.is_available() or device_target(torch.device("cuda", 0), None).processors != SM_90.processors:
        raise SystemExit(f"measuring needs an H100 or an H200 with {SM_90.processors} SMs")


def _build(sample: Sample, task: tuple[Problem, int]) -> tuple[Config | None, str] | None:
    """One candidate's module, unless the problem has too few. Its kernels are left in Triton's cache."""
    problem, slot = task
    candidates = ranked(problem.occurrence())
    configs = sample.of([config for config in candidates if config], str(problem))
    if slot >= len(configs):
        return None
    with patch.object(REGISTRY, "candidates", lambda *_: [candidates[configs[slot]]]):
        program = schedule(problem.lowered(), SM_90, Options())
    source = print_module(program, replace(SM_90, device=torch.device("cuda", 0)))
    _load(source)
    return configs[slot], source


def _load(source: str) -> Runner:
    module = modules.execute(modules.save(source))
    module["empty_on_cpu"] = module["empty_on_gpu"]  # Its buffers were traced on the meta device.
    call: Runner = module["call"]
    return call


def _time(problem: Problem, sources: Mapping[Config | None, str]) -> Times:
    function, inputs = problem.call("cuda")
    wanted = list(leaves(function(*inputs)))
    calls = {}
    for config, source in sources.items():
        call = _load(source)
        try:
            results = call(list(inputs))
        except TritonError as error:
            print(f"{config} cannot be built for {problem}: {error}", file=sys.stderr)
            continue
        if all(map(_is_close, results, wanted)):
            calls[config] = call
        else:
            print(f"{config} gives a wrong result for {problem}", file=sys.stderr)
    count = min(_COLD_BYTES // sum(tensor.nbytes for tensor in inputs) + 1, _MAX_INPUT_SETS)
    input_sets = [[tensor.clone() for tensor in inputs] for _ in range(count)]
    seconds = benchmark([[partial(_run, call, one) for one in input_sets] for call in calls.values()])
    torch.cuda.empty_cache()  # Nothing else frees the graphs' memory pool.
    return dict(zip(calls, seconds, strict=True))


def _is_close(result: torch.Tensor, right: torch.Tensor) -> bool:
    return bool((result - right).float().norm() < _TOLERANCE * right.float().norm())


def _run(call: Runner, inputs: list[Any]) -> None:
    call(list(inputs))
