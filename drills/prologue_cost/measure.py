"""Times some of a problem's candidates on a GPU."""

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch.fx import GraphModule

from solder.codegen.module import print_module
from solder.frontend.capture import Runner, capture
from solder.matmul.registry import REGISTRY, Config
from solder.options import Options
from solder.pipeline import lower_graph, schedule
from solder.runtime import modules
from solder.runtime.timing import benchmark
from solder.target import device_target
from solder.template.registry import Candidate

from .spellings import SPELLINGS
from .times import Problem, Times

_CHEAPEST, _RANDOM, _SHORTLIST = 5, 5, 40
_INPUT_SETS = 8
_TOLERANCE = 1e-2


def measure(problem: Problem) -> Times:
    """The stored operand, the configs that are predicted to be fastest, and others at random."""
    occurrence = problem.occurrence()
    ranked = sorted(REGISTRY.candidates(occurrence.problem, occurrence.out_dtype), key=occurrence.cost)
    stored = next(one for one in ranked if not one.config.prologue)
    fused = [one for one in ranked if one.config.prologue]
    others = fused[_CHEAPEST:_SHORTLIST]
    candidates = [stored, *fused[:_CHEAPEST], *random.Random(0).sample(others, min(_RANDOM, len(others)))]

    function, arguments = SPELLINGS[problem.spelling]("cuda", problem.m, problem.n, problem.k)
    wanted = function(*arguments)
    graph, inputs = _captured(function, arguments, wanted)
    paths = [modules.save(_source(graph, one)) for one in candidates]
    with ThreadPoolExecutor() as pool:
        calls = [module["call"] for module in pool.map(modules.execute, paths)]
    for candidate, call in zip(candidates, calls, strict=True):
        if not (call(list(inputs))[0] - wanted).float().norm() < _TOLERANCE * wanted.float().norm():
            raise SystemExit(f"{candidate.config} gives a wrong result for {problem}")
    input_sets = [[tensor.clone() for tensor in inputs] for _ in range(_INPUT_SETS)]
    seconds = benchmark([[partial(_run, call, one) for one in input_sets] for call in calls])
    return dict(zip([None, *(one.config for one in candidates[1:])], seconds, strict=True))


def _run(call: Runner, inputs: list[Any]) -> None:
    call(list(inputs))


def _captured(function: Any, arguments: Sequence[Any], result: torch.Tensor) -> tuple[GraphModule, list[Any]]:
    """The ATen graph, and the arguments in its order."""
    graphs: list[GraphModule] = []
    inputs: list[Any] = []

    def run(ordered: list[Any]) -> list[torch.Tensor]:
        inputs.extend(ordered)
        return [result]

    def record(graph: GraphModule, _guarded: bool) -> Runner:
        graphs.append(graph)
        return run

    torch.compiler.reset()
    torch.compile(function, backend=partial(capture, compile_graph=record, rewrite=lambda _: None))(*arguments)
    return graphs[0], inputs


def _source(graph: GraphModule, candidate: Candidate[Config]) -> str:
    target, options = device_target(torch.device("cuda", torch.cuda.current_device()), None), Options()
    with patch.object(REGISTRY, "candidates", lambda *_: [candidate]):
        return print_module(schedule(lower_graph(graph, target, options)[0], target, options), target)
