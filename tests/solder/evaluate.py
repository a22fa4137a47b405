"""A reference evaluator in plain torch. It can run a program after any pass, which shows the pass at fault."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from solder.ir.effects import PartialSum, Scatter, Store
from solder.ir.index import FloorDiv, Index, Mod, Symbol, Var
from solder.ir.mask import Mask
from solder.ir.memory import Buffer, View
from solder.ir.node import Node, map_leaves, walk
from solder.ir.ops import OPS, REDUCERS
from solder.ir.program import Call, Combo, Handle, Kernel, Matmul, Program, Release, Variable
from solder.ir.values import Apply, Cast, Const, Dot, IndexValue, Indirect, Load, MaskValue, Reduce, Scan, Sparse

_SCATTER_REDUCTIONS = {"add": "sum", "maximum": "amax", "minimum": "amin"}


def evaluate(program: Program, args: Sequence[Any]) -> list[Any]:
    """Run on CPU tensors. An access outside a buffer raises AssertionError."""
    machine = Machine(dict(zip(program.inputs, args, strict=True)))
    for step in program.steps:
        if isinstance(step, Release):
            for variable in step.reads:
                del machine.variables[variable]
            continue
        for written in step.writes:
            if isinstance(written, Buffer) and written not in program.external and written not in machine.variables:
                machine.allocate(written)
        if isinstance(step, Call):
            machine.call(step)
        elif isinstance(step, Combo):
            for part in reversed(step.parts):  # Any order must do.
                machine.run(part)
        elif isinstance(step, Kernel | Matmul):
            machine.run(step if isinstance(step, Kernel) else step.kernel)
    return list(machine.argument(program.outputs))


class Machine:
    def __init__(self, variables: dict[Variable, Any]) -> None:
        self.variables = variables

    def allocate(self, buffer: Buffer) -> None:
        tensor = torch.empty_strided(self.argument(buffer.shape), self.argument(buffer.strides), dtype=buffer.dtype)
        self.variables[buffer] = tensor
        self.argument(buffer.flat).fill_(math.nan if buffer.dtype.is_floating_point else 113)  # Exposes a missed store.

    def argument(self, argument: Any) -> Any:
        def resolve(leaf: Any) -> Any:
            if isinstance(leaf, View):
                tensor = self.variables[leaf.buffer]
                if leaf is leaf.buffer.whole:
                    return tensor
                shape, strides, offset = self.argument((leaf.shape, leaf.strides, leaf.offset))
                return tensor.as_strided(shape, strides, tensor.storage_offset() + offset)
            if isinstance(leaf, Index):
                return self._integer(leaf)
            return self.variables[leaf] if isinstance(leaf, Handle) else leaf

        return map_leaves(resolve, argument)

    def _integer(self, node: Node) -> int:
        """As the host computes it: with Python's integers, which never wrap."""
        match node:
            case Symbol():
                return int(self.variables[node])
            case FloorDiv():
                return self._integer(node.dividend) // self._integer(node.divisor)
            case Mod():
                return self._integer(node.dividend) % self._integer(node.size)
        assert isinstance(node, Index)
        return sum(factor * math.prod(map(self._integer, monomial)) for monomial, factor in node.terms)

    def call(self, call: Call) -> None:
        kwargs = {key: self.argument(item) for key, item in call.kwargs.items()}
        result = self.argument(call.function)(*self.argument(call.args), **kwargs)
        if call.result:
            self.variables[call.result] = result

    def variant(self, kernel: Kernel) -> Kernel:
        """The variant of the kernel that the current sizes select."""
        while kernel.dispatch:
            condition, otherwise = kernel.dispatch
            if self.compute([condition], ())[condition]:
                break
            kernel = otherwise
        return kernel

    def run(self, kernel: Kernel) -> None:
        kernel = self.variant(kernel)
        axes = kernel.every_axis
        needed = [child for effect in kernel.effects for child in effect.children]
        known = self.compute([*needed, *(store.address for store in kernel.stores)], axes)
        for check in kernel.checks:
            if not known[check.condition].all():
                raise check.error(check.message)
        for store in kernel.stores:
            self._store(store, known, axes)

    def _store(self, store: Store, known: dict[Node, Tensor], axes: Sequence[Var]) -> None:
        if isinstance(store, PartialSum):  # The first part takes every point.
            total = self._reduce("add", known[store.value], axes, [axis for axis in axes if not axis.is_reduced])
            self.argument(store.view.buffer.flat).zero_()
            known = {**known, store.value: total}
        live = known[store.when] if isinstance(store, Scatter) else torch.tensor(True)
        if isinstance(store, Scatter) and store.may_collide:  # It also writes along axes that its operands ignore.
            live = live.expand(self.argument([axis.size for axis in axes]))
        address, value, live = torch.broadcast_tensors(known[store.address], known[store.value], live)
        memory = self._memory(store.view.buffer, address[live])
        if isinstance(store, Scatter) and store.op in _SCATTER_REDUCTIONS:
            memory.scatter_reduce_(0, address[live], value[live], _SCATTER_REDUCTIONS[store.op])
        else:
            memory[address[live]] = value[live]

    def compute(self, roots: Sequence[Node], axes: Sequence[Var]) -> dict[Node, Tensor]:
        """Every node at every point: a tensor with one dimension for each axis, or none."""
        known: dict[Node, Tensor] = {}
        for node in walk(roots):
            known[node] = self._node(node, known, axes)
        return known

    def _memory(self, buffer: Buffer, addresses: Tensor) -> Tensor:
        memory: Tensor = self.argument(buffer.flat).detach()
        if ((addresses < 0) | (addresses >= len(memory))).any():
            raise AssertionError(f"an access lies outside {buffer.name}")
        return memory

    def _node(self, node: Node, known: dict[Node, Tensor], axes: Sequence[Var]) -> Tensor:
        reduced = [axis for axis in axes if axis.is_reduced]
        match node:
            case Symbol():
                return torch.tensor(self.variables[node])
            case Var():
                return torch.arange(self.argument(node.size)).view([-1 if axis is node else 1 for axis in axes])
            case FloorDiv():
                return known[node.dividend] // known[node.divisor]
            case Mod():
                return known[node.dividend] % known[node.size]
            case Indirect():
                return known[node.value].long().clamp(0, int(known[node.size]) - 1)
            case Index():
                terms = (factor * math.prod(known[atom] for atom in monomial) for monomial, factor in node.terms)
                return torch.as_tensor(sum(terms))
            case Mask():
                return torch.as_tensor(sum(known[condition] < 0 for condition in node.conditions)) == 0
            case Const():
                return torch.tensor(node.number, dtype=node.dtype)
            case IndexValue() | MaskValue() | Cast() | Sparse():
                return known[node.children[0]].to(node.dtype)
            case Apply():
                return OPS[node.op].reference(*(known[operand] for operand in node.operands))
            case Load():
                strides, offset = self.argument((node.view.strides, node.view.offset))
                address = torch.as_tensor(offset + sum(known[i] * s for i, s in zip(node.index, strides, strict=True)))
                address, live = torch.broadcast_tensors(address, known[node.mask])
                loaded = torch.zeros(address.shape, dtype=node.dtype)
                if live.any():  # A gradient that is None has no memory.
                    loaded[live] = self._memory(node.view.buffer, address[live])[address[live]]
                return loaded
            case Dot():
                terms = (known[left].to(node.dtype) * known[right].to(node.dtype) for left, right in node.products)
                pairs = zip(terms, node.over, strict=True)
                return torch.as_tensor(sum(self._reduce("add", term, axes, [k_axis]) for term, k_axis in pairs))
            case Scan():
                return REDUCERS[node.op].cumulative(self._expand(known[node.body], axes, reduced), -1).to(node.dtype)
        assert isinstance(node, Reduce)
        return self._reduce(node.op, known[node.body], axes, reduced)

    def _expand(self, body: Tensor, axes: Sequence[Var], over: Sequence[Var]) -> Tensor:
        body = body if body.dim() else body.view([1] * len(axes))
        return body.expand(self.argument([axis.size if axis in over else -1 for axis in axes]))

    def _reduce(self, op: str, body: Tensor, axes: Sequence[Var], over: Sequence[Var]) -> Tensor:
        result = self._expand(body, axes, over)
        for dim, axis in enumerate(axes):
            if axis in over:
                result = REDUCERS[op].reference(result, dim, keepdim=True)
        return result.to(body.dtype)
