"""Turns a GPU kernel round if it reads what the last step has just gone through, so that it starts in the cache."""

from __future__ import annotations

from dataclasses import replace

from solder.ir.program import Call, Kernel, Program, Step
from solder.schedule.traffic import bytes_touched

# Anything smaller is in the cache whole, and leaves it as it was.
_LEAST_BYTES = 8 << 20


def alternate(program: Program) -> Program:
    steps: list[Step] = []
    warm: set[object] = set()
    """What was last gone through from its start to its end, as the libraries are taken to do."""
    for step in program.steps:
        if isinstance(step, Call):
            # A library's result is a handle at first, and a buffer after some bookkeeping.
            if step.fallback or not warm.isdisjoint(step.reads):
                warm = {*step.writes, *(step.reads if step.fallback else warm)}
        elif isinstance(step, Kernel) and bytes_touched([*step.loads, *step.stores]) >= _LEAST_BYTES:
            reused = bytes_touched(load for load in step.loads if load.view.buffer in warm)
            if reused >= _LEAST_BYTES and step.tiling and not step.dot:
                step, warm = replace(step, tiling=replace(step.tiling, backwards=True)), set()
            else:
                warm = {*step.reads, *step.writes}
        steps.append(step)
    return replace(program, steps=tuple(steps))
