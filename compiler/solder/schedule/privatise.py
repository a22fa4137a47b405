"""Spreads a GPU's scatter-add onto few elements over copies of them, as atomics on one address wait for each other."""

from dataclasses import replace

from solder.ir.effects import Scatter
from solder.ir.index import as_index, ravel, variable
from solder.ir.memory import dense_buffer
from solder.ir.program import Kernel, Program, Step, axes_of, define
from solder.ir.values import Reduce, const, load
from solder.schedule.loops import next_power_of_2
from solder.schedule.traffic import footprint, in_memory_order

_MIN_COLLISIONS = 512  # Fewer take less time than two more launches.
_COLLISIONS_LEFT = 32
_MAX_COPIES = 1024
_MAX_ELEMENTS = 1 << 20  # Of all copies together, which stay in L2.


def privatise_scatters(program: Program) -> Program:
    steps: list[Step] = []
    for position, step in enumerate(program.steps):
        steps += _privatised(step, position) if isinstance(step, Kernel) and step.may_collide else [step]
    return replace(program, steps=tuple(steps))


def _privatised(kernel: Kernel, position: int) -> list[Kernel]:
    (scatter,) = kernel.stores
    assert isinstance(scatter, Scatter)
    result = scatter.view
    if not (elements := result.numel.static):  # A later call's result might be far too large to copy.
        return [kernel]
    collisions = kernel.points // elements
    count = next_power_of_2(min(collisions // _COLLISIONS_LEFT, _MAX_ELEMENTS // elements, _MAX_COPIES))
    if scatter.op != "add" or collisions < _MIN_COLLISIONS or count < 2:
        return [kernel]
    axes = in_memory_order(kernel.axes, max(kernel.loads, key=footprint, default=None))
    colliding = [axis for axis in axes if axis.index not in scatter.index]
    # Neighbouring threads then add to neighbouring addresses.
    order = [dim + 1 for dim in result.memory_order]
    order = [*order, 0] if axes[-1] in colliding else [0, *order]
    buffer, shape = result.buffer, (as_index(count), *result.shape)
    copies = dense_buffer(f"{buffer.name}_copies{position}", buffer.dtype, buffer.device, shape, order).whole
    copy = ravel([axis.index for axis in colliding], [axis.size for axis in colliding]) % count
    each = variable("r", shape[0], is_reduced=True)
    total = load(result, result.index) + Reduce(result.dtype, "add", load(copies, (each, *result.index)))
    return [
        define(copies, const(0, result.dtype), kernel.origins[-1]),
        replace(kernel, effects=(scatter.replace(view=copies, index=(copy, *scatter.index)),)),
        define(result, total, kernel.origins[-1], axes_of((each,))),
    ]
