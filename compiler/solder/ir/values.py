"""What a kernel computes for one element. Build nodes with the lower-case functions, which keep the invariants."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from ctypes import c_float
from functools import cached_property

import torch

from solder.ir.dtypes import HALVES, SHORT_FLOATS, arithmetic_type, limits
from solder.ir.index import ONE, ZERO, Bounded, Index, Shape, Var
from solder.ir.mask import ALWAYS, NEVER, Mask, ge_zero, in_bounds
from solder.ir.memory import View
from solder.ir.node import Lookup, N, Node, rewrite
from solder.ir.ops import OPS, REDUCERS


def _operator(op: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: apply(op, self, other)


def _swapped(op: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: apply(op, other, self)


class Value(Node):
    dtype: torch.dtype

    __add__ = _operator("add")
    __sub__ = _operator("sub")
    __rsub__ = _swapped("sub")
    __mul__ = _operator("mul")
    __truediv__ = _operator("div")
    __rtruediv__ = _swapped("div")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shift_left")
    __rshift__ = _operator("shift_right")
    __lt__ = _operator("lt")
    __le__ = _operator("le")
    __gt__ = _swapped("lt")
    __ge__ = _swapped("le")
    eq = _operator("eq")  # `==` compares nodes, not their values.
    ne = _operator("ne")

    def __neg__(self) -> Value:
        return self * -1  # Unlike 0 - x, this flips the sign of a zero.

    def __invert__(self) -> Value:
        return self ^ -1

    def to(self, dtype: torch.dtype) -> Value:
        return cast(self, dtype)

    def widened(self) -> Value:
        return cast(self, arithmetic_type(self.dtype))


Operand = Value | float


class Const(Value):
    literal: str
    """Text, because as keys 0.0 equals -0.0 and NaN does not equal itself."""

    @property
    def number(self) -> float:
        return float(self.literal) if self.dtype.is_floating_point else int(self.literal)


class IndexValue(Value):
    index: Index
    child_fields = ("index",)

    def rebuild(self, new: Lookup) -> Value:
        return index_value(new(self.index), self.dtype)


class MaskValue(Value):
    mask: Mask
    child_fields = ("mask",)

    def rebuild(self, new: Lookup) -> Value:
        return mask_value(new(self.mask))


class Load(Value):
    """An element of a view, or 0 where the mask fails.

    The mask is a field, so loads under different masks are different nodes, as is all that is computed from them.
    """

    view: View
    index: Shape
    mask: Mask
    child_fields = ("index", "mask")

    @cached_property
    def address(self) -> Index:
        return self.view.address(self.index)

    def rebuild(self, new: Lookup) -> Value:
        return load(self.view, [new(i) for i in self.index], new(self.mask))


class Cast(Value):
    operand: Value
    child_fields = ("operand",)

    def rebuild(self, new: Lookup) -> Value:
        return cast(new(self.operand), self.dtype)


class Apply(Value):
    op: str
    operands: tuple[Value, ...]
    child_fields = ("operands",)

    def rebuild(self, new: Lookup) -> Value:
        return apply(self.op, *map(new, self.operands))


class Reduction(Value):
    """A `Reduce` or a `Dot`."""


class Reduce(Reduction):
    """A value that is reduced over its kernel's reduced axes."""

    op: str
    body: Value
    child_fields = ("body",)

    def find_free(self) -> frozenset[Var]:
        return frozenset(axis for axis in self.body.free if not axis.is_reduced)


class Dot(Reduction):
    """A sum of matrix products in one accumulator. It is a node of its own so that tensor cores can compute it."""

    products: tuple[tuple[Value, Value], ...]
    over: tuple[Var, ...]
    """For each product of a left and a right operand, the axis that it is summed over."""
    child_fields = ("products",)

    def find_free(self) -> frozenset[Var]:
        return super().find_free().difference(self.over)

    @property
    def as_reductions(self) -> list[Reduce]:
        return [Reduce(self.dtype, "add", left.to(self.dtype) * right.to(self.dtype)) for left, right in self.products]


