"""Turns a column sum into work on rows, so that a norm's backward pass reads its inputs once for both kinds of sum."""

from collections import defaultdict
from dataclasses import replace

import torch

from solder.ir.effects import PartialSum
from solder.ir.index import ZERO, Index, Var, as_index, ravel, variable, volume
from solder.ir.memory import Buffer, dense_buffer
from solder.ir.node import replace_node
from solder.ir.program import Kernel, Program, Step, axes_of
from solder.ir.values import Reduce, load, substitute
from solder.schedule.loops import next_power_of_2
from solder.schedule.split import MAX_SHORT_COLUMN
from solder.schedule.traffic import in_memory_order, is_outer_reduction, largest_reduced_load
from solder.target import Target

PER_THREAD = 16
"""The elements that a thread takes at a time, and its accumulators for each sum."""
MAX_PARTIAL_SUMS = 3
_MIN_COLUMNS, _MAX_COLUMNS = 32, 8192
_WARPS_PER_SM = 16  # As many as its registers hold.
_MIN_ROWS_PER_PROGRAM = 3  # With fewer, the partial sums move more bytes than a second read would.


def sum_columns_by_rows(program: Program, target: Target) -> Program:
    in_row_kernels = _touched_by_rows(program)
    steps: list[Step] = []
    for step in program.steps:
        if isinstance(step, Kernel) and _is_column_sum(step, target):
            shape = volume(step.reduced), volume(step.axes)
            if not in_row_kernels[shape].isdisjoint(_whole_operands(step)):
                steps += _by_rows(step, target)
                continue
        steps.append(step)
    return replace(program, steps=tuple(steps))


def _whole_operands(kernel: Kernel) -> set[Buffer]:
    return {one.view.buffer for one in kernel.loads if kernel.runs_over_every_axis(one)}


def _touched_by_rows(program: Program) -> dict[tuple[Index, Index], set[Buffer]]:
    """By rows and columns, the matrices of row reductions and of the elementwise work that will fuse with them."""
    touched: dict[tuple[Index, Index], set[Buffer]] = defaultdict(set)
    shape_behind: dict[Buffer, tuple[Index, Index]] = {}
    for kernel in program.kernels:
        if kernel.template or kernel.may_collide or is_outer_reduction(kernel):
            continue
        shapes = [(volume(kernel.axes), volume(kernel.reduced))] if kernel.reduced else []
        shapes += (shape_behind[buffer] for buffer in kernel.reads if buffer in shape_behind)
        for rows, columns in shapes:
            if volume(kernel.every_axis) in (rows, rows * columns):
                touched[rows, columns] |= {*_whole_operands(kernel), *kernel.writes}
                shape_behind |= dict.fromkeys(kernel.writes, (rows, columns))
                break
    return touched


def warps_for(columns: int) -> int:
    """They lie side by side along a row. A sum across warps at the end can take longer than all the rest."""
    length = next_power_of_2(columns)
    return max(min(length // (32 * 8), 8), length // (32 * PER_THREAD), 2)


def _parts(columns: int, target: Target) -> int:
    """As many as are resident at once, or a power of two just below, which divides the usual numbers of rows."""
    resident = min(target.processors * max(_WARPS_PER_SM // warps_for(columns), 1), MAX_SHORT_COLUMN)
    power = next_power_of_2(resident + 1) // 2
    return power if power >= 0.9 * resident else resident


def _is_column_sum(kernel: Kernel, target: Target) -> bool:
    match kernel.reductions:
        case [Reduce(op="add", dtype=torch.float32)] if not (kernel.template or kernel.has_scan):
            columns = volume(kernel.axes).static or 0
            is_long = volume(kernel.reduced).hint >= _MIN_ROWS_PER_PROGRAM * _parts(columns, target)
            return is_long and _MIN_COLUMNS <= columns <= _MAX_COLUMNS and _columns_are_innermost(kernel)
    return False


def _columns_are_innermost(kernel: Kernel) -> bool:
    order = in_memory_order(kernel.every_axis, largest_reduced_load(kernel))
    return all(axis.is_reduced for axis in order[: len(kernel.reduced)])


def _by_rows(kernel: Kernel, target: Target) -> list[Kernel]:
    """One kernel with the roles of the axes exchanged, and one that adds up its partial sums."""
    (reduction,), result = kernel.reductions, kernel.writes[0]
    assert isinstance(reduction, Reduce)
    columns = in_memory_order(kernel.axes, largest_reduced_load(kernel))
    count = _parts(volume(columns).hint, target)
    parts = as_index(count)
    partials = dense_buffer(f"{result.name}_rows", reduction.dtype, result.device, (parts, volume(columns)), [0, 1])
    column = ravel([axis.index for axis in columns], [axis.size for axis in columns])
    exchanged = {axis: Var(axis.size, axis.name, not axis.is_reduced) for axis in kernel.every_axis}
    effects = substitute(
        [PartialSum(partials.whole, (ZERO, column), reduction.body, count)],
        {old: new.index for old, new in exchanged.items()},
    )
    rows = tuple(exchanged[axis] for axis in kernel.reduced)
    by_rows = Kernel(rows, tuple(exchanged[axis] for axis in columns), effects, kernel.origins)
    part = variable("r", parts, is_reduced=True)
    total = Reduce(reduction.dtype, "add", load(partials.whole, (part, column)))
    finished = replace_node(kernel.effects, reduction, total)
    return [by_rows, Kernel(kernel.axes, axes_of((part,)), finished, kernel.origins[-1:])]
