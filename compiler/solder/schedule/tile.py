"""Orders each kernel's axes by memory, and has the target collapse them into a few loops and choose block sizes."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from solder.errors import blame
from solder.ir.effects import Access, Scatter, flatten
from solder.ir.index import Var
from solder.ir.program import Kernel, Program
from solder.ir.values import substitute
from solder.schedule.tile_cpp import tile_for_cpp, with_threads
from solder.schedule.tile_triton import triton_tilings, with_pdl
from solder.schedule.traffic import footprint, in_memory_order, largest_reduced_load
from solder.target import Target


def tile(program: Program, target: Target) -> Program:
    steps = (tilings(step, program, target, 1)[0] if isinstance(step, Kernel) else step for step in program.steps)
    return replace(program, steps=tuple(steps))


def tilings(kernel: Kernel, program: Program, target: Target, limit: int | None = None) -> list[Kernel]:
    """Ways to tile a kernel of the program, the default first."""
    on_cpu = target.language == "cpp"
    with blame(kernel.origins):
        serial = on_cpu and kernel.may_collide
        if serial:
            kernel = _serialise_collisions(kernel)
        if kernel.template:
            kernel = kernel.template.addressed(kernel, program.external)
        else:
            kernel = replace(kernel, effects=flatten(kernel.effects))
        tiled: Iterable[Kernel] = [kernel]
        if kernel.tiling is None:  # A template already has the tiling of its config.
            dominant = _dominant_access(kernel)
            reduced = kernel.reduced if serial else in_memory_order(kernel.reduced, dominant)
            kernel = replace(kernel, axes=in_memory_order(kernel.axes, dominant), reduced=reduced)
            tiled = [tile_for_cpp(kernel)] if on_cpu else triton_tilings(kernel, target)
        return [with_threads(one) if on_cpu else with_pdl(one, target) for one in islice(tiled, limit)]


def _dominant_access(kernel: Kernel) -> Access | None:
    """The access whose order in memory becomes the order of the loops."""
    # A scatter's addresses depend on data, so a kernel with no other store goes by its loads.
    stores: list[Access] = [store for store in kernel.stores if not isinstance(store, Scatter)]
    return largest_reduced_load(kernel) or max(stores or kernel.accesses, key=footprint, default=None)


def _serialise_collisions(kernel: Kernel) -> Kernel:
    """Make reduced axes of those along which a scatter's points may collide, so that one thread runs them in order."""
    (scatter,) = kernel.stores
    serial = {axis: Var(axis.size, axis.name, True) for axis in kernel.axes if axis.index not in scatter.index}
    effects = substitute(kernel.effects, {axis: inner.index for axis, inner in serial.items()})
    axes = tuple(axis for axis in kernel.axes if axis not in serial)
    return replace(kernel, axes=axes, reduced=tuple(serial.values()), effects=effects)
