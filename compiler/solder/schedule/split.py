"""Cuts the rows of a long reduction or scan into parts, if there are too few rows to fill the machine."""

from __future__ import annotations

from dataclasses import replace

from solder.ir.effects import PLACE, Scatter, Store
from solder.ir.index import Var, as_index, ceil_div, spread, variable, volume
from solder.ir.mask import ALWAYS, holds
from solder.ir.memory import dense_buffer
from solder.ir.node import rewrite
from solder.ir.program import Kernel, Program, Step, axes_of
from solder.ir.values import Reduce, Scan, Value, apply, identity, load, mask_value, substitute, where
from solder.schedule.traffic import in_memory_order, largest_reduced_load, reduces_across_rows
from solder.target import Target

# When reducing across rows, one program takes this many neighbouring results.
COLUMNS_PER_PROGRAM = 64
_LEAST_WORK_PER_PROGRAM = 8192
_PROGRAMS_PER_PROCESSOR = 8


def split_reductions(program: Program, target: Target) -> Program:
    steps: list[Step] = []
    for step in program.steps:
        folds = [node for node in step.nodes if isinstance(node, Reduce | Scan)] if isinstance(step, Kernel) else []
        if isinstance(step, Kernel) and len(folds) == 1 and (parts := _parts(step, target)) > 1:
            steps += _split(step, folds[0], parts)
        else:
            steps.append(step)
    return replace(program, steps=tuple(steps))


def _parts(kernel: Kernel, target: Target) -> int:
    results, length = volume(kernel.axes).hint, volume(kernel.reduced).hint
    width = min(results, COLUMNS_PER_PROGRAM) if reduces_across_rows(kernel) else 1
    programs = max(results // width, 1)
    wanted = 1
    if programs < 2 * target.processors and length * width >= 4 * _LEAST_WORK_PER_PROGRAM:
        wanted = min(target.processors * _PROGRAMS_PER_PROCESSOR // programs, length * width // _LEAST_WORK_PER_PROGRAM)
    # Equal parts need no mask, and those of a multiple of 16 elements keep their alignment.
    even = (n for unit in (16, 1) for n in range(wanted, wanted // 2, -1) if length % (n * unit) == 0)
    return next(even, wanted)


def _split(kernel: Kernel, fold: Reduce | Scan, parts: int) -> list[Kernel]:
    (store,), dominant, length = kernel.stores, largest_reduced_load(kernel), volume(kernel.reduced)
    chunk = length // parts if length.multiple_of(parts) else ceil_div(length, parts * 16) * 16
    part, step = variable("part", as_index(parts)), Var(chunk, "r", True).index
    position = part * chunk + step
    mask, places = holds(length - 1 - position), spread(position, in_memory_order(kernel.reduced, dominant))
    neutral = identity(fold.op, fold.dtype)
    body = where(mask_value(mask), substitute([fold.body], places, mask)[0], neutral)

    kept = in_memory_order(kernel.axes, dominant)
    row, shape = tuple(axis.index for axis in kept), (*(axis.size for axis in kept), as_index(parts))
    dims = list(range(len(kept)))
    order = [len(kept), *dims] if reduces_across_rows(kernel) else [*dims, len(kept)]
    buffer = store.view.buffer
    partials, totals = (
        dense_buffer(f"{buffer.name}_{name}", fold.dtype, buffer.device, shape, order).whole
        for name in ("parts", "totals")
    )

    def in_parts(effect: Store) -> Kernel:
        return Kernel(axes_of((*row, part)), axes_of((step,)), (effect,), kernel.origins)

    def over_parts(effect: Store) -> Kernel:
        return Kernel(kernel.axes, axes_of((each,)), (effect,), kernel.origins[-1:])

    def with_fold_as(value: Value) -> Store:
        return rewrite([store], lambda node, _: value if node is fold else None)[0]

    each = variable("r", as_index(parts), inner=True)
    first = in_parts(Store(partials, (*row, part), Reduce(fold.dtype, fold.op, body)))
    partial = load(partials, (*row, each))
    if isinstance(fold, Reduce):
        return [first, over_parts(with_fold_as(Reduce(fold.dtype, fold.op, partial)))]

    # Each part is scanned on its own, starting from the total of those before it.
    before = where(mask_value(holds(part - 1)), load(totals, (*row, part - 1), holds(part - 1)), neutral)
    (last,) = substitute([with_fold_as(apply(fold.op, before, Scan(fold.dtype, fold.op, body, step)))], places)
    last = last if mask is ALWAYS else Scatter(last.view, last.index, last.value, PLACE, mask_value(mask))
    return [first, over_parts(Store(totals, (*row, each), Scan(fold.dtype, fold.op, partial, each))), in_parts(last)]