class Sparse(Value):
    """`value`, which masks attention's scores, with lists of the blocks of scores that it does not wholly mask.

    In a *full* block the value is the constant `in_full_blocks`. A *partial* block is any other that is listed.
    """

    value: Value
    in_full_blocks: Value
    lists: tuple[Value, ...]
    """For this point's row of blocks: the count of partial blocks, the load of the first one's position, which the
    others follow in memory, and the same two for full blocks. Four more may give this point's column of blocks."""
    block: tuple[int, int]
    child_fields = ("value", "lists")


class Scan(Value):
    """The reduction of `body` up to and including `position`, which is its kernel's one reduced axis."""

    op: str
    body: Value
    position: Index
    child_fields = ("body", "position")


class Indirect(Bounded):
    """An integer value used as an index. It is clamped to [0, size), so that no access goes out of bounds."""

    value: Value
    child_fields = ("value", "size")

    def rebuild(self, new: Lookup) -> Index:
        return Indirect(self.size, new(self.value)).index


def const(number: float, dtype: torch.dtype) -> Value:
    """The number as the type holds it: rounded or wrapped."""
    if dtype in SHORT_FLOATS:
        # Zero is the only literal that the printers have for these types. Any other is cast from fp32.
        single = const(number, torch.float32)
        return Const(dtype, "0.0") if single is const(0, torch.float32) else Cast(dtype, single)
    if dtype == torch.bool:
        return Const(dtype, str(int(bool(number))))
    if dtype.is_floating_point:
        return Const(dtype, repr(float(number) if dtype == torch.float64 else c_float(number).value))
    least, greatest = map(int, limits(dtype))
    return Const(dtype, str((int(number) - least) % (greatest - least + 1) + least))


def _to_half(single: float, dtype: torch.dtype) -> float:
    """Rounded to the nearest, ties to even."""
    if not math.isfinite(single):
        return single
    kind = torch.finfo(dtype)
    last_place = 2.0 ** (math.frexp(max(abs(single), kind.smallest_normal))[1] - 1) * kind.eps
    rounded = round(abs(single) / last_place) * last_place
    return math.copysign(rounded if rounded <= kind.max else math.inf, single)


TRUE = const(True, torch.bool)


def identity(op: str, dtype: torch.dtype) -> Value:
    return const(REDUCERS[op].identity(*limits(dtype)), dtype)


def index_value(index: Index, dtype: torch.dtype = torch.int64) -> Value:
    if index.static is not None:
        return const(index.static, dtype)
    wide = arithmetic_type(dtype) if dtype != torch.bool else torch.int64
    return cast(IndexValue(wide, index), dtype)


def mask_value(mask: Mask) -> Value:
    return const(mask is ALWAYS, torch.bool) if mask in (ALWAYS, NEVER) else MaskValue(torch.bool, mask)


def load(view: View, index: Sequence[Index], mask: Mask = ALWAYS) -> Value:
    """Load with broadcasting: leading coordinates that the view lacks, and those of size-1 dimensions, are ignored."""
    if mask is NEVER or view.numel is ZERO:
        return const(0, view.dtype)
    index = index[len(index) - view.rank :]
    index = tuple(
        ZERO if size is ONE or stride is ZERO else i
        for i, size, stride in zip(index, view.shape, view.strides, strict=True)
    )
    node = Load(view.dtype, view, index, mask)
    if mask.free and not node.address.free:
        # One address is read once, as a scalar. The mask then picks the lanes that see it.
        uniform = ge_zero(*(condition for condition in mask.conditions if not condition.free))
        scalar = load(view.buffer.flat, [node.address], uniform & in_bounds(node.address, view.buffer.size))
        return where(mask_value(mask), scalar, 0)
    return node


