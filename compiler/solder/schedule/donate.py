"""Lets the last kernel that reads a donated input write its result over it."""

from dataclasses import replace

from solder.ir.memory import Buffer
from solder.ir.program import Call, Combo, Kernel, Program, Step
from solder.runtime import tensors


def overwrite_donated(program: Program) -> Program:
    """The kernel keeps both pointers, as a graph that is retained still needs the input. Each call finds that out.

    The program does not show that the two may be one, so no later pass may reorder it.
    """
    calls = (step for step in program.steps if isinstance(step, Call) and step.function is tensors.take)
    donated = {call.result for call in calls}.difference(program.returned)
    if not donated:
        return program
    last_reader = {item: step for step in program.steps for item in step.reads}
    first_writer = {item: step for step in reversed(program.steps) for item in step.writes}
    steps: list[Step] = []
    for step in program.steps:
        kernels = step.parts if isinstance(step, Combo) else [step] if isinstance(step, Kernel) else []
        for kernel in kernels:
            shared = {item for other in kernels if other is not kernel for item in other.reads}
            dead = (old for old in kernel.reads if old in donated and last_reader[old] is step and old not in shared)
            if old := next((old for old in dead if _may_overwrite(kernel, old)), None):
                (new,) = kernel.writes
                if first_writer[new] is step and new not in program.external:
                    steps.append(Call(tensors.reuse, (old.whole, new.shape, new.strides), result=new))
        steps.append(step)
    return replace(program, steps=tuple(steps))


def _may_overwrite(kernel: Kernel, old: Buffer) -> bool:
    # With a second result, a thread might overwrite what another still needs for that one.
    if not len(kernel.effects) == len(kernel.stores) == 1:
        return False
    (new,) = kernel.writes
    return (old.dtype, old.size) == (new.dtype, new.size) and kernel.reads_only_where_it_writes(old, kernel.stores[0])
