import math

import swiglu
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kernelwatch.measure import Case, Generated, benchmark

SHAPE = (4096, 4096)


def preview(case: Case, contender: str | None, arch: str) -> list[Generated] | None:
    """Optional: compiles the kernel without a GPU, for `kernelwatch diff`."""
    if arch == "cpu":
        return None
    types = {"gate": "*fp16", "up": "*fp16", "out": "*fp16", "size": "i32", "BLOCK": "constexpr"}
    # As a launch would find them.
    aligned = {(argument,): [["tt.divisibility", 16]] for argument in range(4)}
    source = ASTSource(swiglu.kernel, types, {"BLOCK": swiglu.BLOCK}, aligned)
    compiled = triton.compile(source, target=GPUTarget("cuda", int(arch.removeprefix("sm_")), 32))
    return [Generated("kernel", swiglu.kernel.src, compiled, (triton.cdiv(math.prod(SHAPE), swiglu.BLOCK),))]


@benchmark(
    inputs=lambda device: tuple(torch.randn(SHAPE, dtype=torch.float16, device=device) for _ in range(2)),
    reference=lambda gate, up: torch.nn.functional.silu(gate) * up,
    flops=lambda gate, up: 5 * gate.numel(),
    devices=("cuda",),
    preview=preview,
)
def track_swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return swiglu.swiglu(gate, up)
