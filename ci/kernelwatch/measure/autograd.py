"""What the harness needs to know of autograd's graph, in order to run one backward pass many times."""

import functools
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.nn import Parameter

from kernelwatch.measure.tensors import loose_tensors

_ORIGINAL = "original"


@contextmanager
def recording_saved() -> Iterator[list[Tensor]]:
    """Yields a list that gains each tensor that is saved for a backward pass."""
    saved: list[Tensor] = []

    def pack(tensor: Tensor) -> Tensor:
        saved.append(tensor.detach())
        if tensor.is_leaf and type(tensor) in (Tensor, Parameter) and vars(tensor):
            vars(saved[-1])[_ORIGINAL] = tensor
        return saved[-1]

    # Unpacked as a new tensor, for the reason that `handing_over` gives.
    with torch.autograd.graph.saved_tensors_hooks(pack, Tensor.detach):
        yield saved


def handing_over(output: Tensor) -> Tensor:
    """A view whose backward pass gives the output a gradient that nothing else holds, as a next layer would.

    A backward pass may return the tensor that it got. If the harness held that, autograd would copy it into `grad`.
    """
    is_dense = type(output) is Tensor and output.layout == torch.strided and not output.is_nested
    # A tracked view would get a slower backward pass once something wrote to the output.
    return torch.ops.aten._unsafe_view.default(output, output.shape) if is_dense and output.ndim else output


def other_leaves(outputs: Iterable[Tensor], known: Mapping[str, Tensor]) -> list[Tensor]:
    """The tensors whose `grad` a backward pass from these outputs sets, but for the known ones."""
    ids = set(map(id, known.values()))
    return [node.variable for node in _nodes(outputs) if hasattr(node, "variable") and id(node.variable) not in ids]


class Contexts:
    """The attributes that custom functions keep on `ctx`. A backward pass may well clear them."""

    def __init__(self, outputs: Iterable[Tensor]) -> None:
        self._nodes: list[Any] = [node for node in _nodes(outputs) if isinstance(node, BackwardCFunction)]
        self._held = [(node, dict(vars(node))) for node in self._nodes if vars(node)]

    def show_attributes(self, saved: Iterable[Tensor]) -> None:
        """A recorded tensor comes back as a new one, and a backward pass may look for a weight's `main_grad`."""
        leaves = {_place(one): vars(one)[_ORIGINAL] for one in saved if _ORIGINAL in vars(one) and _place(one)}
        for node in self._nodes if leaves else ():
            node.__class__ = _with_leaves(node.__class__)
            node.kernelwatch_leaves = leaves

    @property
    def tensors(self) -> list[Tensor]:
        return loose_tensors([attributes for _, attributes in self._held])

    def restore(self) -> None:
        for node, attributes in self._held:
            vars(node).update(attributes)


@functools.cache
def _with_leaves(kind: Any) -> Any:
    def saved_tensors(node: Any) -> tuple[Tensor | None, ...]:
        unpacked = kind.saved_tensors.__get__(node)
        return tuple(node.kernelwatch_leaves.get(_place(one), one) for one in unpacked)

    return type(kind.__name__, (kind,), {"saved_tensors": property(saved_tensors)})


def _place(tensor: Tensor | None) -> Hashable:
    if type(tensor) is not Tensor or tensor.layout != torch.strided or tensor.is_nested:
        return None
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def take_gradients(leaves: Mapping[str, Tensor]) -> dict[str, Tensor | None]:
    """Clears them too, or the next call would spend a kernel on adding to each."""
    gradients = {}
    for name, leaf in leaves.items():
        gradients[name], leaf.grad = leaf.grad, None
    return gradients


def as_leaf(tensor: Tensor) -> Tensor:
    """A mere view or cast of a leaf, as a leaf of the same kind. Any other tensor comes back as it is."""
    node: Any = (tensor if tensor._base is None else tensor._base).grad_fn
    source = tensor._base
    while node is not None and node.name() in ("ToCopyBackward0", "CloneBackward0"):
        node = node.next_functions[0][0]
    if node is not None:
        source = getattr(node, "variable", None)
    if source is None:
        return tensor
    return Parameter(tensor.detach()) if isinstance(source, Parameter) else tensor.detach().requires_grad_()


class _Alias(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


def writable(value: Any) -> Any:
    """A leaf's memory as a tensor that is no leaf, as an activation would be. It costs no kernel."""
    return _Alias.apply(value) if isinstance(value, Tensor) and value.requires_grad else value


@contextmanager
def retaining_graphs() -> Iterator[list[str]]:
    """Makes every backward pass keep its graph. Yields a list that gains an item for each."""
    stock, calls = {name: getattr(torch.autograd, name) for name in ("backward", "grad")}, []

    def retaining(name: str, position: int) -> Any:
        def run(*arguments: Any, **options: Any) -> Any:
            calls.append(name)
            if len(arguments) > position:
                return stock[name](*arguments[:position], True, *arguments[position + 1 :], **options)
            return stock[name](*arguments, **options | {"retain_graph": True})

        return run

    vars(torch.autograd).update(backward=retaining("backward", 2), grad=retaining("grad", 3))
    try:
        yield calls
    finally:
        vars(torch.autograd).update(stock)


@contextmanager
def undonated_buffers() -> Iterator[None]:
    """A compiled backward pass would reuse the memory of its saved tensors, and then refuse to run twice."""
    if config := sys.modules.get("torch._functorch.config"):
        with config.patch(donated_buffer=False):
            yield
    else:
        yield


def _nodes(outputs: Iterable[Tensor]) -> Iterator[Any]:
    waiting, seen = [output.grad_fn for output in outputs], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            waiting += [following for following, _ in node.next_functions]
