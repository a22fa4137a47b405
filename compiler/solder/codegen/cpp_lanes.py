"""Prints the innermost loop of a C++ kernel, with its memory in forms that the compiler can vectorise."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch

from solder.codegen.cpp_values import ValueEmitter, element_type
from solder.ir.effects import Check, Effect, Store
from solder.ir.index import ONE, ZERO, Index, Var
from solder.ir.mask import ALWAYS
from solder.ir.node import Node, walk
from solder.ir.program import Kernel
from solder.ir.steady import steady_values
from solder.ir.values import Apply, Cast, Load, Value

# Loads that are at most this far apart share a pointer, and only then are their strides worth vectorising.
_NEAR = 8
_INTEGERS = {dtype.itemsize: dtype for dtype in (torch.int8, torch.int16, torch.int32, torch.int64)}


class Run(NamedTuple):
    """Neighbouring points of an axis, one to a lane."""

    axis: Var
    first: str
    length: str
    most: int
    """A bound on the length."""
    repeated: int = 0
    """The first lanes, whose points an earlier run has done."""


def stride_along(address: Index, axis: Var) -> Index | None:
    """How far the address moves with each step, if that is the same everywhere."""
    stride = address.coefficient(axis)
    return None if stride.free or axis in (address - stride * axis.index).free else stride


class LaneEmitter(ValueEmitter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.stashed: dict[Node, str] = {}
        """The values that wait in an array, and the element that holds a lane's."""
        self._selectors: dict[Node, str] = {}
        self._lane_axis: Var | None = None

    @property
    def gathering(self) -> str:
        return " reduction(|:failed)" * bool(self.kernel.checks)

    def pending(self, roots: Sequence[Node]) -> list[Node]:
        """What is still to be computed for the roots."""
        return list(walk(roots, skip={*self.names, *self.stashed}))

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
    def lanes(self, run: Run, values: Sequence[Node], effects: Sequence[Effect] = ()) -> Iterator[None]:
        """A loop that computes the values, runs the caller's lines, and then has the effects."""
        self.hoist([*values, *effects])
        narrowed = {
            store: (store.value.operand, self.array("wide", torch.float32, run.most))
            for store in effects
            if type(store) is Store and isinstance(store.value, Cast) and _is_fp16_row(store, run)
        }
        others = [effect for effect in effects if effect not in narrowed]
        needed = [*values, *(value for value, _ in narrowed.values()), *others]
        pointers = self._point(needed, run)
        sources = self.stashed | self._widen(needed, run, pointers)
        for load, pointer in pointers.items():
            sources[load] = f"({pointer})[{self.grouped(load.address.coefficient(run.axis))}*lane]"
        self._selectors, self._lane_axis = self._spread_conditions(needed), run.axis
        if not (run.axis.inner and (self.carries or self.kernel.may_collide)):
            self.line(f"#pragma omp simd{self.gathering}")
        with self.scope(f"for (i64 lane = 0; lane < {run.length}; lane++) {{", "}"):
            self.assign(run.axis.name, torch.int64, "lane" if run.first == "0" else f"{run.first} + lane")
            self.names[run.axis] = run.axis.name
            users = walk(needed, skip={*self.names, *sources})
            for node in dict.fromkeys([*needed, *(child for user in users for child in user.children)]):
                if node in sources and isinstance(node, Value):
                    self.names[node] = self.let("v", node.dtype, sources[node])
            self.emit(needed)
            yield
            for value, wide in narrowed.values():
                self.line(f"{wide}[lane] = {self.names[value]};")
            self.act(others)
        self._selectors, self._lane_axis = {}, None
        for store, (_, wide) in narrowed.items():
            self.line(f"narrow_fp16({self.start(store, run)}, {wide}, {run.length});")

    def stash_steady(self, roots: Sequence[Node], run: Run, steps: Sequence[Var]) -> None:
        """What stays the same down the steps is computed once a lane, ahead of them."""
        values = steady_values(self.pending(roots), steps)
        arrays = {value: self.array("steady", value.dtype, run.most) for value in values}
        if arrays:
            with self.lanes(run, values):
                for value, array in arrays.items():
                    self.line(f"{array}[lane] = {self.names[value]};")
        self.stashed |= {value: f"{array}[lane]" for value, array in arrays.items()}

    def value(self, value: Value) -> str:
        if value in self._selectors:
            return f"blend({self._selectors[value]}, {', '.join(self.names[item] for item in value.children[1:])})"
        return super().value(value)

    def is_contiguous(self, load: Load) -> bool:
        return self._lane_axis is not None and stride_along(load.address, self._lane_axis) is ONE

    def _spread_conditions(self, roots: Sequence[Node]) -> dict[Node, str]:
        """GCC does not vectorise a selection by a condition that all lanes share, so that becomes a mask of bits."""
        return {
            node: self.let("ones", _INTEGERS[node.dtype.itemsize], f"all_ones({self.names[node.operands[0]]})")
            for node in self.pending(roots)
            if isinstance(node, Apply) and node.op == "where" and node.dtype != torch.bool
            if node.operands[0] in self.names
        }

    def act(self, effects: Sequence[Effect]) -> None:
        self.emit(effects)
        for effect in effects:
            if isinstance(effect, Check):
                self.line(f"failed |= !{self.names[effect.condition]};")
            else:
                self.line(self.store(effect))

    def start(self, access: Load | Store, *runs: Run) -> str:
        """A pointer to the element that the first lane accesses."""
        strides = {run: access.address.coefficient(run.axis) for run in runs}
        base = access.address - sum(stride * run.axis.index for run, stride in strides.items())
        steps = (
            run.first if stride is ONE else f"{run.first}*{self.grouped(stride)}"
            for run, stride in strides.items()
            if run.first != "0"
        )
        return f"{self.parameters[access.view.buffer]} + ({' + '.join([self.index(base), *steps])})"

    def _widen(self, roots: Sequence[Node], run: Run, pointers: Mapping[Load, str]) -> dict[Node, str]:
        """The processor converts fp16 in one instruction, which GCC uses only when it is told to."""
        sources: dict[Node, str] = {}
        for node in self.pending(roots):
            load = node.operand if isinstance(node, Cast) else None
            if isinstance(load, Load) and (load.mask is ALWAYS or load in pointers) and _is_fp16_row(load, run):
                wide = self.array("wide", torch.float32, run.most)
                self.line(f"widen_fp16({wide}, {pointers.get(load) or self.start(load, run)}, {run.length});")
                sources[node] = f"{wide}[lane]"
        return sources

    def _point(self, roots: Sequence[Node], run: Run) -> dict[Load, str]:
        """A load whose mask is the same for all lanes goes through a pointer, to its memory or to zeros."""
        pointers: dict[Load, str] = {}
        leaders: dict[Load, str] = {}
        for load in self.pending(roots):
            if not isinstance(load, Load) or load.mask is ALWAYS or load.mask not in self.names:
                continue
            stride = (stride_along(load.address, run.axis) or ZERO).static or 0
            if not 0 < stride <= _NEAR:
                continue
            leader = next((other for other in leaders if _are_near(load, other)), load)
            if leader is load:
                element, leaders[load] = element_type(load.dtype), self.fresh("row")
                zeros = f"zeros<{element}, {stride * run.most + 2 * _NEAR}> + {_NEAR}"
                choice = f"{self.names[load.mask]} ? {self.start(load, run)} : {zeros}"
                self.line(f"const {element}* {leaders[load]} = {choice};")
            pointers[load] = f"{leaders[leader]} + {(load.address - leader.address).static}"
        return pointers


def _is_fp16_row(access: Load | Store, run: Run) -> bool:
    return access.view.dtype == torch.float16 and run.most >= _NEAR and stride_along(access.address, run.axis) is ONE


def _are_near(load: Load, other: Load) -> bool:
    distance = (load.address - other.address).static
    alike = load.view.buffer is other.view.buffer and load.mask is other.mask
    return alike and distance is not None and abs(distance) <= _NEAR
