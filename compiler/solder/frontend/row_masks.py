"""Takes a mask that is the same for all keys out of `scaled_dot_product_attention`.

transformers passes one when it is compiled without an attention mask. A GPU's fused kernels refuse its stride of 0,
so torch would store all scores in fp32.
"""

from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from solder.frontend.editing import has_known_sizes


def take_out_row_masks(module: fx.GraphModule, own_dropout: bool) -> None:
    calls = module.graph.find_nodes(op="call_function", target=functional.scaled_dot_product_attention)
    for node in calls:
        if own_dropout or not (node.args[4:5] or [node.kwargs.get("dropout_p")])[0]:  # Kernels differ in their draws.
            node.target = _attention
    if calls:
        module.recompile()


def _attention(query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, *args: Any, **kwargs: Any) -> Tensor:
    attend = functional.scaled_dot_product_attention
    is_causal = (args[1:2] or [kwargs.get("is_causal")])[0]
    if is_causal or not _is_row_mask(attn_mask, key):
        return attend(query, key, value, attn_mask, *args, **kwargs)
    # A row attends to all keys, or to none and is 0. The unfused form's result is contiguous.
    return attend(query, key, value, None, *args, **kwargs).masked_fill(~attn_mask[..., :1], 0).contiguous()


def _is_row_mask(mask: Any, key: Tensor) -> bool:
    if not (has_known_sizes(mask) and has_known_sizes(key)) or mask.is_cpu or hasattr(key, "__tensor_flatten__"):
        return False
    return mask.dtype == torch.bool and mask.dim() > 1 and str(mask.stride(-1)) == "0"
