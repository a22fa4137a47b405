"""Whether a call did what the reference does."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from kernelwatch.errors import one_line
from kernelwatch.measure.case import Compare, Function, Tolerance, WrongResult
from kernelwatch.measure.closeness import require_close, require_equal
from kernelwatch.measure.fields import paired_fields
from kernelwatch.measure.outcome import Gradients, Outcome
from kernelwatch.measure.tensors import (
    Arguments,
    address,
    copy_arguments,
    is_numpy,
    named_tensors,
    tensors_in,
    whole_storage,
    wrapped_tensors,
)

# A few roundings of the dtype for the short ones; room for another order of summation, but not for TF32, in float32.
_TOLERANCES = {torch.bfloat16: 1e-2, torch.float16: 2e-3, torch.float32: 1e-4, torch.float64: 1e-10}


class Expectation:
    """What the reference returns for some arguments, what it leaves in them, and the gradients that it gives."""

    def __init__(
        self,
        expected: Outcome,
        before: Mapping[str, Tensor],
        tolerance: Tolerance = None,
        compare: Compare = None,
        scratch: Collection[str] = (),
    ) -> None:
        """`before` are the inputs as the reference got them, and `scratch` names some of them."""
        for option, given in (("a tolerance", tolerance), ("compare", compare)):
            if isinstance(given, Mapping) and not all(isinstance(key, torch.dtype) for key in given):
                raise TypeError(f"the keys of {option} must be dtypes, such as torch.bfloat16, not {list(given)}")
        self._expected, self._tolerance, self._comparator, self._scratch = expected, tolerance, compare, scratch
        created = [name for name in expected.inputs if name not in before]
        self._mutated = [name for name in (*changed_inputs(before, expected.inputs), *created) if name not in scratch]
        if expected.output is None and not self._mutated and not _given(expected.gradients):
            raise ValueError("there is nothing to check: the reference returns nothing and changes no input")

    @classmethod
    def of(cls, reference: Function, arguments: Arguments, tolerance: Tolerance = None) -> "Expectation":
        """For calls whose outcome is `Outcome.of` them."""
        copies = copy_arguments(arguments)
        return cls(Outcome.of(reference(*copies), copies), Outcome.of(None, arguments).inputs, tolerance)

    def check(self, outcome: Outcome) -> None:
        """Raise WrongResult unless a call left behind what the reference did."""
        self._compare("output", outcome.output, self._expected.output)
        self._check_gradients(outcome)
        for name, want in self._expected.inputs.items():
            if name in self._scratch or (got := outcome.inputs.get(name)) is None:
                continue
            if name in self._mutated:
                self._compare(f"the input {name}", got, want)
                if want.untyped_storage().nbytes() != want.nbytes:
                    around = whole_storage(got, got.dtype), whole_storage(want, want.dtype)
                    self._compare(f"the storage of {name}", *around)
            elif not _same_storage(got, want):
                raise WrongResult(
                    f"the input {name} was changed, and the reference leaves it alone; "
                    "if it may be overwritten, declare it as scratch"
                )

    def unmatched_gradients(self, outcome: Outcome) -> list[str]:
        """The names of those that a call left, and that nothing was compared with."""
        paired = self._paired_gradients(outcome).values()
        return [name for name in _unreturned(outcome) if name not in paired]

    def _paired_gradients(self, outcome: Outcome) -> dict[str, str]:
        """From the reference's names to the call's. Each may have a module of its own, with the same weights."""
        wanted, given = _given(self._expected.gradients), _given(outcome.gradients)
        theirs, ours = [name for name in wanted if name not in given], [name for name in given if name not in wanted]
        are_twins = [wanted[name].shape for name in theirs] == [given[name].shape for name in ours]
        twins = dict(zip(theirs, ours, strict=True)) if are_twins else {}
        return {name: name for name in wanted if name in given} | twins

    def _check_gradients(self, outcome: Outcome) -> None:
        paired = self._paired_gradients(outcome)
        # An expert that got no token may have no gradient, where the reference's has zeros.
        wanted = _given(self._expected.gradients)
        if missing := [name for name in _unreturned(self._expected) if name not in paired and wanted[name].any()]:
            raise WrongResult(
                f"the gradient of {missing[0]} is missing; if it needs none, set requires_grad on the inputs that do"
            )
        for theirs, ours in paired.items():
            try:
                self._compare(f"the gradient of {ours}", outcome.gradients[ours], self._expected.gradients[theirs])
            except WrongResult as error:
                if sum(tensor.requires_grad for _, tensor in named_tensors(self._expected.output)) < 2:
                    raise
                raise WrongResult(f"{error}; if an output is to get no gradient, detach it in the reference") from None

    def _compare(self, what: str, got: Any, want: Any) -> None:
        if isinstance(want, list | tuple | Mapping):
            if not isinstance(got, list | tuple | Mapping) or _keys(got) != _keys(want):
                raise WrongResult(f"{what} does not hold the reference's {len(want)} items")
            for key in _keys(want):
                self._compare(f"{what}[{key!r}]", got[key], want[key])
        elif isinstance(want, float) and isinstance(got, float):
            self._compare_floats(what, got, want)
        elif _kind(got) != _kind(want):
            raise WrongResult(f"{what} is {_kind(got)}, not {_kind(want)}")
        elif is_numpy(want):
            self._compare(what, *(torch.from_numpy(one.__array__().copy()) for one in (got, want)))
        elif not isinstance(want, Tensor):
            self._compare_objects(what, got, want)
        elif wrapped := wrapped_tensors(want):
            self._compare(what, wrapped_tensors(got), wrapped)
        elif want.layout != torch.strided or got.layout != torch.strided:
            self._compare(what, got.to_dense(), want.to_dense())
        elif comparator := _for_dtype(self._comparator, want.dtype):
            _compare_by(comparator, what, got.detach(), want.detach())
        elif want.is_complex():
            self._compare(what, *(torch.view_as_real(one.resolve_conj()) for one in (got, want)))
        elif want.is_floating_point():
            require_close(what, got.detach(), want.detach(), self._tolerance_for(want.dtype))
        else:
            require_equal(what, got, want)

    def _compare_floats(self, what: str, got: float, want: float) -> None:
        """As float32, from which they most often come, but with their whole range."""
        pair = torch.tensor([got, want], dtype=torch.float64)
        if comparator := _for_dtype(self._comparator, torch.float32):
            _compare_by(comparator, what, *pair.float())
        else:
            require_close(what, pair[0], pair[1], self._tolerance_for(torch.float32))

    def _compare_objects(self, what: str, got: Any, want: Any) -> None:
        if named_tensors(want):
            for field in paired_fields(what, got, want):
                self._compare(*field)
        elif got != want:
            raise WrongResult(f"{what} is {got!r}, not {want!r}")

    def _tolerance_for(self, dtype: torch.dtype) -> float:
        chosen = _for_dtype(self._tolerance, dtype)
        return _TOLERANCES.get(dtype, torch.finfo(dtype).eps) if chosen is None else float(chosen)


def changed_inputs(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> list[str]:
    return [name for name, tensor in before.items() if name in after and not _same_storage(tensor, after[name])]


def _given(gradients: Gradients) -> dict[str, Tensor]:
    return {name: gradient for name, gradient in gradients.items() if gradient is not None}


def _unreturned(outcome: Outcome) -> list[str]:
    """The gradients that a call left. One that it also returns is checked as an output."""
    returned = {id(tensor) for _, tensor in named_tensors(outcome.output)}
    memory = set(map(address, tensors_in(outcome.output)))
    return [
        name
        for name, gradient in _given(outcome.gradients).items()
        if id(gradient) not in returned and not memory.intersection(map(address, tensors_in(gradient)))
    ]


def _for_dtype(option: Any, dtype: torch.dtype) -> Any:
    return option.get(dtype) if isinstance(option, Mapping) else option


def _compare_by(comparator: Function, what: str, got: Tensor, want: Tensor) -> None:
    try:
        answer = comparator(got, want)
    except AssertionError as error:
        raise WrongResult(f"{what} fails the benchmark's own comparison: {one_line(error)}") from error
    if answer is None:
        return
    # An error's size, returned by mistake, would be true whenever the result is wrong.
    if (truth := torch.as_tensor(answer)).dtype != torch.bool:
        raise TypeError(f"compare must assert, or return true or false, not {answer!r:.60}")
    if not truth.all():
        raise WrongResult(f"{what} fails the benchmark's own comparison")


def _keys(container: Any) -> list[Any]:
    return sorted(container) if isinstance(container, Mapping) else list(range(len(container)))


def _kind(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype}{'[jagged]' if value.is_nested else list(value.shape)} on {value.device}"
    return type(value).__name__


def _same_storage(one: Tensor, other: Tensor) -> bool:
    return torch.equal(whole_storage(one), whole_storage(other))
