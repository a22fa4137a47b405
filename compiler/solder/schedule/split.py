"""Cuts the rows of a long reduction or scan into parts, if there are too few rows to fill the machine."""

from __future__ import annotations

from dataclasses import replace

from solder.ir.effects import PLACE, Scatter, Store
from solder.ir.index import Index, Var, as_index, ceil_div, spread, variable, volume
from solder.ir.mask import ALWAYS, holds
from solder.ir.memory import View, dense_buffer
from solder.ir.node import rewrite
from solder.ir.program import Kernel, Program, Step, axes_of
from solder.ir.values import Reduce, Scan, Value, apply, identity, index_value, load, mask_value, substitute, where
from solder.schedule.onepass import Centred, centred_sums
from solder.schedule.traffic import in_memory_order, largest_reduced_load, reduces_across_rows
from solder.target import Target

# When reducing across rows, one program takes this many neighbouring results.
COLUMNS_PER_PROGRAM = 64
_LEAST_WORK_PER_PROGRAM = 8192
_PROGRAMS_PER_PROCESSOR = 8
# A GPU's cache holds rows of up to this many bytes between one sweep and the next.
_LONGEST_ROW_TO_REREAD = 128 << 10
_PART_IN_REGISTERS = 4096


def split_reductions(program: Program, target: Target) -> Program:
    followers = centred_sums(program)
    joined: dict[Step, Kernel] = {}
    steps: list[Step] = []
    for step in program.steps:
        folds = [node for node in step.nodes if isinstance(node, Reduce | Scan)] if isinstance(step, Kernel) else []
        if step in joined:
            steps.append(joined[step])
        elif isinstance(step, Kernel) and len(folds) == 1 and (parts := _parts(step, step in followers, target)) > 1:
            cut = _Cut(step, parts)
            if isinstance(folds[0], Scan):
                steps += cut.scan(folds[0])
            elif follower := followers.get(step):
                *both, joined[follower.kernel] = cut.pair(folds[0], follower)
                steps += both
            else:
                steps += cut.reduction(folds[0])
        else:
            steps.append(step)
    return replace(program, steps=tuple(steps))


