"""Prints the innermost loop of a C++ kernel, with its memory in forms that the compiler can vectorise."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch

from solder.codegen.cpp_values import ValueEmitter, element_type, stride_along
from solder.ir.effects import Access, Check, Effect, Store
from solder.ir.index import ONE, ZERO, Var
from solder.ir.invariants import loop_invariants
from solder.ir.mask import ALWAYS
from solder.ir.node import Node, walk
from solder.ir.program import Kernel
from solder.ir.values import Apply, Cast, Load, Value

# Loads that are at most this far apart share a pointer, and only then are their strides worth vectorising.
_NEAR = 8
_MIN_FP16_LANES = 8
_INTEGERS = {dtype.itemsize: dtype for dtype in (torch.int8, torch.int16, torch.int32, torch.int64)}


class LaneRange(NamedTuple):
    """Neighbouring points of an axis, one to a lane."""

    axis: Var
    first: str
    length: str
    max_length: int
    repeated: int = 0
    """How many of the first lanes repeat points of the previous range."""


class LaneEmitter(ValueEmitter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.in_arrays: dict[Node, str] = {}
        """For each value that is stored in a local array, the current lane's element."""
        self._selectors: dict[Node, str] = {}
        self.failure_clause = " reduction(|:failed)" if kernel.checks else ""

    def pending(self, roots: Sequence[Node]) -> list[Node]:
        """What is still to be computed for the roots."""
        return list(walk(roots, skip={*self.names, *self.in_arrays}))

    def array(self, prefix: str, dtype: torch.dtype, *sizes: int) -> str:
        name = self.fresh(prefix)
        self.line(f"alignas(64) {element_type(dtype)} {name}{''.join(f'[{size}]' for size in sizes)};")
        return name

    def hoist(self, roots: Sequence[Node]) -> None:
        """Emit the part of the roots that can be computed here."""
        for node in self.pending(roots):
            if all(child in self.names for child in node.children):
                self.emit([node])

    @contextmanager
    def vector_loop(self, lanes: LaneRange, values: Sequence[Node], effects: Sequence[Effect] = ()) -> Iterator[None]:
        """A loop over lanes that computes the values, runs the caller's lines, and then performs the effects."""
        self.hoist([*values, *effects])
        # A contiguous fp16 store goes to an fp32 array, which is converted as a whole after the loop.
        narrowed = {
            store: (store.value.operand, self.array("wide", torch.float32, lanes.max_length))
            for store in effects
            if type(store) is Store and isinstance(store.value, Cast) and _is_fp16_row(store, lanes)
        }
        others = [effect for effect in effects if effect not in narrowed]
        needed = [*values, *(value for value, _ in narrowed.values()), *others]
        pointers = self._row_pointers(needed, lanes)
        sources = self.in_arrays | self._widen_fp16(needed, lanes, pointers)
        for load, pointer in pointers.items():
            sources[load] = f"({pointer})[{self.grouped(load.address.coefficient(lanes.axis))}*lane]"
        self._selectors, self.vector_axis = self._blend_masks(needed), lanes.axis
        if not (lanes.axis.is_reduced and (self.carries or self.kernel.may_collide)):
            self.line(f"#pragma omp simd{self.failure_clause}")
        with self.scope(f"for (i64 lane = 0; lane < {lanes.length}; lane++) {{", "}"):
            self.assign(lanes.axis.name, torch.int64, "lane" if lanes.first == "0" else f"{lanes.first} + lane")
            self.names[lanes.axis] = lanes.axis.name
            users = walk(needed, skip={*self.names, *sources})
            for node in dict.fromkeys([*needed, *(child for user in users for child in user.children)]):
                if node in sources and isinstance(node, Value):
                    self.names[node] = self.let("v", node.dtype, sources[node])
            self.emit(needed)
            yield
            for value, wide in narrowed.values():
                self.line(f"{wide}[lane] = {self.names[value]};")
            self.emit_effects(others)
        self._selectors, self.vector_axis = {}, None
        for store, (_, wide) in narrowed.items():
            self.line(f"narrow_fp16({self.start(store, lanes)}, {wide}, {lanes.length});")

    def hoist_invariants(self, roots: Sequence[Node], lanes: LaneRange, loops: Sequence[Var]) -> None:
        """Compute what is invariant in `loops` ahead of them, into `steady` arrays with an element for each lane."""
        values = loop_invariants(self.pending(roots), loops)
        arrays = {value: self.array("steady", value.dtype, lanes.max_length) for value in values}
        if arrays:
            with self.vector_loop(lanes, values):
                for value, array in arrays.items():
                    self.line(f"{array}[lane] = {self.names[value]};")
        self.in_arrays |= {value: f"{array}[lane]" for value, array in arrays.items()}

    def value(self, value: Value) -> str:
        if value in self._selectors:
            return f"blend({self._selectors[value]}, {', '.join(self.names[item] for item in value.children[1:])})"
        return super().value(value)

    def _blend_masks(self, roots: Sequence[Node]) -> dict[Node, str]:
        """GCC does not vectorise a selection by a condition that all lanes share, so that becomes a mask of bits."""
        return {
            node: self.let("ones", _INTEGERS[node.dtype.itemsize], f"all_ones({self.names[node.operands[0]]})")
            for node in self.pending(roots)
            if isinstance(node, Apply) and node.op == "where" and node.dtype != torch.bool
            if node.operands[0] in self.names
        }

    def emit_effects(self, effects: Sequence[Effect]) -> None:
        self.emit(effects)
        for effect in effects:
            if isinstance(effect, Check):
                self.line(f"failed |= !{self.names[effect.condition]};")
            else:
                self.line(self.store(effect))

    def start(self, access: Access, *ranges: LaneRange) -> str:
        """A pointer to the element that the first lane accesses."""
        strides = {lanes: access.address.coefficient(lanes.axis) for lanes in ranges}
        base = access.address - sum(stride * lanes.axis.index for lanes, stride in strides.items())
        steps = (
            lanes.first if stride is ONE else f"{lanes.first}*{self.grouped(stride)}"
            for lanes, stride in strides.items()
            if lanes.first != "0"
        )
        return f"{self.parameters[access.view.buffer]} + ({' + '.join([self.index(base), *steps])})"

    def _widen_fp16(self, roots: Sequence[Node], lanes: LaneRange, pointers: Mapping[Load, str]) -> dict[Node, str]:
        """The processor converts fp16 in one instruction, which GCC uses only when it is told to."""
        sources: dict[Node, str] = {}
        for node in self.pending(roots):
            load = node.operand if isinstance(node, Cast) else None
            if isinstance(load, Load) and (load.mask is ALWAYS or load in pointers) and _is_fp16_row(load, lanes):
                wide = self.array("wide", torch.float32, lanes.max_length)
                self.line(f"widen_fp16({wide}, {pointers.get(load) or self.start(load, lanes)}, {lanes.length});")
                sources[node] = f"{wide}[lane]"
        return sources

    def _row_pointers(self, roots: Sequence[Node], lanes: LaneRange) -> dict[Load, str]:
        """A load whose mask is the same for all lanes goes through a pointer, to its memory or to zeros."""
        pointers: dict[Load, str] = {}
        leaders: dict[Load, str] = {}
        for load in self.pending(roots):
            if not isinstance(load, Load) or load.mask is ALWAYS or load.mask not in self.names:
                continue
            stride = (stride_along(load.address, lanes.axis) or ZERO).static or 0
            if not 0 < stride <= _NEAR:
                continue
            leader = next((other for other in leaders if _are_near(load, other)), load)
            if leader is load:
                element = element_type(load.dtype)
                leaders[load] = self.fresh("row")
                zeros = f"zeros<{element}, {stride * lanes.max_length + 2 * _NEAR}> + {_NEAR}"
                choice = f"{self.names[load.mask]} ? {self.start(load, lanes)} : {zeros}"
                self.line(f"const {element}* {leaders[load]} = {choice};")
            pointers[load] = f"{leaders[leader]} + {(load.address - leader.address).static}"
        return pointers


def _is_fp16_row(access: Access, lanes: LaneRange) -> bool:
    is_contiguous = stride_along(access.address, lanes.axis) is ONE
    return access.view.dtype == torch.float16 and lanes.max_length >= _MIN_FP16_LANES and is_contiguous


def _are_near(load: Load, other: Load) -> bool:
    distance = (load.address - other.address).static
    alike = load.view.buffer is other.view.buffer and load.mask is other.mask
    return alike and distance is not None and abs(distance) <= _NEAR
