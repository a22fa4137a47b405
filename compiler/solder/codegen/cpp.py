"""Prints a kernel as C++: outer loops for threads, and inner loops over lanes for the vector unit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace

import torch

from solder.codegen.cpp_lanes import LaneEmitter, Run, stride_along
from solder.codegen.cpp_values import element_type
from solder.codegen.emitter import Pass, passes
from solder.ir.dtypes import DTYPES
from solder.ir.effects import Store
from solder.ir.index import ONE, ZERO, Var, nonnegative, ravel, volume
from solder.ir.mask import ALWAYS
from solder.ir.memory import Buffer
from solder.ir.node import Node
from solder.ir.ops import OPS, spell
from solder.ir.pieces import Piece, pieces_of
from solder.ir.printer import polynomial
from solder.ir.program import Kernel
from solder.ir.values import Apply, Dot, Reduce, Scan, identity

# Lanes that fill whole vectors on any processor.
_VECTOR = 16


def print_cpp(kernel: Kernel, name: str) -> str:
    """The source, which follows the headers in `runtime/`. The function returns whether a check failed."""
    return _CppEmitter(kernel).source(name)


def print_entry(name: str, arguments: int) -> str:
    """What Python calls, with the kernel's arguments packed."""
    words = ", ".join(f"words[{place}]" for place in range(arguments))
    return f'extern "C" int {name}_packed(const Word* words) {{ return {name}({words}); }}\n'


