"""The tensors among a call's arguments, and copies that keep their layout and aliasing but lie somewhere new."""

import inspect
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

Arguments = tuple[Any, ...]
CONTAINERS = (list, tuple, dict)
_REGISTRIES = ("_parameters", "_buffers", "_modules")
_DEEPEST = 32


def named_tensors(value: Any, name: str = "", enter: Callable[[Any], bool] | None = None) -> list[tuple[str, Tensor]]:
    """The tensors in a value, with names such as `weights['bias']`.

    It looks into containers, and into the attributes of objects: of all, or of those that `enter` accepts.
    """
    return _walk(value, name, enter, repeats=False)


def named_outputs(output: Any) -> dict[str, Tensor]:
    """Under every name that each has, as what one implementation returns twice may be two tensors in another."""
    found = _walk(output, "output", None, repeats=True)
    # A jagged tensor's shape is tied to its own offsets, so no other tensor would fit it as a gradient.
    return {name: tensor.values() if tensor.layout == torch.jagged else tensor for name, tensor in found}


def _walk(value: Any, name: str, enter: Callable[[Any], bool] | None, repeats: bool) -> list[tuple[str, Tensor]]:
    found: list[tuple[str, Tensor]] = []
    seen: set[int] = set()
    # A loop, as a nested function that called itself would keep the tensors alive until the next collection.
    waiting = [(value, name, False, 0)]
    while waiting:
        value, name, in_object, depth = waiting.pop()
        is_object = not isinstance(value, (*CONTAINERS, Tensor))
        # Objects refer to each other, as an optimiser does to a module's parameters.
        if depth > _DEEPEST or (id(value) in seen and (is_object or (in_object and not repeats))):
            continue
        seen.add(id(value))
        if isinstance(value, Tensor):
            found.append((name, value))
        elif not is_object:
            waiting += reversed([(item, f"{name}[{key!r}]", in_object, depth + 1) for key, item in items(value)])
        elif enter is None or enter(value):
            waiting += reversed([(item, f"{name}.{key}", True, depth + 1) for key, item in attributes(value).items()])
    return found


def items(container: Any) -> Iterable[tuple[Any, Any]]:
    if not isinstance(container, dict):
        return enumerate(container)
    # An optimiser's state is keyed by tensors, which print as their values.
    return [(key if isinstance(key, str | int) else at, item) for at, (key, item) in enumerate(container.items())]


def attributes(value: Any) -> dict[str, Any]:
    """Of an object that may hold data. A module's parameters, buffers and children are among them."""
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return {}
    if is_numpy(value):
        return _numpy_memory(value)
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    found: dict[str, Any] = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    found |= getattr(value, "__dict__", {})
    for registry in _REGISTRIES if isinstance(value, Module) else ():
        found |= dict(found.pop(registry).items())
    return found


def is_numpy(value: Any) -> bool:
    """An array of numbers, or a scalar. A project's environment may have torch without NumPy."""
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind in "biufc"


def _numpy_memory(array: Any) -> dict[str, Any]:
    """As a tensor, through which an update of the array is seen and undone."""
    if array.flags.writeable:
        with suppress(ValueError, TypeError):  # Such as a negative stride.
            return {"data": torch.from_numpy(array)}
    return {"base": array.base}


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors that hold a value's data in memory of their own. A subclass gives those that it wraps."""
    for _, tensor in named_tensors(value):
        yield from _dense(tensor)


def loose_tensors(value: Any) -> list[Tensor]:
    """Those that are in containers only, and in no other object."""
    return [tensor for _, tensor in named_tensors(value, enter=lambda _: False)]


def wrapped_tensors(tensor: Tensor) -> dict[str, Tensor]:
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else ()
    return {name: getattr(tensor, name) for name in names}


