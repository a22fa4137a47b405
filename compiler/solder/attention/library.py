"""The steps that have the library compute plain attention: scaled scores and nothing else."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from solder.attention.arithmetic import Factors, factors
from solder.attention.find import Attention
from solder.ir.dtypes import HALVES
from solder.ir.effects import Store
from solder.ir.index import ONE, ZERO, Var
from solder.ir.memory import View, dense_buffer
from solder.ir.node import find
from solder.ir.program import Call, Handle, Kernel, Step, define
from solder.ir.values import Apply, Cast, Dot, Load, Reduce, Value, apply, index_value, load, substitute, where
from solder.runtime import tensors
from solder.runtime.attention import FUSED, FUSED_BACKWARD
from solder.template.tma import strided_view

_MAX_LIBRARY_HEAD = 128
# Beside a gradient's largest element, others whose squares add up to less than this carry little of delta.
_LEAST_SPREAD = 2**-12


def library_steps(attention: Attention) -> list[Step] | None:
    scale, scores, divisors = factors(attention.score)
    axes = (*attention.batch, attention.queries, attention.keys)
    # cuDNN builds a kernel for each new size, which takes longer than the template could lose.
    if divisors or scale <= 0 or len(attention.batch) > 2 or not all(axis.size.static for axis in axes):
        return None
    match scores:
        case [Dot(products=((query, key),), over=(head,))] if query.dtype in HALVES:
            pass
        case _:
            return None
    if not head.size.static or head.size.static % 8 or head.size.static > _MAX_LIBRARY_HEAD:
        return None
    call = _LibraryCall(attention, head)
    return (call.forward if attention.has_softmax else call.backward)(query, key, scale)


def _weighted(store: Store) -> tuple[Factors, Factors, Value] | None:
    """For a store of `(weights @ operand) * rest`: the factors of the weights and of the whole, and the operand."""
    whole = factors(store.value.operand if isinstance(store.value, Cast) else store.value)
    match whole.above:
        case [Dot(products=((Cast(operand=weights), operand),))]:
            return factors(weights), whole, operand
    return None


class _LibraryCall:
    def __init__(self, attention: Attention, head: Var) -> None:
        self.attention, self.head = attention, head
        self.name = attention.stores[0].view.buffer.name
        self.steps: list[Step] = []

    def forward(self, query: Value, key: Value, scale: float) -> list[Step] | None:
        attention = self.attention
        peak, total = find(Reduce, attention.stores)
        # Training also saves statistics, and needs the digits of the output that the library rounds away.
        if len(attention.stores) > 1 or not (parts := _weighted(attention.stores[0])) or attention.shift is not peak:
            return None
        weights, whole, value = parts
        if weights != (1, [attention.exponential], []) or (whole.constant, whole.below) != (1, [total]):
            return None
        views = self._views([(query, attention.queries), (key, attention.keys), (value, attention.keys)])
        if not views:
            return None
        self._deliver(self._call(FUSED, (*views, scale)), 0, views[0], attention.stores, attention.queries)
        return self.steps

    def backward(self, query: Value, key: Value, scale: float) -> list[Step] | None:
        attention = self.attention
        queries, keys, weights = attention.queries, attention.keys, attention.exponential
        differences = [
            node for node in find(Apply, attention.stores) if isinstance(node.operands[0], Dot) and node.op == "sub"
        ]
        match [node for node in differences if node not in weights.children]:
            case [Apply(operands=(Dot(products=((gradient, value),)), Load() as delta)) as difference]:
                pass
            case _:
                return None
        # What each operand is multiplied by, to give the gradient of the query, of the key and of the value.
        of_scores = scale, Counter([weights, difference])
        expected = {key: of_scores, query: of_scores, gradient: (1, Counter([weights]))}
        stores: dict[Value, list[Store]] = {operand: [] for operand in expected}
        for store in attention.stores:
            if not (parts := _weighted(store)):
                return None
            inner, outer, operand = parts
            found = inner.constant * outer.constant, Counter(inner.above)
            if inner.below or outer.below or expected.get(operand) != found:
                return None
            stores[operand].append(store)
        views = self._views([(gradient, queries), (query, queries), (key, keys), (value, keys)])
        logsumexp = attention.shift
        rows = self._view(logsumexp, [queries]) if isinstance(logsumexp, Load) else None
        if not (views and rows and rows.dtype == torch.float32):
            return None
        results = self._call(FUSED_BACKWARD, (*views, self._output(delta, gradient, views[0]), rows, scale))
        for position, (operand, axis) in enumerate([(key, queries), (query, keys), (gradient, keys)]):
            self._deliver(results, position, views[1 + position], stores[operand], axis)
        return self.steps

    def _output(self, delta: Load, gradient: Value, like: View) -> View:
        """The library takes delta as the sum of the gradient times the output, which in 16 bits loses too much of it.

        It has no other use for the output, so it gets a stand-in: in proportion to the gradient, except where that is
        largest. The element there makes up for the rounding of the others.
        """
        head = Var(self.head.size, "r", True)
        g = substitute([gradient], {self.head: head.index})[0].widened()
        place = index_value(head.index, torch.int32)
        largest = Reduce(g.dtype, "maximum", apply("abs", g))
        is_pivot = place.eq(Reduce(place.dtype, "maximum", where(apply("abs", g).eq(largest), place, 0)))
        unit = 1 / apply("maximum", largest, torch.finfo(g.dtype).tiny)
        direction, wanted = g * unit, delta * unit
        others = where(is_pivot, 0, direction)
        share = wanted / apply("maximum", Reduce(g.dtype, "add", others * others), _LEAST_SPREAD)
        limit = torch.finfo(like.dtype).max
        spread = apply("minimum", apply("maximum", others * share, -limit), limit).to(like.dtype).widened()
        rest = wanted - Reduce(g.dtype, "add", spread * direction)
        value = where(is_pivot, where(g < 0, -rest, rest), spread).to(like.dtype)

        output = dense_buffer(f"{self.name}_output", like.dtype, like.buffer.device, like.shape, like.memory_order)
        rows = (*self.attention.batch, self.attention.queries)
        index = (ZERO, ZERO, *(axis.index for axis in (*rows, head)))[-4:]
        self.steps.append(Kernel(rows, (head,), (Store(output.whole, index, value),), ("attention_delta",)))
        return output.whole

    def _view(self, access: Any, last: Sequence[Var]) -> View | None:
        """With two dimensions before the `last` ones."""
        view = strided_view(access, [*self.attention.batch, *last]) if isinstance(access, Load | Store) else None
        for _ in range(2 - len(self.attention.batch)):
            view = view and View(
                view.buffer, (ONE, *view.shape), (view.shape[0] * view.strides[0], *view.strides), view.offset
            )
        return view if view and ZERO not in view.strides else None

    def _views(self, operands: Sequence[tuple[Value, Var]]) -> list[View] | None:
        views = []
        for operand, axis in operands:
            view = self._view(operand, [axis, self.head])
            if not view or view.strides[-1] is not ONE or not all(step.multiple_of(8) for step in view.strides[:-1]):
                return None
            views.append(view)
        return views if len({view.dtype for view in views}) == 1 else None

    def _call(self, function: Any, args: tuple[Any, ...]) -> Handle:
        results = Handle(f"{self.name}_results")
        self.steps.append(Call(function, args, result=results, fallback=str(function), may_alias=False))
        return results

    def _deliver(self, results: Handle, position: int, like: View, stores: Sequence[Store], axis: Var) -> None:
        """A result is laid out like its operand. It is copied only if the program wants another layout."""
        name, last = f"{self.name}_result{position}", [axis, self.head]
        for number, store in enumerate(stores):
            dense = dense_buffer(f"{name}_{number}", like.dtype, like.buffer.device, like.shape, like.memory_order)
            item = Handle(f"{dense.name}_item")
            self.steps.append(Call(tensors.item, (results, position), result=item))
            self.steps.append(Call(tensors.conform, (item, dense.shape, dense.strides, dense.dtype), result=dense))
            wanted, buffer = self._view(store, last), store.view.buffer
            assert wanted
            is_alike = wanted.address(wanted.index) is dense.whole.address(wanted.index) and buffer.dtype == dense.dtype
            if is_alike and not number:
                self.steps.append(Call(tensors.view, (dense.whole, buffer.shape, buffer.strides, 0), result=buffer))
            else:
                self.steps.append(define(wanted, load(dense.whole, wanted.index), "copy"))
