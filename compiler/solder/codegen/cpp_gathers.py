"""Finds what goes into local arrays ahead of a loop, so that scattered accesses do not keep it from vectorising."""

from collections.abc import Iterable
from typing import NamedTuple

import torch

from solder.codegen.cpp_values import is_safe_without_mask
from solder.ir.index import ONE, Index, Var, product, stride_along, total
from solder.ir.mask import ALWAYS
from solder.ir.node import Node, walk
from solder.ir.values import Load, Value, index_value

_MIN_LANES = 8
# Each takes an array on the stack.
_MAX_GATHERS = 32
_LONGEST_SHORT_ROW = 256


class Gather(NamedTuple):
    """A load at `base + offset`, of which only the offset differs between lanes."""

    load: Load
    base: Index
    offset: Value


def gathers(nodes: Iterable[Node], lanes: Var) -> list[Gather]:
    """GCC would move each lane's index out of its vector, and each element into one."""
    if lanes.size.hint < _MIN_LANES:
        return []
    found = []
    for node in nodes:
        if not (isinstance(node, Load) and node.mask is ALWAYS and _is_gather(node, lanes)):
            continue
        terms = (product(atom.index for atom in atoms) * factor for atoms, factor in node.address.terms)
        offset = total(term for term in terms if lanes in term.free)
        if not any(isinstance(inner, Load) and _is_gather(inner, lanes) for inner in walk([offset])):
            dtype = torch.int32 if offset.largest_magnitude < 2**31 else torch.int64
            found.append(Gather(node, node.address - offset, index_value(offset, dtype)))
    return found[:_MAX_GATHERS]


def _is_gather(load: Load, lanes: Var) -> bool:
    rest = load.address - load.address.coefficient(lanes) * lanes.index
    return lanes in rest.free


def alternating(nodes: Iterable[Node], lanes: Var) -> list[Load]:
    """The loads of every second element of a short row. GCC would leave the row's end, or all of it, to scalar code."""
    if not _MIN_LANES // 2 < lanes.size.hint <= _LONGEST_SHORT_ROW:
        return []
    strides = {node: stride_along(node.address, lanes) for node in nodes if isinstance(node, Load)}
    return [load for load, stride in strides.items() if stride and stride.static == 2][:_MAX_GATHERS]


def scalar_loads(nodes: Iterable[Node], lanes: Var) -> list[Load]:
    """The masked loads that skip elements. They are printed as scalar code, and would make their whole loop so."""
    if lanes.size.hint < _MIN_LANES:
        return []
    loads = (node for node in nodes if isinstance(node, Load) and not is_safe_without_mask(node))
    return [load for load in loads if stride_along(load.address, lanes) is not ONE][:_MAX_GATHERS]
