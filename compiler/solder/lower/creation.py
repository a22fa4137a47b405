"""Operations that make, copy or overwrite a tensor."""

from typing import Any

import torch

from solder.ir.index import Index, as_index
from solder.ir.memory import View
from solder.ir.values import Value, index_value, load
from solder.lower.rule import Argument, Site, Unsupported, aten, element, lowers


# Any value will do for an empty tensor, and a constant costs nothing once it is inlined.
@lowers(aten.empty, aten.empty_like, aten.empty_strided, aten.empty_permuted, aten.new_empty, aten.new_empty_strided)
@lowers(aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero)
def _zeros(site: Site, *_layout: Any, **_options: Any) -> Value:
    return site.read(0)


@lowers(aten.ones, aten.ones_like, aten.new_ones)
def _ones(site: Site, *_layout: Any, **_options: Any) -> Value:
    return site.read(1)


@lowers(aten.full, aten.full_like, aten.new_full, aten.fill, aten.scalar_tensor)
def _full(site: Site, *arguments: Any, **_options: Any) -> Value:
    return site.read(arguments[-1])


@lowers(aten.arange)
def _arange(site: Site, *bounds: Any, **_options: Any) -> Value:
    start = bounds[0] if len(bounds) > 1 else 0
    step = bounds[2] if len(bounds) > 2 else 1
    if all(isinstance(item, Index) or float(item).is_integer() for item in (start, step)):
        return index_value(site.index[0] * as_index(step) + start, site.out.dtype)
    if not site.out.dtype.is_floating_point:
        raise Unsupported
    position = index_value(site.index[0], torch.float64)
    return position * element(step, (), torch.float64) + element(start, (), torch.float64)


@lowers(aten.clone, aten._to_copy, aten.lift_fresh_copy, torch.ops.prims.convert_element_type)
def _convert(site: Site, x: View, *_dtype: Any, **_options: Any) -> Value:
    return site.read(x)


@lowers(aten.copy.default)
def _copy(site: Site, _destination: View, source: Argument, non_blocking: bool = False) -> Value:
    return site.read(source)


@lowers(aten.copy_.default)
def _overwrite(site: Site, destination: View, source: Argument, non_blocking: bool = False) -> Value:
    """Go through a temporary, as the source may read the destination anywhere. Fusion removes it when that is safe."""
    site.define(staged := site.temporary(destination.dtype), site.read(source))
    return load(staged, site.index)
