"""Prints a kernel as C++: outer loops for threads, and inner loops over lanes for the vector unit."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace

import torch

from solder.codegen.cpp_lanes import LaneEmitter, LaneRange
from solder.codegen.cpp_prefetch import Prefetch, along_rows, for_later_loops, in_later_rows, is_costly, streams
from solder.codegen.cpp_values import element_type
from solder.codegen.emitter import ReductionLoop, reduction_loops
from solder.ir.dtypes import DTYPES
from solder.ir.effects import Access, Store, is_transposed
from solder.ir.index import ZERO, Index, Var, as_index, nonnegative, ravel, volume
from solder.ir.memory import Buffer
from solder.ir.node import Node
from solder.ir.ops import OPS, spell
from solder.ir.printer import polynomial
from solder.ir.program import Kernel
from solder.ir.segments import Segment, segments_of
from solder.ir.values import Apply, Dot, Load, Reduce, Scan, identity

# Lanes that fill whole vectors on any processor.
_VECTOR = 16
_LONGEST_SHORT_ROW = 512


def print_cpp(kernel: Kernel, name: str) -> str:
    """The source, which follows the headers in `runtime/`. The function returns whether a check failed."""
    return _CppEmitter(kernel).source(name)


def print_entry(name: str, arguments: int) -> str:
    """What Python calls, with the kernel's arguments packed."""
    words = ", ".join(f"words[{position}]" for position in range(arguments))
    return f'extern "C" int {name}_packed(const Word* words) {{ return {name}({words}); }}\n'


