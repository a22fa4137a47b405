"""Prints an elementwise kernel or a reduction as Triton."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice

import torch

from solder.codegen.emitter import Emitter, ReductionLoop, kernel_name, reduction_loops
from solder.codegen.triton_values import conversion, divide_by_shared, has_exact_reciprocal, literal
from solder.ir.dtypes import DTYPES
from solder.ir.effects import ATOMICS, Access, Check, Effect, Scatter, Store
from solder.ir.index import Var, ceil_div
from solder.ir.mask import ALWAYS
from solder.ir.node import Node, walk
from solder.ir.ops import OPS, spell
from solder.ir.program import Kernel
from solder.ir.tiling import TritonTiling
from solder.ir.values import TRUE, Apply, Cast, Const, IndexValue, Indirect, Load, Reduce, Scan, Value, const, identity

_MAX_LOADS_IN_FLIGHT = 16


class TritonEmitter(Emitter):
    DIVIDE = "//"

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.tiling = kernel.tiling_as(TritonTiling)
        self.index_cast = ".to(tl.int64)" if self.tiling.int64_indices else ""
        self.tile = [axis for axis, block in self.blocks.items() if block > 1]
        """The axes that are dimensions of a block. The others are scalars."""
        self.tails: dict[Var, str] = {}
        """The bounds mask of each axis whose last block can run past its end."""
        self.combiners: dict[str, str] = {}
        self.starts = dict.fromkeys(kernel.reduced, "start")
        """Where the current block of each axis begins."""
        self.arguments = list(self.parameters.values())

    def source(self) -> str:
        if self.tiling.pdl:
            self.line("tl.extra.cuda.gdc_wait()")
        self.body()
        functions = [f"def {name}(a, b):\n    return {body}" for name, body in self.combiners.items()]
        functions.append(f"def {kernel_name(self.kernel)}({', '.join(self.arguments)}):\n" + "\n".join(self.lines))
        return "\n\n".join(f"@triton.jit\n{function}\n" for function in functions)

    def body(self) -> None:
        self._bind_parallel_axes()
        loops, final_effects = reduction_loops(self.kernel)
        row_fits_one_block = all(axis.size.bounds[1] <= self.blocks[axis] for axis in self.kernel.reduced)
        if loops and row_fits_one_block:
            self.bind(self.kernel.reduced[0], None)
            self.row_in_registers(loops)
        else:
            for loop in loops:
                self._row_in_a_loop(loop)
        if self.tiling.peel_full_blocks and self.kernel.axes[-1] in self.tails:
            self._peel_full_blocks(final_effects)
        else:
            self.emit_effects(final_effects)

    def _peel_full_blocks(self, effects: list[Effect]) -> None:
        axis = self.kernel.axes[-1]
        tail = self.tails.pop(axis)
        with self.scope(f"if {self.starts[axis]} + {self.blocks[axis]} <= {self.index(axis.size)}:"):
            self.emit_effects(effects)
        self.tails[axis] = tail
        with self.scope("else:"):
            self.emit_effects(effects)

    def emit(self, roots: Iterable[Node]) -> None:
        """Loads come first. The compiler cannot move one above the branches of a division or a library function."""
        roots = list(roots)
        loads = (node for node in walk(roots, skip=self.names) if isinstance(node, Load))
        super().emit([*islice(loads, _MAX_LOADS_IN_FLIGHT), *roots])

    # Axes

    def bind_program(self) -> None:
        self.line(f"program = tl.program_id(0){self.index_cast}")

    def _bind_parallel_axes(self) -> None:
        axes = self.kernel.axes
        if not axes:
            return
        self.bind_program()
        if self.tiling.reverse_grid:
            self.line("program = tl.num_programs(0) - 1 - program")
        counts = [self.grouped(ceil_div(axis.size, self.blocks[axis])) for axis in axes]
        for position, axis in enumerate(axes):
            start = " // ".join(["program", *counts[position + 1 :]])
            if position > 0:
                start += f" % {counts[position]}"
            if self.blocks[axis] > 1:
                start += f" * {self.blocks[axis]}"
            self.starts[axis] = start
            self.bind(axis, start)

    def bind(self, axis: Var, start: str | None, overhangs: bool = False) -> None:
        """Define the axis's variable for the block that begins at `start`, and its bounds mask if it needs one."""
        block, name, text = self.blocks[axis], axis.name, start
        if block > 1:
            lanes = f"tl.arange(0, {block})"
            if axis.size.static and axis.size.static % 4 and not self.tiling.peel_full_blocks:
                # The mask prevents vectorising. Unless told so, Triton still gives each thread a run of neighbours.
                lanes = f"tl.multiple_of({lanes}, {2 - axis.size.static % 2})"
            elif self.tiling.longest_run:
                lanes = f"tl.multiple_of({lanes}, {self.tiling.longest_run})"
            lanes += self.index_cast
            if len(self.tile) > 1:
                lanes += f"[{', '.join(':' if other is axis else 'None' for other in self.tile)}]"
            text = f"{start} + {lanes}" if start else lanes
        self.line(f"{name} = {text}")
        self.names[axis] = name
        if overhangs or not axis.size.multiple_of(block):
            self.tails[axis] = f"{name}_live"
            self.line(f"{name}_live = {name} < {self.index(axis.size)}")

    def loop_over(self, axis: Var) -> AbstractContextManager[None]:
        return self.scope(f"for start in range(0, {self.index(axis.size)}, {self.blocks[axis]}):")

    def shape(self, axes: Iterable[Var]) -> str:
        return f"[{', '.join(str(self.blocks[axis]) for axis in axes)}]"

    # Reductions

    def _live_terms(self, reduction: Reduce) -> str:
        """The body, with the identity in the lanes past the end of the row."""
        body = self.names[reduction.body]
        if tail := self.tails.get(self.kernel.reduced[0]):
            body = f"tl.where({tail}, {body}, {_identity(reduction)})"
        return body

    def combiner(self, op: str, dtype: torch.dtype) -> str:
        name = f"{op}_{DTYPES[dtype].short}"
        self.combiners[name] = spell(OPS[op].triton, dtype, "a", "b")
        return name

    def _across_row(self, function: str, reduction: Reduce | Scan, terms: str) -> str:
        return f"tl.{function}({terms}, {len(self.tile) - 1}, {self.combiner(reduction.op, reduction.dtype)})"

    def _reduce(self, reduction: Reduce | Scan, terms: str) -> str:
        reduced = self._across_row("reduce", reduction, terms)
        return f"{reduced}[:, None]" if len(self.tile) > 1 else reduced

    def broadcast(self, terms: str, body: Value) -> str:
        return terms if body.free.issuperset(self.tile) else f"tl.broadcast_to({terms}, {self.shape(self.tile)})"

    def scan(self, scan: Scan) -> str:
        """Lanes past the end of the row come after all the others, so they need no mask."""
        running = self._across_row("associative_scan", scan, self.broadcast(self.names[scan.body], scan.body))
        name = self.let("v", scan.dtype, running)
        if carry := self.carries.get(scan):
            (axis,) = self.kernel.reduced
            name = self.let("v", scan.dtype, _combine(scan, carry, name))
            last = f"tl.where({axis.name} == start + {self.blocks[axis] - 1}, {name}, {_identity(scan)})"
            self.line(f"{carry} = {self._reduce(scan, last)}")
        return name

    def row_in_registers(self, loops: list[ReductionLoop]) -> None:
        """A persistent reduction: one block holds the whole row, so no loop is printed."""
        for loop in loops:
            self.emit(loop.roots)
            for reduction in loop.reductions:
                assert isinstance(reduction, Reduce)
                terms = self.broadcast(self._live_terms(reduction), reduction.body)
                self.names[reduction] = self.let("v", reduction.dtype, self._reduce(reduction, terms))
            self.emit_effects(loop.effects)

    def _row_in_a_loop(self, loop: ReductionLoop) -> None:
        reductions = {node: self.fresh("acc") for node in loop.reductions if isinstance(node, Reduce)}
        self.emit(loop.roots)
        for reduction, total in reductions.items():
            self.line(f"{total} = {_identity(reduction, self.shape(self.tile))}")
        rows = f"[{self.blocks[self.tile[0]]}, 1]" if len(self.tile) > 1 else "[]"
        for scan, carry in self.start_scans(loop.roots).items():
            self.line(f"{carry} = {_identity(scan, rows)}")
        with self.loop_over(self.kernel.reduced[0]):
            self.bind(self.kernel.reduced[0], "start")
            self.emit(loop.roots)
            for reduction, total in reductions.items():
                self.line(f"{total} = {_combine(reduction, total, self._live_terms(reduction))}")
            self.emit_effects(loop.effects)
        for reduction, total in reductions.items():
            self.names[reduction] = self.let("v", reduction.dtype, self._reduce(reduction, total))

    # Memory

    def access(self, access: Access, axes: frozenset[Var], masks: list[str]) -> tuple[str, str]:
        """The pointer and the mask of an access that varies with `axes`. With no axes, both are scalars."""
        pointer = self.parameters[access.view.buffer]
        if access.address.static != 0:
            pointer += f" + {self.grouped(access.address)}"
        if any(axis in axes and axis not in access.address.free for axis in self.tile):
            shape = ", ".join(str(self.blocks[axis] if axis in axes else 1) for axis in self.tile)
            pointer = f"tl.broadcast_to({pointer}, [{shape}])"
        return pointer, " & ".join([*(tail for axis, tail in self.tails.items() if axis in axes), *masks])

    def load(self, load: Load, axes: frozenset[Var]) -> str:
        pointer, mask = self.access(load, axes, [] if load.mask is ALWAYS else [self.names[load.mask]])
        zero = "0.0" if load.dtype.is_floating_point else "0"
        arguments = f"{pointer}, {mask}, other={zero}" if mask else pointer
        if self.kernel.reads.index(load.view.buffer) in self.tiling.streamed:
            arguments += ', eviction_policy="evict_first"'
        return f"tl.load({arguments})"

    def emit_effects(self, effects: list[Effect]) -> None:
        self.emit(effects)
        stores = [effect for effect in effects if isinstance(effect, Store)]
        for check in (effect for effect in effects if isinstance(effect, Check)):
            overhang = "".join(f" | ~{tail}" for axis, tail in self.tails.items() if axis in check.free)
            self.line(f"tl.device_assert({self.names[check.condition]}{overhang}, {check.message!r})")
        if len(self.kernel.effects) > 1 and any(map(self.needs_barrier, stores)):
            self.line("tl.debug_barrier()  # Another thread may still need the old value for another result.")
        for store in stores:
            self.store(store)

    def needs_barrier(self, store: Store) -> bool:
        return store.view.buffer in self.kernel.reads

    def store(self, store: Store) -> None:
        masks = [self.names[store.when]] if isinstance(store, Scatter) and store.when is not TRUE else []
        pointer, mask = self.access(store, store.free | set(self.kernel.axes), masks)
        arguments = f"{pointer}, {self.names[store.value]}"
        if mask:
            arguments += f", {mask}"
        if isinstance(store, Scatter) and store.op in ATOMICS:
            self.line(f'tl.{ATOMICS[store.op]}({arguments}, sem="relaxed")')
        else:
            self.line(f"tl.store({arguments})")

    # Values

    def assign(self, name: str, dtype: torch.dtype, text: str) -> None:
        self.line(f"{name} = {text}")

    def clamp(self, index: Indirect) -> str:
        clamped = f"tl.minimum(tl.maximum({self.names[index.value]}, 0), {self.index(index.size - 1)})"
        return f"{clamped}.to({'tl.int64' if self.tiling.int64_indices else 'tl.int32'})"

    def _is_shared(self, divisor: Value, x: Value) -> bool:
        return bool(self.tile) and self.tile[-1] in x.free - divisor.free and not self.kernel.template

    def value(self, value: Value) -> str:
        match value:
            case Const():
                return literal(value)
            case IndexValue():
                return f"{self.grouped(value.index)}.to({DTYPES[value.dtype].triton})"
            case Load():
                return self.load(value, value.free)
            case Cast():
                return conversion(value, self.names)
            case Apply(op="div", operands=(x, Const() as divisor)) if has_exact_reciprocal(divisor):
                return f"{self.names[x]} * {literal(const(1 / divisor.number, x.dtype))}"
            case Apply(op="div", dtype=torch.float32, operands=(x, divisor)) if self._is_shared(divisor, x):
                return divide_by_shared(self.names[x], self.names[divisor], partial(self.let, "d", value.dtype))
        assert isinstance(value, Apply)
        return spell(OPS[value.op].triton, value.operands[-1].dtype, *(self.names[item] for item in value.operands))


def _combine(reduction: Reduce | Scan, first: str, second: str) -> str:
    return spell(OPS[reduction.op].triton, reduction.dtype, first, second)


def _identity(reduction: Reduce | Scan, shape: str = "[]") -> str:
    return literal(identity(reduction.op, reduction.dtype), shape)
