"""Finds the memory that a vector loop should prefetch. The processor's own prefetcher stops at every page."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from solder.ir.effects import Access, Store
from solder.ir.index import ONE, ZERO, Index, Var, as_index, stride_along
from solder.ir.mask import ALWAYS
from solder.ir.node import Node
from solder.ir.ops import OPS
from solder.ir.program import Kernel
from solder.ir.tiling import MIN_BYTES_TO_STREAM
from solder.ir.values import Apply, Load

_DISTANCE_BYTES = 2048
_MIN_BUFFER_BYTES = 1 << 19
_MAX_STREAMS = 8
_LINE_BYTES = 64
_COST_THAT_HIDES_MEMORY = 16  # In additions.


class Prefetch(NamedTuple):
    access: Access
    ahead: Index
    """In elements, from the access."""
    function: str = "prefetch"


def streams(nodes: Iterable[Node], lanes: Var) -> list[Access]:
    """The accesses that run along the lanes through a large buffer. Of a stencil's, one for each row."""
    found: dict[object, Access] = {}
    for node in nodes:
        if not isinstance(node, Access) or (isinstance(node, Load) and node.mask is not ALWAYS):
            continue
        if node.view.buffer.bytes >= _MIN_BUFFER_BYTES and stride_along(node.address, lanes) is ONE:
            found.setdefault((node.view.buffer, node.address - node.address.uniform_part), node)
    return list(found.values())[:_MAX_STREAMS]


def can_stream(store: Store, kernel: Kernel, lanes: Var) -> bool:
    """Whether the store fills whole cache lines of a buffer that is too large for the cache, and is not read."""
    buffer = store.view.buffer
    if type(store) is not Store or buffer.bytes < MIN_BYTES_TO_STREAM or stride_along(store.address, lanes) is not ONE:
        return False
    is_read = any(other.root is buffer.root for other in kernel.reads)
    return not is_read and (store.address - lanes.index).multiple_of(_LINE_BYTES // buffer.dtype.itemsize)


def along_rows(accesses: Sequence[Access], length: int, loops: Sequence[Var]) -> list[Prefetch]:
    """For a vector loop that goes through whole rows of that length, within the `loops`."""
    in_this_row = [one for one in accesses if not loops or length >= 2 * _distance(one)]
    others = [one for one in accesses if one not in in_this_row]
    return [Prefetch(one, as_index(_distance(one))) for one in in_this_row] + in_later_rows(others, length, loops)


def in_later_rows(accesses: Sequence[Access], length: int, loops: Sequence[Var]) -> list[Prefetch]:
    """Looks ahead along the innermost of the loops that goes far enough."""
    found = []
    for access in accesses:
        steps = math.ceil(_distance(access) / max(length, 1))
        for loop in reversed(loops):
            if loop.size.hint >= 4 * steps:
                if (stride := stride_along(access.address, loop)) and stride is not ZERO:
                    found.append(Prefetch(access, stride * steps))
                break
            steps = math.ceil(steps / max(loop.size.hint, 1))
    return found


def is_costly(nodes: Iterable[Node]) -> bool:
    return sum(OPS[node.op].cost for node in nodes if isinstance(node, Apply)) >= _COST_THAT_HIDES_MEMORY


def for_later_loops(accesses: Sequence[Access], rows: Var) -> list[Prefetch]:
    """While a loop computes from a row in the cache, memory can deliver the next row, and the lines of the results."""
    strides = {access: stride_along(access.address, rows) for access in accesses}
    return [
        Prefetch(access, stride if isinstance(access, Load) else ZERO, "prefetch_far")
        for access, stride in strides.items()
        if stride and stride is not ZERO
    ]


def _distance(access: Access) -> int:
    return _DISTANCE_BYTES // access.view.dtype.itemsize
