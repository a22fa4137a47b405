"""Describes, as plain data, all that compiling a graph from Dynamo depends on.

Only what is known to be safe is described. Anything else, such as a function whose code a user may edit, is an error.
"""

import dataclasses
import os
import sys
import types
from collections.abc import Iterable, Sequence
from functools import cache, partial, reduce
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx
from torch.backends import cuda, cudnn, mkldnn, opt_einsum
from torch.fx.immutable_collections import immutable_dict, immutable_list
from torch.nn import functional

from solder.frontend import torch_private as private

_LITERALS = {bool, int, float, complex, str, range, type(None), type(...)}
_LITERALS |= {torch.dtype, torch.device, torch.layout, torch.memory_format}
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_LIBRARIES = ("aten", "prims", "solder")
# All their behaviour is in their arguments and subgraphs.
_HIGHER_ORDER = "autograd_function_apply tag_activation_checkpoint wrap_with_autocast wrap_with_set_grad_enabled"
_ANNOTATIONS = ("custom", "tensor_dict", "recompute", "memory_budget")  # What the partitioner reads of a node.
_PACKAGES = ("torch", "solder", "builtins", "math", "operator", "_operator")
_PATCHABLE: tuple[Any, ...] = (torch, functional, Tensor)
_SOURCES = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/")


class Unidentifiable(Exception):
    """The message names what no description could pin down."""


def describe_graph(module: fx.GraphModule, inputs: Sequence[Any]) -> list[Any]:
    if private.current_shape_env() is None or private.is_transformed():
        raise Unidentifiable("a mode, a transform, or a caller other than Dynamo")
    # Operators and indexing reach these without naming them.
    _refuse_patches(name for name in vars(Tensor) if name.startswith("__"))
    examples = [node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")]
    shape_env = private.current_shape_env()
    facts = [guard.expr for guard in shape_env.guards], shape_env.var_to_range, shape_env.replacements
    sizes = str(facts), _value(dataclasses.asdict(shape_env.settings))
    lifted = lifted_tensors(module)
    return [_module(module), list(lifted), _inputs([*lifted.values(), *inputs]), list(map(_example, examples)), sizes]


def lifted_tensors(module: torch.nn.Module) -> dict[str, Tensor]:
    """Those that a graph holds itself, as an optimizer's does. AOTAutograd passes them before the inputs."""
    return dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])


def describe_settings() -> Any:
    """torch's version, and its global state that tracing or solder's passes read."""
    convolutions: Any = cudnn
    determinism: Any = torch.utils.deterministic
    attention = cuda.flash_sdp_enabled, cuda.mem_efficient_sdp_enabled, cuda.math_sdp_enabled, cuda.cudnn_sdp_enabled
    settings = [
        [str(torch.__version__), torch.version.git_version, torch.backends.cpu.get_cpu_capability(), sys.version],
        [torch.is_inference_mode_enabled(), determinism.fill_uninitialized_memory, torch.compiler.config.cache_key_tag],
        [is_enabled() for is_enabled in (*attention, cuda.fp16_bf16_reduction_math_sdp_allowed)],
        [cudnn.enabled, cudnn.deterministic, cudnn.benchmark, mkldnn.enabled, opt_einsum.enabled, opt_einsum.strategy],
        [*kernel_settings(), convolutions.conv.fp32_precision, convolutions.rnn.fp32_precision],
        sorted(item for item in os.environ.items() if item[0].startswith(("TORCH_", "TENSORIFY_"))),
        private.private_settings(),
    ]
    return _value(settings)


def kernel_settings() -> tuple[Any, ...]:
    """Those that are read after partitioning, which for a backward pass may be much later."""
    return cuda.matmul.fp32_precision == "tf32", torch.are_deterministic_algorithms_enabled()


def devices_of(module: fx.GraphModule) -> list[torch.device]:
    """Of the tensors in a graph. `device="cuda"` in its text does not say which GPU."""
    graphs = (part.graph for part in module.modules() if isinstance(part, fx.GraphModule))
    examples = (node.meta.get("example_value") for graph in graphs for node in graph.nodes)
    return list(dict.fromkeys(example.device for example in examples if isinstance(example, Tensor)))


def _module(module: torch.nn.Module) -> list[Any]:
    if not isinstance(module, fx.GraphModule):
        raise Unidentifiable(f"the module {type(module).__name__}, which Dynamo did not look into")
    children = dict(module.named_children())
    attributes = {*children, *lifted_tensors(module)}
    positions = {node: position for position, node in enumerate(module.graph.nodes)}
    nodes = []
    for node in positions:
        # Names are left out, so that equal layers share an entry.
        arguments = _value((node.args, node.kwargs, [node.meta.get(name) for name in _ANNOTATIONS]), positions)
        nodes.append((node.op, _target(node, attributes), arguments))
    policy = _value(module.meta.get("_checkpoint_context_fn"))
    return [nodes, policy, [(name, _module(child)) for name, child in children.items()]]


def _target(node: fx.Node, attributes: set[str]) -> Any:
    example = node.meta.get("example_value")
    if isinstance(example, Tensor) and (hasattr(example, "__tensor_flatten__") or example.is_nested):
        raise Unidentifiable(f"the tensor subclass of {node.name}")
    if node.op == "call_function":
        return _value(node.target)
    if node.op == "call_method":
        method = getattr(Tensor, str(node.target), None)  # It may have been replaced.
        return node.target, _function(method) if isinstance(method, types.FunctionType) else _value(method)
    if node.op in ("get_attr", "call_module"):
        if node.target not in attributes:
            raise Unidentifiable(f"the constant {node.target}")
        return node.target
    return None