def _dense(tensor: Tensor) -> Iterator[Tensor]:
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_quantized:
        return
    if wrapped := wrapped_tensors(tensor):
        yield from (inner for one in wrapped.values() for inner in _dense(one))
    elif tensor.layout == torch.strided and not tensor.is_nested and not _is_dispatched_in_python(tensor):
        yield tensor


def _is_dispatched_in_python(tensor: Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def can_be_copied(arguments: Arguments) -> bool:
    """Whether `copy_arguments` loses nothing. An object that holds tensors cannot be copied with any certainty."""
    loose = loose_tensors(arguments)
    if len(loose) != len(named_tensors(arguments)) or any(isinstance(one, torch.Generator) for one in arguments):
        return False
    return all(is_plain(tensor) for tensor in loose)


def is_plain(tensor: Tensor) -> bool:
    is_dense = type(tensor) in (Tensor, Parameter) and tensor.layout == torch.strided and not tensor.is_nested
    return is_dense and tensor.is_leaf and tensor.grad is None and not (tensor.is_conj() or tensor.is_neg())


def address(tensor: Tensor) -> int:
    """Equal for tensors that share their memory."""
    return tensor.untyped_storage().data_ptr()


def describe_tensors(arguments: Arguments) -> str:
    """Such as `bfloat16[8, 4], float32[4] with strides (2,)`. What a module holds is the project's own business."""
    return ", ".join(
        f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
        + ("" if tensor.is_contiguous() else f" with strides {tensor.stride()}")
        for tensor in tensors_in(loose_tensors(arguments))
    )


def whole_storage(tensor: Tensor, dtype: torch.dtype = torch.uint8) -> Tensor:
    """All the memory behind a tensor, also what its view leaves out, as a flat tensor."""
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(tensor.untyped_storage())


def copy_arguments(
    arguments: Arguments, before_allocating: Callable[[], None] = lambda: None, only: Iterable[Tensor] | None = None
) -> Arguments:
    """With copies of the loose tensors, or of `only` these. A tensor that is passed twice stays one tensor."""
    storages: dict[int, torch.UntypedStorage] = {}
    copies: dict[int, Tensor] = {}
    for tensor in loose_tensors(arguments) if only is None else only:
        if address(tensor) not in storages:
            before_allocating()
            storages[address(tensor)] = whole_storage(tensor).clone().untyped_storage()
        view = tensor.detach().new_empty(0)
        view.set_(storages[address(tensor)], tensor.storage_offset(), tensor.shape, tensor.stride())
        if isinstance(tensor, Parameter):
            view = Parameter(view, tensor.requires_grad)
        vars(view).update(vars(tensor))
        copies[id(tensor)] = view.requires_grad_(tensor.requires_grad)
    return tuple(replace_tensors(arguments, copies))


def replace_tensors(value: Any, copies: Mapping[int, Tensor]) -> Any:
    """`copies` take the place of loose tensors, by their ids."""
    if isinstance(value, Tensor):
        return copies.get(id(value), value)
    if type(value) in (list, tuple):
        return type(value)(replace_tensors(item, copies) for item in value)
    if isinstance(value, dict):
        return {key: replace_tensors(item, copies) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(replace_tensors(item, copies) for item in value)
    return value


class RandomPlacement:
    """Holds padding of random sizes between allocations, so that each process has tensors at addresses of its own.

    Placement moves a small kernel by percents. Fixed, it would bias every replicate alike and pass for a real change.
    """

    def __init__(self, device: str) -> None:
        self._device = device
        self._padding: list[Tensor] = []
        # Neither a seed in the suite nor a fork may make two processes draw alike.
        self._random = random.SystemRandom()

    def shift(self) -> None:
        # The CUDA allocator keeps blocks of up to 1 MiB in a pool of their own, so both pools get some.
        for size in (self._random.randrange(1, 1 << 19), self._random.randrange(1 << 20, 1 << 22)):
            self._padding.append(torch.empty(size, dtype=torch.uint8, device=self._device))
