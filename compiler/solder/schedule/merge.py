"""Merges two kernels into one, or says why they cannot be merged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from solder.errors import CompileError
from solder.ir.effects import Access, Effect, PartialSum, Scatter, Store
from solder.ir.index import ONE, Index, Var, delinearize, product, ravel, volume
from solder.ir.mask import ALWAYS
from solder.ir.memory import Buffer
from solder.ir.node import Lookup, Node, rewrite
from solder.ir.program import Kernel
from solder.ir.values import Load, mask_value, substitute, where
from solder.schedule.partial_sums import MAX_PARTIAL_SUMS
from solder.schedule.traffic import in_memory_order, largest_first, stored_as_columns

# Past these, registers spill and the target's compiler slows down.
_MAX_NODES = 1500
_MAX_INPUTS = 48
_MAX_RESULTS = 64
_MAX_REDUCTIONS = 16
# Unless the row is in registers, each reduction loop repeats the work of the loops before it.
_MAX_REDUCTION_DEPTH = 6
# Kernels that are merged only to save launches must stay quick to compile.
_MAX_NODES_HORIZONTAL = 300


class Refused(CompileError):
    """The message says why."""


class AccessPattern(NamedTuple):
    """A strided access. Two with equal `elements` visit the same ones in the same order."""

    elements: tuple[Buffer, Index, tuple[tuple[Index, Index], ...]]
    """The buffer, the first address, and (length, stride) pairs."""
    axes: tuple[Var, ...]
    """Outermost first."""


def access_pattern(access: Access, kernel: Kernel) -> AccessPattern | None:
    return _access_pattern(access, kernel.every_axis)


@lru_cache(maxsize=1 << 14)
def _access_pattern(access: Access, loops: tuple[Var, ...]) -> AccessPattern | None:
    address = access.address
    if isinstance(access, Scatter | PartialSum) or (isinstance(access, Load) and access.mask is not ALWAYS):
        return None
    if any(atom.free and not isinstance(atom, Var) for atom in address.children):
        return None
    axes = in_memory_order((axis for axis in loops if axis in address.free), access)
    runs: list[tuple[Index, Index]] = []
    for axis in axes:
        length, stride = axis.size, address.coefficient(axis)
        if runs and runs[-1][1] is length * stride:
            length *= runs.pop()[0]
        runs.append((length, stride))
    return AccessPattern((access.view.buffer, address.uniform_part, tuple(runs)), axes)


@lru_cache(maxsize=1 << 12)  # The trial fusion for matmuls makes most merges first.
def merge(first: Kernel, second: Kernel) -> Kernel:
    """One kernel that does the work of `first` and then of `second`."""
    if second.template or (first.template and second.reduced):
        raise Refused("a template takes only elementwise work that follows it")
    if first.template and second.checks:
        raise Refused("with an assertion in the kernel, each of Hopper's tensor core instructions waits for the last")
    if first.stores and second.stores and (first.may_collide or second.may_collide):
        raise Refused("a scatter whose points may collide runs alone")
    if (first.has_scan or second.has_scan) and max(len(first.reduced), len(second.reduced)) > 1:
        raise Refused("a scan runs along one axis")
    if set(first.writes) & set(second.writes):
        raise Refused("both write the same buffer")
    if _too_large(first, second):
        raise Refused("the kernel would be too large")
    # The anchor keeps its loops, and the other kernel, the guest, is rewritten in terms of them.
    second_is_anchor = not first.stores or (second.reduced and not first.reduced)
    anchor, guest = (second, first) if second_is_anchor else (first, second)
    origins = tuple(dict.fromkeys(first.origins + second.origins))
    refusals = []
    for mapping in _placements(anchor, guest):
        moved = substitute(guest.effects, mapping)
        before, after = (first.effects, moved) if anchor is first else (moved, second.effects)
        try:
            return _checked(replace(anchor, effects=before + _forward_stores(before, after), origins=origins))
        except Refused as reason:
            refusals.append(reason)
    raise refusals[0] if refusals else Refused("their loops do not line up")


def merge_horizontally(first: Kernel, second: Kernel) -> Kernel:
    """One kernel for two independent ones."""
    if _touches(first, second.writes) or _touches(second, first.writes):
        raise Refused("one needs the other")
    if _too_large(first, second) or len(first.nodes) + len(second.nodes) > _MAX_NODES_HORIZONTAL:
        raise Refused("the kernel would be too large")
    mapping = _place(replace(first, axes=in_memory_order(first.axes, first.stores[0])), second, (), ())
    if mapping is None:
        raise Refused("their loops do not line up")
    origins = tuple(dict.fromkeys(first.origins + second.origins))
    return replace(first, effects=first.effects + substitute(second.effects, mapping), origins=origins)


def _touches(kernel: Kernel, buffers: Sequence[Buffer]) -> bool:
    return not {buffer.root for buffer in buffers}.isdisjoint(one.root for one in (*kernel.reads, *kernel.writes))


def _too_large(first: Kernel, second: Kernel) -> bool:
    return (
        len(first.nodes) + len(second.nodes) > _MAX_NODES
        or len({*first.reads, *second.reads}) > _MAX_INPUTS
        or len(first.stores) + len(second.stores) > _MAX_RESULTS
        or len(first.reductions) + len(second.reductions) > _MAX_REDUCTIONS
        or len(first.partial_sums) + len(second.partial_sums) > MAX_PARTIAL_SUMS
    )


def _placements(anchor: Kernel, guest: Kernel) -> Iterator[Mapping[Var, Index]]:
    """Ways to run the guest inside the anchor's loops, each of which lines up one access that they share."""

    def patterns(kernel: Kernel) -> list[AccessPattern]:
        found = (access_pattern(access, kernel) for access in largest_first(kernel))
        return list(dict.fromkeys(pattern for pattern in found if pattern))

    theirs = patterns(guest)
    tried = []
    for ours in patterns(anchor):
        for shared in (other for other in theirs if other.elements == ours.elements):
            mapping = _place(anchor, guest, ours.axes, shared.axes)
            if mapping is not None and mapping not in tried:
                tried.append(mapping)
                yield mapping


