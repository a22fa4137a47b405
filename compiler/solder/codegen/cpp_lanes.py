"""Prints the innermost loop of a C++ kernel, with its memory in forms that the compiler can vectorise."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch

from solder.codegen.cpp_values import ValueEmitter, element_type
from solder.ir.effects import Check, Effect, Scatter, Store
from solder.ir.index import ONE, ZERO, Index, Var
from solder.ir.mask import ALWAYS
from solder.ir.node import Node, walk
from solder.ir.pieces import steady_values
from solder.ir.program import Kernel
from solder.ir.values import Apply, Cast, Load, Value

# Loads that are at most this far apart share a pointer, and only then are their strides worth vectorising.
_NEAR = 8


class Run(NamedTuple):
    """Neighbouring points of an axis, one to a lane."""

    axis: Var
    first: str
    count: str
    most: int
    """A bound on the count."""


def stride_along(address: Index, axis: Var) -> Index | None:
    """How far the address moves with each step, if that is the same everywhere."""
    stride = address.coefficient(axis)
    return None if stride.free or axis in (address - stride * axis.index).free else stride


class LaneEmitter(ValueEmitter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.stashed: dict[Node, str] = {}
        """The values that wait in an array, and the element that holds a lane's."""
        self._along: Var | None = None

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
        roots = [*values, *effects]
        self.hoist(roots)
        narrowed = {store: self.array("wide", torch.float32, run.most) for store in effects if _narrows(store, run)}
        needed = [*values, *(item.children[0].children[0] if item in narrowed else item for item in effects)]
        sources = self.stashed | self._widen(needed, run) | self._point(needed, run)
        if not (run.axis.inner and (self.carries or self.kernel.may_collide)):
            self.line(f"#pragma omp simd{self.gathering}")
        with self.scope(f"for (i64 lane = 0; lane < {run.count}; lane++) {{", "}"):
            self.assign(run.axis.name, torch.int64, "lane" if run.first == "0" else f"{run.first} + lane")
            self.names[run.axis], self._along = run.axis.name, run.axis
            users = walk(needed, skip={*self.names, *sources})
            for node in dict.fromkeys([*needed, *(child for user in users for child in user.children)]):
                if node in sources and isinstance(node, Value):
                    self.names[node] = self.let("v", node.dtype, sources[node])
            self.emit(needed)
            yield
            for store, wide in narrowed.items():
                self.line(f"{wide}[lane] = {self.names[store.children[0].children[0]]};")
            self.act([effect for effect in effects if effect not in narrowed])
        for store, wide in narrowed.items():
            assert isinstance(store, Store)
            self.line(f"narrow_fp16({self.start(store, run)}, {wide}, {run.count});")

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
        if isinstance(value, Apply) and value.op == "where" and value.dtype != torch.bool:
            condition = value.operands[0]
            if self._along in value.free - condition.free:
                return f"blend<i{8 * value.dtype.itemsize}>({', '.join(self.names[item] for item in value.operands)})"
        return super().value(value)

    def act(self, effects: Sequence[Effect]) -> None:
        self.emit(effects)
        for effect in effects:
            self.line(
                f"failed |= !{self.names[effect.condition]};" if isinstance(effect, Check) else self.store(effect)
            )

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

    def _widen(self, roots: Sequence[Node], run: Run) -> dict[Node, str]:
        """The processor converts fp16 in one instruction, which GCC uses only when it is told to."""
        sources: dict[Node, str] = {}
        for node in self.pending(roots):
            load = node.operand if isinstance(node, Cast) else None
            if isinstance(load, Load) and load.mask is ALWAYS and _is_fp16_row(load, run):
                wide = self.array("wide", torch.float32, run.most)
                self.line(f"widen_fp16({wide}, {self.start(load, run)}, {run.count});")
                sources[node] = f"{wide}[lane]"
        return sources

    def _point(self, roots: Sequence[Node], run: Run) -> dict[Node, str]:
        """A load whose mask is the same for all lanes goes through a pointer, to its memory or to zeros."""
        sources: dict[Node, str] = {}
        pointers: dict[Load, str] = {}
        for load in self.pending(roots):
            if not isinstance(load, Load) or load.mask is ALWAYS or load.mask not in self.names:
                continue
            stride = (stride_along(load.address, run.axis) or ZERO).static or 0
            if not 0 < stride <= _NEAR:
                continue
            leader = next((other for other in pointers if _are_near(load, other)), load)
            if leader is load:
                element, pointers[load] = element_type(load.dtype), self.fresh("row")
                zeros = f"zeros<{element}, {stride * run.most + 2 * _NEAR}> + {_NEAR}"
                self.line(
                    f"const {element}* {pointers[load]} = {self.names[load.mask]} ? {self.start(load, run)} : {zeros};"
                )
            sources[load] = f"{pointers[leader]}[{stride}*lane + {(load.address - leader.address).static}]"
        return sources


def _is_fp16_row(access: Load | Store, run: Run) -> bool:
    return access.view.dtype == torch.float16 and run.most >= _NEAR and stride_along(access.address, run.axis) is ONE


def _narrows(effect: Effect, run: Run) -> bool:
    plain = isinstance(effect, Store) and not isinstance(effect, Scatter)
    return isinstance(effect, Store) and plain and isinstance(effect.value, Cast) and _is_fp16_row(effect, run)


def _are_near(load: Load, other: Load) -> bool:
    distance = (load.address - other.address).static
    alike = load.view.buffer is other.view.buffer and load.mask is other.mask
    return alike and distance is not None and abs(distance) <= _NEAR
