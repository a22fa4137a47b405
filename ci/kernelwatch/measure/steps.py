"""A *step* is what one timed call does: the function as it is, its backward pass, or both passes.

Its *operands* are one copy of all that the call reads: the function's arguments, and a `Tape` unless they are plain.
"""

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from kernelwatch.measure import autograd, seeds
from kernelwatch.measure.case import Function, WrongResult
from kernelwatch.measure.fingerprint.checksum import checksum
from kernelwatch.measure.inputs import Inputs, Shift, stay
from kernelwatch.measure.outcome import Gradients, Outcome, input_tensors
from kernelwatch.measure.tensors import (
    Arguments,
    address,
    copy_arguments,
    is_plain,
    named_outputs,
    named_tensors,
    tensors_in,
)


class Tape(list[Tensor]):
    """What the harness keeps beside a call's arguments. As a list, it holds the further tensors that the call reads."""

    def __init__(self, named: list[tuple[str, Tensor]]) -> None:
        # A tensor that is passed twice has one gradient. One that comes with a gradient keeps it, as an input.
        first = {id(one): name for name, one in reversed(named)}
        leaves = {name: one for name, one in named if one.is_leaf and first[id(one)] == name}
        super().__init__(one.grad for one in leaves.values() if one.grad is not None)
        self.leaves = {name: one for name, one in leaves.items() if one.requires_grad and one.grad is None}
        self.output_gradients: dict[str, Tensor] = {}
        # The rest is of a forward pass that has run.
        self.output: Any = None
        self.roots: list[Tensor] = []
        self.contexts = autograd.Contexts([])

    def keep(self, roots: list[Tensor], saved: list[Tensor]) -> None:
        self.roots, self.contexts = roots, autograd.Contexts(roots)
        self.contexts.show_attributes(saved)
        self.extend(tensors_in((saved, self.contexts.tensors)))


class Step:
    """The function as it is, on plain tensors that need no gradient."""

    runs_backward = False
    """Whether it may overwrite its tape."""
    seed = seeds.CALL
    """For a call that is checked."""

    def __init__(self, function: Function, inputs: Inputs) -> None:
        self._function, self._inputs = function, inputs

    @property
    def call(self) -> Function:
        """Takes the operands."""
        return self._function

    def operands(self, shift: Shift = stay) -> Arguments:
        return self._inputs.copy(shift)

    def outcome(self, result: Any, operands: Arguments) -> Outcome:
        return Outcome(result, self.inputs_of(operands), {})

    def inputs_of(self, operands: Arguments) -> dict[str, Tensor]:
        return input_tensors(self._inputs.named(operands[: len(self._inputs.arguments)]))

    def run(self) -> Outcome:
        """One call on new operands, with the generators seeded."""
        operands = self.operands()
        seeds.reseed(self.seed)
        return self.outcome(self.call(*operands), operands)


class TapedStep(Step):
    """The function as it is, which may call `backward` itself."""

    _leaves_gradients: bool | None = None

    @property
    def call(self) -> Function:
        return self._call

    def operands(self, shift: Shift = stay) -> Arguments:
        arguments = self._inputs.copy(shift)
        return *arguments, Tape(self._inputs.named(arguments))

    def outcome(self, result: Any, operands: Arguments) -> Outcome:
        output, gradients = result
        return Outcome(output, self.inputs_of(operands), gradients)

    def _call(self, *operands: Any) -> tuple[Any, Gradients]:
        output = self._function(*operands[:-1])
        if self._leaves_gradients is False:  # Looking at each of a model's parameters would take time.
            return output, {}
        gradients = autograd.take_gradients(operands[-1].leaves)
        self._leaves_gradients = self._leaves_gradients or any(one is not None for one in gradients.values())
        return output, gradients


class ResumedStep(TapedStep):
    """The function as it is, on arguments that are results of a forward pass."""

    def operands(self, shift: Shift = stay) -> Arguments:
        with autograd.recording_saved() as saved:
            operands = super().operands(shift)
        tape: Tape = operands[-1]
        tape.keep([tensor for _, tensor in named_tensors(operands[:-1])], saved)
        others = autograd.other_leaves(tape.roots, tape.leaves)
        tape.leaves |= {f"tensor {place} behind the arguments": leaf for place, leaf in enumerate(others)}
        return operands

    def _call(self, *operands: Any) -> tuple[Any, Gradients]:
        if self._leaves_gradients is False and not self.runs_backward:
            return self._function(*operands[:-1]), {}
        operands[-1].contexts.restore()
        with autograd.retaining_graphs() as passes:
            result = super()._call(*operands)
        self.runs_backward |= bool(passes)
        return result