class _CppEmitter(LaneEmitter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.blocked = [axis for axis in kernel.axes if self.blocks[axis] > 1]
        self.lanes: LaneRange | None = None
        """The vector loop's range, if it runs along a parallel axis rather than a reduced one."""
        self.fetched: set[Buffer] = set()
        """What the row's earlier loops have brought into the cache."""

    def source(self, name: str) -> str:
        kernel = self.kernel
        if kernel.checks:
            self.line("int failed = 0;")
        if kernel.dispatch:
            condition, otherwise = kernel.dispatch
            self.emit([condition])
            with self._within(f"if (!{self.names[condition]}) {{"):
                self._body(otherwise)
        self._body(kernel)
        declarations = [self._parameter(item, text) for item, text in self.parameters.items()]
        header = f'extern "C" int {name}({", ".join([*declarations, "int threads"])}) {{'
        return "\n".join([header, *self.lines, "}\n"])

    def _body(self, kernel: Kernel) -> None:
        self.emit([*(axis.size for axis in self.blocks), *kernel.effects])
        if threshold := self.tiling.parallel_threshold:
            pragma = "#pragma omp parallel num_threads(threads)"
            if (points := volume(self.blocks)).static is None:
                pragma += f" if({self.index(points)} >= {threshold})"
            self.line(pragma + self.failure_clause)
        with self._within("{" if threshold else None):
            if threshold:
                self.line(f"#pragma omp for collapse({len(kernel.axes)}) nowait")
            with self._loops(kernel.axes), self._within():
                if self.blocked:
                    self._block(kernel)
                else:
                    self._rows(kernel)
            if self.tiling.streaming_stores:
                self.line("finish_streams();")
        self.line(f"return {'failed' if kernel.checks else 0};")

    def _parameter(self, item: object, name: str) -> str:
        if not isinstance(item, Buffer):
            return f"i64 {name}"
        pointer = f"{element_type(item.dtype)}* __restrict {name}"
        return pointer if item in self.kernel.writes else f"const {pointer}"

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
        outside, self.in_arrays = self.in_arrays, dict(self.in_arrays)
        with self.scope(opening, opening and "}"):
            yield
        self.in_arrays = outside

    def _segment_scope(self, length: str) -> AbstractContextManager[None]:
        """Skips an empty segment, whose hoisted loads could be out of bounds."""
        if not self.tiling.split_points:
            return self._within()
        return self._within("{" if length.isdigit() else f"if ({length} > 0) {{")

    # Parallel axes

    def _block(self, kernel: Kernel) -> None:
        """One iteration of the outer loops, a segment at a time."""
        *transposed, vector_axis = self.blocked
        self.hoist(kernel.effects)
        for segment in segments_of(vector_axis, self.tiling.split_points):
            part = replace(kernel, effects=segment.restrict(kernel.effects))
            self.lanes = self._lane_range(segment)
            with self._segment_scope(self.lanes.length):
                if transposed:
                    down = self._lane_range(segments_of(transposed[0], ())[0])
                    self.hoist(part.effects)
                    self.hoist_invariants(part.effects, self.lanes, [down.axis])
                    with self._tile(part.effects, down, self.lanes, self.lanes):
                        self._rows(part)
                else:
                    self._rows(part)

    def _lane_range(self, segment: Segment, block: int | None = None) -> LaneRange:
        """The points of a segment that lie in the current block."""
        axis, size = segment.axis, segment.local.size
        block, start = block or self.blocks[axis], f"{axis.name}_start"
        max_length = max(int(min(block, size.bounds[1])), 1)
        if nonnegative(block - axis.size):
            return LaneRange(segment.local, "0", self.index(size), max_length)
        if segment.local is axis and size.multiple_of(block):
            return LaneRange(axis, start, str(block), block)
        if segment.start is not ZERO:
            start = f"{start} - {self.grouped(segment.start)}"
        first = start if segment.start is ZERO else self.let("first", torch.int64, f"greater({start}, 0)")
        count = self.let("n", torch.int64, f"lesser({start} + {block}, {self.index(size)}) - {first}")
        return LaneRange(segment.local, first, count, max_length)

    @contextmanager
    def _tile(self, roots: Sequence[Node], down: LaneRange, across: LaneRange, onward: LaneRange) -> Iterator[None]:
        """A loop over a tile's rows. What is contiguous down the tile is transposed, so that lanes see only rows.

        The next tile lies in the direction `onward`.
        """
        copies_out = []
        for access in self.pending(roots):
            if not (isinstance(access, Access) and is_transposed(access, down.axis, across.axis)):
                continue
            tile = self.array("tile", access.view.dtype, down.max_length, across.max_length)
            memory = f"{self.start(access, down, across)}, {self.index(access.address.coefficient(across.axis))}"
            ahead = self.index(access.address.coefficient(onward.axis) * onward.max_length * self.tiling.prefetch)
            arguments = f"{tile}, {memory}, {down.length}, {across.length}, {ahead}"
            if isinstance(access, Load):
                self.line(f"load_transposed({arguments});")
            else:
                copies_out.append(f"store_transposed({arguments});")
            self.in_arrays[access] = f"{tile}[row][lane]"
        with self.scope(f"for (i64 row = 0; row < {down.length}; row++) {{", "}"):
            self.assign(down.axis.name, torch.int64, f"{down.first} + row")
            self.names[down.axis] = down.axis.name
            yield
        for line in copies_out:
            self.line(line)

    # Reduced axes

    def _rows(self, kernel: Kernel) -> None:
        """The reduction loops and the effects of one row, or of one row in each lane."""
        loops, final_effects = reduction_loops(kernel)
        self.fetched = set()
        for loop in loops:
            self._reduction_loop(loop)
        if self.lanes and final_effects:
            with self.vector_loop(self.lanes, (), final_effects, self._prefetches(final_effects, self.lanes)):
                pass
        else:
            self.emit_effects(final_effects, {})

    def _reduction_loop(self, loop: ReductionLoop) -> None:
        reduced = self.kernel.reduced
        width = self.lanes.max_length if self.lanes else self.blocks[reduced[-1]]
        self.hoist(loop.roots)
        if self.lanes:
            self.hoist_invariants(loop.roots, self.lanes, reduced)
        totals: dict[Reduce | Dot, str] = {}
        combiners: dict[Reduce | Dot, Reduce] = {}
        # What is accumulated over which axes. Each product of a Dot has a loop of its own, into one accumulator.
        loops: dict[Sequence[Var], dict[str, Reduce]] = {} if loop.reductions else {reduced: {}}
        for node in loop.reductions:
            terms = [node] if isinstance(node, Reduce) else node.as_reductions
            combiners[node] = terms[0]
            totals[node] = self.fresh("acc")
            self._declare(totals[node], terms[0], width)
            ranges = [reduced] if isinstance(node, Reduce) else [(k_axis,) for k_axis in reduced]
            for axes, term in zip(ranges, terms, strict=True):
                loops.setdefault(axes, {})[totals[node]] = term
        for scan, carry in self.start_scans(loop.roots, self.in_arrays).items():
            self._declare(carry, scan, width if self.lanes else 1)
        for over, terms_by_total in loops.items():
            self._traverse(over, terms_by_total, loop)
        self.carries = {}
        self.fetched |= {node.view.buffer for node in self.pending(loop.roots) if isinstance(node, Load)}
        for node, reduction in combiners.items():
            if self.lanes:
                self.in_arrays[node] = f"{totals[node]}[lane]"
            else:
                self.names[node] = self._reduce_lanes(reduction, totals[node], width)

    def _traverse(self, axes: Sequence[Var], terms: Mapping[str, Reduce], loop: ReductionLoop) -> None:
        """One loop nest over reduced axes, a segment at a time. `terms` has what each accumulator takes."""
        overwrites = any(isinstance(item, Store) and item.view.buffer in self.kernel.reads for item in loop.effects)
        repeatable = not (self.carries or self.kernel.may_collide or overwrites)
        split_points = () if self.lanes else self.tiling.split_points
        for segment in segments_of(axes[-1], split_points):
            bodies = segment.restrict(reduction.body for reduction in terms.values())
            effects = segment.restrict(loop.effects)
            roots = [*bodies, *effects]
            with ExitStack() as nest:
                cached = self._declare_row_cache(roots, [*axes[:-1], segment.local])
                if split_points:
                    nest.enter_context(self._segment_scope(self.index(segment.local.size)))
                self.hoist(roots)
                nest.enter_context(self._loops(axes[:-1]))
                if self.lanes:
                    self.hoist(roots)
                    nest.enter_context(self._down_columns(roots, axes[-1], self.lanes))
                self.hoist(roots)
                for lanes in self._lane_ranges(segment.local, self.blocks[axes[-1]], repeatable):
                    with self.vector_loop(lanes, [*bodies, *cached], effects, self._prefetches(roots, lanes, axes)):
                        for (total, reduction), body in zip(terms.items(), bodies, strict=True):
                            term = self._term(reduction, self.names[body], lanes)
                            self._accumulate(reduction, f"{total}[lane]", term)
                        for value, element in cached.items():
                            self.line(f"{element} = {self.names[value]};")
            self.in_arrays |= cached

    @contextmanager
    def _down_columns(self, roots: Sequence[Node], axis: Var, lanes: LaneRange) -> Iterator[None]:
        """The innermost reduced loop of an outer reduction."""
        if not (rows := self.tiling.transposed_rows):
            with self._loops([axis]):
                yield
            return
        start = f"{axis.name}_start"
        with self._within(f"for (i64 {start} = 0; {start} < {self.index(axis.size)}; {start} += {rows}) {{"):
            down = self._lane_range(segments_of(axis, ())[0], rows)
            with self._tile(roots, down, lanes, down):
                yield

    def _prefetches(self, roots: Sequence[Node], lanes: LaneRange, reduced: Sequence[Var] = ()) -> list[Prefetch]:
        """For a vector loop, which may lie within loops over `reduced` axes."""
        if not self.tiling.prefetch:
            return []
        nodes, axes, length = self.pending(roots), self.kernel.axes, lanes.axis.size.hint
        fresh = [one for one in streams(nodes, lanes.axis) if one.view.buffer not in self.fetched]
        if not self.lanes:
            found = along_rows(fresh, length, [*axes, *reduced[:-1]])
            if self.fetched and axes and is_costly(nodes):
                later = [one for one in streams(self.kernel.accesses, lanes.axis) if one not in fresh]
                found += for_later_loops(later, axes[-1])
            return found
        if reduced:
            return in_later_rows(fresh, lanes.max_length, reduced[-1:])
        if len(self.blocked) > 1:
            return [Prefetch(one, as_index(lanes.max_length)) for one in fresh]  # In the next tile.
        return along_rows(fresh, length, axes[:-1])

    def _declare_row_cache(self, roots: Sequence[Node], axes: Sequence[Var]) -> dict[Node, str]:
        """Declare an array for each cached value that these roots compute first. Returns the current elements."""
        index = ravel([axis.index for axis in axes], [axis.size for axis in axes])
        slot = polynomial(index, lambda atom: atom.name if isinstance(atom, Var) else self.index(atom.index))
        vector_axis = axes[-1]
        if self.lanes:
            vector_axis = self.lanes.axis
            slot = f"({slot})*{self.lanes.max_length} + lane"
        elements: dict[Node, str] = {}
        for node in self.pending(roots):
            if isinstance(node, Apply) and node.op == "keep" and vector_axis in node.free:
                array = self.array("kept", node.dtype, self.tiling.row_cache_size)
                elements[node] = f"{array}[{slot}]"
        return elements

    def _lane_ranges(self, axis: Var, block: int, repeatable: bool) -> Iterator[LaneRange]:
        """The vector loops of a reduction: whole blocks, whose accumulators stay in registers, and then the tail."""
        if self.lanes:
            yield self.lanes
            return
        start, whole = f"{axis.name}_start", axis.size // block * block
        if whole is not ZERO:
            with self.scope(f"for (i64 {start} = 0; {start} < {self.index(whole)}; {start} += {block}) {{", "}"):
                yield LaneRange(axis, start, str(block), block)
        if whole is axis.size:
            return
        if repeatable and block >= _VECTOR and axis.size.static is None and axis.size.hint <= _LONGEST_SHORT_ROW:
            yield from self._overlapping_vectors(axis, whole)
        else:
            tail, overlap = axis.size - whole, 0
            if repeatable and block >= _VECTOR and whole.static:
                # Overlapping the last block fills the tail's last vector, which would otherwise be scalar code.
                overlap = -(tail.static or 0) % _VECTOR
            yield LaneRange(axis, self.grouped(whole - overlap), self.index(tail + overlap), block, str(overlap or ""))

    def _overlapping_vectors(self, axis: Var, first: Index) -> Iterator[LaneRange]:
        """A tail of dynamic length in whole vectors. Accumulators that are stored under a mask are slow to reload."""
        start, size, begin = f"{axis.name}_start", self.grouped(axis.size), self.index(first)
        with self.scope(f"if ({size} < {_VECTOR}) {{", "}"):
            yield LaneRange(axis, "0", size, _VECTOR)
        with self.scope(f"else for (i64 {start} = {begin}; {start} < {size}; {start} += {_VECTOR}) {{", "}"):
            shifted = self.let("first", torch.int64, f"lesser({start}, {size} - {_VECTOR})")
            yield LaneRange(axis, shifted, str(_VECTOR), _VECTOR, f"i32({start} - {shifted})")

    def _declare(self, name: str, reduction: Reduce | Scan, width: int) -> None:
        self.line(f"alignas(64) {DTYPES[reduction.dtype].cpp} {name}[{width}];")
        start = self.value(identity(reduction.op, reduction.dtype))
        self.line(f"for (int lane = 0; lane < {width}; lane++) {name}[lane] = {start};")

    def _term(self, reduction: Reduce, body: str, lanes: LaneRange) -> str:
        if not lanes.repeated:
            return body
        neutral = self.let("v", reduction.dtype, self.value(identity(reduction.op, reduction.dtype)))
        return self.let("v", reduction.dtype, f"i32(lane) < {lanes.repeated} ? {neutral} : {body}")

    def _accumulate(self, reduction: Reduce | Scan, total: str, term: str) -> None:
        self.line(f"{total} = {spell(OPS[reduction.op].cpp, reduction.dtype, total, term)};")

    def _reduce_lanes(self, reduction: Reduce, total: str, width: int) -> str:
        """A tree reduction: one half onto the other, until one lane is left."""
        while width > 1:
            half, width = width // 2, width - width // 2
            self.line("#pragma omp simd")
            with self.scope(f"for (int lane = 0; lane < {half}; lane++)"):
                self._accumulate(reduction, f"{total}[lane]", f"{total}[lane + {width}]")
        return self.let("v", reduction.dtype, f"{total}[0]")

    def scan(self, scan: Scan) -> str:
        by_lane = self.lanes and self.lanes.axis in self.names  # A scan that all lanes share is outside their loop.
        carry = f"{self.carries[scan]}[{'lane' if by_lane else 0}]"
        self._accumulate(scan, carry, self.names[scan.body])
        return self.let("v", scan.dtype, carry)
