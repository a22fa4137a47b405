"""A tiled kernel with its buffers left open. Kernels of one form can run the same code."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from solder.ir.effects import Effect, Store
from solder.ir.index import ONE, ZERO, Index, Symbol, Var
from solder.ir.memory import Buffer, View
from solder.ir.node import Lookup, Node, find, rewrite
from solder.ir.program import Kernel
from solder.ir.tiling import Tiling
from solder.ir.values import Load

_LENGTH = Symbol("length", 0, math.inf, 0)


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

    def rule(node: Node, new: Lookup) -> Node | None:
        if not isinstance(node, Load | Store):
            return opened.get(node) if isinstance(node, Var) else None
        view = View(slots[node.view.buffer], (_LENGTH.index,), (ONE,), ZERO)
        index = (node.view.address([new(i) for i in node.index]),)
        if isinstance(node, Load):  # `rebuild` would simplify it again.
            return Load(node.dtype, view, index, new(node.mask))
        return node.rebuild(new).replace(view=view, index=index)

    axes = tuple(opened.get(axis, axis) for axis in kernel.axes)
    form = Form(axes, kernel.reduced, rewrite(kernel.effects, rule), kernel.tiling)
    symbols = find(Symbol, [*form.effects, *(axis.size for axis in axes + kernel.reduced)])
    sizes = {symbol: kernel.axes[0].size if symbol is _LENGTH else symbol.index for symbol in symbols}
    return Instance(kernel, form, {slot: buffer for buffer, slot in slots.items()}, sizes)