def _place(anchor: Kernel, guest: Kernel, ours: Sequence[Var], theirs: Sequence[Var]) -> dict[Var, Index] | None:
    """The guest's axes in terms of the anchor's, given that the anchor's `ours` run over the guest's `theirs`."""

    def rest(axes: Sequence[Var], used: Sequence[Var]) -> list[Var]:
        return [axis for axis in axes if axis not in used and axis.size is not ONE]

    guest_rest = in_memory_order(rest(guest.axes, theirs), next(iter(guest.stores), None))
    pairs = [(ours, theirs)]
    if anchor.template:  # An epilogue runs once for each element of a result.
        if guest_rest or not guest.stores or rest(anchor.axes, ours) or any(axis.is_reduced for axis in ours):
            return None
    elif not guest.stores:  # A check may be repeated along any other loops.
        if guest_rest:
            return None
    elif guest.reduced:
        pairs += [(rest(anchor.axes, ours), guest_rest), (rest(anchor.reduced, ours), rest(guest.reduced, theirs))]
    elif any(axis.is_reduced for axis in ours) or volume(guest.axes) is not volume(anchor.axes):
        pairs.append((rest(anchor.axes + anchor.reduced, ours), guest_rest))  # It runs for each element of a row.
    else:
        pairs.append((rest(anchor.axes, ours), guest_rest))  # It runs once for each row.
    mapping: dict[Var, Index] = {}
    for loops, axes in pairs:
        sizes = [axis.size for axis in loops]
        if product(sizes) is not volume(axes):
            return None
        mapping |= delinearize(ravel([axis.index for axis in loops], sizes), axes)
    mixes_axes = any(used.is_reduced != axis.is_reduced for axis, index in mapping.items() for used in index.free)
    return None if guest.reduced and mixes_axes else mapping


def _forward_stores(before: tuple[Effect, ...], after: tuple[Effect, ...]) -> tuple[Effect, ...]:
    """The later effects, with each load of an earlier result replaced by the value itself."""
    stores = {(store.view.buffer, store.address): store for store in before if isinstance(store, Store)}
    last = {buffer.root: buffer for buffer, _ in stores}

    def rule(node: Node, new: Lookup) -> Node | None:
        if not isinstance(node, Load) or node.view.buffer.root not in last:
            return None
        store = stores.get((last[node.view.buffer.root], node.address))
        if store is None or store.view.buffer is not node.view.buffer or isinstance(store, Scatter | PartialSum):
            raise Refused(f"{node.view.buffer.name} is read at other places than it is written")
        return where(mask_value(new(node.mask)), store.value, 0)

    return rewrite(after, rule)


def _checked(kernel: Kernel) -> Kernel:
    if len(kernel.reductions) > _MAX_REDUCTION_DEPTH and max(kernel.reduction_depth.values()) > _MAX_REDUCTION_DEPTH:
        raise Refused("too many reductions would wait for each other")
    if kernel.partial_sums and stored_as_columns(kernel):
        raise Refused("partial sums take too few rows at a time to store them transposed")
    for store in kernel.stores:
        if not kernel.reads_only_where_it_writes(store.view.buffer, store):
            raise Refused(f"{store.view.buffer.name} would be overwritten while other elements of it are still needed")
    return kernel
