"""Eliminates kernels that repeat an earlier one, such as the attention mask that every layer of a model builds."""

from collections import Counter
from dataclasses import replace

from solder.ir.effects import Scatter, Store
from solder.ir.memory import Buffer
from solder.ir.program import Call, Kernel, Program, Step
from solder.schedule.buffers import replace_buffers


def eliminate_duplicates(program: Program) -> Program:
    writes = Counter(item.root for step in program.steps for item in step.writes if isinstance(item, Buffer))
    writes.update(item for item in program.inputs if isinstance(item, Buffer))
    # Two results that reach the user must stay two tensors.
    aliasing = (step for step in program.steps if isinstance(step, Call) and step.result and step.may_alias)
    distinct = {*program.external, *program.returned, *(item for call in aliasing for item in call.reads)}
    first: dict[object, Buffer] = {}
    replacements: dict[Buffer, Buffer] = {}
    steps: list[Step] = []
    for original in program.steps:
        step = replace_buffers(original, replacements)
        if isinstance(step, Kernel) and len(step.effects) == 1 and isinstance(store := step.effects[0], Store):
            buffer = store.view.buffer
            if buffer not in distinct and all(writes[item.root] == 1 for item in (buffer, *step.reads)):
                how = (store.op, store.when) if isinstance(store, Scatter) else type(store)
                written = store.address, store.value, how
                work = step.axes, step.reduced, step.tiling, written, buffer.shape, buffer.strides
                if first.setdefault(work, buffer) is not buffer:
                    replacements[buffer] = first[work]
                    continue
        steps.append(step)
    return replace(program, steps=tuple(steps))
