"""A program with one matmul, and how the compiler sees it. Needs no GPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from solder.frontend.decompositions import decompositions
from solder.ir.node import leaves
from solder.ir.program import Program
from solder.matmul.choose import find_matmuls
from solder.matmul.registry import REGISTRY, Config
from solder.options import Options
from solder.pipeline import lower_graph, stages
from solder.target import named_target
from solder.template.registry import TILED, Candidate

Call = tuple[Callable[..., Any], tuple[Tensor, ...]]
Spelling = Callable[[str, int, int, int], Call]
"""Gives a function and its arguments, for a device and the sizes M, N and K."""

SM_90 = named_target("sm_90", torch.device("meta"))


def normal(device: str, dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randn(shape, device=device).to(dtype)


class Problem(NamedTuple):
    spelling: Spelling
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.spelling.__name__} of {self.m} × {self.n} × {self.k}"

    def call(self, device: str) -> Call:
        return self.spelling(device, self.m, self.n, self.k)

    def lowered(self) -> Program:
        """Traced without Dynamo, which is slower and reorders the arguments."""
        function, arguments = self.call("meta")
        tracer = make_fx(lambda *inputs: list(leaves(function(*inputs))), decompositions(True), "fake")
        return lower_graph(tracer(*arguments), SM_90, Options())[0]

    def occurrence(self) -> Any:
        split = next(program for name, program in stages(self.lowered(), SM_90, Options()) if name == "split")
        (found,) = find_matmuls(split, SM_90, Options())
        return found


def ranked(occurrence: Any) -> dict[Config | None, Candidate[Config]]:
    """The candidates, cheapest first. None is the *rival*: ATen, or the best that stores a prologue's operand."""
    has_prologue = occurrence.problem.prologue is not None
    found: dict[Config | None, Candidate[Config]] = {}
    for one in sorted(REGISTRY.candidates(occurrence.problem, occurrence.out_dtype), key=occurrence.cost):
        is_own = one.template == TILED and one.config.prologue == has_prologue
        found.setdefault(one.config if is_own else None, one)
    return found
