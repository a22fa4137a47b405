"""The kernel of a grouped matmul: `out[row] = left[row] @ weights[group]`, where offsets say at which row each ends."""

from collections.abc import Container
from dataclasses import replace

import torch

from solder.codegen.triton_grouped import GroupedEmitter
from solder.errors import OutOfBounds
from solder.ir.effects import Access, Check, Store, flatten
from solder.ir.index import ONE, Index, Var, as_index, ceil_div
from solder.ir.memory import View
from solder.ir.node import replace_nodes
from solder.ir.program import Kernel
from solder.ir.template import Template
from solder.ir.tiling import MatmulTiling
from solder.ir.values import Dot, Indirect, Load, Scan, Value, const, index_value, load, where
from solder.matmul.registry import Config
from solder.matmul.template import GROUP_M
from solder.schedule.loops import next_power_of_2
from solder.target import Target
from solder.template.tma import is_valid_descriptor

_BAD_OFFSETS = "grouped_mm: the offsets must not fall, nor lie outside the rows"


class _Grouped(Template):
    name = "grouped_matmul"

    def addressed(self, kernel: Kernel, external: Container[object]) -> Kernel:
        effects = flatten(kernel.effects)
        if kernel.tiling_as(MatmulTiling).tma:
            operands = (one for dot in kernel.dots for one in dot.products[0] if isinstance(one, Load))
            effects = replace_nodes(effects, {flatten([one])[0]: _by_tma(one, kernel) for one in operands})
        return replace(kernel, effects=effects)

    def tma_block(self, kernel: Kernel, access: Access) -> list[int]:
        blocks = {axis.index: block for axis, block in kernel.blocks.items()}
        return [blocks.get(index, 1) for index in access.index]

    def grid(self, kernel: Kernel) -> Index:
        """Unless it is persistent, enough for a partly filled row of tiles in each group."""
        if programs := kernel.tiling_as(MatmulTiling).persistent_programs:
            return as_index(programs)
        (rows, columns), (groups,) = kernel.axes, kernel.inner
        down = rows.size // kernel.blocks[rows] + min(groups.size.hint, rows.size.hint)
        return down * ceil_div(columns.size, kernel.blocks[columns])

    def print_triton(self, kernel: Kernel) -> str:
        return GroupedEmitter(kernel).source()


GROUPED = _Grouped()


def grouped_kernel(out: View, left: View, weights: View, offsets: View, parts: int) -> Kernel:
    """A tile has the same columns of each of the result's `parts`, so that an epilogue can combine them."""
    width = out.shape[1] // parts
    rows, columns = Var(out.shape[0], "i0", False), Var(width, "i1", False)
    k, groups = Var(left.shape[1], "k", True), Var(offsets.shape[0], "e", False)
    end = load(offsets, [groups.index])
    # A row's group is the count of those that end before it.
    is_before = (end <= index_value(rows.index, end.dtype)).to(torch.int32)
    group = Dot(torch.int32, ((is_before, const(1, torch.int32)),), (groups,))
    stores = []
    for start in (width * part for part in range(parts)):
        right = load(weights.narrow(2, start, width), [Indirect(groups.size, group).index, k.index, columns.index])
        product = Dot(torch.float32, ((load(left, [rows.index, k.index]), right),), (k,))
        value = where(group < groups.size.hint, product, 0).to(out.dtype)
        stores.append(Store(out.narrow(1, start, width), (rows.index, columns.index), value))
    return Kernel((rows, columns), (k,), tuple(stores), ("_grouped_mm",), template=GROUPED, inner=(groups,))


def offsets_check(offsets: View, rows: Index) -> Kernel:
    """As a scan, it fuses with the running sum that usually makes the offsets."""
    position = Var(offsets.shape[0], "r", True)
    end = load(offsets, [position.index])
    is_highest = end.eq(Scan(end.dtype, "maximum", end, position.index))
    is_valid = is_highest & (end >= 0) & (end <= index_value(rows, end.dtype))
    return Kernel((), (position,), (Check(is_valid, OutOfBounds, _BAD_OFFSETS),), ("_grouped_mm",))


def tiled(kernel: Kernel, config: Config, target: Target) -> Kernel:
    (groups,) = kernel.inner
    tiling = MatmulTiling(
        (config.m, config.n // len(kernel.stores), config.k, next_power_of_2(groups.size.hint)),
        warps=config.warps,
        stages=config.stages,
        group_m=GROUP_M,
        tma=config.tma,
        persistent_programs=target.processors if config.persistent else 0,
    )
    return replace(kernel, tiling=tiling)


def _by_tma(operand: Load, kernel: Kernel) -> Value:
    """A flat load where TMA cannot do it, as for gathered rows."""
    view, axes = operand.view, {axis.index: axis.size for axis in kernel.every_axis}
    dims = sorted(range(view.rank), key=lambda dim: view.strides[dim] is ONE)
    index, shape, strides = (tuple(items[dim] for dim in dims) for items in (operand.index, view.shape, view.strides))
    descriptor = View(view.buffer, shape, strides, view.offset)
    is_whole = view.rank > 1 and tuple(map(axes.get, index[-2:])) == shape[-2:]
    # A group starts at any row, and a block's innermost offset must be a multiple of 16 bytes.
    if is_whole and is_valid_descriptor(descriptor) and index[-1] is not kernel.axes[0].index:
        return Load(operand.dtype, descriptor, flatten(index), operand.mask)
    return flatten([operand])[0]
