"""Finds the masks in a score, and lists the blocks of scores that they leave, in kernels that run first."""

import math
import operator
from dataclasses import dataclass, field
from functools import reduce

import torch

from solder.attention.arithmetic import FAINT, may_be_a_mask
from solder.ir.effects import UNIQUE, Scatter, Store
from solder.ir.index import ONE, ZERO, Shape, Var, as_index, ceil_div, variable, volume
from solder.ir.mask import ge_zero
from solder.ir.memory import View, dense_buffer
from solder.ir.node import find, walk
from solder.ir.program import Kernel, axes_of
from solder.ir.values import (
    TRUE,
    Apply,
    Cast,
    Const,
    Dot,
    Indirect,
    Load,
    Reduce,
    Scan,
    Value,
    apply,
    const,
    index_value,
    load,
    mask_value,
    substitute,
    where,
)

# Beside any score above FAINT, the weight of one below this is exactly zero. fp16's least number is below it.
_MASKED = -30000.0
_MIN_SHARING = 4  # The heads and examples that must share a mask, for its lists to repay reading it twice.
_FALSE = const(False, torch.bool)
_PER_MASKED_SCORE = 1 << 16  # A block has fewer scores than this, so one sum can hold two counts.


@dataclass
class Masks:
    """What a score's conditions and added terms say about it."""

    points: int
    """The number of scores."""
    keys: Var
    heads_and_queries: set[Var]
    """A term that varies with both is a bias, and unlikely to mask much."""
    needs_empty_rows: bool
    """A row that is all -inf must be visited, for its NaNs."""
    neutral: dict[Value, Value] = field(default_factory=dict)
    """For each condition or term, its value in a full block."""
    is_finite: bool = False
    """A masked score may be finite. A row of such scores weighs all its values."""
    has_others: bool = False
    """There may be masks that are not listed here."""

    def of(self, score: Value) -> Value:
        """The score if the products were zero and there were nothing but masks in it."""
        zero = const(0, score.dtype)
        match score:
            case Apply(op="where", operands=(_, unrounded, Cast(operand=Cast(operand=same)))) if same is unrounded:
                return self.of(unrounded)
            case Apply(op="where", operands=(condition, kept, Const() as fill)) if fill.number <= FAINT:
                return where(self._taken(condition, TRUE, fill.number), self.of(kept), fill)
            case Apply(op="where", operands=(condition, Const() as fill, kept)) if fill.number <= FAINT:
                return where(self._taken(condition, _FALSE, fill.number), fill, self.of(kept))
            case Apply(op="add", operands=terms):
                a, b = (self._taken(term, zero, 0) if may_be_a_mask(term) else self.of(term) for term in terms)
                return a + b
            case Apply(op="mul", operands=(scaled, Const() as factor)) if factor.number > 0:
                return self.of(scaled) * factor
            case Apply(op="maximum", operands=(kept, Const() as floor)) if floor.number <= FAINT:
                self.is_finite = True
                return apply("maximum", self.of(kept), floor)
            case Apply(op="sub", operands=(kept, shift)) if self.keys not in shift.free:
                return self.of(kept)
        for node in walk([score], skip=find(Dot, [score])):
            is_huge = isinstance(node, Const) and node.dtype.is_floating_point and abs(node.number) >= -FAINT
            self.has_others |= is_huge or (isinstance(node, Load) and self.keys in node.free)
        return zero

    def _taken(self, source: Value, neutral: Value, fill: float) -> Value:
        """A condition or term, if it is worth listing, and otherwise what it is where it masks nothing."""
        is_bias = source.dtype != torch.bool and source.free >= self.heads_and_queries
        if is_bias or not source.free or find(Dot, [source]) or volume(source.free).hint * _MIN_SHARING > self.points:
            self.has_others = True
            return neutral
        self.neutral[source] = neutral
        self.is_finite |= math.isfinite(fill)
        return source

    @property
    def can_skip(self) -> bool:
        shared = volume({axis for one in self.neutral for axis in one.free}).hint * _MIN_SHARING <= self.points
        return bool(self.neutral) and shared and not (self.is_finite and self.has_others)


@dataclass
class BlockLister:
    """Builds the kernels that fill the lists of `Sparse`."""

    name: str
    device: torch.device
    origins: tuple[str, ...]
    kernels: list[Kernel] = field(default_factory=list)

    def lists(self, masks: Masks, masked: Value, rows: Var, columns: Var, block: tuple[int, int]) -> tuple[Value, ...]:
        """`masked` is what `masks` makes of the score."""
        weightless = masked <= _MASKED
        if masks.is_finite or masks.needs_empty_rows:
            is_clear = (masked > FAINT).to(torch.int32)
            weightless &= self._stored(Reduce(torch.int32, "maximum", is_clear), (masks.keys,)) > 0
        changed = (
            one ^ neutral if one.dtype == torch.bool else one.ne(neutral) for one, neutral in masks.neutral.items()
        )
        code = (~weightless).to(torch.int32) + reduce(operator.or_, changed).to(torch.int32) * _PER_MASKED_SCORE

        row, down = _in_blocks(rows, block[0])
        column, across = _in_blocks(columns, block[1])
        top = variable(row.name, row.size) * block[0]
        places = {rows: top + down.index, columns: column.index * block[1] + across.index}
        inside = ge_zero(*(axis.size - 1 - place for axis, place in places.items() if axis in code.free))
        (code,) = substitute([code], places, inside)
        over = (down, across) if down in code.free else (across,)
        counts = self._stored(Reduce(torch.int32, "add", where(mask_value(inside), code, 0)), over)

        each = Var(column.size, "r", True)
        (counts,) = substitute([counts], {column: each.index})
        is_full = counts < _PER_MASKED_SCORE
        is_partial = ~is_full & (counts & (_PER_MASKED_SCORE - 1)).ne(0)
        found = (*self._list(is_partial, each), *self._list(is_full, each))
        return substitute(found, {row: rows.index // block[0]})

    def _list(self, chosen: Value, each: Var) -> tuple[Value, Value]:
        one = chosen.to(torch.int32)
        count = Reduce(torch.int32, "add", one)
        view, index = self._new(count, each)
        slot = Indirect(each.size, Scan(torch.int32, "add", one, each.index) - 1).index
        entry = Scatter(view, (*index, slot), index_value(each.index, torch.int32), UNIQUE, chosen)
        self.kernels.append(Kernel(axes_of(index), (each,), (entry,), self.origins))
        return self._stored(count, (each,)), load(view, (*index, ZERO))

    def _new(self, value: Value, *last: Var) -> tuple[View, Shape]:
        axes = sorted((axis for axis in value.free if axis.size is not ONE), key=lambda axis: axis.name)
        shape = tuple(axis.size for axis in (*axes, *last))
        buffer = dense_buffer(f"{self.name}_{len(self.kernels)}", torch.int32, self.device, shape, range(len(shape)))
        return buffer.whole, tuple(axis.index for axis in axes)

    def _stored(self, value: Value, reduced: tuple[Var, ...]) -> Value:
        view, index = self._new(value)
        self.kernels.append(Kernel(axes_of(index), reduced, (Store(view, index, value),), self.origins))
        return load(view, index)


def _in_blocks(axis: Var, block: int) -> tuple[Var, Var]:
    """An axis for the block, and a reduced one for the place in it."""
    within = as_index(min(block, axis.size.static or block))
    return Var(ceil_div(axis.size, block), f"{axis.name}_block", False), Var(within, f"{axis.name}_within", True)
