"""Which programs a CUDA graph can stand for."""

from __future__ import annotations

from solder.ir.memory import Buffer
from solder.ir.program import Call, Program
from solder.runtime import tensors

# Any other call might wait for the device, or do something on the host that a replay would leave out.
_LIBRARY = """
    mm. addmm. bmm. baddbmm. _int_mm. _scaled_mm. convolution cudnn_batch_norm _scaled_dot_product_
    native_dropout. rand. randn. randint. rand_like. randn_like.
"""
_PREFIXES = tuple(f"aten.{name}" for name in _LIBRARY.split())
_BOOKKEEPING = "empty view item size stride seeds conform restore"


def can_be_recorded(program: Program) -> bool:
    own = [getattr(tensors, name) for name in _BOOKKEEPING.split()]
    calls = [step for step in program.steps if isinstance(step, Call)]
    devices = {item.device for item in program.borrowed if isinstance(item, Buffer)}
    return len(devices) < 2 and all(call.function in own or str(call.function).startswith(_PREFIXES) for call in calls)


def updated_inputs(program: Program) -> set[int]:
    """By position. An input that is not guarded arrives as a handle, and its buffer is the result of a call."""
    sources = {step.result: step.reads for step in program.steps if isinstance(step, Call)}
    written = (item for step in program.steps for item in (step.mutates if isinstance(step, Call) else step.writes))
    roots = {item.root for item in written if isinstance(item, Buffer)}
    updated = {*roots, *(source for root in roots for source in sources.get(root, ()))}
    return {place for place, item in enumerate(program.inputs) if item in updated}
