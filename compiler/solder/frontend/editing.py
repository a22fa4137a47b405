"""Adds nodes to a traced graph, each with the example that tracing would have given it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from solder.frontend.sizes import Sizes
from solder.frontend.torch_private import OpOverload

aten = torch.ops.aten
_VIEWS_WITHOUT_ALIAS_MARK = (aten._unsafe_view.default, aten.unsafe_split.Tensor, aten.unsafe_split_with_sizes.default)


def example(argument: Any) -> Any:
    """What tracing saw in place of each node."""
    return fx.map_arg(argument, lambda node: node.meta.get("val"))


def is_view(node: fx.Node) -> bool:
    op = node.target
    return isinstance(op, OpOverload) and op.namespace == "aten" and (op.is_view or op in _VIEWS_WITHOUT_ALIAS_MARK)


def is_pointwise(node: fx.Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def memory_order(x: Tensor) -> list[int]:
    """The dimensions, outermost first. Hints decide it, as comparing symbols would guard on them."""
    return sorted(range(x.dim()), key=lambda dim: -Sizes.hint(x.stride()[dim]))


def in_order(x: Tensor, order: Sequence[int]) -> Tensor:
    """An example like `x` without gaps, whose dimensions lie in memory in that order."""
    strides, step = [1] * x.dim(), 1
    for dim in reversed(order):
        strides[dim], step = step, step * x.shape[dim]
    return x.new_empty_strided(x.shape, strides)


def arranged(x: Tensor, order: list[int]) -> Tensor:
    """As `in_order`, with the values of `x`, while tracing."""
    return x.permute(order).contiguous().permute([order.index(dim) for dim in range(len(order))])


def same_layout(a: Tensor, b: Tensor) -> bool:
    """For tensors of one shape. Strides are compared as text, because comparing symbols would guard on them."""
    return all(str(size) == "1" or str(s) == str(t) for size, s, t in zip(a.shape, a.stride(), b.stride(), strict=True))


def has_known_sizes(x: object) -> bool:
    """Whether this is a strided tensor with elements, whose sizes do not depend on data."""
    if not isinstance(x, Tensor) or x.layout != torch.strided or x.is_nested:
        return False
    return all(size.node.hint if isinstance(size, torch.SymInt) else size for size in x.shape)


class Editor:
    """Puts nodes before `place`. They take their source line, and their side of the partition, from `origin`."""

    def __init__(self, origin: fx.Node, place: fx.Node) -> None:
        self.meta = {key: item for key, item in origin.meta.items() if key not in ("val", "tensor_meta")}
        self.place = place

    def call(self, op: Callable[..., Any], *args: Any, result: Any = None, **kwargs: Any) -> fx.Node:
        """`result` is the node's example. By default the operation computes it."""
        with self.place.graph.inserting_before(self.place):
            node = self.place.graph.call_function(op, args, kwargs)
        node.meta = self.meta | {"val": op(*example(args), **example(kwargs)) if result is None else result}
        return node

    def sizes(self, x: fx.Node) -> list[fx.Node | int]:
        sizes = enumerate(example(x).shape)
        return [size if isinstance(size, int) else self.call(aten.sym_size.int, x, dim) for dim, size in sizes]

    def permute(self, x: fx.Node, order: Sequence[int]) -> fx.Node:
        return self.call(aten.permute.default, x, list(order))

    def reshape(self, x: fx.Node, shape: Sequence[fx.Node | int]) -> fx.Node:
        """A view. It is not spelled `view`, because `explain` runs the graph in ATen, which has its own layouts."""
        return self.call(aten.reshape.default, x, list(shape))

    def laid_out_like(self, x: fx.Node, wanted: Tensor) -> fx.Node:
        """`x` with exactly the strides of an example without gaps, by a copy if need be."""
        if same_layout(example(x), wanted):
            return self.call(aten.alias.default, x, result=example(x).as_strided(wanted.shape, wanted.stride()))
        order = memory_order(wanted)
        copy = self.call(aten.clone.default, self.permute(x, order), memory_format=torch.contiguous_format)
        inverse = [order.index(dim) for dim in range(len(order))]
        return self.call(
            aten.permute.default, copy, inverse, result=example(copy).as_strided(wanted.shape, wanted.stride())
        )

    def in_order(self, x: fx.Node, order: Sequence[int]) -> fx.Node:
        return self.laid_out_like(x, in_order(example(x), order))
