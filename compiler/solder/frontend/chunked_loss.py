"""Computes a vocabulary projection and its loss in chunks of rows, so that only one chunk's logits exist at a time.

In training, a chunk's gradients are computed with it, in the forward pass, as if the loss's own gradient were 1. They
stay in fp32 until the backward pass has scaled them, and so are rounded once, as in eager. No matmul is repeated.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from solder.frontend.editing import Editor, example
from solder.frontend.recompute import elements
from solder.frontend.rows import REDUCTIONS, RESHAPES, RowWork, find_row_work
from solder.frontend.tangents import is_tangent

aten = torch.ops.aten

MIN_ROWS = 4096
MIN_CHUNK_BYTES = 256 << 20
# Each chunk reads and writes the weight's gradient. With this many rows for each of the weight's columns, that moves
# no more bytes than are saved by not reading the logits again in the backward pass.
ROWS_PER_FEATURE = 4
_MIN_WORDS_PER_FEATURE = 4  # The hidden states are copied, and their gradient is kept in fp32.
_MAX_CHUNKS = 8
_ROW_UNIT = 128


@torch.library.custom_op("solder::after", mutates_args=())
def _after(x: Tensor, earlier: Sequence[Tensor]) -> Tensor:
    """A copy that waits for other tensors. Neither the partitioner nor fusion can then put those off."""
    return x.clone(memory_format=torch.contiguous_format)


_after.register_fake(lambda x, earlier: x.new_empty(x.shape))
AFTER = torch.ops.solder.after.default


@torch.library.custom_op("solder::add_product", mutates_args=())
def _add_product(total: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Lowering adds to `total` where it lies. The library's `addmm` would copy it first."""
    return torch.addmm(total, left.to(total.dtype), right.to(total.dtype))


_add_product.register_fake(lambda total, left, right: total.new_empty(total.shape))
ADD_PRODUCT = torch.ops.solder.add_product.default


