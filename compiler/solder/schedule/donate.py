"""Lets the last kernel that reads a donated input write its result over it."""

from dataclasses import replace

from solder.ir.memory import Buffer
from solder.ir.program import Call, Kernel, Program, Step
from solder.runtime import tensors


def overwrite_donated(program: Program) -> Program:
    """The kernel keeps both pointers, as a graph that is retained still needs the input. Each call finds that out."""
    calls = (step for step in program.steps if isinstance(step, Call) and step.function is tensors.take)
    donated = {call.result for call in calls}.difference(program.returned)
    if not donated:
        return program
    last_reader = {item: step for step in program.steps for item in step.reads}
    first_writer = {item: step for step in reversed(program.steps) for item in step.writes}
    steps: list[Step] = []
    for step in program.steps:
        # With a second result, a thread might overwrite what another still needs for that one.
        if isinstance(step, Kernel) and len(step.effects) == len(step.stores) == 1:
            (new,) = step.writes
            dead = (old for old in step.reads if old in donated and last_reader[old] is step)
            old = next((old for old in dead if _may_overwrite(step, old, new)), None)
            if old and first_writer[new] is step and new not in program.external:
                steps.append(Call(tensors.reuse, (old.whole, new.shape, new.strides), result=new))
        steps.append(step)
    return replace(program, steps=tuple(steps))


def _may_overwrite(kernel: Kernel, old: Buffer, new: Buffer) -> bool:
    return (old.dtype, old.size) == (new.dtype, new.size) and kernel.reads_only_where_it_writes(old, kernel.stores[0])
