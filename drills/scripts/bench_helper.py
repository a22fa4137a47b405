"""In the style of Liger's scripts: one helper calls `do_bench`, in loops over passes, providers and sizes."""

import sys
from collections.abc import Callable

import torch
import triton
from liger_kernel.ops.rms_norm import LigerRMSNormFunction

HIDDEN = 8192
IS_LONG = "--long" in sys.argv


def speed(forward: Callable[[], torch.Tensor], mode: str, inputs: list[torch.Tensor]) -> float:
    y = forward()
    gradient = torch.randn_like(y)
    calls = {
        "forward": forward,
        "backward": lambda: y.backward(gradient, retain_graph=True),
        "full": lambda: forward().backward(gradient),
    }
    median, _, _ = triton.testing.do_bench(calls[mode], grad_to_none=inputs, rep=100, quantiles=[0.5, 0.2, 0.8])
    return float(median)


def run(mode: str, provider: str, rows: int) -> float:
    x = torch.randn(rows, HIDDEN, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    weight = torch.randn(HIDDEN, device="cuda", dtype=torch.bfloat16, requires_grad=True)

    def forward() -> torch.Tensor:
        if provider == "liger":
            return LigerRMSNormFunction.apply(x, weight, 1e-6)  # type: ignore[no-any-return]
        return torch.rms_norm(x, [HIDDEN], weight, 1e-6)

    return speed(forward, mode, [x, weight])


for mode in ["forward", "backward", "full"] if IS_LONG else ["forward", "backward"]:
    for provider in ["liger", "torch"] if IS_LONG else ["liger"]:
        for rows in [1024, 2048, 4096, 8192, 16384] if IS_LONG else [8192, 16384]:
            print(f"time of {provider} {mode} {rows}: {run(mode, provider, rows)}")
