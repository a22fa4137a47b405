"""Orders each kernel's axes by memory, joins them into a few loops, and chooses block sizes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from solder.errors import blame
from solder.ir.effects import Scatter, flatten
from solder.ir.index import FloorDiv, Index, Mod, Var, spread, volume
from solder.ir.node import find
from solder.ir.program import Kernel, Program, Tiling
from solder.ir.values import Load, substitute
from solder.schedule.split import COLUMNS_PER_PROGRAM
from solder.schedule.traffic import (
    Access,
    footprint,
    in_memory_order,
    largest_first,
    largest_reduced_load,
    pace,
    reduces_across_rows,
)
from solder.target import Target

_SECTOR_BYTES = 32
_LONGEST_ROW_IN_REGISTERS = 16384
_MOST_NARROW_LOADS = 4
_CPU_LANES = 64
_CPU_CHUNK = 4096
_LEAST_POINTS_TO_THREAD = 1 << 15

Groups = Sequence[Sequence[Var]]


def tile(program: Program, target: Target) -> Program:
    steps = (_tile_kernel(step, target) if isinstance(step, Kernel) else step for step in program.steps)
    return replace(program, steps=tuple(steps))


def _tile_kernel(kernel: Kernel, target: Target) -> Kernel:
    with blame(kernel.origins):
        in_order = kernel.may_collide and target.language == "cpp"
        kernel = _serialise_collisions(kernel) if in_order else kernel
        kernel = replace(kernel, effects=flatten(kernel.effects))
        if kernel.tiling is None:  # A matmul comes with the tiling of its candidate.
            leader = _leader(kernel)
            reduced = kernel.reduced if in_order else in_memory_order(kernel.reduced, leader)
            kernel = replace(kernel, axes=in_memory_order(kernel.axes, leader), reduced=reduced)
            if target.language == "cpp":
                kernel = _for_cpp(kernel)
            else:
                kernel = _triton_reduction(kernel, target) if kernel.reduced else _triton_pointwise(kernel, target)
    assert kernel.tiling
    return replace(kernel, tiling=replace(kernel.tiling, threaded=kernel.points >= _LEAST_POINTS_TO_THREAD))


def _leader(kernel: Kernel) -> Access | None:
    """The access whose order in memory becomes the order of the loops."""
    # Where data choose the addresses, only what is read says how the points lie.
    regular: list[Access] = [store for store in kernel.stores if not isinstance(store, Scatter)]
    regular = regular or [*kernel.loads, *kernel.stores]
    return largest_reduced_load(kernel) or max(regular, key=footprint, default=None)


def _serialise_collisions(kernel: Kernel) -> Kernel:
    """Make reduced axes of those along which a scatter's points may collide, so that one thread runs them in order."""
    (scatter,) = kernel.stores
    serial = {axis: Var(axis.size, axis.name, True) for axis in kernel.axes if axis.index not in scatter.index}
    effects = substitute(kernel.effects, {axis: inner.index for axis, inner in serial.items()})
    axes = tuple(axis for axis in kernel.axes if axis not in serial)
    return replace(kernel, axes=axes, reduced=tuple(serial.values()), effects=effects)


