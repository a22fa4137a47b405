"""Decides which programs can be captured as a CUDA graph."""

from solder.frontend.torch_private import OpOverload, argument_names
from solder.ir.memory import Buffer
from solder.ir.program import Call, Program
from solder.runtime import tensors

# Any other call might wait for the device, or do something on the host that a replay would leave out.
_SAFE_OPS = "mm addmm bmm baddbmm _int_mm _scaled_mm native_dropout rand randn randint rand_like randn_like"
_BOOKKEEPING = """
    empty view item size stride seeds integer conform restore take reuse is_given or_zeros or_nothing require_in_storage
"""
_SAFE_FAMILIES = ("convolution", "cudnn_batch_norm", "_scaled_dot_product_", "fused_attention", "after")


def can_be_captured(program: Program) -> bool:
    devices = {item.device for item in program.external if isinstance(item, Buffer)}
    return len(devices) < 2 and all(_can_capture(step) for step in program.steps if isinstance(step, Call))


def _can_capture(call: Call) -> bool:
    if not isinstance(call.function, OpOverload):
        return call.function in [getattr(tensors, name) for name in _BOOKKEEPING.split()]
    # Attention's dropout keeps its seed on the device while it is captured, where a plain backward pass would crash.
    arguments = dict(zip(argument_names(call.function), call.args, strict=False)) | dict(call.kwargs)
    name = call.function.overloadpacket.__name__
    is_known = name in _SAFE_OPS.split() or name.startswith(_SAFE_FAMILIES)
    is_safe = is_known and call.function.namespace in ("aten", "solder")
    return is_safe and not arguments.get("dropout_p")


def mutated_inputs(program: Program) -> set[int]:
    """By position. An input that is not guarded arrives as a handle, and its buffer is the result of a call."""
    sources = {step.result: step.reads for step in program.steps if isinstance(step, Call)}
    written = (item for step in program.steps for item in (step.mutates if isinstance(step, Call) else step.writes))
    roots = {item.root for item in written if isinstance(item, Buffer)}
    updated = {*roots, *(source for root in roots for source in sources.get(root, ()))}
    return {position for position, item in enumerate(program.inputs) if item in updated}
