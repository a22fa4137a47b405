"""Every private part of torch that solder relies on."""

# ruff: noqa: F401
# mypy: implicit-reexport
import copy
import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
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
from torch._functorch._aot_autograd import graph_compile
from torch._functorch._aot_autograd.runtime_wrappers import CachedAutogradLazyBackwardCompileInfo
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
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._refs import tensor as tensor_from_numbers
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.fx.experimental import _config as shapes_config
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import (
    GuardOnDataDependentSymNode,
    ShapeEnv,
    free_symbols,
    statically_known_true,
)
from torch.nn.attention import flex_attention
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils._sympy.functions import FloorDiv, Max, Min, Mod, PythonMod

# A build for CPUs has neither.
current_device: Any = getattr(torch._C, "_cuda_getDevice", None)
current_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)
# Their functions look up users' objects by a number or a name.
INDIRECT_MODULES = ("torch._dynamo", "torch._higher_order_ops", "torch._library", "torch.distributed", "torch.library")


def flex_attention_on_any_device() -> AbstractContextManager[Any]:
    """torch refuses meta tensors, and gradients on a CPU, because Inductor has no kernels for them."""
    return patch.object(flex_attention, "_validate_device", lambda query, key, value: None)


def onednn_linear() -> Any:
    """Takes the input, the weight, the bias and three arguments that name an activation. Some builds lack it."""
    return torch.ops.mkldnn._linear_pointwise.default


def is_zero(expression: Any, shape_env: ShapeEnv) -> bool | None:
    """What the symbols' ranges and the guards so far imply, or None. It adds no guard."""
    number = shape_env.create_symintnode(expression, hint=None)
    if statically_known_true(number == 0):
        return True
    return False if statically_known_true(number != 0) else None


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


def is_mutable(op: Any) -> bool:
    return isinstance(op, OpOverload) and op._schema.is_mutable


def aliased_arguments(op: OpOverload) -> list[tuple[int, str, bool]]:
    """(position, name, is written) for each argument that the operation's schema says may be aliased."""
    arguments = enumerate(op._schema.arguments)
    return [(position, arg.name, arg.alias_info.is_write) for position, arg in arguments if arg.alias_info]


def operator_name(op: OpOverload | OpOverloadPacket) -> str:
    """As in `aten::add.Tensor`, or `aten::add` for all its overloads."""
    return f"{op._schema.name}.{overload_name(op)}" if isinstance(op, OpOverload) else str(op._qualified_op_name)


def is_transformed() -> bool:
    """Whether a mode or a transform such as `vmap` stands between operations and their kernels."""
    has_modes = any(type(mode) is not DeviceContext for mode in _get_current_function_mode_stack())
    has_transforms = torch._C._functorch.peek_interpreter_stack() is not None
    return has_modes or has_transforms or torch._C._len_torch_dispatch_stack() > 0


def private_settings() -> list[Any]:
    """The settings that tracing reads and that have no public getter."""
    switches = {name: value for name, value in dynamo_config.get_config_copy().items() if isinstance(value, bool)}
    return [
        torch._C._dynamo.guards.GlobalStateGuard().__getstate__(),  # Grad mode, autocast, determinism, default dtype.
        torch._C._get_sdp_priority_order(),
        torch._C._get_nnpack_enabled(),
        torch._C._is_fwd_grad_enabled(),
        torch.autograd.forward_ad._current_level,
        [mode.device for mode in _get_current_function_mode_stack()],
        functorch_config.get_config_copy(),
        shapes_config.get_config_copy(),  # type: ignore[attr-defined]
        switches,
    ]


def cudnn_version() -> int | None:
    """The public function raises if it is older than torch expects, even for a program that never calls cuDNN."""
    return torch._C._cudnn.getVersionInt() if torch.backends.cudnn.is_available() else None


def current_shape_env() -> Any:
    """Of the graph that Dynamo is compiling, or None."""
    context = TracingContext.try_get()
    return context and context.fake_mode and context.fake_mode.shape_env


def count_aliasing_guards() -> int:
    return len(TracingContext.get().guards_context.aotautograd_guards)


@dataclasses.dataclass
class Wrapping:
    """How AOTAutograd wraps compiled graphs: it applies updates, rebuilds views and makes the autograd function."""

    maker: str
    arguments: dict[str, Any]
    """The maker's, less the graphs and all that only compiling needs."""

    def apply(self, forward: Any, backward: Any, backward_module: Callable[[], fx.GraphModule]) -> Callable[..., Any]:
        """The result takes its inputs in one list. Compiled autograd inlines the `backward_module`."""
        graphs = {
            "compiled_fw": forward,
            "compiled_fw_func": forward,
            "compiled_bw_func": backward and torch.compiler.disable(backward),
            "lazy_backward_info": CachedAutogradLazyBackwardCompileInfo(backward_module),
        }
        arguments = {name: graphs.get(name, value) for name, value in self.arguments.items()}
        wrapped: Callable[..., Any] = getattr(graph_compile, self.maker)(**arguments)[0]
        return wrapped


@contextmanager
def record_wrapping() -> Iterator[list[Wrapping]]:
    """Lists the wrapping of each graph that AOTAutograd compiles meanwhile, unless it needs more than can be stored."""
    found: list[Wrapping] = []

    def recording(name: str) -> AbstractContextManager[Any]:
        make = getattr(graph_compile, name)

        def record(*args: Any, **kwargs: Any) -> Any:
            arguments = inspect.signature(make).bind(*args, **kwargs).arguments
            if _is_plain_wrapping(arguments):
                found.append(Wrapping(name, _without_compilers(arguments)))
            return make(*args, **kwargs)

        return patch.object(graph_compile, name, record)

    # Dynamo compiles one graph at a time, so no other thread meets the patches.
    with recording("_aot_stage2c_make_inference_function"), recording("_aot_stage2c_make_autograd_function"):
        yield found


def _is_plain_wrapping(arguments: Mapping[str, Any]) -> bool:
    metadata = arguments["fw_metadata"]
    regroups_inputs = any(wrapper.needs_post_compile for wrapper in arguments["wrappers"])
    has_extra_inputs = metadata.tokens or metadata.num_backward_tokens or metadata.is_rng_op_functionalized
    has_subclasses = arguments.get("maybe_subclass_meta") is not None
    return not (regroups_inputs or has_extra_inputs or has_subclasses or functorch_config.debug_assert)


def _without_compilers(arguments: Mapping[str, Any]) -> dict[str, Any]:
    names = "fw_compiler bw_compiler inference_compiler partition_fn decompositions aot_autograd_arg_pos_to_source"
    config = dataclasses.replace(arguments["aot_config"], **dict.fromkeys(names.split()))
    metadata = copy.copy(arguments["fw_metadata"])
    metadata.bw_donated_idxs = []  # They would forbid `retain_graph`, and solder overwrites nothing that is saved.
    names = "compiled_fw compiled_fw_func compiled_bw_func bw_compiler lazy_backward_info try_save_cache_entry entry"
    replaced: dict[str, Any] = dict.fromkeys(names.split()) | {"flat_args": [], "wrappers": []}
    replaced |= {"aot_config": config, "fw_metadata": metadata}
    return {name: replaced.get(name, value) for name, value in arguments.items()}