def cast(value: Value, dtype: torch.dtype) -> Value:
    source = value.dtype
    if source == dtype:
        return value
    if isinstance(value, Const) and (dtype.is_floating_point or not source.is_floating_point):
        return const(value.number, dtype)
    if isinstance(value, Cast) and source == arithmetic_type(value.operand.dtype) and value.operand.dtype == dtype:
        return value.operand
    if isinstance(value, Cast) and source in HALVES and isinstance(value.operand, Const):
        return cast(const(_to_half(value.operand.number, source), torch.float32), dtype)
    if isinstance(value, Cast) and source in HALVES and fits_in(value.operand, source):
        return cast(value.operand, dtype)
    if isinstance(value, IndexValue) and source == torch.int64 and dtype != torch.bool:
        return index_value(value.index, dtype)
    if dtype == torch.bool:
        return value.widened().ne(0)
    # The short floats convert to and from fp32 only, and a float reaches a narrow integer through a wide one.
    if (source in SHORT_FLOATS or dtype in SHORT_FLOATS) and torch.float32 not in (source, dtype):
        return cast(cast(value, torch.float32), dtype)
    if source.is_floating_point and not dtype.is_floating_point and dtype.itemsize < 4:
        return cast(cast(value, torch.int64), dtype)
    return Cast(dtype, value)


def fits_in(single: Value, half: torch.dtype, depth: int = 6) -> bool:
    """Whether rounding to 16 bits changes nothing, as the value only picks among such numbers or sets their signs."""
    match single:
        case Const():
            return _to_half(single.number, half) == single.number
        case Cast():
            return single.operand.dtype == half
        case Apply(op="maximum" | "minimum" | "where", operands=(*_, a, b)) if depth:
            return fits_in(a, half, depth - 1) and fits_in(b, half, depth - 1)
        case Apply(op="abs", operands=(x,)) | Apply(op="mul", operands=(x, Const(literal="-1.0"))) if depth:
            return fits_in(x, half, depth - 1)
    return False


def apply(op: str, *operands: Operand) -> Value:
    """Plain numbers take the type of the values beside them."""
    dtype = next(operand.dtype for operand in reversed(operands) if isinstance(operand, Value))
    values = tuple(operand if isinstance(operand, Value) else const(operand, dtype) for operand in operands)
    if op == "where":
        condition, chosen, otherwise = values
        if isinstance(condition, Const):
            return chosen if condition.number else otherwise
        chosen = _given(condition, chosen)
        values = condition, chosen, otherwise
        already_masked = isinstance(chosen, Load) and condition is mask_value(chosen.mask)
        if chosen is otherwise or (already_masked and otherwise is const(0, dtype)):
            return chosen
    if op == "and" and dtype == torch.bool and any(isinstance(value, Const) for value in values):
        known, other = values if isinstance(values[0], Const) else values[::-1]
        return other if known is TRUE else known
    if op in ("mul", "div", "fast_div") and values[1] is const(1, dtype):
        return values[0]
    return Apply(OPS[op].result(dtype), op, values)


def _given(condition: Value, value: Value) -> Value:
    """The value where the condition holds."""
    match value:
        case Apply(op="where", operands=(same, chosen, _)) if same is condition:
            return chosen
        case Cast(operand=Apply(op="where", operands=(same, chosen, _))) if same is condition:
            return chosen.to(value.dtype)
    return value


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    return apply("where", condition, chosen, otherwise)


def substitute(
    roots: Iterable[N], mapping: Mapping[Var, Index], mask: Mask = ALWAYS, unguarded: Container[Node] = ()
) -> tuple[N, ...]:
    """Replace variables, all at once. Where the new indices can leave the old ranges, `mask` guards the loads."""
    if mask is ALWAYS and all(axis.index is index for axis, index in mapping.items()):
        return tuple(roots)

    def rule(node: Node, new: Lookup) -> Node | None:
        if isinstance(node, Var):
            return mapping.get(node)
        if isinstance(node, Dot):  # It follows an axis that is only renamed.
            renamed = (_as_variable(mapping.get(axis, axis.index)) or axis for axis in node.over)
            return node.rebuild(new).replace(over=tuple(renamed))
        if isinstance(node, Load) and mask is not ALWAYS and node not in unguarded:
            return load(node.view, [new(i) for i in node.index], new(node.mask) & mask)
        return None

    return rewrite(roots, rule)


def _as_variable(index: Index) -> Var | None:
    return next((axis for axis in index.free if axis.index is index), None)
