"""Whether one tensor's elements are those of the reference's, which has the same shape and dtype."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kernelwatch.measure.case import WrongResult

# One element may be off by this many tolerances. The norm alone would hide a few bad elements among millions.
_ELEMENT_SLACK = 8
# An 8-bit float's tolerance is so wide that eight of them would let a zero pass for any value.
_EIGHT_BIT_SLACK = 2
# Many processes check at once on one GPU, and a whole tensor's temporaries would take ten times its memory.
_ELEMENTS_AT_ONCE = 1 << 23


def require_equal(what: str, got: Tensor, want: Tensor) -> None:
    _refuse_any([got != want], what, "differ", got, want)


def require_close(what: str, got: Tensor, want: Tensor, tolerance: float) -> None:
    if not want.numel():
        return
    wrongly_infinite, largest = [], 0.0
    for ours, theirs in _widened_parts(got, want):
        if theirs.isnan().any():
            raise ValueError(f"{what} cannot be checked, as the reference has NaN in it")
        finite = theirs.isfinite()
        wrongly_infinite.append(torch.where(finite, ~ours.isfinite(), ours != theirs))
        largest = max(largest, float(theirs.abs().masked_fill_(~finite, 0).max()))
    _refuse_any(wrongly_infinite, what, "are wrongly NaN or infinite", got, want)
    del wrongly_infinite

    squares = [torch.stack([size.square().sum(), error.square().sum()]) for size, error in _errors(got, want, largest)]
    typical, typical_error = (torch.stack(squares).sum(0) / want.numel()).sqrt()
    if typical_error > tolerance * typical:
        raise WrongResult(f"{what} has a relative error of {typical_error / typical:.2g}; {tolerance:.2g} is allowed")
    slack = _EIGHT_BIT_SLACK if want.itemsize == 1 else _ELEMENT_SLACK
    far = [error > size.add_(typical).mul_(slack * tolerance) for size, error in _errors(got, want, largest)]
    _refuse_any(far, what, "are far off", got, want)


def _widened_parts(got: Tensor, want: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    wide = torch.float64 if want.dtype == torch.float64 else torch.float32
    for ours, theirs in zip(*(one.flatten().split(_ELEMENTS_AT_ONCE) for one in (got, want)), strict=True):
        yield ours.to(wide), theirs.to(wide)


def _errors(got: Tensor, want: Tensor, largest: float) -> Iterator[tuple[Tensor, Tensor]]:
    """Each finite element's size and error, in units of the largest, so that no square overflows."""
    for ours, theirs in _widened_parts(got, want):
        infinite, unit = theirs.isinf(), max(largest, torch.finfo(theirs.dtype).tiny)
        size, error = theirs.abs(), (ours - theirs).abs_()
        yield size.masked_fill_(infinite, 0).div_(unit), error.masked_fill_(infinite, 0).div_(unit)


def _refuse_any(parts: list[Tensor], what: str, fault: str, got: Tensor, want: Tensor) -> None:
    """`parts` mark the bad elements, end to end."""
    if any(part.any() for part in parts):
        bad = torch.cat([part.flatten() for part in parts])
        first = tuple(int(index) for index in torch.unravel_index(bad.byte().argmax(), want.shape))
        raise WrongResult(
            f"{int(bad.sum())} of {bad.numel()} elements of {what} {fault}: "
            f"{list(first)} is {got[first].item():.6g}, not {want[first].item():.6g}"
        )
