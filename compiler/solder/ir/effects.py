"""What a kernel does at each point: it stores values, and checks them."""

from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar

from solder.ir.index import ONE, ZERO, Index, Shape, Var, stride_along
from solder.ir.mask import ALWAYS
from solder.ir.memory import View
from solder.ir.node import Lookup, N, Node, rewrite
from solder.ir.values import Load, Value, load

SET, UNIQUE = "set", "unique"
ATOMICS = {"add": "atomic_add", "maximum": "atomic_max", "minimum": "atomic_min"}
"""The reductions that a scatter can do, and Triton's names for them. Maximum and minimum take only integers."""


class Store(Node):
    """Each point writes an element of its own."""

    view: View
    index: Shape
    value: Value
    child_fields: ClassVar[tuple[str, ...]] = ("value", "index")

    @cached_property
    def address(self) -> Index:
        return self.view.address(self.index)


class Scatter(Store):
    """A store at data-dependent addresses, at the points where `when` is true."""

    op: str
    """How colliding writes combine: by one of `ATOMICS`, or `SET` (any one wins), or `UNIQUE` (none collide)."""
    when: Value
    child_fields = ("value", "index", "when")

    @property
    def may_collide(self) -> bool:
        """Whether two points can write one element."""
        return self.op != UNIQUE


class PartialSum(Store):
    """A sum over the kernel's parallel axes, in parts. Each part is a row of the memory, and `index` names the first.

    The points may be dealt out among the parts in any way. Only the sum of the rows is defined.
    """

    parts: int


class Check(Node):
    """The program fails unless the condition is true at every point."""

    condition: Value
    error: type[Exception]
    message: str
    child_fields = ("condition",)


Effect = Store | Check
Access = Load | Store


def is_transposed(access: Access, down: Var, across: Var) -> bool:
    """Whether a plain access is contiguous down a tile, and strided across it."""
    if isinstance(access, Scatter) or (isinstance(access, Load) and access.mask is not ALWAYS):
        return False
    return stride_along(access.address, down) is ONE and stride_along(access.address, across) not in (None, ZERO, ONE)


def flatten(roots: Iterable[N]) -> tuple[N, ...]:
    """Turn every access into one address in its buffer, so that two views of one element become one load."""

    def rule(node: Node, new: Lookup) -> Node | None:
        if not isinstance(node, Load | Store):
            return None
        flat, address = node.view.buffer.flat, node.view.address([new(i) for i in node.index])
        if isinstance(node, Load):
            return load(flat, [address], new(node.mask))
        return node.rebuild(new).replace(view=flat, index=(address,))

    return rewrite(roots, rule)
