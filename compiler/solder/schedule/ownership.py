"""Which memory a program shares with the calls that it makes, and which is its own to overwrite."""

from collections import Counter

import torch

from solder.ir.memory import Buffer
from solder.ir.program import Call, Handle, Program, Variable
from solder.runtime import tensors

# A schema does not settle this: `_cudnn_rnn` returns one of its arguments, and a custom operator may keep its result.
_ALLOCATING = {
    getattr(torch.ops.aten, name).default
    for name in (
        "convolution",
        "convolution_backward",
        "_scaled_dot_product_cudnn_attention",
        "_scaled_dot_product_efficient_attention",
        "_scaled_dot_product_flash_attention",
        "_scaled_dot_product_flash_attention_for_cpu",
    )
}


def _calls_with_results(program: Program) -> list[Call]:
    return [step for step in program.steps if isinstance(step, Call) and step.result]


def escaped_arguments(program: Program) -> set[Buffer | Handle]:
    """What a call returns may alias its arguments, and outlive them."""
    return {item for call in _calls_with_results(program) if call.function not in _ALLOCATING for item in call.reads}


def own_results(program: Program) -> set[Variable]:
    """The results of library calls to whose memory nothing else can refer."""
    calls = _calls_with_results(program)
    holders = Counter(item for call in calls if call.function not in _ALLOCATING for item in call.reads)
    fresh: set[Variable] = set()
    for call in calls:
        assert call.result
        source = call.args[0] if call.function in (tensors.item, tensors.conform) else None
        is_unpacked = isinstance(source, Handle) and source in fresh
        if call.function in _ALLOCATING or (is_unpacked and (call.function is tensors.item or holders[source] == 1)):  # type: ignore[index]
            fresh.add(call.result)
    return fresh