def power_of_two_above(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def _join(kernel: Kernel, parallel: Groups, reduced: Groups) -> Kernel:
    """Make each group of axes one axis. Where a group is contiguous in memory, its divisions cancel."""
    mapping: dict[Var, Index] = {}
    joined: list[tuple[Var, ...]] = []
    for groups, names, inner in ((parallel, "yx", False), (reduced, "qr", True)):
        groups = [group for group in groups if group]
        joined.append(
            tuple(Var(volume(group), name, inner) for group, name in zip(groups, names[2 - len(groups) :], strict=True))
        )
        for group, axis in zip(groups, joined[-1], strict=True):
            mapping |= spread(axis.index, group)
    return replace(kernel, axes=joined[0], reduced=joined[1], effects=substitute(kernel.effects, mapping))


# Triton


def _warps(elements: int, per_thread: int) -> int:
    return min(max(elements // (32 * per_thread), 1), 16)


def _shrink_to_fill(block: int, least: int, size: int, target: Target) -> int:
    """Halve a block until each processor has two."""
    while block > least and size < 2 * target.processors * block:
        block //= 2
    return min(block, power_of_two_above(size))


def _transposed_axis(kernel: Kernel) -> Var | None:
    """The axis along which a large access is contiguous, if the innermost axis would waste most of its bytes."""
    accesses = largest_first(kernel)
    for access in accesses:
        if footprint(access) * 16 >= footprint(accesses[0]) and access.address.free:
            fastest = in_memory_order(kernel.axes, access)[-1]
            scattered = pace(access.address, kernel.axes[-1]) * access.view.dtype.itemsize >= _SECTOR_BYTES
            if scattered and fastest is not kernel.axes[-1] and fastest.size.hint > 1:
                return fastest
    return None


def _can_be_wide(load: Load, innermost: Var) -> bool:
    return innermost not in load.address.free or (load.address - innermost.index).multiple_of(4)


def _triton_pointwise(kernel: Kernel, target: Target) -> Kernel:
    if not kernel.axes:
        return replace(kernel, tiling=Tiling(()))
    if axis := _transposed_axis(kernel):
        cut = kernel.axes.index(axis) + 1
        kernel = _join(kernel, [kernel.axes[:cut], kernel.axes[cut:]], [])
        columns = min(power_of_two_above(kernel.axes[1].size.hint), 32)
        rows = min(power_of_two_above(kernel.axes[0].size.hint), 4096 // columns)
        return replace(kernel, tiling=Tiling((rows, columns), _warps(rows * columns, 32)))
    # A thread takes neighbouring elements, for the sake of wide stores. That scatters the loads which cannot be wide.
    narrow_loads = sum(not _can_be_wide(load, kernel.axes[-1]) for load in kernel.loads)
    kernel = _join(kernel, [kernel.axes], [])
    block = _shrink_to_fill(1024 if narrow_loads <= _MOST_NARROW_LOADS else 256, 256, kernel.points, target)
    return replace(kernel, tiling=Tiling((block,), min(_warps(block, 2), 4)))


def _triton_reduction(kernel: Kernel, target: Target) -> Kernel:
    across = reduces_across_rows(kernel)
    kernel = _join(kernel, [kernel.axes], [kernel.reduced])
    results, length = volume(kernel.axes).hint, power_of_two_above(kernel.reduced[0].size.hint)
    if across:
        rows = _shrink_to_fill(max(COLUMNS_PER_PROGRAM, 1024 // length), 16, results, target)
        depth = min(length, 4096 // rows)
    else:
        depth = length if length <= _LONGEST_ROW_IN_REGISTERS and kernel.reduced[0].size.static else min(length, 4096)
        rows = _shrink_to_fill(max(2048 // depth, 1), 1, results, target)
    blocks = (rows,) * len(kernel.axes) + (max(depth, 2),)
    return replace(kernel, tiling=Tiling(blocks, _warps(rows * depth, 16)))


# C++


def _contiguous_tail(kernel: Kernel, axes: tuple[Var, ...]) -> Groups:
    """Outer axes and inner axes. The inner ones are as many as can be one loop with no division in it."""

    def divisions(tail: tuple[Var, ...]) -> int:
        loop = Var(volume(tail), "loop", False)
        nodes = substitute(kernel.effects, spread(loop.index, tail))
        return sum(loop in node.free for kind in (FloorDiv, Mod) for node in find(kind, nodes))

    cut = max(len(axes) - 1, 0)
    while cut and divisions(axes[cut - 1 :]) <= divisions(axes[cut:]):
        cut -= 1
    return axes[:cut], axes[cut:]


def _for_cpp(kernel: Kernel) -> Kernel:
    """One axis has a block. Its lanes are the vector loop, and in a reduction each has its own accumulator."""
    if kernel.reduced and not reduces_across_rows(kernel):
        kernel = _join(kernel, [kernel.axes], _contiguous_tail(kernel, kernel.reduced))
        lanes, block = kernel.reduced[-1], _CPU_LANES
    elif kernel.axes:
        kernel = _join(kernel, _contiguous_tail(kernel, kernel.axes), [kernel.reduced])
        lanes, block = kernel.axes[-1], _CPU_LANES if kernel.reduced else _CPU_CHUNK
    else:
        return replace(kernel, tiling=Tiling(()))
    block = max(min(block, lanes.size.static or block), 2)
    return replace(kernel, tiling=Tiling(tuple(block if axis is lanes else 1 for axis in kernel.axes + kernel.reduced)))
