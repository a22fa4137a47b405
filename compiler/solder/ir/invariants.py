"""Finds loop-invariant values."""

from collections.abc import Sequence

from solder.ir.index import Var
from solder.ir.node import Node
from solder.ir.values import Apply, Cast, Load, Value


def loop_invariants(nodes: Sequence[Node], loops: Sequence[Var]) -> list[Value]:
    """The computed values that do not vary along `loops`, but are operands of something that does."""

    def is_invariant(node: Node) -> bool:
        return isinstance(node, Value) and node.free.isdisjoint(loops)

    operands = {child for node in nodes if not is_invariant(node) for child in node.children}
    invariants = [node for node in nodes if isinstance(node, Apply | Cast) and is_invariant(node) and node in operands]
    # A converted load is as cheap to repeat as to read back.
    return [node for node in invariants if not (isinstance(node, Cast) and isinstance(node.operand, Load))]
