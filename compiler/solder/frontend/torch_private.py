"""Every private part of torch that solder relies on."""

# ruff: noqa: F401
# mypy: implicit-reexport
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, fx
from torch import _foreach_copy_ as copy_each
from torch._C import _storage_address as storage_identity  # type: ignore[attr-defined]
from torch._C import _storage_Use_Count as storage_holders
from torch._C._dynamo.guards import _empty_strided_cpu as empty_on_cpu  # type: ignore[attr-defined]
from torch._C._dynamo.guards import _empty_strided_cuda as empty_on_gpu  # type: ignore[attr-defined]
from torch._C._dynamo.guards import _reinterpret_tensor as reinterpret  # type: ignore[attr-defined]
from torch._decomp import get_decompositions
from torch._dispatch.python import no_python_dispatcher
from torch._dynamo import compiled_autograd
from torch._dynamo import config as dynamo_config
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as functorch_config
from torch._functorch.compile_utils import rand_ops
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext, tracing
from torch._higher_order_ops.auto_functionalize import (
    auto_functionalized,
    auto_functionalized_v2,
    get_mutable_args,
    read_view_information_from_args,
)
from torch._higher_order_ops.flex_attention import flex_attention as flex_attention_operator
from torch._higher_order_ops.triton_kernel_wrap import triton_kernel_wrapper_functional, triton_kernel_wrapper_mutation
from torch._ops import OpOverload, OpOverloadPacket
from torch._refs import tensor as tensor_from_numbers
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv, free_symbols
from torch.nn.attention import flex_attention
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils._sympy.functions import FloorDiv, Max, Min, Mod, PythonMod

# A build for CPUs has neither.
current_device: Any = getattr(torch._C, "_cuda_getDevice", None)
current_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)


def flex_attention_on_any_device() -> AbstractContextManager[Any]:
    """torch refuses meta tensors, and gradients on a CPU, because Inductor has no kernels for them."""
    return patch.object(flex_attention, "_validate_device", lambda query, key, value: None)


def is_zero_without_memory(value: object) -> bool:
    return isinstance(value, Tensor) and value._is_zerotensor()


def _metadata() -> Any:
    """What torch found out about the forward graph being compiled, or None."""
    context = TracingContext.try_get()
    return context and context.fw_metadata


def mutated_inputs(count: int) -> list[int]:
    """The positions of the inputs that the graph being traced may change, among `count`."""
    if not (metadata := _metadata()):
        return list(range(count))
    changes = [info.mutates_data for info in metadata.input_info]
    if len(changes) != count:  # torch has regrouped overlapping inputs or tensor subclasses, so positions differ.
        return list(range(count)) if any(changes) else []
    return [position for position, changed in enumerate(changes) if changed]


def aliasing_of_outputs(count: int) -> tuple[list[int], dict[int, int]]:
    """The inputs whose new values are the first outputs, and for each output that is a view of an input, that input."""
    metadata = _metadata()
    if not metadata or len(metadata.input_info) != count:  # Tensor subclasses or effects shift the positions.
        return [], {}
    updated, kinds = metadata.mutated_inp_runtime_indices, ("alias_of_input", "is_input")
    outputs = enumerate(metadata.output_info, len(updated))
    return updated, {position: info.base_idx for position, info in outputs if info.output_type.name in kinds}


def take_over_unsafe_views() -> list[int]:
    """Stops torch from giving returned views of intermediates new version counters. Returns their output positions."""
    if not (metadata := _metadata()):
        return []
    first = len(metadata.tokens) + metadata.num_mutated_inp_runtime_indices
    positions = [first + index for index in metadata.unsafe_view_out_indices]
    metadata.unsafe_view_out_indices, metadata.num_unsafe_view_outputs = [], 0
    return positions


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def next_autograd_number() -> int:
    return int(torch._C._autograd._get_sequence_nr())


def is_compiled_since(node: Any, number: int) -> bool:
    """Whether the autograd node is a compiled graph's, and new. Autograd numbers its nodes as a thread makes them."""
    return type(node).__name__ == "CompiledFunctionBackward" and node._sequence_nr() >= number


def allow_retained_graphs() -> None:
    """torch refuses `retain_graph` once a backward pass may overwrite what was saved. solder's asks at each call."""
    if (metadata := _metadata()) and metadata.bw_donated_idxs:
        metadata.bw_donated_idxs.clear()


def traces_autograd() -> bool:
    return bool(compiled_autograd.compiled_autograd_enabled or dynamo_config.compiled_autograd)


def is_in_backward(node: fx.Node) -> bool:
    return node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


def base(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def has_recorded_update(example: object) -> bool:
    """For Dynamo's example of an input. Until an update, one that is no leaf has a stand-in for its history."""
    history = base(example).grad_fn if isinstance(example, Tensor) else None
    return history is not None and type(history).__name__ != "Error"


@contextmanager
def nested_compilation() -> Iterator[None]:
    """While a graph compiled with `fullgraph=True` runs, Dynamo skips the compiled functions that it calls."""
    frames: Any = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_eval_frame_override"):  # Older releases.
        switch, off = frames.set_eval_frame_override, frames._EvalFrameOverride.NONE
    else:
        switch, off = frames.set_fullgraph_compiled_frame_count, -1
    before = switch(off)
    try:
        yield
    finally:
        switch(before)


@contextmanager
def fresh_fake_mode() -> Iterator[FakeTensorMode]:
    """For a run with static sizes that leaves no mark on the compilation in progress."""
    with tracing(None), FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True) as mode:
        yield mode


def overload_name(op: OpOverload) -> str:
    return op._schema.overload_name or "default"


def functional_overloads(packet: OpOverloadPacket) -> list[OpOverload]:
    """Those that take tensors and write to none, less those that TorchScript alone has."""
    ops = (getattr(packet, name) for name in packet.overloads())
    return [op for op in ops if torch._C._dispatch_has_kernel(op.name()) and not op._schema.is_mutable]


@contextmanager
def outside_tracing() -> Iterator[None]:
    """Operations run on real tensors and by eager's kernels."""
    with _disable_current_modes(), no_python_dispatcher(), torch._C._DisableAutocast():
        yield


def argument_names(op: OpOverload) -> list[str]:
    return [argument.name for argument in op._schema.arguments]


def positional_names(op: OpOverload) -> list[str]:
    return [argument.name for argument in op._schema.arguments if not argument.kwarg_only]


def named_arguments(node: fx.Node) -> dict[str, Any]:
    """The arguments of a call to an operation by name, with their defaults."""
    assert isinstance(node.target, OpOverload)
    defaults = {argument.name: argument.default_value for argument in node.target._schema.arguments}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


@cache
def scalar_arguments(op: Any) -> list[tuple[int, str]]:
    """(position, name) for each argument that may be a number which stands for an element, not a size or a flag."""
    arguments = enumerate(op._schema.arguments if isinstance(op, OpOverload) else [])
    return [(position, arg.name) for position, arg in arguments if re.search("number|float|Tensor", str(arg.type))]


@contextmanager
def never_merged(ops: Sequence[Any]) -> Iterator[None]:
    """The partitioner merges equal calls, unless the operation is on its incomplete list of random ones."""
    listed = len(rand_ops)
    rand_ops.extend({op.overloadpacket for op in ops})
    try:
        yield
    finally:
        del rand_ops[listed:]


def aliased_arguments(op: OpOverload) -> list[tuple[int, str, bool]]:
    """(position, name, is written) for each argument that the operation's schema says may be aliased."""
    arguments = enumerate(op._schema.arguments)
    return [(position, arg.name, arg.alias_info.is_write) for position, arg in arguments if arg.alias_info]
