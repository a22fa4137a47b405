"""The gated activation of a transformer's feed-forward layer, as one hand-written Triton kernel."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def kernel(gate: tl.tensor, up: tl.tensor, out: tl.tensor, size: int, BLOCK: tl.constexpr) -> None:
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = index < size
    x = tl.load(gate + index, mask).to(tl.float32)
    y = tl.load(up + index, mask).to(tl.float32)
    tl.store(out + index, x * tl.sigmoid(x) * y, mask)


def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    """`silu(gate) * up`, for contiguous tensors of one shape."""
    out = torch.empty_like(gate)
    kernel[(triton.cdiv(out.numel(), BLOCK),)](gate, up, out, out.numel(), BLOCK)
    return out
