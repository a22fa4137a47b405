"""One series' inputs, the step that runs a function on them, and the work that the step does."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from kernelwatch.measure import seeds
from kernelwatch.measure.case import Case, Count, Function
from kernelwatch.measure.flops import counted_flops
from kernelwatch.measure.inputs import Inputs
from kernelwatch.measure.outcome import Outcome, input_tensors
from kernelwatch.measure.steps import BackwardStep, BothStep, ResumedStep, Step, TapedStep, on_writable
from kernelwatch.measure.tensors import address, named_outputs, tensors_in


class Workload:
    def __init__(self, case: Case, device: str, model: Function, remake: bool = False) -> None:
        """`model` gives the outputs their shapes. It is the reference, unless the check is waived."""
        self._case, self._model = case, model
        self.inputs = Inputs(case, device, remake)
        self.arguments = self.inputs.arguments
        self.before = input_tensors(self.inputs.named(self.arguments))
        """As every call gets them."""
        self._scratch = [one if isinstance(one, int) else case.argument_names.index(one) for one in case.scratch]
        if beyond := [one for one in self._scratch if one not in range(len(self.arguments))]:
            raise ValueError(f"the scratch of {case.name} names argument {beyond[0]}, which inputs does not return")

    @property
    def scratch(self) -> list[str]:
        """The names of the tensors whose memory the function may overwrite."""
        memory = {address(tensor) for position in self._scratch for tensor in tensors_in(self.arguments[position])}
        return [name for name, tensor in self.before.items() if address(tensor) in memory]

    def owed(self, expected: Outcome) -> list[str]:
        """The names of the tensors that the reference adds to its arguments, but for what may be a cache of its own."""
        own = [at for at, one in enumerate(self.arguments) if at in self._scratch or isinstance(one, Module)]
        prefixes = tuple(self.inputs.name_at(at) + mark for at in own for mark in ".[")
        added = (name for name in expected.inputs if name not in self.before)
        return [name for name in added if "._" not in name and not name.startswith(prefixes)]

    def step(self, function: Function) -> Step:
        function = self._with_scratch(function)
        if self._case.pass_ in ("backward", "both"):
            kind = BackwardStep if self._case.pass_ == "backward" else BothStep
            return kind(function, self.inputs, self._output_gradients)
        if self.inputs.is_resumed:
            return ResumedStep(function, self.inputs)
        is_plain = self.inputs.can_be_copied and not any(tensor.requires_grad for tensor in self.before.values())
        return (Step if is_plain else TapedStep)(function, self.inputs)

    def flops(self) -> int:
        declared = self._declared(self._case.flops)
        return counted_flops(lambda: self.step(self._case.reference)) if declared is None else declared

    def bytes(self, outcome: Outcome) -> int:
        if (declared := self._declared(self._case.bytes)) is not None:
            return declared
        inputs = list(self.before.values())
        touched: list[Any] = [inputs, outcome.gradients]
        if self._case.pass_ != "backward":
            touched.append(outcome.output)
        if self._case.pass_ in ("backward", "both"):
            touched.append(self._output_gradients)
        if self._case.pass_ == "both":
            touched.append(inputs)
        return sum(tensor.nbytes for tensor in tensors_in(touched))

    def _declared(self, count: Count) -> int | None:
        counts = count if isinstance(count, Mapping) else {"forward": count}
        function = counts.get(self._case.pass_ or "forward")
        if function:
            return int(function(*self.arguments))
        parts = [counts.get(name) for name in ("forward", "backward")]
        if self._case.pass_ == "both" and all(parts):
            return sum(int(part(*self.arguments)) for part in parts if part)
        return None

    def _with_scratch(self, function: Function) -> Function:
        return on_writable(function, self._scratch) if self._case.passes else function

    @cached_property
    def _output_gradients(self) -> dict[str, Tensor]:
        arguments = self.inputs.copy()
        seeds.reseed(seeds.CALL)
        outputs = named_outputs(self._with_scratch(self._model)(*arguments)).items()
        seeds.reseed(seeds.GRADIENTS)
        if gradients := {name: _gradient_for(output) for name, output in outputs if output.requires_grad}:
            return gradients
        raise ValueError(f"{self._case.name} has no backward pass, as none of its outputs requires a gradient")


def _gradient_for(output: Tensor) -> Tensor:
    """A loss gets 1, as in training."""
    if output.ndim == 0:
        return torch.ones_like(output)
    dtype = output.dtype if output.itemsize > 1 else torch.float32
    if output.is_sparse:
        return torch.randn(output.shape, dtype=dtype, device=output.device).sparse_mask(output.detach().coalesce())
    return torch.randn_like(output, dtype=dtype).to(output.dtype)
