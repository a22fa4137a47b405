"""Split reductions: cuts the rows of a long reduction or scan into parts if they are too few to fill the machine."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from solder.ir.dtypes import HALVES
from solder.ir.effects import UNIQUE, Scatter, Store
from solder.ir.index import ONE, Index, Var, as_index, ceil_div, delinearize, ravel, variable, volume
from solder.ir.mask import ALWAYS, ge_zero
from solder.ir.memory import View, dense_buffer
from solder.ir.node import replace_node
from solder.ir.program import Kernel, Program, Step, axes_of
from solder.ir.values import (
    Cast,
    Reduce,
    Scan,
    Value,
    apply,
    identity,
    index_value,
    load,
    mask_value,
    substitute,
    where,
)
from solder.schedule.online import OnlineSum, Welford, find_online_sums
from solder.schedule.traffic import in_memory_order, is_outer_reduction, largest_reduced_load
from solder.target import Target

# In an outer reduction, one program takes this many neighbouring results.
COLUMNS_PER_PROGRAM = 64
MAX_ROW_IN_REGISTERS = 16384
MAX_SHORT_COLUMN = 1024
"""A GPU sums columns of up to this length in less time than a second launch takes."""
_MIN_WORK_PER_PROGRAM = 8192
_PROGRAMS_PER_PROCESSOR = 8
# A GPU's cache holds rows of up to this many bytes between one reduction loop and the next.
_MAX_ROW_BYTES_TO_REREAD = 128 << 10
_PART_IN_REGISTERS = 4096  # The elements in a part of an online sum, which reads the part twice.
_MAX_RUN_BYTES, _MIN_RUNS = 64, 128


def split_reductions(program: Program, target: Target) -> Program:
    online_sums = find_online_sums(program)
    reread = {first for first, online in online_sums.items() if _is_reread(online.kernel, program)}

    def split(kernel: Kernel) -> "_SplitRows | None":
        lanes = _short_runs(kernel) if target.language == "triton" else ()
        parts = _part_count(kernel, lanes, kernel in online_sums, kernel in reread, target)
        return _SplitRows(kernel, parts, lanes) if parts > 1 or lanes else None

    replacements: dict[Step, Kernel] = {}
    steps: list[Step] = []
    for step in program.steps:
        reduction = _only_reduction(step)
        if step in replacements:
            steps.append(replacements[step])
        elif isinstance(step, Kernel) and reduction and (rows := split(step)):
            if isinstance(reduction, Scan):
                steps += rows.scan(reduction)
            elif online := online_sums.get(step):
                both_in_parts, combine_first, combine_second = rows.online(reduction, online)
                steps += [both_in_parts, combine_first]
                replacements[online.kernel] = combine_second
            else:
                steps += rows.reduce(reduction)
        else:
            steps.append(step)
    return replace(program, steps=tuple(steps))


def _is_reread(total: Kernel, program: Program) -> bool:
    """Whether the rows' sums go on to work on the whole rows, as a softmax's do and a cross entropy's do not."""
    results = set(total.writes)
    for kernel in program.kernels:
        if not results.isdisjoint(kernel.reads):
            if kernel.points >= total.points:
                return True
            results.update(kernel.writes)
    return False


def _only_reduction(step: Step) -> Reduce | Scan | None:
    if not isinstance(step, Kernel) or step.template:
        return None
    found = [node for node in step.nodes if isinstance(node, Reduce | Scan)]
    return found[0] if len(found) == 1 else None


def _short_runs(kernel: Kernel) -> tuple[Var, ...]:
    """The innermost axis, if a long row is scattered in runs as short as a channels-last group norm's.

    Each element of a run then gets parts of its own, so that a program reads the runs of neighbouring rows too.
    """
    load = largest_reduced_load(kernel)
    if load is None or not kernel.axes or len(kernel.reduced) < 2:
        return ()
    *_, outside, run = in_memory_order(kernel.axes + kernel.reduced, load)
    is_short = run.is_reduced and not outside.is_reduced and run.size.hint * load.dtype.itemsize <= _MAX_RUN_BYTES
    return (run,) if is_short and volume(kernel.reduced).hint >= _MIN_RUNS * run.size.hint else ()


