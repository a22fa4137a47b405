"""The host-side tensor bookkeeping that a program may call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from solder.frontend.torch_private import reinterpret, storage_holders, storage_identity


def empty(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def view(tensor: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    # Detached, because autograd forbids in-place updates of a view that a compiled graph returned.
    return tensor.as_strided(shape, strides, tensor.storage_offset() + offset).detach()


def span(tensor: Tensor, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    """The memory of a view, from its first element to its last."""
    length = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    flat: Tensor = reinterpret(tensor, (0 if 0 in shape else length,), (1,), offset)
    return flat


def duplicate(tensor: Tensor) -> Tensor:
    """A copy with the same strides, whatever gaps or overlaps they leave."""
    shape, strides = tuple(tensor.shape), tensor.stride()
    copy: Tensor = reinterpret(span(tensor, 0, shape, strides).clone(), shape, strides, 0)
    return copy


def launch(wrapper: Callable[..., None], arguments: Sequence[tuple[str, Any]], **settings: Any) -> None:
    """Runs a user's Triton kernel. Its arguments come as pairs, because passes do not look into a dictionary."""
    wrapper(kwargs=dict(arguments), **settings)


def item(results: Sequence[Any], position: int) -> Any:
    return results[position]


def size(tensor: Tensor, dim: int) -> int:
    return tensor.size(dim)


def stride(tensor: Tensor, dim: int) -> int:
    return tensor.stride(dim)


def storage_offset(tensor: Tensor) -> int:
    return int(tensor.storage_offset())


def require_in_storage(shape: Sequence[int], strides: Sequence[int], offset: int, length: int) -> None:
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if all(shape) and (offset < 0 or last >= length):
        layout = f"sizes {list(shape)}, strides {list(strides)} and offset {offset}"
        raise RuntimeError(f"as_strided: {layout} are out of bounds for a storage of {length} elements")


def storage_length(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def whole_storage(tensor: Tensor) -> Tensor:
    return tensor.as_strided((storage_length(tensor),), (1,), 0)


def conform(result: Tensor | None, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor | None:
    """A tensor in the layout that tracing promised, which is the one that kernels were built for."""
    if result is None or 0 in shape:  # Workspaces are traced as empty, and only ever reach other library calls.
        return result
    # Some tensors are not what their memory holds: lazily negated ones, and the zeros that autograd makes without any.
    usable = result.dtype is dtype and result.data_ptr() and not result.is_neg() and not result.is_conj()
    if usable and result.stride() == strides and result.shape == shape:
        return result
    if list(result.shape) != list(shape) and (result.numel() != 1 or any(n != 1 for n in shape)):
        raise RuntimeError(f"an operation returned shape {list(result.shape)}, but was traced as {list(shape)}")
    agrees = all(n == 1 or got == want for n, got, want in zip(shape, result.stride(), strides, strict=False))
    return result if usable and agrees else empty(shape, strides, dtype, result.device).copy_(result)


def restore(tensor: Tensor | None, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor | None:
    """An input in the layout that it was traced in. A hook on saved tensors may have copied it, even if expanded."""
    if tensor is None or 0 in shape or 0 not in strides:
        return conform(tensor, shape, strides, dtype)
    distinct = tensor[tuple(slice(None) if step else slice(1) for step in strides)]
    restored = conform(distinct, distinct.shape, strides, dtype)
    assert restored is not None
    return restored.expand(shape)


def is_given(tensor: Tensor | None) -> int:
    return int(tensor is not None)


def or_zeros(
    tensor: Tensor | None, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Tensor | None:
    return empty(shape, strides, dtype, device).zero_() if tensor is None else restore(tensor, shape, strides, dtype)


def or_nothing(
    tensor: Tensor | None, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Tensor | None:
    """In place of None, a pointer for loads that are all masked."""
    return empty((1,), (1,), dtype, device) if tensor is None else restore(tensor, shape, strides, dtype)


def take(tensor: Tensor, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    """As `restore`, in a tensor of its own. Whoever still has the input then counts as a holder of the memory."""
    taken: Tensor = reinterpret(restore(tensor, shape, strides, dtype), shape, strides, 0)
    return taken


def reuse(taken: Tensor, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    """A result of the same size, in the memory of what `take` gave if nothing else holds that."""
    storage = taken.untyped_storage()  # The second holder.
    is_whole = storage.resizable() and storage.nbytes() == taken.nbytes  # Memory from NumPy or a file is not resizable.
    if is_whole and storage_holders(storage_identity(taken)) == 2:
        reused: Tensor = reinterpret(taken, shape, strides, 0)
        return reused
    return empty(shape, strides, taken.dtype, taken.device)


def scalar(value: Tensor | float, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A host scalar, moved to where kernels can read it. Unlike a copy, a fill does not wait for the device."""
    return torch.full((), value.item() if isinstance(value, Tensor) else value, dtype=dtype, device=device)


def integer(value: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """As `scalar`. Eager takes an integer that fits 64 bits, signed or not."""
    if not -(2**63) <= value < 2**64:
        raise OverflowError(f"the integer {value} does not fit 64 bits")
    return scalar(float(value) if dtype.is_floating_point else (value + 2**63) % 2**64 - 2**63, dtype, device)


def seeds(count: int, device: torch.device) -> Tensor:
    """Drawn from torch's generator, in rows of two so that each row is aligned."""
    return torch.randint(-(2**63), 2**63 - 1, (count, 2), device=device)
