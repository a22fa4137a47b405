"""The program under construction, and how objects that arrive at run time get into it."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, fx

from solder.frontend.editing import is_view
from solder.frontend.mutation import mutation_of
from solder.frontend.randomness import SEED
from solder.frontend.sizes import Sizes, is_size, specialize_if_0_or_1
from solder.ir.dtypes import FLOATS, HALVES
from solder.ir.index import ONE, Index, Shape, Symbol, as_index
from solder.ir.mask import ge_zero
from solder.ir.memory import Buffer, View, dense_buffer
from solder.ir.program import Call, Handle, Step, Variable, define
from solder.ir.values import load
from solder.lower.rule import Unsupported, aten
from solder.runtime import tensors


def is_plain(value: Any) -> bool:
    """Whether this is an ordinary strided tensor, which its shape, strides and memory describe in full."""
    if not isinstance(value, Tensor) or value.layout != torch.strided:
        return False
    return not (value.is_conj() or value.is_neg() or value.is_quantized or value.is_nested)


def _under_as_strided(graph: fx.Graph) -> set[fx.Node]:
    """The nodes to which, or to a view of which, `as_strided` is applied. It can reach any part of their storage."""
    found: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        passes_on = node in found and (is_view(node) or node.target is operator.getitem)
        if passes_on or node.target is aten.as_strided.default:
            found.update(node.all_input_nodes[:1])
        elif node in found and mutation_of(node):
            found.update(node.all_input_nodes)
    return found


class Builder:
    """An `example` is what tracing saw: a fake tensor, a symbolic size, or anything else."""

    def __init__(self, graph: fx.Graph, device: torch.device) -> None:
        self.sizes, self.device = Sizes(graph), device
        self.under_as_strided = _under_as_strided(graph)
        self.inputs: list[Variable] = []
        self.constants: dict[Variable, Any] = {}
        self.steps: list[Step] = []
        self.numbers: dict[Handle, torch.dtype] = {}
        """The handles of Python floats and bools, and a dtype that holds each."""
        self._dropouts = len(graph.find_nodes(op="call_function", target=SEED))
        self._seeds: Iterator[View] | None = None
        self._serials = itertools.count()

    def name(self, prefix: str = "t") -> str:
        return f"{prefix}{next(self._serials)}"

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], result: Variable) -> Variable:
        self.steps.append(Call(function, args, result=result))
        return result

    def seed(self, device: torch.device) -> View:
        """One draw from torch's generator serves the graph. A seed is a buffer, so that equal layers share kernels."""
        if self._seeds is None:
            table = dense_buffer(self.name(), torch.int64, device, (as_index(self._dropouts), as_index(2)), (0, 1))
            self.call(tensors.seeds, (self._dropouts, device), table)
            self._seeds = (View(table, (), (), as_index(2 * row)) for row in range(self._dropouts))
        row = next(self._seeds)
        seed = Buffer(self.name(), row.dtype, device, (), (), row.buffer)
        self.call(tensors.view, (row.buffer.whole, (), (), row.offset), seed)
        return seed.whole

    # Layouts

    def index(self, size: int | torch.SymInt) -> Index:
        index = self.sizes.translate(size)
        if index is None:
            raise Unsupported
        return index

    def number(self, size: torch.SymInt) -> Index | int:
        index = self.index(size)
        return index if index.static is None else index.static

    def layout(self, example: Tensor) -> tuple[Shape, Shape]:
        shape = tuple(self.index(specialize_if_0_or_1(size)) for size in example.shape)
        return shape, tuple(map(self.index, example.stride()))

    def buffer(self, name: str, example: Tensor, base: Buffer | None = None) -> Buffer:
        return Buffer(name, example.dtype, example.device, *self.layout(example), base)

    # Objects from outside

    def input(self, node: fx.Node, example: Any, guarded: bool) -> Any:
        name = f"arg{len(self.inputs)}"
        if is_size(example) and self.sizes.translate(example) is None:
            self.inputs.append(symbol := self.sizes.bind(example))
            return symbol.index
        if not (guarded and is_plain(example)):
            self.inputs.append(handle := Handle(name))
            if node.meta.get("is_optional"):
                return self._optional(handle, example, node)
            conform: Callable[..., Any] = tensors.take if node.meta.get("is_donated") else tensors.restore
            return example if type(example) is int else self._adopt(handle, example, node, None, conform)
        unread = self._bind_layout(example)
        self.inputs.append(buffer := self.buffer(name, example))
        for function, dim, symbol in unread:
            self.call(function, (buffer.whole, dim), symbol)
        return self._expose_storage(buffer.whole, example, node)

    def _optional(self, handle: Handle, example: Tensor, node: fx.Node) -> Any:
        """A gradient for which None stands for zeros."""
        result, given = self.buffer(self.name(), example), self.buffer(self.name(), example)
        layout = result.shape, result.strides, result.dtype, result.device
        if not node.meta["is_masked"] or example.dtype not in (*HALVES, *FLOATS) or result.device != self.device:
            self.call(tensors.or_zeros, (handle, *layout), result)
            return self._expose_storage(result.whole, example, node)
        self.call(tensors.is_given, (handle,), is_given := Symbol(self.name("n"), 0, 1, 0))
        self.call(tensors.or_nothing, (handle, *layout), given)
        value = load(given.whole, given.whole.index, ge_zero(is_given.index - 1))
        self.steps.append(define(result.whole, value, "gradient"))
        return result.whole

    def constant(self, value: Any, node: fx.Node | None = None) -> View | Handle:
        variable = self.buffer(self.name("const"), value) if is_plain(value) else Handle(self.name("const"))
        self.constants[variable] = value
        return self._expose_storage(variable.whole, value, node) if isinstance(variable, Buffer) else variable

    def result(self, result: Handle, example: Any, node: fx.Node, base: Buffer | None) -> Any:
        """What a call returns, which may alias `base`. Of several results, those that nothing uses are None."""
        if not isinstance(example, list | tuple):
            return self._adopt(result, example, node, base, tensors.conform)
        used = {user.args[1] if user.target is operator.getitem else None for user in node.users}
        parts: list[Any] = [None] * len(example)
        for position, part in enumerate(example):
            if position in used or None in used:
                self.call(tensors.item, (result, position), item := Handle(self.name()))
                parts[position] = self.result(item, part, node, base)
        return parts

    def _adopt(
        self, handle: Handle, example: Any, node: fx.Node, base: Buffer | None, conform: Callable[..., Any]
    ) -> Any:
        """Turn a run-time object into a size or a view, if kernels can use it. Otherwise it stays a handle."""
        if is_size(example):
            if self.sizes.translate(example) is None:
                self.call(int, (handle,), self.sizes.bind(example))
            return self.number(example)
        if isinstance(example, torch.SymFloat | torch.SymBool):
            self.numbers[handle] = torch.float64 if isinstance(example, torch.SymFloat) else torch.bool
        if not is_plain(example):
            return handle
        for function, dim, symbol in self._bind_layout(example):
            self.call(function, (handle, dim), symbol)
        buffer = self.buffer(self.name(), example, base)
        self.call(conform, (handle, buffer.shape, buffer.strides, buffer.dtype), buffer)
        return self._expose_storage(buffer.whole, example, node)

    def _bind_layout(self, example: Tensor) -> list[tuple[Callable[..., int], int, Symbol]]:
        """Bind the sizes and strides that are new, and say how to read each from the tensor."""

        def bind(reader: Callable[..., int], sizes: Iterable[Any]) -> list[tuple[Callable[..., int], int, Symbol]]:
            return [(reader, dim, self.sizes.bind(n)) for dim, n in enumerate(sizes) if self.sizes.translate(n) is None]

        return bind(tensors.size, example.shape) + bind(tensors.stride, example.stride())

    def _expose_storage(self, view: View, example: Tensor, node: fx.Node | None) -> View:
        """Make the whole storage the buffer, where needed. torch does not recompile when a storage offset changes."""
        if node not in self.under_as_strided:
            return view
        elements = self.sizes.hint(example.untyped_storage().nbytes()) // view.dtype.itemsize
        length = Symbol(self.name("n"), 0, math.inf, elements)
        offset = Symbol(self.name("n"), 0, math.inf, self.sizes.hint(example.storage_offset()))
        storage = Buffer(self.name(), view.dtype, view.buffer.device, (length.index,), (ONE,), view.buffer.root)
        self.call(tensors.storage_length, (view,), length)
        self.call(tensors.storage_offset, (view,), offset)
        self.call(tensors.whole_storage, (view,), storage)
        return View(storage, view.shape, view.strides, offset.index)
