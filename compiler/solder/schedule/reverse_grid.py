"""Reverses a large GPU kernel's grid if it reads what the previous step just touched, whose end is still in L2."""

from dataclasses import replace

from solder.ir.program import Call, Kernel, Program, Step
from solder.ir.tiling import TritonTiling
from solder.schedule.traffic import bytes_touched

# Anything smaller fits in L2 whole, and evicts little.
_MIN_BYTES = 8 << 20


def reverse_for_l2(program: Program) -> Program:
    steps: list[Step] = []
    in_l2: set[object] = set()  # What was last traversed from start to end. ATen is assumed to go that way.
    for step in program.steps:
        if isinstance(step, Call) and step.fallback:
            in_l2 = {*step.reads, *step.writes}
        elif isinstance(step, Call) and not in_l2.isdisjoint(step.reads):
            in_l2.update(step.writes)  # Bookkeeping turns ATen's result from a handle into a buffer.
        elif isinstance(step, Kernel) and bytes_touched(step.accesses) >= _MIN_BYTES:
            reused = bytes_touched(load for load in step.loads if load.view.buffer in in_l2)
            if reused >= _MIN_BYTES and not step.template:
                step = replace(step, tiling=replace(step.tiling_as(TritonTiling), reverse_grid=True))
                in_l2 = set()
            else:
                in_l2 = {*step.reads, *step.writes}
        steps.append(step)
    return replace(program, steps=tuple(steps))
