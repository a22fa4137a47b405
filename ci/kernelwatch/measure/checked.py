"""Runs a step beside its reference, and learns from that which operands must be restored between calls."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from kernelwatch.measure import seeds
from kernelwatch.measure.case import Case, Function, WrongResult
from kernelwatch.measure.check import Expectation, changed_inputs
from kernelwatch.measure.graphs import capture, capture_stream
from kernelwatch.measure.inputs import Shift, stay
from kernelwatch.measure.memory import held_bytes
from kernelwatch.measure.outcome import Outcome
from kernelwatch.measure.rotation import Rotation
from kernelwatch.measure.shared import SharedTensors
from kernelwatch.measure.steps import Step
from kernelwatch.measure.tensors import Arguments, address, tensors_in, whole_storage
from kernelwatch.measure.timers import GraphTimer
from kernelwatch.measure.workload import Workload

_IN_PLACE = "leaf Variable that requires grad"


class _Call(NamedTuple):
    inputs: dict[str, Tensor]
    addresses: list[int]
    """Of all its operands' tensors. These two are from before the call."""
    outcome: Outcome
    is_random: bool


def _watched_call(step: Step, operands: Arguments) -> _Call:
    inputs, addresses = step.inputs_of(operands), list(map(address, tensors_in(operands)))
    seeds.reseed(step.seed)
    seeded = seeds.generator_state()
    outcome = step.outcome(step.call(*operands), operands)
    return _Call(inputs, addresses, outcome, seeds.generator_state() != seeded)


class CheckedStep:
    def __init__(self, case: Case, workload: Workload, function: Function) -> None:
        """Raises WrongResult."""
        self._case, self._workload = case, workload
        self._expectation: Expectation | None = None
        self.unchecked = case.unchecked
        """Why the check leaves something out."""
        self.replaces_state = False
        """Whether each call puts a new tensor with new values in an object. A graph would go on reading the old one."""
        try:
            shared = SharedTensors(workload, allowed=bool(case.unchecked))
            self.step = workload.step(function)
            self.expected = (self.step if case.unchecked else workload.step(case.reference)).run()
            """The reference's outcome, or the function's own if the check is waived."""
            shared.require_unchanged()
            self._run_and_check()
            shared.require_unchanged()
            if not workload.inputs.can_be_copied:
                self._learn_later_calls()
        except RuntimeError as error:
            if case.passes and _IN_PLACE in str(error):
                raise ValueError(
                    f"{case.name} updates an input that needs a gradient; declare it as scratch"
                ) from error
            raise

    def operands(self, shift: Shift = stay) -> Arguments:
        """A set to time. What only a first call does, such as making an optimiser's state, has been done."""
        operands = self.step.operands(shift)
        if self._is_lazy:
            kept = _snapshot(one for place, one in enumerate(tensors_in(operands)) if place in self._first_mutated)
            seeds.reseed(self.step.seed)
            self.step.call(*operands)
            for memory, original in kept:
                memory.copy_(original)
        return operands

    def check_graph(self, timer: GraphTimer, rotation: Rotation) -> None:
        """What is timed is the graph, and work that escaped its capture would look fast."""
        timer.sample()
        if self._expectation is None:
            return
        operands, result = rotation.sets[-1], timer.results[-1]
        if self._is_random:
            # Only the first call after seeding draws what the reference drew.
            seeds.reseed(self.step.seed)
            with torch.cuda.stream(capture_stream()):
                graph, result = capture(partial(self.step.call, *operands))
            rotation.restore()
            seeds.reseed(self.step.seed)
            graph.replay()
        self._expectation.check(self.step.outcome(result, operands))

    def _run_and_check(self) -> None:
        case, workload = self._case, self._workload
        if not case.unchecked:
            self._expectation = self._expect(self.expected, workload.before)
            # The allocator tends to hand the first call's buffers to the second. Filled with NaN, they show any
            # element that is never written, where a right answer left behind by earlier work would hide it.
            _poison(self.step.run())
        start = held_bytes()
        call = _watched_call(self.step, self.step.operands())
        self._is_random = call.is_random
        self.held = held_bytes() - start
        """The GPU memory of one set of operands with its result."""
        if self._expectation:
            self._expectation.check(call.outcome)
            if missing := [name for name in workload.owed(self.expected) if name not in call.outcome.inputs]:
                raise WrongResult(f"the reference sets {missing[0]}, and the function does not")
            self._require_gradients_checked(self._expectation.unmatched_gradients(call.outcome))
        self.mutated = self._first_mutated = self._places(call, changed_inputs(workload.before, self.expected.inputs))
        """The places, among the operands' tensors, of those to restore."""
        self._is_lazy = not call.outcome.inputs.keys() <= call.inputs.keys()

    def _learn_later_calls(self) -> None:
        """They may find other state in an object than the first did. Only its tensors can be restored."""
        operands = self.operands()
        kept = _snapshot(tensors_in(operands))
        call = _watched_call(self.step, operands)
        if self._is_lazy:
            originals = {address(memory): original for memory, original in kept}
            before = {name: originals[address(tensor)] for name, tensor in call.inputs.items()}
            self.mutated = self._places(call, changed_inputs(before, call.outcome.inputs))
            # The graph will hold such calls, of a function that has passed the check.
            self._expectation = self._expectation and self._expect(call.outcome, before)
        # A buffer may well be resized once.
        sizes = {name: tensor.shape for name, tensor in call.outcome.inputs.items()}
        for memory, original in kept:
            memory.copy_(original)
        last = _watched_call(self.step, operands)
        later = last.outcome.inputs
        replaced = {
            name: one for name, one in last.inputs.items() if name in later and address(later[name]) != address(one)
        }
        self.replaces_state = bool(changed_inputs(replaced, later))
        if grown := [name for name, tensor in later.items() if sizes.get(name) != tensor.shape]:
            raise ValueError(
                f"{grown[0]} grows with every call of {self._case.name}, so no two calls do the same work; "
                "cut it back to its size at the end of the function"
            )

    def _expect(self, outcome: Outcome, before: Mapping[str, Tensor]) -> Expectation:
        return Expectation(outcome, before, self._case.tolerance, self._case.compare, self._workload.scratch)

    def _places(self, call: _Call, changed: list[str]) -> set[int]:
        restored = {address(call.inputs[name]) for name in (*changed, *self._workload.scratch) if name in call.inputs}
        if self.step.runs_backward:
            # A backward pass may overwrite all but the inputs, which the check has found unchanged.
            restored |= set(call.addresses) - set(map(address, call.inputs.values()))
        return {place for place, start in enumerate(call.addresses) if start in restored}

    def _require_gradients_checked(self, unmatched: list[str]) -> None:
        if unmatched and self._case.passes:
            raise ValueError(
                f"the gradient of {unmatched[0]} cannot be checked, as the reference gives none; "
                "pass the same tensors and modules to both, as arguments"
            )
        if unmatched:
            self.unchecked = f"the reference gives no gradient for {unmatched[0]}; all else is checked"


def _snapshot(tensors: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Each one's memory, and a copy of it."""
    return [(memory, memory.clone()) for memory in {address(one): whole_storage(one) for one in tensors}.values()]


def _poison(outcome: Outcome) -> None:
    # An output may be a module's weight, which other calls share if `inputs` returns the same module each time.
    inputs = set(map(address, outcome.inputs.values()))
    for tensor in tensors_in((outcome.output, outcome.gradients)):
        if address(tensor) not in inputs:
            whole_storage(tensor).fill_(0xFF)
