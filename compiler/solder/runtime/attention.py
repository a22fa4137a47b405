"""The library's fused attention, with one signature for its several implementations.

Operands are (examples, heads, length, head size), and each row's logsumexp is in fp32.
"""

import torch
from torch import Tensor
from torch.backends import cuda

aten = torch.ops.aten


def _aligned(*operands: Tensor) -> list[Tensor]:
    return [x.clone() if x.data_ptr() % 16 else x for x in operands]


def _suits_cudnn(query: Tensor, key: Tensor, value: Tensor) -> bool:
    return cuda.can_use_cudnn_attention(cuda.SDPAParams(query, key, value, None, 0.0, False, False))


def _forward(query: Tensor, key: Tensor, value: Tensor, scale: float) -> list[Tensor]:
    operands = _aligned(query, key, value)
    if not query.is_cuda:
        results = aten._scaled_dot_product_flash_attention_for_cpu(*operands, scale=scale)
    elif _suits_cudnn(*operands):
        results = aten._scaled_dot_product_cudnn_attention(*operands, None, False, scale=scale)
    else:
        results = aten._scaled_dot_product_flash_attention(*operands, scale=scale)
    return [results[0]]


def _backward(
    gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, output: Tensor, logsumexp: Tensor, scale: float
) -> list[Tensor]:
    """The gradients of the query, the key and the value."""
    operands = _aligned(gradient, query, key, value, output, logsumexp.contiguous())
    if not query.is_cuda:
        return list(aten._scaled_dot_product_flash_attention_for_cpu_backward(*operands, 0.0, False, scale=scale))
    unused = torch.empty(2, dtype=torch.int64, device=query.device)  # The state of dropout's generator.
    whole = None, None, query.shape[2], key.shape[2], 0.0, False
    if _suits_cudnn(*(x.detach().requires_grad_() for x in operands[1:4])):
        backward = aten._scaled_dot_product_cudnn_attention_backward
        return list(backward(*operands[:5], operands[5][..., None], unused[0], unused[1], None, *whole, scale=scale))
    return list(aten._scaled_dot_product_flash_attention_backward(*operands, *whole, unused, unused, scale=scale))


_library = torch.library.Library("solder", "FRAGMENT")
for _name, _function in (("fused_attention", _forward), ("fused_attention_backward", _backward)):
    _library.define(_name + torch.library.infer_schema(_function, mutates_args=()))
    _library.impl(_name, _function, "CompositeExplicitAutograd")
FUSED, FUSED_BACKWARD = torch.ops.solder.fused_attention.default, torch.ops.solder.fused_attention_backward.default