def chunk_losses(module: fx.GraphModule) -> None:
    graph = module.graph
    for logits in [node for node in graph.nodes if node.target in (aten.mm.default, aten.addmm.default)]:
        count = _most_chunks(logits)
        if count < 2 or not (work := find_row_work(logits)):
            continue
        rows, features = example(logits.args[-2]).shape
        if any(node.target is aten.mm.default and node.args[0] not in work.nodes for node in work.gradients):
            count = min(count, int(rows / features / ROWS_PER_FEATURE))
        if count > 1:
            _Chunks(work).replace(-(-rows // (count * _ROW_UNIT)) * _ROW_UNIT)
            graph.eliminate_dead_code()
            module.recompile()


def _most_chunks(logits: fx.Node) -> int:
    if not logits.users or "recompute" in logits.meta:  # It has been replaced, or the user has it checkpointed.
        return 1
    x = example(logits)
    rows, words, features = sizes = (*x.shape, example(logits.args[-1]).shape[0])
    if not all(isinstance(size, int) for size in sizes):
        return 1
    if not features or words < _MIN_WORDS_PER_FEATURE * features:
        return 1
    return int(min(rows // MIN_ROWS, rows * words * x.itemsize // MIN_CHUNK_BYTES, _MAX_CHUNKS))


class _Chunks:
    def __init__(self, work: RowWork) -> None:
        self.work, self.rows = work, len(example(work.logits))
        self.editor = Editor(work.logits, work.place)
        self.early: dict[fx.Node, fx.Node] = {}
        """The hoisted nodes' copies."""
        for node in work.hoisted:
            self.early[node] = self._one(node) if is_tangent(node) else self._copy(node, self._outer)
        self.parts: dict[fx.Node, list[fx.Node]] = {}
        """For each result that has the logits' rows, its chunks."""
        self.totals: dict[fx.Node, fx.Node] = {}
        """For each result that is summed over them, the sum so far."""

    def replace(self, step: int) -> None:
        call, work = self.editor.call, self.work
        for start in range(0, self.rows, step):
            self._chunk(start, min(start + step, self.rows))
        for node in work.losses:
            whole = call(AFTER, call(aten.cat.default, self.parts[node]), self._latest())
            shaped = self.editor.laid_out_like(call(aten.view.default, whole, list(example(node).shape)), example(node))
            node.replace_all_uses_with(shaped, lambda user: user not in work.nodes)
        for node in work.gradients:
            node.replace_all_uses_with(self._scaled(node))

    def _chunk(self, start: int, end: int) -> None:
        call = self.editor.call
        logits: Any = self.work.logits
        *bias, hidden, weight = logits.args
        hidden = call(aten.slice.Tensor, hidden, 0, start, end)
        if start:
            hidden = call(AFTER, hidden, self._latest())
        bias = [self._rows_of(one, example(logits).shape, start, end) for one in bias]
        values = {logits: call(logits.target, *bias, hidden, weight, **logits.kwargs)}
        for node in self.work.nodes:
            if node is not logits:
                values[node] = self._by_rows(node, values, start, end)
        for node in self.work.losses:
            self.parts.setdefault(node, []).append(values[node])
        for node in self.work.gradients:
            self._gradient(node, values, start, end)

    def _by_rows(self, node: Any, values: dict[fx.Node, fx.Node], start: int, end: int) -> fx.Node:
        call, op = self.editor.call, node.target
        shape = example(node.args[0] if op in (*RESHAPES, *REDUCTIONS) else node).shape

        def operand(item: fx.Node) -> fx.Node:
            return values[item] if item in values else self._rows_of(item, shape, start, end)

        first = operand(node.all_input_nodes[0])
        if op in RESHAPES:
            return first
        if op in REDUCTIONS:
            return call(op, first, [1], True, **node.kwargs)
        if op is aten.gather.default:
            return self._picked(node.args[0], operand(node.args[2]), values, start, end)
        if op is aten.expand.default:
            return call(op, first, [end - start, shape[-1]])
        return self._copy(node, operand)

    def _picked(self, root: fx.Node, column: fx.Node, values: dict[fx.Node, fx.Node], start: int, end: int) -> fx.Node:
        """One element of each row, from a logit that is gathered first, so that the gradient can overwrite them."""
        call, logits = self.editor.call, self.work.logits
        picked: dict[fx.Node, fx.Node] = {}

        def operand(item: fx.Node, user: fx.Node) -> fx.Node:
            if item in picked:
                return picked[item]
            whole = values[item] if item in values else self._rows_of(item, example(user).shape, start, end)
            x = example(whole)
            if not isinstance(x, Tensor) or x.shape[-1:] in ((), (1,)):
                return whole
            return call(aten.gather.default, call(aten.expand.default, whole, [end - start, x.shape[-1]]), 1, column)

        picked[logits] = call(AFTER, operand(logits, logits), [])
        for node in (node for node in values if node is not logits and elements(node) == elements(logits)):
            if node.target in RESHAPES:
                (source,) = node.all_input_nodes
                picked[node] = operand(source, source)
            elif node.target is not aten.expand.default:
                picked[node] = self._copy(node, partial(operand, user=node))
        return operand(root, root)

    def _rows_of(self, node: fx.Node, shape: Sequence[int], start: int, end: int) -> fx.Node:
        """The chunk of an operand from outside, which is broadcast to `shape`."""
        call, node = self.editor.call, self._outer(node)
        x = example(node)
        if not isinstance(x, Tensor) or x.dim() < 2:
            return node
        if x.numel() == x.shape[-1]:
            return self.editor.reshape(node, [x.shape[-1]])
        spread = call(aten.expand.default, node, [*shape[:-1], x.shape[-1]])
        if not example(spread).is_contiguous():
            spread = call(aten.clone.default, spread, memory_format=torch.contiguous_format)
        return call(aten.slice.Tensor, self.editor.reshape(spread, [self.rows, x.shape[-1]]), 0, start, end)

    def _gradient(self, node: fx.Node, values: dict[fx.Node, fx.Node], start: int, end: int) -> None:
        call, total = self.editor.call, self.totals.get(node)
        left, right = node.all_input_nodes[0], node.all_input_nodes[-1]
        if node.target is aten.sum.dim_IntList:
            part = call(aten.sum.dim_IntList, values[left], [0], dtype=_wide(node))
            self.totals[node] = call(aten.add.Tensor, total, part) if total else part
        elif left in values:
            self.parts.setdefault(node, []).append(self._product(values[left], self._outer(right)))
        else:
            if right in values:
                operands = call(aten.slice.Tensor, self._outer(left), 1, start, end), values[right]
            else:
                transposed = call(aten.t.default, values[left.all_input_nodes[0]])
                operands = transposed, call(aten.slice.Tensor, self._outer(right), 0, start, end)
            self.totals[node] = call(ADD_PRODUCT, total, *operands) if total else self._product(*operands)

    def _product(self, left: fx.Node, right: fx.Node) -> fx.Node:
        """In at least fp32."""
        call, x, wide = self.editor.call, example(left), _wide(left)
        if x.dtype == wide:
            return call(aten.mm.default, left, right)
        if x.is_cpu:  # It has no matmul whose result is wider than its operands.
            return call(aten.mm.default, *(call(aten._to_copy.default, one, dtype=wide) for one in (left, right)))
        result = x.new_empty((len(x), example(right).shape[1]), dtype=wide)
        return call(aten.mm.dtype, left, right, wide, result=result)

    def _latest(self) -> list[fx.Node]:
        """What the last chunk gave."""
        return [*(parts[-1] for parts in self.parts.values()), *self.totals.values()]

    def _scaled(self, node: fx.Node) -> fx.Node:
        """The gradient in the backward pass. An ignored row's stays 0 even if the loss's gradient is not finite."""
        (tangent,) = filter(is_tangent, self.work.hoisted)
        call, like = Editor(node, node).call, example(node)
        unit = self.totals.get(node) or call(aten.cat.default, self.parts[node])
        scaled = call(aten.where.self, call(aten.eq.Scalar, unit, 0), unit, call(aten.mul.Tensor, unit, tangent))
        return call(aten.view.default, call(aten._to_copy.default, scaled, dtype=like.dtype), list(like.shape))

    def _outer(self, node: fx.Node) -> fx.Node:
        return self.early.get(node, node)

    def _one(self, tangent: fx.Node) -> fx.Node:
        like = example(tangent)
        one = like.new_ones(())
        return self.editor.call(aten.full.default, [], 1, dtype=like.dtype, device=like.device, result=one)

    def _copy(self, node: Any, operand: Any) -> fx.Node:
        args, kwargs = fx.map_arg((node.args, node.kwargs), operand)
        result = None if node.all_input_nodes else example(node)  # Without a fake operand it would really run.
        return self.editor.call(node.target, *args, result=result, **kwargs)


def _wide(node: fx.Node) -> torch.dtype:
    return torch.promote_types(example(node).dtype, torch.float32)
