"""Which views can become a tensor descriptor for TMA, Hopper's tensor memory accelerator."""

from collections.abc import Sequence

import torch

from solder.ir.effects import Access
from solder.ir.index import ONE, Var, nonnegative
from solder.ir.memory import View

ALIGNMENT = 16


def strided_view(access: Access, axes: Sequence[Var]) -> View | None:
    """The memory that an access covers, with one dimension for each axis, if each has a stride."""
    address = access.address
    strides = tuple(address.coefficient(axis) for axis in axes)
    view = View(access.view.buffer, tuple(axis.size for axis in axes), strides, address.uniform_part)
    linear = not any(stride.free for stride in strides) and view.address([axis.index for axis in axes]) is address
    return view if linear else None


def is_valid_descriptor(view: View) -> bool:
    starts = (start * view.dtype.itemsize for start in (view.offset, *view.strides[:-1]))
    return (
        view.strides[-1] is ONE
        and view.dtype != torch.bool
        and all(start.multiple_of(ALIGNMENT) for start in starts)
        and all(nonnegative(number - 1) and number.hint < 2**31 for number in (*view.shape, *view.strides))
    )
