"""Depthwise convolution and its gradients, as ordinary kernels."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from solder.frontend.convolution import (
    MAX_INLINED_TAPS,
    depthwise_convolution,
    depthwise_input_gradient,
    depthwise_weight_gradient,
)
from solder.ir.effects import UNIQUE, Scatter
from solder.ir.index import ONE, ZERO, Index, Shape, as_index, ceil_div, variable, volume
from solder.ir.mask import ALWAYS, Mask, in_bounds
from solder.ir.memory import View, dense_buffer
from solder.ir.node import find
from solder.ir.program import axes_of
from solder.ir.values import TRUE, Load, Reduce, Value, const, load, mask_value, where
from solder.ir.windows import sum_of_products
from solder.lower.rule import Site, lowers, static

Steps = Sequence[int]
# Larger windows are bound by arithmetic, of which this adds a third. They multiply the padding, as cuDNN's may.
_MAX_TAPS_OFF_THE_PADDING = 9


def _taps(counts: Iterable[Index | int]) -> Iterator[Shape]:
    return itertools.product(*(map(as_index, range(static(count))) for count in counts))


def _inside(position: Sequence[Index], view: View) -> Mask:
    mask = ALWAYS
    for i, size in zip(position, view.shape[2:], strict=True):
        mask &= in_bounds(i, size)
    return mask


def _under_tap(x: View, at: Shape, tap: Shape, multiplier: Index, *settings: Steps) -> Value:
    """The element of `x` that a tap covers, for the result at the given coordinates."""
    batch, channel, *pixel = at
    position = [i * step - pad + t * gap for i, t, step, pad, gap in zip(pixel, tap, *settings, strict=True)]
    return load(x, [batch, channel // multiplier, *position], _inside(position, x)).widened()


def _along_channels(site: Site, weight: View) -> View:
    """If the kernel runs along the channels, a copy of the filters in which a tap's weights are neighbours."""
    if site.out.strides[1] is not ONE or weight.strides[0] is ONE:
        return weight
    order = [*range(1, weight.rank), 0]
    copy = dense_buffer(site.new_name(), weight.dtype, weight.buffer.device, weight.shape, order).whole
    # A plain store would be inlined again.
    site.run(copy.index, Scatter(copy, copy.index, load(weight, copy.index), UNIQUE, TRUE))
    return copy


def _window(sizes: Iterable[Index]) -> Shape:
    return tuple(variable(f"r{dim}", size, is_reduced=True) for dim, size in enumerate(sizes))


def _off_the_padding(factor: Value, element: Value) -> Value:
    """An infinity times the padding's zero would be NaN."""
    return where(mask_value(next((one.mask for one in find(Load, [element])), ALWAYS)), factor, 0)


def _define_sum(site: Site, element: Value, factor: Value, window: Shape, bias: View | None = None) -> None:
    """As a reduction it keeps out of other kernels' loops. Only a short 1-D window is cheap enough to be inlined."""
    over = axes_of(window)
    if static(volume(over)) <= _MAX_TAPS_OFF_THE_PADDING:
        factor = _off_the_padding(factor, element)
    total: Value = Reduce(element.dtype, "add", element * factor)
    if not over or (site.out.rank == 3 and static(volume(over)) <= MAX_INLINED_TAPS):
        total, over = sum_of_products((element, factor), over), ()
    site.define(site.out, total + load(bias, [site.index[1]]).widened() if bias else total, over)


@lowers(depthwise_convolution)
def _forward(site: Site, x: View, weight: View, bias: View | None, *settings: Any) -> None:
    tap, multiplier = _window(weight.shape[2:]), weight.shape[0] // settings[-1]
    factor = load(_along_channels(site, weight), [site.index[1], ZERO, *tap]).widened()
    _define_sum(site, _under_tap(x, site.index, tap, multiplier, *settings[:3]), factor, tap, bias)


@lowers(depthwise_input_gradient)
def _input_gradient(site: Site, gradient: View, _x: View, weight: View, _bias: None, *settings: Any) -> None:
    """Gathers from the results whose windows hold the element. A stride leaves out the taps in between."""
    stride, padding, dilation, *_, groups = settings
    batch, group, *pixel = site.index
    multiplier = weight.shape[0] // groups
    copy, *back = window = _window([multiplier, *map(ceil_div, weight.shape[2:], stride)])
    padded = [i + pad for i, pad in zip(pixel, padding, strict=True)]
    tap = [i % step + n * step for i, n, step in zip(padded, back, stride, strict=True)]
    position = [i // step - n * gap for i, n, step, gap in zip(padded, back, stride, dilation, strict=True)]
    channel, is_tap = group * multiplier + copy, _inside(tap, weight)
    element = load(gradient, [batch, channel, *position], _inside(position, gradient) & is_tap)
    factor = load(_along_channels(site, weight), [channel, ZERO, *tap], is_tap)
    _define_sum(site, element.widened(), factor.widened(), window)


@lowers(depthwise_weight_gradient)
def _weight_gradient(site: Site, gradient: View, x: View, weight: View, _bias: None, *settings: Any) -> Value:
    """One reduction for each tap. They fuse, as they share their load of the gradient."""
    channel, multiplier = site.index[0], weight.shape[0] // settings[-1]
    at = tuple(channel if dim == 1 else variable(f"r{dim}", size, True) for dim, size in enumerate(gradient.shape))
    over = axes_of(tuple(at[dim] for dim in gradient.memory_order if dim != 1))
    element = load(gradient, at).widened()
    value = const(0, element.dtype)
    for tap in _taps(weight.shape[2:]):
        under_tap = _under_tap(x, at, tap, multiplier, *settings[:3])
        term = _off_the_padding(element, under_tap) * under_tap
        total = site.reduce("add", term, over, weight.shape[:1], [0], unroll=1)
        is_here = ALWAYS
        for i, t in zip(site.index[2:], tap, strict=True):
            is_here &= in_bounds(i - t, ONE)
        value = where(mask_value(is_here), load(total, [channel]), value)
    return value
