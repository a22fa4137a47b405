"""A tiled kernel with its buffers left open. Kernels of one form can run the same code."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from solder.ir.effects import Effect, Scatter, Store
from solder.ir.index import ONE, ZERO, Index, Symbol, Var, as_index
from solder.ir.memory import Buffer, View
from solder.ir.node import Lookup, Node, find, rewrite
from solder.ir.program import Kernel
from solder.ir.tiling import Tiling
from solder.ir.values import Load

_LENGTH = Symbol("length", 0, math.inf, 0)
_ALIGNED_OFFSET = 16


@dataclass(frozen=True)
class Form:
    axes: tuple[Var, ...]
    reduced: tuple[Var, ...]
    effects: tuple[Effect, ...]
    tiling: Tiling | None


class Instance(NamedTuple):
    """A kernel as its form, and what each of the form's buffers and sizes stands for."""

    kernel: Kernel
    form: Form
    buffers: dict[Buffer, Buffer]
    sizes: dict[Symbol, Index]


def is_elementwise(kernel: Kernel) -> bool:
    """Whether it is one loop, in which each access is contiguous or a scalar. Its length is then left open too."""
    if len(kernel.axes) != 1 or kernel.reduced:
        return False
    steps = ZERO, kernel.axes[0].index
    return all(access.address - access.address.uniform_part in steps for access in kernel.accesses)


def as_instance(kernel: Kernel) -> Instance:
    buffers = dict.fromkeys(access.view.buffer for access in kernel.accesses)
    slots = {one: Buffer(f"slot{n}", one.dtype, one.device, (), (), None) for n, one in enumerate(buffers)}
    opened = {axis: axis.replace(size=_LENGTH.index) for axis in kernel.axes if is_elementwise(kernel)}

    values: dict[Symbol, Index] = {}

    def with_open_offset(address: Index) -> Index:
        """The slices of a `cat` differ only in where they start. What vector stores need to know of that is kept."""
        if not (offset := address.uniform_part.static) or offset < 0:
            return address
        unit = math.gcd(offset, _ALIGNED_OFFSET) if address.free else 1
        symbol = Symbol(f"offset{len(values)}", 0, math.inf, 0)
        values[symbol] = as_index(offset // unit)
        return address - offset + symbol.index * unit

    def rule(node: Node, new: Lookup) -> Node | None:
        if not isinstance(node, Load | Store):
            return opened.get(node) if isinstance(node, Var) else None
        view = View(slots[node.view.buffer], (_LENGTH.index,), (ONE,), ZERO)
        index = (node.view.address([new(i) for i in node.index]),)
        if isinstance(node, Load):  # `rebuild` would simplify it again.
            return Load(node.dtype, view, index, new(node.mask))
        if not isinstance(node, Scatter) and node.view.buffer not in kernel.reads:
            index = (with_open_offset(index[0]),)
        return node.rebuild(new).replace(view=view, index=index)

    axes = tuple(opened.get(axis, axis) for axis in kernel.axes)
    form = Form(axes, kernel.reduced, rewrite(kernel.effects, rule), kernel.tiling)
    symbols = find(Symbol, [*form.effects, *(axis.size for axis in axes + kernel.reduced)])
    if opened:
        values[_LENGTH] = kernel.axes[0].size
    sizes = {symbol: values.get(symbol, symbol.index) for symbol in symbols}
    return Instance(kernel, form, {slot: buffer for buffer, slot in slots.items()}, sizes)
