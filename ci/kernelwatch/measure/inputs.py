"""A series' arguments, in as many equal and independent copies as are asked for."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from kernelwatch.errors import one_line
from kernelwatch.measure import seeds
from kernelwatch.measure.autograd import as_leaf
from kernelwatch.measure.case import Case
from kernelwatch.measure.tensors import (
    Arguments,
    address,
    can_be_copied,
    copy_arguments,
    is_plain,
    loose_tensors,
    named_tensors,
    replace_tensors,
    tensors_in,
    whole_storage,
)
from kernelwatch.suite import Skipped

Shift = Callable[[], None]
"""Is called before an allocation, to move it."""


def stay() -> None:
    pass


class Inputs:
    """Plain tensors are copied. For anything more, such as a module and its optimiser, `inputs` is called again."""

    def __init__(self, case: Case, device: str, remake: bool = False) -> None:
        """`remake` is for arguments that look plain, but hold tensors once they have been used."""
        self._case, self._device = case, device
        self._names = dict(enumerate(case.argument_names))
        made = self._make()
        free = set(map(id, _outside_modules(made)))
        results = [name for name, tensor in self.named(made) if tensor.grad_fn and id(tensor) in free]
        if results and case.passes:
            raise ValueError(
                f"{results[0]} is the result of a forward pass, so it is unclear where the backward pass of "
                f"{case.name} should end. Detach it, or compute it in the function"
            )
        self.is_resumed = bool(results)
        """Whether some are results of a forward pass, which the function may go on with."""
        self.can_be_copied = not remake and can_be_copied(made)
        # A graph that is kept would tie a global module's gradients to the stream that is current now.
        self.arguments = copy_arguments(made, only=_detachable(made)) if self.is_resumed else self._marked(made)
        """No call gets these, only copies."""

    def copy(self, shift: Shift = stay) -> Arguments:
        if self.can_be_copied:
            return copy_arguments(self.arguments, shift)
        shift()
        made = self._make()
        originals, new = list(tensors_in(self.arguments)), list(tensors_in(made))
        if [_size(tensor) for tensor in new] != [_size(tensor) for tensor in originals]:
            raise ValueError(f"the inputs of {self._case.name} have other sizes each time that they are made")
        for tensor, original in zip(new, originals, strict=True):
            # They may have been drawn from a generator of the suite's own, or left unwritten.
            if address(tensor) != address(original):
                whole_storage(tensor).copy_(whole_storage(original))
        if self.is_resumed:
            return made
        known = set(map(address, originals))
        reused = [tensor for tensor in loose_tensors(made) if is_plain(tensor) and address(tensor) in known]
        return self._marked(copy_arguments(made, shift, only=reused) if reused else made)

    def named(self, arguments: Arguments) -> list[tuple[str, Tensor]]:
        """Each tensor, by the name that the function has for it."""
        found = []
        for path, tensor in named_tensors(arguments):
            position, _, rest = path.removeprefix("[").partition("]")
            found.append((self.name_at(int(position)) + rest, tensor))
        return found

    def name_at(self, position: int) -> str:
        return self._names.get(position, f"argument {position}")

    @property
    def has_gained_tensors(self) -> bool:
        """Whether a call has put some in an object that all copies share, such as a cache that began empty."""
        return self.can_be_copied and not can_be_copied(self.arguments)

    def _make(self) -> Arguments:
        seeds.reseed(seeds.INPUTS)
        try:
            arguments = self._case.inputs(self._device)
        except NotImplementedError as error:  # As from a `setup` in asv.
            raise Skipped(f"its inputs raised {one_line(error)}") from error
        if not isinstance(arguments, tuple):
            kind = type(arguments).__name__
            raise TypeError(f"the inputs of {self._case.name} must be a tuple of arguments, not {kind}")
        if not self._case.passes:
            return arguments
        leaves = {id(tensor): as_leaf(tensor) for tensor in loose_tensors(arguments) if tensor.grad_fn}
        return tuple(replace_tensors(arguments, leaves))

    def _marked(self, arguments: Arguments) -> Arguments:
        """For passes, every tensor that can have a gradient requires one, unless `inputs` has chosen some."""
        if not self._case.passes:
            return arguments
        # A global tensor is to stay as it is.
        unmarked = [one for one in loose_tensors(arguments) if type(one) is Tensor and not one.requires_grad]
        arguments = tuple(replace_tensors(arguments, {id(tensor): tensor.detach() for tensor in unmarked}))
        free = [tensor for tensor in _outside_modules(arguments) if not isinstance(tensor, Parameter)]
        if not any(tensor.requires_grad for tensor in free):
            for tensor in free:
                tensor.requires_grad_(tensor.is_complex() or (tensor.is_floating_point() and tensor.itemsize > 1))
        return arguments


def _outside_modules(arguments: Arguments) -> list[Tensor]:
    return [tensor for _, tensor in named_tensors(arguments, enter=lambda value: not isinstance(value, Module))]


def _detachable(arguments: Arguments) -> list[Tensor]:
    return [one for one in loose_tensors(arguments) if type(one) in (Tensor, Parameter) and one.layout == torch.strided]


def _size(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes()
