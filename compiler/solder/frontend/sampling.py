"""`grid_sample` as gathers. torch's rule pads with zero times the first pixel, which may be NaN."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from solder.frontend.rewrites import widened

aten = torch.ops.aten
_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_SHARPNESS = -0.75  # The `a` of Keys' cubic kernel, as in eager.


class _Tap(NamedTuple):
    """One of the pixels along an axis that each result draws on."""

    place: Tensor
    """The pixel's index, or -1 outside the image. Every channel reads it, so one small integer beats a mask."""
    weight: Tensor | int


def grid_sample(image: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Any:
    batch, channels, height, width = image.shape
    if grid.dtype != image.dtype or height == 0 or width == 0:
        return NotImplemented  # ATen's error names the cause.
    columns = _taps(widened(grid[:, None, :, :, 0]), width, mode, padding, align_corners)
    rows = _taps(widened(grid[:, None, :, :, 1]), height, mode, padding, align_corners)
    plane = [torch.arange(batch, device=image.device).view(batch, 1, 1, 1)]
    plane.append(torch.arange(channels, device=image.device).view(channels, 1, 1))

    def pixel(row: _Tap, column: _Tap) -> Tensor:
        # Expanded, or the comparisons would be stored as flags after all.
        y, x = (tap.place.expand(-1, channels, -1, -1) for tap in (row, column))
        return torch.where((y >= 0) & (x >= 0), widened(aten._unsafe_index(image, [*plane, y, x])), 0)

    total: Any = sum(sum(pixel(row, column) * column.weight for column in columns) * row.weight for row in rows)
    return total.to(image.dtype)


def _taps(coordinate: Tensor, size: int, mode: int, padding: int, align_corners: bool) -> list[_Tap]:
    start, span = (0, size - 1) if align_corners else (-0.5, size)
    # Comparing a symbolic size would guard on it.
    place_type = torch.int32 if isinstance(size, int) and size <= 2**31 else torch.int64

    def padded(position: Tensor) -> Tensor:
        if padding == _ZEROS:
            return position
        if padding == _REFLECTION:
            position = _reflected((position - start).abs(), span) + start
        return torch.where(position > 0, position, 0).clamp(max=size - 1)  # NaN goes to the first pixel.

    def tap(position: Tensor, weight: Tensor | int) -> _Tap:
        return _Tap(torch.where((position >= 0) & (position < size), position, -1).to(place_type), weight)

    # In eager's order of operations, which decides where a position overflows.
    position = (coordinate + 1) * 0.5 * span + start
    if coordinate.is_cuda and not align_corners:
        position = (coordinate + 1) * span * 0.5 + start
    if mode == _BICUBIC:
        below = position.floor()
        return [tap(padded(below + step), weight) for step, weight in enumerate(_cubic_weights(position - below), -1)]
    position = padded(position)
    if mode == _NEAREST:
        return [tap(position.round(), 1)]
    below = position.floor()
    past = position - below
    if coordinate.is_cuda:  # Eager gives zero there for a position that is not finite, and NaN on a CPU.
        past = torch.where(past.isnan(), 0, past)
    return [tap(below, 1 - past), tap(below + 1, past)]


def _reflected(distance: Tensor, span: int) -> Tensor:
    """Eager has one formula for each device, and they differ far from the image."""
    if distance.is_cuda:
        turns, rest = (distance / span).floor(), distance.fmod(span)
        is_odd = (turns >= 2**31) | (turns.fmod(2) == 1)  # Eager's count stops at the greatest int32.
        return torch.where(is_odd, span - rest, rest)
    rest = distance - (distance / (2 * span)).trunc() * (2 * span)
    return torch.minimum(rest, 2 * span - rest)


def _cubic_weights(past: Tensor) -> list[Tensor]:
    """Keys' kernel at the four nearest pixels, for a position that is `past` the second."""

    def near(distance: Tensor) -> Tensor:
        return ((_SHARPNESS + 2) * distance - (_SHARPNESS + 3)) * distance * distance + 1

    def far(distance: Tensor) -> Tensor:
        return _SHARPNESS * (distance - 1) * (distance - 2) * (distance - 2)

    return [far(1 + past), near(past), near(1 - past), far(2 - past)]
