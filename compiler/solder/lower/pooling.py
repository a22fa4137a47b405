"""Pooling: a reduction over a window whose overhang is masked.

The backward pass is a reduction too, over the outputs whose windows contain each input element, so it needs no atomics.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from solder.ir.index import Index, Shape, as_index, ceil_div, nonnegative, product, ravel, variable
from solder.ir.mask import ALWAYS, ge_zero, in_bounds
from solder.ir.memory import View
from solder.ir.program import axes_of
from solder.ir.values import Value, apply, const, identity, index_value, load, mask_value, where
from solder.lower.pointwise import divide, is_nan
from solder.lower.rule import Site, Unsupported, aten, lowers, static

_UNROLL = 27  # Windows of up to 3×3×3 are written out.


class Span(NamedTuple):
    """A window along one dimension: `taps` positions from `start`, of which those in [0, end) count."""

    start: Index
    taps: Index
    end: Index
    dilation: int = 1


class Window:
    def __init__(self, site: Site, x: View, spans: Sequence[Span]) -> None:
        self.site, self.x = site, x
        taps = tuple(variable(f"r{n}", span.taps, is_reduced=True) for n, span in enumerate(spans))
        self.over = axes_of(taps)
        self.position = [span.start + tap * span.dilation for span, tap in zip(spans, taps, strict=True)]
        mask = ALWAYS
        for span, position, size in zip(spans, self.position, x.shape[-len(spans) :], strict=True):
            mask &= in_bounds(position, size) & ge_zero(span.end - 1 - position)
        self.mask, self.valid = mask, mask_value(mask)
        self.element = self.read(x).widened()

    def read(self, view: View) -> Value:
        return load(view, [*self.site.index[: -len(self.position)], *self.position], self.mask)

    def reduce(self, op: str, body: Value) -> Value:
        out = self.site.out
        return load(self.site.reduce(op, body, self.over, out.shape, out.memory_order, _UNROLL), out.index)

    def define_maximum(self) -> None:
        """Eager reports the first of equal maxima, but the last NaN."""
        best = self.reduce("maximum", where(self.valid, self.element, identity("maximum", self.element.dtype)))
        self.site.define(self.site.out, best)
        plane = self.x.shape[-len(self.position) :]
        flat = index_value(ravel(self.position, plane), _position_type(plane))
        rank = where(is_nan(self.element), -flat - 1, flat)
        wins = self.valid & (self.element.eq(best) | is_nan(self.element))
        first = self.reduce("minimum", where(wins, rank, index_value(product(plane) - 1, flat.dtype)))
        self.site.define(self.site.results[1], where(first < 0, -first - 1, first))


def _position_type(plane: Shape) -> torch.dtype:
    return torch.int32 if product(plane).largest_magnitude < 2**30 else torch.int64


def _spatial_rank(site: Site) -> int:
    return 3 if "3d" in site.name else 2


def _per_dimension(site: Site, setting: Any) -> list[int]:
    listed = [static(item) for item in (setting if isinstance(setting, list | tuple) else [setting])]
    return listed * (_spatial_rank(site) // len(listed))


def _settings(site: Site, kernel: Any, stride: Any, padding: Any, dilation: Any) -> list[tuple[int, ...]]:
    settings = (_per_dimension(site, item) for item in (kernel, stride or kernel, padding, dilation))
    return list(zip(*settings, strict=True))


def _sliding(site: Site, at: Sequence[Index], x: View, *window: Any) -> list[Span]:
    """The windows in `x` of the pooled element at the given coordinates."""
    rank = _spatial_rank(site)
    dimensions = zip(at[-rank:], x.shape[-rank:], _settings(site, *window), strict=True)
    return [Span(i * step - pad, as_index(taps), size, gap) for i, size, (taps, step, pad, gap) in dimensions]


def _covering(site: Site, *window: Any) -> list[Span]:
    """The pooled elements whose windows reach across the site's element."""
    spans = []
    for i, (taps, step, pad, gap) in zip(site.index[-_spatial_rank(site) :], _settings(site, *window), strict=True):
        reach = (taps - 1) * gap
        spans.append(Span(ceil_div(i + pad - reach, step), as_index(reach // step + 1), (i + pad) // step + 1))
    return spans


def _adaptive(site: Site, at: Sequence[Index], sizes: Shape, counts: Shape) -> list[Span]:
    """The windows when `sizes` are pooled to `counts`. With the two exchanged, the windows that hold an element."""
    rank = _spatial_rank(site)
    spans = []
    for i, size, count in zip(at[-rank:], sizes[-rank:], counts[-rank:], strict=True):
        if not nonnegative(count - 1):
            raise Unsupported
        taps = ceil_div(size, count) + 1
        if (length := size.static) is not None and (parts := count.static):
            taps = as_index(max(-(-(n + 1) * length // parts) - n * length // parts for n in range(parts)))
        spans.append(Span(i * size // count, taps, ceil_div((i + 1) * size, count)))
    return spans


def _refuse_empty_windows(site: Site, x: View, dilation: Any) -> None:
    """A dilated window can straddle all of a short dimension. Eager then reports an index of its own making."""
    pairs = zip(x.shape[-_spatial_rank(site) :], _per_dimension(site, dilation), strict=True)
    if any(gap > 1 and not nonnegative(size - gap) for size, gap in pairs):
        raise Unsupported


@lowers(aten.max_pool2d_with_indices, aten.max_pool3d_with_indices)
def _max_pool(
    site: Site, x: View, kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> None:
    _refuse_empty_windows(site, x, dilation)
    Window(site, x, _sliding(site, site.index, x, kernel, stride, padding, dilation)).define_maximum()


@lowers(aten.adaptive_max_pool2d, aten.adaptive_max_pool3d)
def _adaptive_max_pool(site: Site, x: View, _size: Any) -> None:
    Window(site, x, _adaptive(site, site.index, x.shape, site.out.shape)).define_maximum()


def _gradient_of_maxima(site: Site, window: Window, indices: View) -> Value:
    rank = _spatial_rank(site)
    plane = site.out.shape[-rank:]
    here = index_value(ravel(site.index[-rank:], plane), _position_type(plane))
    return window.reduce("add", where(window.read(indices).to(here.dtype).eq(here), window.element, 0))


@lowers(aten.max_pool2d_with_indices_backward, aten.max_pool3d_with_indices_backward)
def _max_pool_backward(site: Site, gradient: View, x: View, *settings: Any) -> Value:
    *window, _ceil_mode, indices = settings
    _refuse_empty_windows(site, x, dilation=window[-1])
    return _gradient_of_maxima(site, Window(site, gradient, _covering(site, *window)), indices)


@lowers(aten.adaptive_max_pool2d_backward, aten.adaptive_max_pool3d_backward)
def _adaptive_max_pool_backward(site: Site, gradient: View, x: View, indices: View) -> Value:
    window = Window(site, gradient, _adaptive(site, site.index, gradient.shape, x.shape))
    return _gradient_of_maxima(site, window, indices)


# Averages


def _average(site: Site, window: Window, area: Value) -> Value:
    total = window.reduce("add", window.element)
    if total.dtype.is_floating_point:
        return divide(site, total, area.to(total.dtype))
    return apply("quotient", total, where(area.eq(0), 1, area).to(total.dtype))


def _gradient_of_averages(site: Site, window: Window, area: Value) -> Value:
    if not window.element.dtype.is_floating_point:
        raise Unsupported
    return window.reduce("add", where(window.valid, divide(site, window.element, area.to(window.element.dtype)), 0))


def _sliding_area(site: Site, spans: Sequence[Span], padding: Any, counts_padding: bool, divisor: Any) -> Value:
    if divisor == 0:
        raise Unsupported
    if divisor is not None:
        return const(static(divisor), torch.int32)
    area = const(1, torch.int32)
    for span, pad in zip(spans, _per_dimension(site, padding), strict=True):
        margin = pad if counts_padding else 0
        before, after = -margin - span.start, span.start + span.taps - span.end - margin
        length = index_value(span.taps, torch.int32)
        for overhang in (before, after):
            length -= where(mask_value(ge_zero(overhang - 1)), index_value(overhang, torch.int32), 0)
        area = length * area
    return area


def _adaptive_area(spans: Sequence[Span]) -> Value:
    area = const(1, torch.int32)
    for span in spans:
        area = index_value(span.end - span.start, torch.int32) * area
    return area


@lowers(aten.avg_pool2d, aten.avg_pool3d)
def _average_pool(
    site: Site,
    x: View,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    spans = _sliding(site, site.index, x, kernel, stride, padding, 1)
    area = _sliding_area(site, spans, padding, count_include_pad, divisor_override)
    return _average(site, Window(site, x, spans), area)


@lowers(aten.avg_pool2d_backward, aten.avg_pool3d_backward)
def _average_pool_backward(site: Site, gradient: View, x: View, *settings: Any) -> Value:
    kernel, stride, padding, _ceil_mode, counts_padding, divisor = settings
    window = Window(site, gradient, _covering(site, kernel, stride, padding, 1))
    spans = _sliding(site, window.position, x, kernel, stride, padding, 1)
    return _gradient_of_averages(site, window, _sliding_area(site, spans, padding, counts_padding, divisor))


@lowers(aten._adaptive_avg_pool2d, aten._adaptive_avg_pool3d)
def _adaptive_average_pool(site: Site, x: View, _size: Any) -> Value:
    spans = _adaptive(site, site.index, x.shape, site.out.shape)
    return _average(site, Window(site, x, spans), _adaptive_area(spans))


@lowers(aten._adaptive_avg_pool2d_backward, aten._adaptive_avg_pool3d_backward)
def _adaptive_average_pool_backward(site: Site, gradient: View, x: View) -> Value:
    window = Window(site, gradient, _adaptive(site, site.index, gradient.shape, x.shape))
    area = _adaptive_area(_adaptive(site, window.position, x.shape, gradient.shape))
    return _gradient_of_averages(site, window, area)
