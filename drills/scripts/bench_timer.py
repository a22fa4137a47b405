"""In the style of flash-attention's scripts: a helper gives `Timer` a statement, and no label."""

from collections.abc import Callable

import torch
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from torch.utils import benchmark

HIDDEN = 8192


def benchmark_forward(function: Callable[..., object], *inputs: object, repeats: int = 30) -> float:
    timer = benchmark.Timer(
        stmt="function(*inputs)", globals={"function": function, "inputs": inputs}, num_threads=torch.get_num_threads()
    )
    return timer.timeit(repeats).mean


def liger_norm(x: torch.Tensor, weight: torch.Tensor) -> object:
    return LigerRMSNormFunction.apply(x, weight, 1e-6)


def torch_norm(x: torch.Tensor, weight: torch.Tensor) -> object:
    return torch.rms_norm(x, [HIDDEN], weight, 1e-6)


for batch, length in [(6, 4096), (4, 4096)]:
    x = torch.randn(batch, length, HIDDEN, device="cuda", dtype=torch.bfloat16)
    weight = torch.randn(HIDDEN, device="cuda", dtype=torch.bfloat16)
    print(f"time of liger forward {batch * length}: {benchmark_forward(liger_norm, x, weight)}")
    print(f"time of torch forward {batch * length}: {benchmark_forward(torch_norm, x, weight)}")
