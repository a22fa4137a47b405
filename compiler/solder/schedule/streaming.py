"""Has a GPU kernel's last reads leave L2 first, so that its results are still there for the next step."""

from collections import Counter
from dataclasses import replace

from solder.ir.memory import Buffer
from solder.ir.program import Kernel, Program, Step
from solder.ir.tiling import TritonTiling
from solder.schedule.traffic import bytes_touched

# Less than the first evicts nothing. Results of more than the second, half of an H100's L2, do not stay anyway.
_MIN_BYTES, _MAX_RESULT_BYTES = 16 << 20, 25 << 20


def stream_last_reads(program: Program) -> Program:
    last_use = {
        item.root: step for step in program.steps for item in (*step.reads, *step.writes) if isinstance(item, Buffer)
    }
    steps: list[Step] = []
    for step in program.steps:
        if isinstance(step, Kernel) and _keeps_results(step):
            streamed = tuple(step.reads.index(one) for one in _read_once(step) if last_use[one.root] is step)
            step = replace(step, tiling=replace(step.tiling_as(TritonTiling), streamed=streamed))
        steps.append(step)
    return replace(program, steps=tuple(steps))


def _keeps_results(kernel: Kernel) -> bool:
    if kernel.template or bytes_touched(kernel.accesses) < _MIN_BYTES:
        return False
    has_several_loops = any(axis.size.hint > kernel.blocks[axis] for axis in kernel.reduced)
    return not has_several_loops and bytes_touched(kernel.stores) <= _MAX_RESULT_BYTES


def _read_once(kernel: Kernel) -> list[Buffer]:
    """The buffers that one load reads along the innermost axis, and that no other program needs."""
    loads = Counter(load.view.buffer for load in kernel.loads)
    return [
        load.view.buffer
        for load in kernel.loads
        if loads[load.view.buffer] == 1
        and load.view.buffer not in kernel.writes
        and load.view.buffer.size.hint >= kernel.points
        and all(atom in kernel.every_axis for atom in load.address.children if atom.free)
        and kernel.runs_over_every_axis(load)
    ]