def _value(value: Any, positions: dict[fx.Node, int] | None = None) -> Any:
    kind = type(value)
    if kind in _LITERALS:
        return value
    if kind is fx.Node and positions:
        return "node", positions[value]
    if kind in (tuple, list, immutable_list, torch.Size):
        return kind.__name__, [_value(item, positions) for item in value]
    if kind in (dict, immutable_dict):
        return "dict", [_value(item, positions) for item in value.items()]
    if kind is slice:
        return "slice", _value((value.start, value.stop, value.step), positions)
    if kind is partial:
        return "partial", _value((value.func, value.args, value.keywords), positions)
    if kind in _SYMBOLIC:
        return kind.__name__, str(value.node.expr), value.node.hint
    if isinstance(value, private.OpOverload | private.OpOverloadPacket | private.HigherOrderOperator):
        return "operator", _operator(value)
    if callable(value) and hasattr(value, "__name__"):
        return "function", _function(value)
    raise Unidentifiable(f"a value of type {kind.__name__}")


def _operator(op: Any) -> str:
    if isinstance(op, private.HigherOrderOperator):
        name, is_known = op.name(), op.name() in _HIGHER_ORDER.split()
    else:
        name = private.operator_name(op)
        is_known = name.partition("::")[0] in _LIBRARIES
    if not is_known:
        raise Unidentifiable(f"the operator {name}")
    return str(name)


def _function(function: Any) -> str:
    """The full name of one of Python's, torch's or solder's, whose versions stand for its code."""
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    if isinstance(owner, type):
        return f"{_function(owner)}.{function.__name__}"
    module = getattr(function, "__module__", None) or ""
    name = f"{module}.{function.__name__}"
    is_known = module.partition(".")[0] in _PACKAGES and not module.startswith(private.INDIRECT_MODULES)
    if isinstance(function, types.FunctionType):
        # A wrapper takes the name of what it wraps, and a closure's name does not say what it holds.
        is_named = any(_look_up(module, path) is function for path in (function.__qualname__, function.__name__))
        is_known = is_known and is_named and function.__code__.co_filename.startswith(_SOURCES)
        name = f"{name} {function.__qualname__}"
    else:
        is_known = is_known and isinstance(function, types.BuiltinFunctionType | type)
    if not is_known:
        raise Unidentifiable(f"the function {module}.{function.__name__}")
    if isinstance(function, types.FunctionType):
        _refuse_patches(_names_reached(function))
    return name


@cache
def _names_reached(function: types.FunctionType) -> set[str]:
    """Those in its code, and in the code of the functions of its module that it calls."""
    names: set[str] = set()
    pending = [function.__code__]
    while pending:
        code = pending.pop()
        fresh = set(code.co_names) - names
        names |= fresh
        called = (one for one in map(function.__globals__.get, fresh) if isinstance(one, types.FunctionType))
        pending += [one.__code__ for one in called if one.__globals__ is function.__globals__]
        pending += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
    return names


def _refuse_patches(names: Iterable[str]) -> None:
    """Dynamo does not look into torch's functions, so it misses that one now calls a user's in place of torch's."""
    for name, owner in product(names, _PATCHABLE):
        found = vars(owner).get(name)
        is_foreign = isinstance(found, types.FunctionType) and not found.__code__.co_filename.startswith(_SOURCES)
        if is_foreign or isinstance(found, partial):
            raise Unidentifiable(f"{owner.__name__}.{name}, which has been replaced")


def _look_up(module: str, path: str) -> Any:
    return reduce(lambda owner, name: getattr(owner, name, None), path.split("."), sys.modules.get(module))


def _inputs(inputs: Sequence[Any]) -> list[Any]:
    """With each tensor, the first input that has the same storage, and the first that has the same base."""
    storages: dict[int, int] = {}
    bases: dict[int, int] = {}
    described = []
    for position, item in enumerate(inputs):
        if not isinstance(item, Tensor):
            described.append(_value(item))
            continue
        base = private.base(item)
        own, of_base = _tensor(item), None if base is item else _tensor(base)
        sharers = storages.setdefault(private.storage_identity(item), position), bases.setdefault(id(base), position)
        described.append((own, of_base, sharers, item.untyped_storage().nbytes()))
    return described


def _tensor(tensor: Tensor) -> tuple[Any, ...]:
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    if type(tensor) not in (Tensor, torch.nn.Parameter) or not is_dense or private.is_zero_without_memory(tensor):
        raise Unidentifiable(f"an input of type {type(tensor).__name__} that is not a plain tensor")
    layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.is_conj(), tensor.is_neg()
    gradient = tensor.requires_grad, tensor.is_leaf and (tensor.grad_dtype,), tensor.is_inference()
    return type(tensor).__name__, tensor.dtype, tensor.device, layout, gradient


def _example(example: Any) -> Any:
    """Which of an input's sizes are dynamic, and how they are related."""
    if isinstance(example, Tensor):
        return _value((*example.shape, *example.stride(), example.storage_offset()))
    return _value(example)
