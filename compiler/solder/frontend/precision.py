"""Finds the fp32 operations whose last bits cannot matter, as in the decomposition of a bf16 activation's gradient.

It sees the forward and the backward pass as one graph, so a value that is computed twice comes out the same.
"""

import torch
from torch import Tensor, fx

from solder.frontend.editing import example, is_view
from solder.ir.dtypes import HALVES

aten = torch.ops.aten
ENDS_IN_HALF = "solder_ends_in_half"
"""A key of a node's `meta`."""
_CONVERSIONS = (aten._to_copy, torch.ops.prims.convert_element_type)
# Through these, an error stays as small as the operands' own.
# A comparison, a rounding or a root could make a jump or a NaN of it.
_SMOOTH = "add sub rsub mul div neg reciprocal exp sigmoid sum mean where clone cat _softmax"
_PASS_ERRORS_ON = {getattr(aten, name) for name in _SMOOTH.split()}


def mark_what_ends_in_half(module: fx.GraphModule) -> None:
    def tolerates(user: fx.Node) -> bool:
        op = getattr(user.target, "overloadpacket", None)
        if op in _CONVERSIONS and example(user).dtype in HALVES:
            return True
        is_smooth = is_view(user) or (op in _PASS_ERRORS_ON and not user.kwargs.get("rounding_mode"))
        return is_smooth and ENDS_IN_HALF in user.meta

    for node in reversed(module.graph.nodes):
        result = example(node)
        if isinstance(result, Tensor) and result.dtype == torch.float32 and all(map(tolerates, node.users)):
            node.meta[ENDS_IN_HALF] = True
