"""Lets a kernel write a result over an operand that nothing needs afterwards."""

from dataclasses import replace

from solder.ir.memory import Buffer, replace_buffers_in_views
from solder.ir.program import Kernel, Program
from solder.schedule.buffers import replace_buffers
from solder.schedule.liveness import uses_of_allocations
from solder.schedule.ownership import escaped_arguments, own_results


def overwrite_operands(program: Program) -> Program:
    uses = uses_of_allocations(program)
    borrowed = program.external.difference(own_results(program)) | escaped_arguments(program)
    homes: dict[Buffer, Buffer] = {}
    for position, step in enumerate(program.steps):
        if not isinstance(step, Kernel):
            continue
        owned = (old for old in step.reads if old not in borrowed)
        dying = [old for old in owned if uses[old][-1] == position and old not in step.writes]
        for new in step.writes:
            is_new = new not in program.external and uses[new][0] == position
            if is_new and (old := next((old for old in dying if _may_overwrite(step, old, new)), None)):
                homes[new] = homes.get(old, old)
                dying.remove(old)
    steps = tuple(replace_buffers(step, homes) for step in program.steps)
    return replace(program, steps=steps, outputs=replace_buffers_in_views(program.outputs, homes))


def _may_overwrite(kernel: Kernel, old: Buffer, new: Buffer) -> bool:
    if old.dtype != new.dtype or old.size is not new.size:
        return False
    return all(kernel.reads_only_where_it_writes(old, store) for store in kernel.stores if store.view.buffer is new)
