"""Orders each kernel's axes by memory, and has the target join them into a few loops and choose block sizes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import islice

from solder.errors import blame
from solder.ir.effects import Scatter, flatten
from solder.ir.index import Var
from solder.ir.program import Kernel, Program
from solder.ir.values import substitute
from solder.schedule.boxes import with_boxes
from solder.schedule.tile_cpp import tile_for_cpp, with_threads
from solder.schedule.tile_triton import triton_tilings, with_early_start
from solder.schedule.traffic import Access, footprint, in_memory_order, largest_reduced_load
from solder.target import Target


def tile(program: Program, target: Target) -> Program:
    steps = (tilings(step, program, target, 1)[0] if isinstance(step, Kernel) else step for step in program.steps)
    return replace(program, steps=tuple(steps))


def tilings(kernel: Kernel, program: Program, target: Target, most: int | None = None) -> list[Kernel]:
    """Ways to run a kernel of the program, the likeliest first."""
    with blame(kernel.origins):
        in_order = kernel.may_collide and target.language == "cpp"
        kernel = _serialise_collisions(kernel) if in_order else kernel
        boxed = kernel.tiling and kernel.tiling.tma
        kernel = with_boxes(kernel, program.borrowed) if boxed else replace(kernel, effects=flatten(kernel.effects))
        ways: Iterable[Kernel] = [kernel]
        if kernel.tiling is None:  # A matmul comes with the tiling of its candidate.
            leader = _leader(kernel)
            reduced = kernel.reduced if in_order else in_memory_order(kernel.reduced, leader)
            kernel = replace(kernel, axes=in_memory_order(kernel.axes, leader), reduced=reduced)
            ways = [tile_for_cpp(kernel)] if target.language == "cpp" else triton_tilings(kernel, target)
        finish = with_threads if target.language == "cpp" else partial(with_early_start, target=target)
        return [finish(way) for way in islice(ways, most)]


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
