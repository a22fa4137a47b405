"""Finds what a loop would compute again at every step."""

from __future__ import annotations

from collections.abc import Sequence

from solder.ir.index import Var
from solder.ir.node import Node
from solder.ir.values import Apply, Cast, Load, Value


def steady_values(nodes: Sequence[Node], steps: Sequence[Var]) -> list[Value]:
    """Those of the nodes that are computed, stay the same along `steps`, and are used by one that does not."""
    users = (node for node in nodes if not (isinstance(node, Value) and node.free.isdisjoint(steps)))
    used = {child for node in users for child in node.children}
    steady = (node for node in nodes if isinstance(node, Apply | Cast) and node.free.isdisjoint(steps))
    return [node for node in steady if node in used and not (isinstance(node, Cast) and isinstance(node.operand, Load))]
