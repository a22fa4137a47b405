"""Proves that several kernels fill different parts of one buffer, as those of a `cat` of many tensors do."""

from collections.abc import Sequence
from itertools import pairwise

from solder.ir.effects import Scatter
from solder.ir.index import FloorDiv, Index, Var, ceil_div, variable
from solder.ir.memory import Buffer
from solder.ir.node import find
from solder.ir.program import Kernel
from solder.ir.values import substitute


def only_writes(kernel: Kernel, buffer: Buffer) -> bool:
    """Whether the kernel stores to the buffer at addresses that are known beforehand, and reads none of its memory."""
    stores = [store for store in kernel.stores if store.view.buffer.root is buffer]
    is_plain = all(store.view.buffer is buffer and not isinstance(store, Scatter) for store in stores)
    return bool(stores) and is_plain and all(read.root is not buffer for read in kernel.reads)


def write_apart(kernels: Sequence[Kernel], buffer: Buffer) -> bool:
    if not all(only_writes(kernel, buffer) for kernel in kernels):
        return False
    stores = (store for kernel in kernels for store in kernel.stores if store.view.buffer is buffer)
    addresses = [_uncollapsed(store.address) for store in stores]
    # Slices of an inner dimension interleave, and differ only in their place within a row.
    rows = (stride.static for stride in buffer.strides if stride.static)
    for places in (addresses, *([address % row for address in addresses] for row in rows)):
        if all(before[1] < after[0] for before, after in pairwise(sorted(place.bounds for place in places))):
            return True
    return False


def _uncollapsed(address: Index) -> Index:
    """With an axis for each dimension that tiling has collapsed, as bounds lose track of `x + 8 * (x // 2)`."""
    for quotient in find(FloorDiv, [address]):
        for axis in find(Var, [quotient]):
            if quotient.dividend is axis.index and (length := quotient.divisor).static:
                outer = variable(f"{axis.name}_outer", ceil_div(axis.size, length))
                split = outer * length + variable(f"{axis.name}_inner", length)
                return _uncollapsed(substitute([address], {axis: split})[0])
    return address
