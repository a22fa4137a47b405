"""Keeps in-place updates right when inputs come to overlap.

A graph is traced for the way its inputs overlap on the first call, and torch does not recompile when that changes.
Nor does it see that two storages share memory, as they can through NumPy or DLPack.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, fx

from solder.frontend.torch_private import free_symbols, storage_identity

_MAX_REMEMBERED = 16


def guard_overlap(
    compiled: Callable[..., Any], eager: fx.GraphModule, inputs: Sequence[Any], mutated: Sequence[int]
) -> Callable[..., Any]:
    """Calls `eager` whenever a mutated input overlaps another in some other way than torch saw in `inputs`."""
    positions = [position for position, item in enumerate(inputs) if list(_parts(item))]
    if len(positions) < 2 or not (changed := set(mutated) & set(positions)):
        return compiled
    traced = _overlaps(inputs, positions, changed)
    if traced and _returns_view_of_input(eager):  # torch would take the view from the wrong one of their bases.
        return eager.forward

    def call(*args: Any) -> Any:
        overlaps = _overlaps(args, positions, changed)
        return compiled(*args) if overlaps is not None and overlaps == traced else eager(*args)

    if traced or any(hasattr(inputs[position], "__tensor_flatten__") for position in positions):
        return call
    tensors_of, is_changed = itemgetter(*positions), [position in changed for position in positions]
    examples = [node.meta.get("example_value") for node in eager.graph.find_nodes(op="placeholder")]
    dynamic = [position for position in positions if examples[position] is None or free_symbols(examples[position])]
    apart: set[tuple[int, ...]] = set()

    def call_if_apart(*args: Any) -> Any:
        # The addresses and the dynamic lengths decide, and they tend to recur.
        tensors = tensors_of(args)
        key = (*map(Tensor.data_ptr, tensors), *[_bytes_spanned(args[position]) for position in dynamic])
        if key not in apart:
            if _meet(zip(key, map(_bytes_spanned, tensors), is_changed, strict=False)):
                return eager(*args)
            if len(apart) == _MAX_REMEMBERED:
                apart.clear()
            apart.add(key)
        return compiled(*args)

    return call_if_apart


def _returns_view_of_input(module: fx.GraphModule) -> bool:
    def storages(nodes: list[fx.Node]) -> set[int]:
        return {storage_identity(part) for node in nodes for part in _parts(node.meta.get("example_value"))}

    inputs, outputs = module.graph.find_nodes(op="placeholder"), module.graph.output_node().all_input_nodes
    return bool(storages(inputs) & storages(outputs))


def _parts(item: Any) -> Iterator[Tensor]:
    """The tensors that hold an input's memory."""
    if hasattr(item, "__tensor_flatten__"):
        for name in item.__tensor_flatten__()[0]:
            yield from _parts(getattr(item, name))
    elif isinstance(item, Tensor) and item.layout == torch.strided and not item.is_meta:
        yield item


def _overlaps(args: Sequence[Any], positions: Sequence[int], mutated: set[int]) -> list[object] | None:
    """All the inputs of each storage in which a mutated one overlaps another, as torch rebuilds those from one base.

    None if one overlaps an input of another storage.
    """
    storages: dict[int, list[tuple[int, Tensor]]] = defaultdict(list)
    for position in positions:
        for part in _parts(args[position]):
            storages[storage_identity(part)].append((position, part))
    found: list[object] = []
    hulls = []
    for sharers in storages.values():
        spans = [(part.data_ptr(), _bytes_spanned(part), position in mutated) for position, part in sharers]
        if _meet(spans):
            found.append([(position, part.storage_offset(), part.shape, part.stride()) for position, part in sharers])
            first = min(start for start, length, _ in spans if length)
            spans = [(first, max(start + length for start, length, _ in spans) - first, True)]
        hulls += spans
    return None if _meet(hulls) else found


def _meet(spans: Iterable[tuple[int, int, bool]]) -> bool:
    """Whether a mutated span overlaps another. Each is an address, a length and whether it is mutated."""
    reach = mutated_reach = 0
    for start, length, is_mutated in sorted(spans):
        if length and start < (reach if is_mutated else mutated_reach):
            return True
        if (end := start + length) > reach:
            reach = end
        if is_mutated and length:
            mutated_reach = end
    return False


def _bytes_spanned(tensor: Tensor) -> int:
    if tensor.is_contiguous():  # As every empty tensor is.
        return tensor.nbytes
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size()