class _CppEmitter(LaneEmitter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.blocked = [axis for axis in kernel.axes if self.blocks[axis] > 1]
        self.run: Run | None = None
        """The lanes, when they lie along a parallel axis."""

    def source(self, name: str) -> str:
        kernel = self.kernel
        if kernel.checks:
            self.line("int failed = 0;")
        if kernel.limit:
            sizes, other = kernel.limit
            self.emit([sizes])
            with self._within(f"if (!{self.names[sizes]}) {{"):
                self._body(other)
        self._body(kernel)
        declarations = [self._parameter(item, text) for item, text in self.parameters.items()]
        return "\n".join([f'extern "C" int {name}({", ".join([*declarations, "int threads"])}) {{', *self.lines, "}\n"])

    def _body(self, kernel: Kernel) -> None:
        self.emit([*(axis.size for axis in self.blocks), *kernel.effects])
        if self.tiling.grain:
            points = volume(self.blocks)
            clauses = f" if({self.index(points)} >= {self.tiling.grain})" * (points.static is None) + self.gathering
            self.line(f"#pragma omp parallel for collapse({len(kernel.axes)}) num_threads(threads){clauses}")
        with self._loops(kernel.axes), self._within():
            if self.blocked:
                self._block(kernel)
            else:
                self._rows(kernel)
        self.line(f"return {'failed' if kernel.checks else 0};")

    def _parameter(self, item: object, name: str) -> str:
        if not isinstance(item, Buffer):
            return f"i64 {name}"
        return f"{'const ' * (item not in self.kernel.writes)}{element_type(item.dtype)}* __restrict {name}"

    @contextmanager
    def _loops(self, axes: Sequence[Var]) -> Iterator[None]:
        with ExitStack() as nest:
            for axis in axes:
                block = self.blocks[axis]
                counter = f"{axis.name}_start" if block > 1 else axis.name
                header = f"for (i64 {counter} = 0; {counter} < {self.index(axis.size)}; {counter} += {block}) {{"
                nest.enter_context(self.scope(header, "}"))
                if block == 1:
                    self.names[axis] = counter
            yield

    @contextmanager
    def _within(self, opening: str | None = None) -> Iterator[None]:
        """A scope for arrays as well as for names."""
        outside, self.stashed = self.stashed, dict(self.stashed)
        with self.scope(opening, opening and "}"):
            yield
        self.stashed = outside

    def _unless_empty(self, count: str) -> AbstractContextManager[None]:
        """The scope of a piece. What it reads ahead of its loop may be out of bounds if it has no points."""
        return self._within(("{" if count.isdigit() else f"if ({count} > 0) {{") if self.tiling.cuts else None)

    # Parallel axes

    def _block(self, kernel: Kernel) -> None:
        """One turn of the outer loops, a piece at a time."""
        *crossing, lanes = self.blocked
        self.hoist(kernel.effects)
        for piece in pieces_of(lanes, self.tiling.cuts):
            part = replace(kernel, effects=piece.restrict(kernel.effects))
            self.run = self._share(piece)
            with self._unless_empty(self.run.length):
                if crossing:
                    self._tile(part, self._share(*pieces_of(crossing[0], ())), self.run)
                else:
                    self._rows(part)

    def _share(self, piece: Piece) -> Run:
        """The points of a piece that lie in the current block."""
        axis, size = piece.axis, piece.local.size
        block, start = self.blocks[axis], f"{axis.name}_start"
        most = max(int(min(block, size.bounds[1])), 1)
        if nonnegative(block - axis.size):
            return Run(piece.local, "0", self.index(size), most)
        if piece.local is axis and size.multiple_of(block):
            return Run(axis, start, str(block), block)
        if piece.start is not ZERO:
            start = f"{start} - {self.grouped(piece.start)}"
        first = start if piece.start is ZERO else self.let("first", torch.int64, f"greater({start}, 0)")
        count = self.let("n", torch.int64, f"lesser({start} + {block}, {self.index(size)}) - {first}")
        return Run(piece.local, first, count, most)

    def _tile(self, kernel: Kernel, down: Run, across: Run) -> None:
        """The loads that are contiguous down the tile are transposed first, so that every lane loop reads rows."""
        self.hoist(kernel.effects)
        for load in kernel.loads:
            stride = stride_along(load.address, across.axis)
            if load.mask is ALWAYS and stride not in (None, ZERO, ONE) and stride_along(load.address, down.axis) is ONE:
                assert stride
                tile = self.array("tile", load.dtype, down.most, across.most)
                start = self.start(load, down, across)
                self.line(f"transpose({tile}, {start}, {self.index(stride)}, {down.length}, {across.length});")
                self.stashed[load] = f"{tile}[row][lane]"
        self.stash_steady(kernel.effects, across, [down.axis])
        with self.scope(f"for (i64 row = 0; row < {down.length}; row++) {{", "}"):
            self.assign(down.axis.name, torch.int64, f"{down.first} + row")
            self.names[down.axis] = down.axis.name
            self._rows(kernel)

    # Reduced axes

    def _rows(self, kernel: Kernel) -> None:
        """The sweeps and the effects of one row, or of one row to a lane."""
        sweeps, final_effects = passes(kernel)
        for sweep in sweeps:
            self._sweep(sweep)
        if self.run and final_effects:
            with self.lanes(self.run, (), final_effects):
                pass
        else:
            self.act(final_effects)

    def _sweep(self, sweep: Pass) -> None:
        reduced = self.kernel.reduced
        width = self.run.most if self.run else self.blocks[reduced[-1]]
        self.hoist(sweep.roots)
        if self.run:
            self.stash_steady(sweep.roots, self.run, reduced)
        totals: dict[Reduce | Dot, str] = {}
        folds: dict[Reduce | Dot, Reduce] = {}
        loops: dict[Sequence[Var], dict[str, Reduce]] = {} if sweep.contractions else {reduced: {}}
        for node in sweep.contractions:
            terms = [node] if isinstance(node, Reduce) else node.as_reductions
            folds[node], totals[node] = terms[0], self.fresh("acc")
            self._declare(totals[node], terms[0], width)
            ranges = [reduced] if isinstance(node, Reduce) else [(depth,) for depth in reduced]
            for axes, term in zip(ranges, terms, strict=True):
                loops.setdefault(axes, {})[totals[node]] = term
        for scan, carry in self.start_scans(sweep.roots, self.stashed).items():
            self._declare(carry, scan, width if self.run else 1)
        for over, terms_by_total in loops.items():
            self._traverse(over, terms_by_total, sweep)
        self.carries = {}
        for node, fold in folds.items():
            if self.run:
                self.stashed[node] = f"{totals[node]}[lane]"
            else:
                self.names[node] = self._fold_lanes(fold, totals[node], width)

    def _traverse(self, axes: Sequence[Var], terms: Mapping[str, Reduce], sweep: Pass) -> None:
        """Go once over reduced axes, a piece at a time."""
        overwrites = any(isinstance(item, Store) and item.view.buffer in self.kernel.reads for item in sweep.effects)
        repeatable = not (self.carries or self.kernel.may_collide or overwrites)
        for piece in pieces_of(axes[-1], () if self.run else self.tiling.cuts):
            bodies, effects = piece.restrict(fold.body for fold in terms.values()), piece.restrict(sweep.effects)
            roots = [*bodies, *effects]
            with ExitStack() as nest:
                kept = self._reserve(roots, [*axes[:-1], piece.local])
                if self.tiling.cuts and not self.run:
                    nest.enter_context(self._unless_empty(self.index(piece.local.size)))
                self.hoist(roots)
                nest.enter_context(self._loops(axes if self.run else axes[:-1]))
                self.hoist(roots)
                for run in [self.run] if self.run else self._runs(piece.local, self.blocks[axes[-1]], repeatable):
                    with self.lanes(run, [*bodies, *kept], effects):
                        for (total, fold), body in zip(terms.items(), bodies, strict=True):
                            self._accumulate(fold, f"{total}[lane]", self._term(fold, self.names[body], run))
                        for value, element in kept.items():
                            self.line(f"{element} = {self.names[value]};")
            self.stashed |= kept

    def _reserve(self, roots: Sequence[Node], axes: Sequence[Var]) -> dict[Node, str]:
        """Room for the kept values that these roots are the first to compute, and the element for the current point."""
        index = ravel([axis.index for axis in axes], [axis.size for axis in axes])
        slot = polynomial(index, lambda atom: atom.name if isinstance(atom, Var) else self.index(atom.index))
        lanes, slot = (self.run.axis, f"({slot})*{self.run.most} + lane") if self.run else (axes[-1], slot)
        values = (node for node in self.pending(roots) if isinstance(node, Apply) and node.op == "keep")
        room = self.tiling.room
        return {value: f"{self.array('kept', value.dtype, room)}[{slot}]" for value in values if lanes in value.free}

    def _runs(self, axis: Var, block: int, repeatable: bool) -> Iterator[Run]:
        """Whole blocks, whose accumulators can stay in registers, and then the rest."""
        start, whole = f"{axis.name}_start", axis.size // block * block
        if whole is not ZERO:
            with self.scope(f"for (i64 {start} = 0; {start} < {self.index(whole)}; {start} += {block}) {{", "}"):
                yield Run(axis, start, str(block), block)
        if whole is not axis.size:
            # Starting a little early fills the last vector, which would otherwise be done an element at a time.
            rest = axis.size - whole
            early = -(rest.static or 0) % _VECTOR if repeatable and block >= _VECTOR and whole.static else 0
            yield Run(axis, self.grouped(whole - early), self.index(rest + early), block, early)

    def _declare(self, name: str, fold: Reduce | Scan, lanes: int) -> None:
        self.line(f"alignas(64) {DTYPES[fold.dtype].cpp} {name}[{lanes}];")
        start = self.value(identity(fold.op, fold.dtype))
        self.line(f"for (int lane = 0; lane < {lanes}; lane++) {name}[lane] = {start};")

    def _term(self, fold: Reduce, body: str, run: Run) -> str:
        if not run.repeated:
            return body
        neutral = self.let("v", fold.dtype, self.value(identity(fold.op, fold.dtype)))
        return self.let("v", fold.dtype, f"i32(lane) < {run.repeated} ? {neutral} : {body}")

    def _accumulate(self, fold: Reduce | Scan, total: str, term: str) -> None:
        self.line(f"{total} = {spell(OPS[fold.op].cpp, fold.dtype, total, term)};")

    def _fold_lanes(self, fold: Reduce, total: str, width: int) -> str:
        """One half onto the other, until one lane is left."""
        while width > 1:
            half, width = width // 2, width - width // 2
            self.line("#pragma omp simd")
            with self.scope(f"for (int lane = 0; lane < {half}; lane++)"):
                self._accumulate(fold, f"{total}[lane]", f"{total}[lane + {width}]")
        return self.let("v", fold.dtype, f"{total}[0]")

    def scan(self, scan: Scan) -> str:
        by_lane = self.run and self.run.axis in self.names  # One that all lanes share is outside their loop.
        carry = f"{self.carries[scan]}[{'lane' if by_lane else 0}]"
        self._accumulate(scan, carry, self.names[scan.body])
        return self.let("v", scan.dtype, carry)
