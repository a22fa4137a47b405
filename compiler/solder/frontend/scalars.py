"""Scalar arguments that may not fit an operation's dtype.

Eager refuses some, wraps some and saturates others, by operation, device and release. So those calls are left to ATen.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx

from solder.frontend.sizes import Sizes, value_range
from solder.frontend.torch_private import scalar_arguments, tensor_from_numbers
from solder.ir.node import leaves


def may_overflow(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dtype: torch.dtype) -> bool:
    given = [args[position] if position < len(args) else kwargs.get(name) for position, name in scalar_arguments(op)]
    return not all(fits(number, dtype) for number in leaves(given))


def fits(number: Any, dtype: torch.dtype) -> bool:
    """Whether the dtype's range includes the number. For one that changes between calls, this may add a guard."""
    if dtype == torch.bool or not isinstance(number, int | float | torch.SymInt | torch.SymFloat):
        return True
    if isinstance(number, float) and not math.isfinite(number):
        return dtype.is_floating_point or dtype.is_complex
    least, greatest = finite_range(dtype)
    if dtype == torch.float64:
        return True
    if isinstance(number, torch.SymInt) and greatest >= 2**63 - 1:
        number = Sizes.hint(number)  # If another value may need more bits, lowering sees to that.
    low, high = value_range(number)
    if least <= low and high <= greatest:
        return True
    is_guardable = isinstance(number, torch.SymInt | torch.SymFloat) and number.node.hint is not None
    return is_guardable and bool(least <= number) and bool(number <= greatest)


def finite_range(dtype: torch.dtype) -> tuple[float, float]:
    if dtype == torch.bool:
        return 0, 1
    info = torch.finfo(dtype) if dtype.is_floating_point or dtype.is_complex else torch.iinfo(dtype)
    return info.min, info.max


def skips_range_check(module: fx.GraphModule) -> bool:
    """Whether eager may refuse a scalar of a call that torch splits into arithmetic before any backend's rules."""
    graphs = (one.graph for one in module.modules() if isinstance(one, fx.GraphModule))
    for node in (node for graph in graphs for node in graph.nodes if node.op.startswith("call")):
        if getattr(node.target, "__name__", node.target) in ("hardshrink", "multi_margin_loss"):
            given = fx.node.map_arg(
                (*node.args, *node.kwargs.values()), lambda source: source.meta.get("example_value")
            )
            if not all(fits(number, node.meta["example_value"].dtype) for number in given):
                return True
    return False


def widen_tensors_of_numbers(module: fx.GraphModule) -> None:
    """`torch.tensor` rounds a large float to infinity, but is traced as a call that refuses it. So go through fp64."""
    for node in module.graph.find_nodes(op="call_function", target=tensor_from_numbers):
        if (dtype := node.meta["example_value"].dtype).is_floating_point and len(node.args) == 1:
            options = {**node.kwargs, "dtype": torch.float64}
            with module.graph.inserting_before(node):
                wide = module.graph.call_function(tensor_from_numbers, node.args, options)
            node.target, node.args, node.kwargs = torch.Tensor.to, (wide, dtype), {}
            module.recompile()
