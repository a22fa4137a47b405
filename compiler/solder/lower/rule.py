"""Lowering rules: how one is registered (`lowers`), and what it builds its steps with (`Site`)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, TypeVar

import torch

from solder.frontend.torch_private import OpOverloadPacket
from solder.ir.dtypes import HALVES
from solder.ir.effects import Check, Effect
from solder.ir.index import ZERO, Index, Shape, Var, as_index, delinearize, nonnegative, volume
from solder.ir.memory import View, coordinates, dense_buffer
from solder.ir.program import Kernel, Step, axes_of, define
from solder.ir.values import Reduce, Value, apply, const, identity, index_value, load, substitute

aten = torch.ops.aten

Argument = View | Index | float
"""A tensor, a symbolic integer or a plain number."""


class Unsupported(Exception):
    """The rule does not cover these arguments, so the operation runs in ATen."""


@dataclass
class Site:
    """One operation being lowered. Its results are already laid out as eager lays them out."""

    name: str
    results: Sequence[View]
    new_name: Callable[[], str]
    scalars: Mapping[View, bool]
    """The arguments that eager would take by value, and whether each is a Python number rather than a CPU tensor."""
    ends_in_half: bool = False
    """The result is fp32, but all that comes of it is rounded to 16 bits."""
    steps: list[Step] = field(default_factory=list)

    @property
    def out(self) -> View:
        return self.results[0]

    @property
    def index(self) -> Shape:
        return self.out.index

    @property
    def rounds_to_half(self) -> bool:
        return self.out.dtype in HALVES

    def read(self, argument: Argument) -> Value:
        """The argument at the result's coordinates, in the result's type."""
        return element(argument, self.index, self.out.dtype)

    def define(self, view: View, value: Value, reduced: tuple[Var, ...] = ()) -> None:
        if view.numel is not ZERO:
            self.steps.append(define(view, value, self.name, reduced))

    def run(self, index: Shape, effect: Effect, shape: Shape = ()) -> None:
        """Add a kernel that performs the effect at every value of the coordinates, unless `shape` has no elements."""
        axes = axes_of(index)
        if ZERO not in (*shape, *(axis.size for axis in axes)):
            parallel = tuple(axis for axis in axes if not axis.is_reduced)
            reduced = tuple(axis for axis in axes if axis.is_reduced)
            self.steps.append(Kernel(parallel, reduced, (effect,), (self.name,)))

    def require(self, shape: Shape, condition: Value, error: type[Exception], message: str) -> None:
        """Add a run-time check that the condition holds at every element of `shape`."""
        # An axis that the condition ignores matters only if it may be empty.
        pairs = zip(coordinates(shape), shape, strict=True)
        varying = tuple(i for i, size in pairs if i.free & condition.free or not nonnegative(size - 1))
        self.run(varying, Check(condition, error, message), shape)

    def temporary(self, dtype: torch.dtype) -> View:
        """Laid out like the result."""
        out = self.out
        return dense_buffer(self.new_name(), dtype, out.buffer.device, out.shape, out.memory_order).whole

    def reduce(
        self, op: str, body: Value, over: tuple[Var, ...], shape: Shape, order: Sequence[int], unroll: int
    ) -> View:
        """A temporary that holds a reduction. Up to `unroll` terms are written out, which makes the step pointwise."""
        result = dense_buffer(self.new_name(), body.dtype, self.out.buffer.device, shape, order).whole
        count = volume(over).static
        if count is None or count > unroll:
            self.define(result, Reduce(body.dtype, op, body), over)
            return result
        terms = [substitute([body], delinearize(as_index(n), over))[0] for n in range(count)]
        self.define(result, reduce(partial(apply, op), terms) if terms else identity(op, body.dtype))
        return result


def element(argument: Argument, index: Shape, dtype: torch.dtype) -> Value:
    if isinstance(argument, View):
        return load(argument, index).to(dtype)
    return index_value(argument, dtype) if isinstance(argument, Index) else const(argument, dtype)


def static(argument: Index | int) -> int:
    number = as_index(argument).static
    if number is None:
        raise Unsupported
    return number


Rule = Callable[..., Value | None]
"""Takes the site and the operation's arguments. Returns the one result's value, or defines the results itself."""
R = TypeVar("R", bound=Rule)
RULES: dict[Any, Rule] = {}
CHECK_INDICES: set[Any] = set()
"""These can fail even when their result is empty."""


def rule_for(op: Any) -> Rule | None:
    """An operation that torch defines only on first use is registered by its name."""
    return RULES.get(op) or RULES.get(str(op))


def lowers(*ops: Any, checks_indices: bool = False) -> Callable[[R], R]:
    """Register a rule for overloads, or for all the overloads of an operation that have no rule of their own."""

    def register(rule: R) -> R:
        if checks_indices:
            CHECK_INDICES.update(ops)
        for op in ops:
            if isinstance(op, OpOverloadPacket):
                for overload in op.overloads():
                    RULES.setdefault(getattr(op, overload), rule)
            else:
                RULES[op] = rule
        return rule

    return register