def _part_count(kernel: Kernel, lanes: tuple[Var, ...], is_online: bool, is_reread: bool, target: Target) -> int:
    results, length = volume(kernel.axes + lanes).hint, volume(kernel.reduced).hint // max(volume(lanes).hint, 1)
    width = min(results, COLUMNS_PER_PROGRAM) if lanes or is_outer_reduction(kernel) else 1
    programs = max(results // width, 1)
    wanted = 1
    is_short = target.language == "triton" and length <= MAX_SHORT_COLUMN
    if not is_short and programs < 2 * target.processors and length * width >= 4 * _MIN_WORK_PER_PROGRAM:
        # A GPU's outer reductions need more registers, and their programs should all be resident at once.
        crowded = target.language == "triton" and width > 1 and not is_online
        resident = target.processors * _PROGRAMS_PER_PROCESSOR // (2 if crowded else 1)
        wanted = min(resident // programs, length * width // _MIN_WORK_PER_PROGRAM)
    counts = range(wanted, wanted // 2, -1)
    along = [axis for axis in in_memory_order(kernel.reduced, largest_reduced_load(kernel)) if axis not in lanes]
    # Equal parts need no mask. Those of a multiple of 16 elements keep their alignment, and a CPU wants whole rows.
    units = [along[-1].size.hint, 16, 1] if target.language == "cpp" else [16, 1]
    if is_online and target.language == "triton" and width == 1 and (wanted > 1 or _is_too_long(kernel, is_reread)):
        wanted = math.ceil(length / _PART_IN_REGISTERS)
        counts, units = range(wanted, 2 * wanted), [16]
    for unit in units:
        if even := [n for n in counts if length % max(n * unit, 1) == 0]:
            return next((n for n in even if _cut(along, n)), even[0])
    return wanted


def _cut(axes: Sequence[Var], parts: int) -> tuple[list[Index], list[Index]] | None:
    """The sizes of the loops over the parts and of those within one, if cutting one axis in two gives that many."""
    sizes = [axis.size for axis in axes]
    for position, size in enumerate(sizes):
        if size.multiple_of(parts):
            return [*sizes[:position], as_index(parts)], [size // parts, *sizes[position + 1 :]]
        if not size.static or parts % size.static:
            break
        parts //= size.static
    return None


def _part_and_position(axes: Sequence[Var], parts: Index, chunk: Index) -> tuple[Index, Index]:
    """Loops that follow the row's own axes keep the addresses free of divisions, and only such kernels can fuse."""
    outer, inner = (_cut(axes, parts.static) if parts.static else None) or ([parts], [chunk])
    if sum(size is not ONE for size in inner) < 2:
        inner = [chunk]
    part = ravel([variable(f"part{n}", size) for n, size in enumerate(outer)], outer)
    if len(inner) == 1:  # A reduction needs an axis, even if its size is 1.
        return part, Var(chunk, "r", True).index
    return part, ravel([variable(f"r{n}", size, is_reduced=True) for n, size in enumerate(inner)], inner)


def _is_too_long(kernel: Kernel, is_reread: bool) -> bool:
    """Whether parts beat two loops over a whole row. They cost a read from memory if a third loop would follow."""
    if not is_reread:
        return volume(kernel.reduced).hint > MAX_ROW_IN_REGISTERS
    dominant = largest_reduced_load(kernel)
    row_bytes = volume(kernel.reduced).hint * dominant.dtype.itemsize if dominant else 0
    if row_bytes % 16:  # Unaligned rows cannot use vector loads, and cost twice as much to read.
        row_bytes *= 2
    return row_bytes > _MAX_ROW_BYTES_TO_REREAD


def _has_16_bits(x: Value) -> bool:
    return isinstance(x, Cast) and x.operand.dtype in HALVES


class _SplitRows:
    """Builds two kinds of kernel: those that reduce each part of a row, and those that combine the parts."""

    def __init__(self, kernel: Kernel, parts: int, lanes: tuple[Var, ...]) -> None:
        self.kernel, self.lanes = kernel, volume(lanes)
        self.is_outer = bool(lanes) or is_outer_reduction(kernel)
        along = [axis for axis in kernel.reduced if axis not in lanes]
        self.length = volume(along)
        count = as_index(parts)
        if not (self.length.multiple_of(parts) or volume(kernel.axes).static or self.length.static):
            # A later call may have many short rows, whose parts would take far more memory than they do.
            count = self.length // (self.length.hint // parts + 1) + 1
        self.chunk = self.length // parts if self.length.multiple_of(parts) else ceil_div(self.length, count * 16) * 16
        dominant = largest_reduced_load(kernel)
        row_axes = in_memory_order(kernel.axes, dominant)
        self.row = tuple(axis.index for axis in row_axes)
        # The first kind has a parallel axis for the part, and reduces within it. The second reduces over the parts.
        stretch, self.within_part = _part_and_position(in_memory_order(along, dominant), count, self.chunk)
        lane = variable("lane", self.lanes)
        self.part = stretch * self.lanes + lane
        self.each_part = variable("r", self.lanes * count, is_reduced=True)
        position = stretch * self.chunk + self.within_part
        self.mask = ge_zero(self.length - 1 - position)
        self.coordinates = {**delinearize(position, in_memory_order(along, dominant)), **dict.fromkeys(lanes, lane)}
        # The layout of the partial results.
        self.shape = (*(axis.size for axis in row_axes), self.lanes * count)
        *row_dims, part_dim = range(len(self.shape))
        self.order = [part_dim, *row_dims] if is_outer_reduction(kernel) else [*row_dims, part_dim]

    def reduce(self, reduction: Reduce) -> list[Kernel]:
        partials = self._partials("parts", reduction)
        store = Store(partials, (*self.row, self.part), self._reduce_part(reduction, self._element(reduction)))
        return [self._in_parts(store), self._combining(self.kernel, reduction, self._each(partials))]

    def online(self, reduction: Reduce, online: OnlineSum) -> list[Kernel]:
        """One kernel for the parts of both reductions, and then a combining kernel for each."""
        first_in_parts, combine_first = self.reduce(reduction)
        (first,) = first_in_parts.stores
        sums = self._partials("sums", online.reduction)
        x, count = self._element(reduction), self._count(self.part, reduction)
        if isinstance(online, Welford) and self.is_outer and _has_16_bits(x):
            places = (delinearize(as_index(n) % self.chunk, axes_of((self.within_part,))) for n in range(3))
            samples = [substitute([x], place)[0] for place in places]
            total = online.in_one_loop(x, samples, first.value, count, partial(self._reduce_part, online.reduction))
        else:
            total = self._reduce_part(online.reduction, online.term(x, first.value, count))
        second = Store(sums, first.index, total)
        corrected = online.corrected(self._each(sums), self._each(first.view), self._count(self.each_part, reduction))
        combine_second = self._combining(online.kernel, online.reduction, corrected)
        return [self._in_parts(first, second), combine_first, combine_second]

    def scan(self, scan: Scan) -> list[Kernel]:
        """Reduce each part, scan those totals, and then scan each part from the total of the parts before it."""
        partials, totals = self._partials("parts", scan), self._partials("totals", scan)
        part_total = self._reduce_part(scan, self._element(scan))
        running_total = Scan(scan.dtype, scan.op, self._each(partials), self.each_part)
        not_first = ge_zero(self.part - 1)
        previous = load(totals, (*self.row, self.part - 1), not_first)
        start = where(mask_value(not_first), previous, identity(scan.op, scan.dtype))
        value = apply(scan.op, start, Scan(scan.dtype, scan.op, part_total.body, self.within_part))
        (store,) = substitute(replace_node(self.kernel.stores, scan, value), self.coordinates)
        if self.mask is not ALWAYS:
            store = Scatter(store.view, store.index, store.value, UNIQUE, mask_value(self.mask))
        return [
            self._in_parts(Store(partials, (*self.row, self.part), part_total)),
            self._over_parts(self.kernel, Store(totals, (*self.row, self.each_part), running_total)),
            self._in_parts(store),
        ]

    def _partials(self, name: str, reduction: Reduce | Scan) -> View:
        buffer = self.kernel.writes[0]
        return dense_buffer(f"{buffer.name}_{name}", reduction.dtype, buffer.device, self.shape, self.order).whole

    def _each(self, partials: View) -> Value:
        return load(partials, (*self.row, self.each_part))

    def _element(self, reduction: Reduce | Scan) -> Value:
        return substitute([reduction.body], self.coordinates, self.mask)[0]

    def _reduce_part(self, reduction: Reduce | Scan, term: Value) -> Reduce:
        masked = where(mask_value(self.mask), term, identity(reduction.op, reduction.dtype))
        return Reduce(reduction.dtype, reduction.op, masked)

    def _count(self, part: Index, reduction: Reduce) -> Value:
        """The elements in a part. The last parts may be short, or empty."""
        count = index_value(self.chunk)
        if self.mask is not ALWAYS:
            remaining = index_value(self.length - part // self.lanes * self.chunk)
            count = apply("minimum", apply("maximum", remaining, 0), count)
        return count.to(reduction.dtype)

    def _in_parts(self, *effects: Store) -> Kernel:
        return Kernel(axes_of((*self.row, self.part)), axes_of((self.within_part,)), effects, self.kernel.origins)

    def _over_parts(self, kernel: Kernel, effect: Store) -> Kernel:
        return Kernel(kernel.axes, axes_of((self.each_part,)), (effect,), kernel.origins[-1:])

    def _combining(self, kernel: Kernel, reduction: Reduce, term: Value) -> Kernel:
        (store,) = replace_node(kernel.stores, reduction, Reduce(reduction.dtype, reduction.op, term))
        return self._over_parts(kernel, store)