class BothStep(TapedStep):
    """The function, and then the backward pass from its outputs."""

    runs_backward = True

    def __init__(self, function: Function, inputs: Inputs, output_gradients: Mapping[str, Tensor]) -> None:
        super().__init__(function, inputs)
        self._output_gradients = dict(output_gradients)
        self._outside: dict[str, Tensor] | None = None
        """Leaves that are no arguments, such as the parameters of a global module."""
        self._overwritten: list[bool] | None = None
        """For each tensor of the output, whether the backward pass writes to it. The first call tells."""

    def operands(self, shift: Shift = stay) -> Arguments:
        operands = super().operands(shift)
        tape: Tape = operands[-1]
        for name, gradient in self._output_gradients.items():
            is_dense = is_plain(gradient)
            tape.output_gradients[name] = copy_arguments((gradient,), shift)[0] if is_dense else gradient.clone()
        tape.extend(tape.output_gradients.values())
        return operands

    def outcome(self, result: Any, operands: Arguments) -> Outcome:
        """A backward pass may use up an output that was saved for it. Another forward pass then gives the output."""
        outcome = super().outcome(result, operands)
        if not (self._overwritten and any(self._overwritten)):
            return outcome
        tape = Tape([])
        self._forward(self._inputs.copy(), tape)
        saved = set(map(address, tape))
        used = itertools.compress(tensors_in(tape.output), self._overwritten)
        return outcome._replace(output=tape.output) if saved.issuperset(map(address, used)) else outcome

    def _forward(self, arguments: Arguments, tape: Tape) -> None:
        seeds.reseed(seeds.CALL)
        with autograd.recording_saved() as saved:
            tape.output = self._function(*arguments)
        tape.keep(self._roots(tape.output, tape), saved)

    def _call(self, *operands: Any) -> tuple[Any, Gradients]:
        tape: Tape = operands[-1]
        output = self._function(*operands[:-1])
        return output, self._backward(output, self._roots(output, tape), tape, retain=False)

    def _roots(self, output: Any, tape: Tape) -> list[Tensor]:
        """The outputs that get a gradient."""
        outputs, roots = named_outputs(output), []
        for name, gradient in self._output_gradients.items():
            if name not in outputs or outputs[name].shape != gradient.shape:
                raise WrongResult(f"{name} is no tensor of the shape {list(gradient.shape)}, as the reference's is")
            if not outputs[name].requires_grad:
                raise WrongResult(f"{name} has no backward pass; if it needs none, detach it in the reference")
            roots.append(autograd.handing_over(outputs[name]))
        if self._outside is None:
            others = autograd.other_leaves(roots, tape.leaves)
            self._outside = {f"a tensor at {id(leaf):#x} that is no argument": leaf for leaf in others}
        return roots

    def _backward(self, output: Any, roots: list[Tensor], tape: Tape, retain: bool) -> Gradients:
        watched = list(tensors_in(output)) if self._overwritten is None else []
        before = [checksum((tensor,)) for tensor in watched]
        torch.autograd.backward(roots, list(tape.output_gradients.values()), retain_graph=retain)
        if self._overwritten is None:
            self._overwritten = [checksum((one,)) != total for one, total in zip(watched, before, strict=True)]
        return autograd.take_gradients(tape.leaves) | autograd.take_gradients(self._outside or {})


class BackwardStep(BothStep):
    """The backward pass alone. Each set of operands has been through the forward pass, once."""

    seed = seeds.BACKWARD

    def operands(self, shift: Shift = stay) -> Arguments:
        operands = super().operands(shift)
        shift()
        self._forward(operands[:-1], operands[-1])
        return operands

    def _call(self, *operands: Any) -> tuple[Any, Gradients]:
        tape: Tape = operands[-1]
        tape.contexts.restore()
        return tape.output, self._backward(tape.output, tape.roots, tape, retain=True)


def on_writable(function: Function, positions: Collection[int]) -> Function:
    """The function with stand-ins for these arguments, as autograd lets nothing update a leaf in place."""

    def run(*arguments: Any) -> Any:
        return function(*(autograd.writable(one) if at in positions else one for at, one in enumerate(arguments)))

    return run if positions else function
