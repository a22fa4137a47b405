"""Passes an ATen call's result on to other ATen calls, and to the caller, without changing its layout.

Only kernels need the traced layout. Tracing is sometimes wrong about a result, even about its dtype, and the
library's own backward then expects the real one.
"""

from dataclasses import replace
from typing import Any

from solder.ir.memory import Buffer, View
from solder.ir.node import map_leaves
from solder.ir.program import Call, Handle, Program, Step
from solder.lower.rule import aten
from solder.runtime import tensors

GROUPED_MM = aten._grouped_mm.default


def pass_through(program: Program) -> Program:
    changed = {
        buffer.root for step in program.steps for buffer in (step.mutates if isinstance(step, Call) else step.writes)
    }
    # A template may take the place of these calls.
    grouped = {step.result for step in program.steps if isinstance(step, Call) and step.function is GROUPED_MM}
    originals: dict[View, Handle] = {}
    conversions: set[Step] = set()
    for step in program.steps:
        if isinstance(step, Call) and step.function in (tensors.conform, tensors.restore, tensors.take):
            assert isinstance(step.result, Buffer)
            if step.result.root not in changed and step.args[0] not in grouped:
                originals[step.result.whole] = step.args[0]
                conversions.add(step)

    def original(argument: Any) -> Any:
        return map_leaves(lambda leaf: originals.get(leaf, leaf) if isinstance(leaf, View) else leaf, argument)

    steps = [
        replace(step, args=original(step.args), kwargs={key: original(item) for key, item in step.kwargs.items()})
        if isinstance(step, Call) and step.fallback and step.result not in grouped
        else step
        for step in program.steps
    ]
    program = replace(program, outputs=original(program.outputs))
    needed = {*program.returned, *(item for step in steps for item in step.reads)}
    return replace(program, steps=tuple(step for step in steps if step not in conversions or step.writes[0] in needed))
