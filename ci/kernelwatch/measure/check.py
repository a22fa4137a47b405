"""Whether a call did what the reference does."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kernelwatch.measure.case import Function, Tolerance, WrongResult
from kernelwatch.measure.tensors import Arguments, copy_arguments, tensors_in, whole_storage

# A few roundings of the dtype for the short ones; room for another order of summation, but not for TF32, in float32.
_TOLERANCES = {torch.bfloat16: 1e-2, torch.float16: 2e-3, torch.float32: 1e-4, torch.float64: 1e-10}
# One element may be off by this many tolerances. The norm alone would hide a few bad elements among millions.
_ELEMENT_SLACK = 8


class Expectation:
    """What the reference returns for some arguments, and what it leaves in them."""

    def __init__(self, reference: Function, arguments: Arguments, tolerance: Tolerance) -> None:
        if isinstance(tolerance, Mapping) and not all(isinstance(key, torch.dtype) for key in tolerance):
            raise TypeError(f"the keys of a tolerance must be dtypes, such as torch.bfloat16, not {list(tolerance)}")
        self._tolerance = tolerance
        self._arguments = copy_arguments(arguments)
        self.result = reference(*self._arguments)
        pairs = zip(tensors_in(arguments), tensors_in(self._arguments), strict=True)
        self.mutated = [index for index, (before, after) in enumerate(pairs) if not _same_storage(before, after)]
        """The places, among the tensors of the arguments, of those that the reference changes."""
        if self.result is None and not self.mutated:
            raise ValueError("there is nothing to check: the reference returns nothing and changes no input")

    def check(self, result: Any, arguments: Arguments) -> None:
        """Raise WrongResult unless a call returned `result` and left `arguments` as the reference did."""
        self._compare("output", result, self.result)
        for index, (got, want) in enumerate(zip(tensors_in(arguments), tensors_in(self._arguments), strict=True)):
            if index in self.mutated:
                self._compare(f"input {index}", got, want)
                around = whole_storage(got, got.dtype), whole_storage(want, want.dtype)
                self._compare(f"the storage of input {index}", *around)
            elif not _same_storage(got, want):
                raise WrongResult(f"input {index} was changed, and the reference leaves it alone")

    def _compare(self, what: str, got: Any, want: Any) -> None:
        if isinstance(want, list | tuple | Mapping):
            if not isinstance(got, list | tuple | Mapping) or _keys(got) != _keys(want):
                raise WrongResult(f"{what} does not hold the reference's {len(want)} items")
            for key in _keys(want):
                self._compare(f"{what}[{key!r}]", got[key], want[key])
        elif isinstance(want, float) and isinstance(got, float):
            self._compare(what, torch.tensor(got), torch.tensor(want))
        elif _kind(got) != _kind(want):
            raise WrongResult(f"{what} is {_kind(got)}, not {_kind(want)}")
        elif not isinstance(want, Tensor):
            if got != want:
                raise WrongResult(f"{what} is {got!r}, not {want!r}")
        elif want.is_complex():
            self._compare(what, torch.view_as_real(got), torch.view_as_real(want))
        elif want.is_floating_point():
            _compare_numbers(what, got.detach(), want.detach(), self._tolerance_for(want.dtype))
        else:
            _refuse_any(got != want, what, "differ", got, want)

    def _tolerance_for(self, dtype: torch.dtype) -> float:
        chosen = self._tolerance.get(dtype) if isinstance(self._tolerance, Mapping) else self._tolerance
        return _TOLERANCES.get(dtype, torch.finfo(dtype).eps) if chosen is None else chosen


def _compare_numbers(what: str, got: Tensor, want: Tensor, tolerance: float) -> None:
    wide = torch.float64 if want.dtype == torch.float64 else torch.float32
    got, want = got.to(wide), want.to(wide)
    if want.isnan().any():
        raise ValueError(f"{what} cannot be checked, as the reference has NaN in it")
    finite = want.isfinite()
    _refuse_any(torch.where(finite, ~got.isfinite(), got != want), what, "are wrongly NaN or infinite", got, want)
    if not finite.any():
        return
    size = want.abs().masked_fill_(~finite, 0)
    # In units of the largest element, so that no square overflows.
    unit = size.max().clamp(min=torch.finfo(wide).tiny)
    size /= unit
    error = (got - want).abs_().masked_fill_(~finite, 0).div_(unit)
    typical, typical_error = size.square().mean().sqrt(), error.square().mean().sqrt()
    if typical_error > tolerance * typical:
        raise WrongResult(f"{what} has a relative error of {typical_error / typical:.2g}; {tolerance:.2g} is allowed")
    _refuse_any(error > size.add_(typical).mul_(_ELEMENT_SLACK * tolerance), what, "are far off", got, want)


def _refuse_any(bad: Tensor, what: str, fault: str, got: Tensor, want: Tensor) -> None:
    if bad.any():
        first = tuple(int(index) for index in torch.unravel_index(bad.flatten().byte().argmax(), bad.shape))
        raise WrongResult(
            f"{int(bad.sum())} of {bad.numel()} elements of {what} {fault}: "
            f"{list(first)} is {got[first].item():.6g}, not {want[first].item():.6g}"
        )


def _keys(container: Any) -> list[Any]:
    return sorted(container) if isinstance(container, Mapping) else list(range(len(container)))


def _kind(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype}{list(value.shape)} on {value.device}"
    return type(value).__name__


def _same_storage(one: Tensor, other: Tensor) -> bool:
    return torch.equal(whole_storage(one), whole_storage(other))
