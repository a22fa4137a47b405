"""`python -m benchmarks.growth`: how cold compile time grows with a program's length. Too slow for every commit."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernelwatch.measure.case import Inputs

from .chains import balance, braid, braid_inputs, line, line_inputs
from .contenders import COMPILERS
from .first_call import Workload, first_call_seconds

_SHORT, _LONG = 200, 2000


def _norms(x: Tensor, _weight: Tensor, operations: int) -> Tensor:
    for _ in range(operations // 4):
        x = x * torch.rsqrt((x * x).mean(1, keepdim=True))
    return x


def _layers(x: Tensor, weight: Tensor, operations: int) -> Tensor:
    start = x
    for _ in range(operations // 3):
        x = (x @ weight).tanh() + start
    return x


def _matrices(device: str) -> tuple[Tensor, Tensor]:
    return torch.randn(64, 64, device=device), torch.randn(64, 64, device=device) / 32


_CHAINS: dict[str, tuple[Callable[..., Any], Inputs]] = {
    "total = total * decay + x": (line, line_inputs),
    "a, b = a + b, a * b": (braid, braid_inputs),
    "norms of rows": (_norms, _matrices),
    "norms of rows and columns in turn": (lambda x, _, operations: balance(x, operations // 4), _matrices),
    "linear layers": (_layers, _matrices),
}


def _cold_seconds(name: str, operations: int, contender: str) -> float:
    chain, inputs = _CHAINS[name]
    with tempfile.TemporaryDirectory() as caches:
        return first_call_seconds(Workload(partial(chain, operations=operations), inputs), contender, Path(caches))


def main() -> None:
    for name in _CHAINS:
        for contender in COMPILERS:
            short, long = (_cold_seconds(name, operations, contender) for operations in (_SHORT, _LONG))
            print(f"{name} ({contender}): {short:.1f} s for {_SHORT}, {long:.1f} s for {_LONG}, {long / short:.1f}×")


if __name__ == "__main__":
    main()
