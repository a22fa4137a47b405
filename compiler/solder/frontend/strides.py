"""Gives a traced result the order of dimensions that eager gives it, which a caller's `view` relies on."""

from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from solder.frontend import torch_private as private
from solder.frontend.editing import arranged, has_known_sizes, memory_order
from solder.frontend.sizes import Sizes

aten = torch.ops.aten

# Tracing is wrong about these on some device or in some release, so the real operation is asked.
_MISTRACED = """
    copysign div floor_divide heaviside ldexp logaddexp logaddexp2 logical_and logical_or logical_xor special_xlog1py
    xlogy binary_cross_entropy log_sigmoid_forward nll_loss2d_forward normal index index_fill channel_shuffle
    pixel_shuffle pixel_unshuffle max_unpool2d max_unpool3d native_group_norm native_dropout_backward zero roll
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
"""
_BATCH_NORMS = """
    _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    _batch_norm_no_update _batch_norm_with_update_functional
"""
_CONTIGUOUS_OUT_OF_PLACE = """
    addbmm_ addmm_ baddbmm_ bernoulli_ cumprod_ cumsum_ index_add_ index_copy_ index_reduce_ masked_fill_
    masked_scatter_ renorm_ scatter_ scatter_add_ scatter_reduce_ tril_ triu_
"""
MISTRACED = {
    op
    for name in (_MISTRACED + _BATCH_NORMS).split()
    for op in private.functional_overloads(getattr(aten, name))
    if op not in (aten.div.Tensor, aten.div.Scalar)
}


def with_eager_layout(op: Any, rewrite: Callable[..., Any] | None, *args: Any, **kwargs: Any) -> Any:
    """Apply a decomposition, or with None the operation itself, and lay its results out as eager does."""
    if rewrite is None and not (_any_permuted((args, kwargs)) and gives_known_sizes(op, args)):
        return NotImplemented
    results = rewrite(*args, **kwargs) if rewrite else None
    if results is NotImplemented or not _any_permuted((args, kwargs, results)):
        return results
    with private.disable_proxy_modes_tracing():
        orders = traced = _orders(op(*args, **kwargs))
    if op in MISTRACED and gives_known_sizes(op, args):
        first, *others = _described(args)
        first = _miniature(first) if op is aten.index.Tensor else first  # A table or cache may be too large to copy.
        real = _real_orders(op, (first, *others), _described(list(kwargs.items())))
        orders = real + traced[len(real) :]
    if rewrite is None:
        if orders == traced:
            return NotImplemented
        args, kwargs = private.tree_map_only(Tensor, Tensor.contiguous, (args, kwargs))  # This ends the recursion.
        results = op(*args, **kwargs)
    if isinstance(results, list | tuple):
        items = list(map(_in_order, results, orders))
        return items if isinstance(results, list) else tuple(items)
    return _in_order(results, orders[0])


def resized_in_order(x: Tensor, indices: list[Tensor | None]) -> Any:
    """torch traces nearest-neighbour resizing as this, and leaves a permuted sequence or volume permuted."""
    channels_last = x.dim() == 5 and x.is_contiguous(memory_format=torch.channels_last_3d)
    if x.dim() not in (3, 5) or channels_last or not _any_permuted(x) or indices[0] is not None:
        return NotImplemented
    return aten._unsafe_index(x.contiguous(), indices)


def order_pooled_sequences(module: fx.GraphModule) -> None:
    """On a CPU and without gradients, `max_pool1d` has a kernel with a contiguous result, which tracing never takes."""
    for node in list(module.graph.nodes):
        example: Any = node.meta.get("example_value")
        is_pool = node.target in (torch.max_pool1d, torch.nn.functional.max_pool1d) and isinstance(example, Tensor)
        if is_pool and example.is_cpu and not example.requires_grad and _any_permuted(example):
            with module.graph.inserting_after(node):
                ordered = module.graph.call_method("contiguous")
            node.replace_all_uses_with(ordered)
            ordered.args = (node,)
            module.recompile()


def keep_layout_of_updates(module: fx.GraphModule) -> None:
    """torch traces an update out of place, with a layout of its own. Updating a clone and copying back restores it."""
    for node in list(module.graph.nodes):
        if _is_update(node) and _loses_layout(node):
            updated = node.args[0]
            with module.graph.inserting_before(node):
                clone = module.graph.call_method("clone", (updated,))
                result = module.graph.node_copy(node)
            result.update_arg(0, clone)
            node.op, node.target, node.args, node.kwargs = "call_method", "copy_", (updated, clone), {}
            module.recompile()


def _loses_layout(update: fx.Node) -> bool:
    """Some results are always contiguous. None has the gaps that `slice_scatter` and its like keep."""
    source: Any = update.args[0]
    x: Any = source.meta.get("example_value")
    if _name(update) in _CONTIGUOUS_OUT_OF_PLACE.split() and _any_permuted(x):
        return True
    while _is_update(source) or source.target == "copy_":
        source = source.all_input_nodes[0]
    is_scattered = any(_name(node).endswith("_scatter") for node in (source, *source.users, *update.users))
    return is_scattered and has_known_sizes(x) and not x.is_contiguous()