def _parts(kernel: Kernel, followed: bool, target: Target) -> int:
    results, length = volume(kernel.axes).hint, volume(kernel.reduced).hint
    width = min(results, COLUMNS_PER_PROGRAM) if reduces_across_rows(kernel) else 1
    programs = max(results // width, 1)
    wanted = 1
    if programs < 2 * target.processors and length * width >= 4 * _LEAST_WORK_PER_PROGRAM:
        wanted = min(target.processors * _PROGRAMS_PER_PROCESSOR // programs, length * width // _LEAST_WORK_PER_PROGRAM)
    if followed and target.language == "triton" and width == 1 and (wanted > 1 or _too_long_to_reread(kernel)):
        wanted = -(-length // _PART_IN_REGISTERS)
        return next((n for n in range(wanted, 2 * wanted) if length % (n * 16) == 0), wanted)
    # Equal parts need no mask. Those of a multiple of 16 elements keep their alignment, and a CPU wants whole rows.
    row = in_memory_order(kernel.reduced, largest_reduced_load(kernel))[-1].size.hint
    units = (row, 16, 1) if target.language == "cpp" else (16, 1)
    even = (n for unit in units for n in range(wanted, wanted // 2, -1) if length % max(n * unit, 1) == 0)
    return next(even, wanted)


def _too_long_to_reread(kernel: Kernel) -> bool:
    dominant, length = largest_reduced_load(kernel), volume(kernel.reduced).hint
    row_bytes = length * dominant.dtype.itemsize if dominant else 0
    return row_bytes * (2 if row_bytes % 16 else 1) > _LONGEST_ROW_TO_REREAD  # Narrow loads make each sweep dearer.


class _Cut:
    """A kernel's rows in parts. `part` counts them where each is folded, and `each` where they are joined."""

    def __init__(self, kernel: Kernel, parts: int) -> None:
        dominant, self.length = largest_reduced_load(kernel), volume(kernel.reduced)
        self.chunk = self.length // parts if self.length.multiple_of(parts) else ceil_div(self.length, parts * 16) * 16
        self.kernel, self.step = kernel, Var(self.chunk, "r", True).index
        self.part, self.each = variable("part", as_index(parts)), variable("r", as_index(parts), inner=True)
        position = self.part * self.chunk + self.step
        self.mask = holds(self.length - 1 - position)
        self.places = spread(position, in_memory_order(kernel.reduced, dominant))
        kept = in_memory_order(kernel.axes, dominant)
        self.row, self.shape = tuple(axis.index for axis in kept), (*(axis.size for axis in kept), as_index(parts))
        dims = list(range(len(kept)))
        self.order = [len(kept), *dims] if reduces_across_rows(kernel) else [*dims, len(kept)]

    def reduction(self, fold: Reduce) -> list[Kernel]:
        partials = self._table("parts", fold)
        first = self._in_parts(Store(partials, (*self.row, self.part), self._folded(fold, self._element(fold))))
        return [first, self._joining(self.kernel, fold, load(partials, (*self.row, self.each)))]

    def pair(self, fold: Reduce, follower: Centred) -> list[Kernel]:
        """The parts of both folds in one kernel, and then what joins those of each."""
        first, second = self.reduction(fold)
        (own,), sums = first.stores, self._table("sums", follower.fold)
        term = follower.term(self._element(fold), own.value, self._count(self.part, fold))
        both = self._in_parts(own, Store(sums, own.index, self._folded(follower.fold, term)))
        total, part = (load(table, (*self.row, self.each)) for table in (sums, own.view))
        share = follower.corrected(total, part, self._count(self.each, fold))
        return [both, second, self._joining(follower.kernel, follower.fold, share)]

    def scan(self, fold: Scan) -> list[Kernel]:
        """Each part is scanned on its own, starting from the total of those before it."""
        partials, totals = self._table("parts", fold), self._table("totals", fold)
        neutral, later = identity(fold.op, fold.dtype), holds(self.part - 1)
        summed = self._folded(fold, self._element(fold))
        running = Scan(fold.dtype, fold.op, load(partials, (*self.row, self.each)), self.each)
        before = where(mask_value(later), load(totals, (*self.row, self.part - 1), later), neutral)
        value = apply(fold.op, before, Scan(fold.dtype, fold.op, summed.body, self.step))
        (last,) = substitute([_store_with(self.kernel, fold, value)], self.places)
        last = last if self.mask is ALWAYS else Scatter(last.view, last.index, last.value, PLACE, mask_value(self.mask))
        return [
            self._in_parts(Store(partials, (*self.row, self.part), summed)),
            self._over_parts(self.kernel, Store(totals, (*self.row, self.each), running)),
            self._in_parts(last),
        ]

    def _table(self, name: str, fold: Reduce | Scan) -> View:
        buffer = self.kernel.writes[0]
        return dense_buffer(f"{buffer.name}_{name}", fold.dtype, buffer.device, self.shape, self.order).whole

    def _element(self, fold: Reduce | Scan) -> Value:
        return substitute([fold.body], self.places, self.mask)[0]

    def _folded(self, fold: Reduce | Scan, term: Value) -> Reduce:
        return Reduce(fold.dtype, fold.op, where(mask_value(self.mask), term, identity(fold.op, fold.dtype)))

    def _count(self, part: Index, fold: Reduce) -> Value:
        """The elements in a part. The last ones may be short, or empty."""
        full, left = index_value(self.chunk), index_value(self.length - part * self.chunk)
        return (full if self.mask is ALWAYS else apply("minimum", apply("maximum", left, 0), full)).to(fold.dtype)

    def _in_parts(self, *effects: Store) -> Kernel:
        return Kernel(axes_of((*self.row, self.part)), axes_of((self.step,)), effects, self.kernel.origins)

    def _over_parts(self, kernel: Kernel, effect: Store) -> Kernel:
        return Kernel(kernel.axes, axes_of((self.each,)), (effect,), kernel.origins[-1:])

    def _joining(self, kernel: Kernel, fold: Reduce, share: Value) -> Kernel:
        return self._over_parts(kernel, _store_with(kernel, fold, Reduce(fold.dtype, fold.op, share)))


def _store_with(kernel: Kernel, fold: Reduce | Scan, value: Value) -> Store:
    (store,) = kernel.stores
    return rewrite([store], lambda node, _: value if node is fold else None)[0]
