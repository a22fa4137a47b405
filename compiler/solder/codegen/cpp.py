"""Prints a kernel as C++: outer loops for threads, and one inner loop over lanes for the vector unit."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from solder.codegen.emitter import Emitter, Pass, passes
from solder.ir.dtypes import DTYPES, SHORT_FLOATS
from solder.ir.effects import ATOMICS, Check, Effect, Scatter, Store
from solder.ir.index import Var
from solder.ir.mask import ALWAYS
from solder.ir.memory import Buffer
from solder.ir.node import Node
from solder.ir.ops import OPS, spell
from solder.ir.program import Kernel
from solder.ir.values import TRUE, Apply, Cast, Const, IndexValue, Indirect, Load, Reduce, Scan, Value, identity


def print_cpp(kernel: Kernel, name: str) -> str:
    """The source, which follows `runtime/prelude.h`. The function returns whether a check failed."""
    return _CppEmitter(kernel).source(name)


class _CppEmitter(Emitter):
    DIVIDE = "/"

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.lanes = next((axis for axis, block in self.blocks.items() if block > 1), None)
        self.results_by_lane: dict[Node, str] = {}
        """When the lanes are a parallel axis, a finished reduction is an array."""

    def source(self, name: str) -> str:
        axes = self.kernel.axes
        sweeps, final_effects = passes(self.kernel)
        if self.kernel.checks:
            self.line("int failed = 0;")
        self.emit([*(axis.size for axis in self.blocks), *self.kernel.effects])
        if axes and self.tiling.threaded:
            self.line(f"#pragma omp parallel for collapse({len(axes)}) num_threads(threads){self._gathering}")
        with self._loops(axes):
            for sweep in sweeps:
                self._sweep(sweep)
            if self.lanes in axes and final_effects:
                with self._lane_loop(final_effects):
                    self._act(final_effects)
            else:
                self._act(final_effects)
        self.line(f"return {'failed' if self.kernel.checks else 0};")
        declarations = [self._parameter(item, text) for item, text in self.parameters.items()]
        return "\n".join([f'extern "C" int {name}({", ".join([*declarations, "int threads"])}) {{', *self.lines, "}\n"])

    @property
    def _gathering(self) -> str:
        return " reduction(|:failed)" * bool(self.kernel.checks)

    def _parameter(self, item: object, name: str) -> str:
        if not isinstance(item, Buffer):
            return f"i64 {name}"
        # Bytes, because GCC does not vectorise loads of bool.
        element = "u8" if item.dtype == torch.bool else DTYPES[item.dtype].cpp
        return f"{'const ' * (item not in self.kernel.writes)}{element}* __restrict {name}"

    # Loops

    @contextmanager
    def _loops(self, axes: Sequence[Var]) -> Iterator[None]:
        with ExitStack() as nest:
            for axis in axes:
                counter = f"{axis.name}_start" if axis is self.lanes else axis.name
                header = (
                    f"for (i64 {counter} = 0; {counter} < {self.index(axis.size)}; {counter} += {self.blocks[axis]})"
                )
                nest.enter_context(self.scope(header + " {", "}"))
                if axis is not self.lanes:
                    self.names[axis] = counter
            yield

    @contextmanager
    def _lane_loop(self, roots: Sequence[Node]) -> Iterator[None]:
        axis = self.lanes
        assert axis is not None
        self.emit(roots)
        block = self.blocks[axis]
        count = str(block)
        if not axis.size.multiple_of(block):
            count = self.let("n", torch.int64, f"lesser({block}, {self.index(axis.size)} - {axis.name}_start)")
        if not (axis.inner and (self.carries or self.kernel.may_collide)):
            self.line(f"#pragma omp simd{self._gathering}")
        with self.scope(f"for (i64 lane = 0; lane < {count}; lane++) {{", "}"):
            self.assign(axis.name, torch.int64, f"{axis.name}_start + lane")
            self.names.update({axis: axis.name, **self.results_by_lane})
            self.emit(roots)
            yield

    def _sweep(self, sweep: Pass) -> None:
        assert self.lanes is not None
        block, reduced, dot = self.blocks[self.lanes], self.kernel.reduced, self.kernel.dot
        totals = {node: self.fresh("acc") for node in sweep.contractions}
        folds = {node: node for node in totals if isinstance(node, Reduce)}
        loops: list[tuple[Sequence[Var], Mapping[Any, Reduce]]] = [(reduced, folds)]
        if dot:
            loops = [([depth], {dot: product}) for depth, product in zip(reduced, dot.as_reductions, strict=True)]
            folds = dict(loops[0][1])
        self.emit(sweep.roots)
        for node, fold in folds.items():
            self._declare(totals[node], fold, block)
        for scan, carry in self.start_scans(sweep.roots, self.results_by_lane).items():
            self._declare(carry, scan, 1 if self.lanes.inner else block)
        for axes, terms in loops:
            self.lanes = axes[-1] if self.lanes.inner else self.lanes
            with self._loops(axes), self._lane_loop([*(fold.body for fold in terms.values()), *sweep.effects]):
                for node, fold in terms.items():
                    self._accumulate(fold, f"{totals[node]}[lane]", self.names[fold.body])
                self._act(sweep.effects)
        for node, fold in folds.items():
            total = totals[node]
            if self.lanes.inner:
                with self.scope(f"for (int lane = 1; lane < {block}; lane++)"):
                    self._accumulate(fold, f"{total}[0]", f"{total}[lane]")
                self.names[node] = self.let("v", node.dtype, f"{total}[0]")
            else:
                self.results_by_lane[node] = f"{total}[lane]"

    def _declare(self, name: str, fold: Reduce | Scan, lanes: int) -> None:
        self.line(f"{DTYPES[fold.dtype].cpp} {name}[{lanes}];")
        self.line(
            f"for (int lane = 0; lane < {lanes}; lane++) {name}[lane] = {self.value(identity(fold.op, fold.dtype))};"
        )

    def _accumulate(self, fold: Reduce | Scan, total: str, term: str) -> None:
        self.line(f"{total} = {spell(OPS[fold.op].cpp, fold.dtype, total, term)};")

    def scan(self, scan: Scan) -> str:
        assert self.lanes is not None
        by_lane = self.lanes in self.names and not self.lanes.inner  # One that all lanes share is outside their loop.
        carry = f"{self.carries[scan]}[{'lane' if by_lane else 0}]"
        self._accumulate(scan, carry, self.names[scan.body])
        return self.let("v", scan.dtype, carry)

    # Memory and values

    def _element(self, access: Load | Store) -> str:
        return f"{self.parameters[access.view.buffer]}[{self.index(access.address)}]"

    def _act(self, effects: list[Effect]) -> None:
        self.emit(effects)
        for effect in effects:
            self.line(
                f"failed |= !{self.names[effect.condition]};" if isinstance(effect, Check) else self._store(effect)
            )

    def _store(self, store: Store) -> str:
        """Tiling has put the points that may collide into one thread, so a scatter needs no atomics."""
        element, value = self._element(store), self.names[store.value]
        if not isinstance(store, Scatter):
            return f"{element} = {value};"
        if store.op in ATOMICS:
            value = spell(OPS[store.op].cpp, store.value.dtype, element, value)
        return f"if ({self.names[store.when]}) " * (store.when is not TRUE) + f"{element} = {value};"

    def assign(self, name: str, dtype: torch.dtype, text: str) -> None:
        self.line(f"const {DTYPES[dtype].cpp} {name} = {text};")

    def clamp(self, index: Indirect) -> str:
        return f"clamp_index({self.names[index.value]}, {self.index(index.size)})"

    def value(self, value: Value) -> str:
        match value:
            case Const():
                return _literal(value)
            case IndexValue():
                return self.index(value.index)
            case Load():
                return (
                    self._element(value)
                    if value.mask is ALWAYS
                    else f"{self.names[value.mask]} ? {self._element(value)} : 0"
                )
            case Cast() if value.dtype in SHORT_FLOATS:
                return f"to_{DTYPES[value.dtype].cpp}({self.names[value.operand]})"
            case Cast() if value.operand.dtype in SHORT_FLOATS:
                return f"from_{DTYPES[value.operand.dtype].cpp}({self.names[value.operand]})"
            case Cast():
                return f"{DTYPES[value.dtype].cpp}({self.names[value.operand]})"
        assert isinstance(value, Apply)
        return spell(OPS[value.op].cpp, value.operands[-1].dtype, *(self.names[item] for item in value.operands))


def _literal(constant: Const) -> str:
    number = constant.number
    if constant.dtype in SHORT_FLOATS:
        return "0"
    if number == -(2**63) and not constant.dtype.is_floating_point:
        return f"{number + 1} - 1"  # The literal itself would overflow before it is negated.
    if math.isfinite(number):
        return constant.literal + "f" * (constant.dtype == torch.float32)
    return '__builtin_nanf("")' if math.isnan(number) else f"{'-' * (number < 0)}__builtin_inff()"