def _name(node: fx.Node) -> str:
    name = str(getattr(node.target, "__name__", node.target)) if node.op.startswith("call") else ""
    return name.partition(".")[0]


def _is_update(node: fx.Node) -> bool:
    """Whether the node computes new values for its first argument."""
    name = _name(node)
    if not (name and node.args and isinstance(node.args[0], fx.Node)) or name in ("copy_", "requires_grad_"):
        return False
    if getattr(node.target, "__module__", None) == "_operator":
        return name == "setitem" or (hasattr(Tensor, f"__{name}__") and name.startswith("i") and len(node.args) == 2)
    packet = getattr(aten, name, None) if name.endswith("_") and name[0] != "_" else None
    if packet is None:
        return node.kwargs.get("inplace") is True
    return not any(torch.Tag.inplace_view in getattr(packet, one).tags for one in packet.overloads())


def gradient_layouts(module: fx.GraphModule) -> Any:
    """A context for tracing: a result's gradient is expected in the result's layout, and copied if it is not.

    torch would copy it even into a layout that overlaps itself.
    """
    results: Any = (node.meta.get("example_value") for node in module.graph.output_node().all_input_nodes)
    overlaps = any(has_known_sizes(one) and one.requires_grad and _may_overlap(one) for one in results)
    return private.functorch_config.patch(guess_tangent_strides_as_outputs=not overlaps)


def _may_overlap(x: Tensor) -> bool:
    shape, strides = _described((x.shape, x.stride()))
    if any(strides[dim] == 0 for dim in _order(x)):
        return True
    return any(strides[outer] < strides[inner] * shape[inner] for outer, inner in pairwise(_order(x)))


def _order(x: Any) -> list[int]:
    """The dimensions longer than 1, outermost first. The strides of the others mean nothing."""
    if not isinstance(x, Tensor) or x.layout != torch.strided:
        return []
    return [dim for dim in memory_order(x) if Sizes.hint(x.shape[dim]) > 1]


def _orders(results: Any) -> list[list[int]]:
    return list(map(_order, results if isinstance(results, list | tuple) else [results]))


def _any_permuted(values: Any) -> bool:
    return any(order != sorted(order) for order in _orders(private.tree_leaves(values)))


def gives_known_sizes(op: Any, args: Any) -> bool:
    operands = [leaf for leaf in private.tree_leaves(args) if isinstance(leaf, Tensor)]
    selects = op is aten.index.Tensor and any(index.dtype in (torch.bool, torch.uint8) for index in operands[1:])
    return not selects and all(map(has_known_sizes, operands))


def _in_order(result: Any, order: list[int]) -> Any:
    if order == _order(result) or sorted(order) != sorted(_order(result)):
        return result
    return arranged(result, order + [dim for dim in range(result.dim()) if dim not in order])


class _Operand(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


def _described(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return tuple(map(_described, argument))
    if isinstance(argument, Tensor):
        shape, strides = _described((argument.shape, argument.stride()))
        return _Operand(shape, strides, argument.dtype, argument.device)
    if isinstance(argument, torch.SymFloat | torch.SymBool):
        return 1
    return Sizes.hint(argument) if isinstance(argument, torch.SymInt) else argument


def _miniature(x: _Operand) -> _Operand:
    """At most two long in each dimension, with its strides in the same order."""
    steps = sorted({0, *x.strides})
    strides = tuple(2 ** steps.index(stride) // 2 for stride in x.strides)
    return x._replace(shape=tuple(min(size, 2) for size in x.shape), strides=strides)


def _sample(argument: Any, byte: int) -> Any:
    if isinstance(argument, _Operand):
        memory = torch.empty_strided(argument.shape, argument.strides, dtype=argument.dtype, device=argument.device)
        memory.untyped_storage().fill_(byte)  # type: ignore[attr-defined]
        return memory
    return [_sample(item, byte) for item in argument] if isinstance(argument, tuple) else argument


@lru_cache(maxsize=256)
def _real_orders(op: Any, args: tuple[Any, ...], kwargs: tuple[Any, ...]) -> list[list[int]]:
    """From a run on made-up values. Empty if the operation refuses those."""
    with private.outside_tracing(), torch.no_grad():
        try:
            byte = int("div" in op.__name__)  # Zero is a valid index, but no divisor.
            positional, keywords = _sample(args, byte), dict(_sample(kwargs, byte))
            if op.overloadpacket.__name__ in _BATCH_NORMS.split():
                return _orders(_batch_norm(dict(zip(private.argument_names(op), positional, strict=False))))
            return _orders(op(*positional, **keywords))
        except (RuntimeError, IndexError, TypeError):
            return []


def _batch_norm(named: dict[str, Any]) -> Tensor:
    """What the user called. On a GPU it may choose cuDNN, which tracing replaces."""
    statistics = named.get("running_mean"), named.get("running_var")
    training, cudnn = named.get("training", False), torch.backends.cudnn.enabled
    return torch.batch_norm(named["input"], named["weight"], named["bias"], *statistics, training, 0.1, 1e-5, cudnn)
