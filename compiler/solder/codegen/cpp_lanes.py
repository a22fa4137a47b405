"""Prints the innermost loop of a C++ kernel, with its memory in forms that the compiler can vectorise."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch

from solder.codegen.cpp_gathers import Gather, alternating, gathers, scalar_loads
from solder.codegen.cpp_prefetch import Prefetch, can_stream
from solder.codegen.cpp_steps import LaneLoop
from solder.codegen.cpp_values import ValueEmitter, element_type, vectorises
from solder.ir.effects import Access, Check, Effect, Scatter, Store
from solder.ir.index import ONE, ZERO, FloorDiv, Mod, Symbol, Var, stride_along
from solder.ir.invariants import loop_invariants
from solder.ir.mask import ALWAYS
from solder.ir.node import Node, find, walk
from solder.ir.program import Kernel
from solder.ir.tiling import CppTiling
from solder.ir.values import Apply, Cast, Indirect, Load, Value

# Loads that are at most this far apart share a pointer, and only then are their strides worth vectorising.
_NEAR = 8
_MIN_FP16_LANES = 8
_MIN_MASKED_LANES = 5
_INTEGERS = {dtype.itemsize: dtype for dtype in (torch.int8, torch.int16, torch.int32, torch.int64)}


class LaneRange(NamedTuple):
    """Neighbouring points of an axis, one to a lane."""

    axis: Var
    first: str
    length: str
    max_length: int
    repeated: str = ""
    """How many of the first lanes repeat points of the previous range."""


class LaneEmitter(ValueEmitter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.tiling = kernel.tiling_as(CppTiling)
        self.in_arrays: dict[Node, str] = {}
        """For each value or store that is held in a local array, the current lane's element."""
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
    def vector_loop(
        self, lanes: LaneRange, values: Sequence[Node], effects: Sequence[Effect] = (), ahead: Sequence[Prefetch] = ()
    ) -> Iterator[None]:
        """A loop over lanes that computes the values, runs the caller's lines, and then performs the effects."""
        self.hoist([*values, *effects, *(effect.value for effect in effects if isinstance(effect, Store))])
        # A contiguous fp16 store goes to an fp32 array, which is converted as a whole after the loop.
        narrowed = {
            store: (store.value.operand, self.array("wide", torch.float32, lanes.max_length))
            for store in effects
            if type(store) is Store and isinstance(store.value, Cast) and _is_fp16_row(store, lanes)
        }
        others = [effect for effect in effects if effect not in narrowed]
        streamed = {
            store: self.array("line", store.view.dtype, lanes.max_length) for store in self._streamed(others, lanes)
        }
        needed = [*values, *(value for value, _ in narrowed.values())]
        needed += [
            effect.value if effect in self.in_arrays and isinstance(effect, Store) else effect for effect in others
        ]
        gathered = self._gather(needed, lanes)
        pointers = self._row_pointers(needed, lanes)
        gathered |= self._load_alternating(needed, lanes, pointers)
        gathered |= self._load_scalars(needed, lanes, {*gathered, *pointers})
        sources = self.in_arrays | self._widen_fp16(needed, lanes, pointers)
        for load, pointer in pointers.items():
            sources[load] = f"({pointer})[{self.grouped(load.address.coefficient(lanes.axis))}*lane]"
        sources |= gathered
        self._selectors, self.vector_axis = self._blend_masks(needed), lanes.axis
        is_serial = lanes.axis.is_reduced and bool(self.carries or self.kernel.may_collide)
        in_loop = walk(needed, skip={*self.names, *self.in_arrays, *gathered})
        narrowest = None if is_serial else self._narrowest_under_mask(in_loop, lanes, pointers)
        starts = {item: self.start(item, lanes) for item in (*streamed, *(one.access for one in ahead))}

        def prefetches(first: str, count: str) -> list[str]:
            wanted = (one for one in ahead if one.access not in streamed)
            return [
                f"{one.function}({starts[one.access]} + {self.grouped(one.ahead)} + {first}, {count});"
                for one in wanted
            ]

        def copies(first: str, count: str) -> list[str]:
            return [
                f"stream({starts[store]} + {first}, {line} + {first}, {count});" for store, line in streamed.items()
            ]

        self.emit(one.ahead for one in ahead)
        outer_lines, outer_indent, self.lines, self.indent = self.lines, self.indent, [], 0
        with self.scope():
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
            self.emit_effects(others, {store: f"{line}[lane]" for store, line in streamed.items()})
        body, self.lines, self.indent = self.lines, outer_lines, outer_indent
        pragma = [] if is_serial else [f"#pragma omp simd{self.failure_clause}"]
        for line in LaneLoop(lanes.length, lanes.max_length, pragma, body, narrowest).lines(prefetches, copies):
            self.line(line)
        self._selectors, self.vector_axis = {}, None
        for store, (_, wide) in narrowed.items():
            self.line(f"narrow_fp16({self.start(store, lanes)}, {wide}, {lanes.length});")

    def _streamed(self, effects: Sequence[Effect], lanes: LaneRange) -> list[Store]:
        """The streaming stores: those that fill whole cache lines."""
        if not self.tiling.streaming_stores:
            return []
        return [store for store in effects if isinstance(store, Store) and can_stream(store, self.kernel, lanes.axis)]

    def _narrowest_under_mask(
        self, nodes: Iterable[Node], lanes: LaneRange, pointers: Mapping[Load, str]
    ) -> int | None:
        """The size of the smallest element that the nodes access, if GCC can mask them all, and does it right."""
        sizes = [torch.float32.itemsize]
        for node in nodes:
            if isinstance(node, Scatter | Check | FloorDiv | Mod | Indirect):
                return None
            if isinstance(node, Apply) and not vectorises(node):
                return None
            if isinstance(node, Access):
                is_masked = isinstance(node, Load) and node.mask is not ALWAYS and node not in pointers
                if is_masked or stride_along(node.address, lanes.axis) is not ONE:
                    return None
                sizes.append(node.view.dtype.itemsize)
        return min(sizes) if lanes.max_length >= _MIN_MASKED_LANES else None

    def hoist_invariants(self, roots: Sequence[Node], lanes: LaneRange, loops: Sequence[Var]) -> None:
        """Compute what is invariant in `loops` ahead of them, into `steady` arrays with an element for each lane."""
        offsets = (one.offset for one in self._gathers(roots, lanes) if one.offset.free.isdisjoint(loops))
        values = [*loop_invariants(self.pending(roots), loops), *offsets]
        self.in_arrays |= self._into_arrays("steady", values, lanes)

    def _into_arrays(self, prefix: str, values: Sequence[Value], lanes: LaneRange) -> dict[Node, str]:
        """A vector loop that fills an array for each value. Returns the current lane's elements."""
        arrays = {value: self.array(prefix, value.dtype, lanes.max_length) for value in dict.fromkeys(values)}
        if arrays:
            with self.vector_loop(lanes, values):
                for value, array in arrays.items():
                    self.line(f"{array}[lane] = {self.names[value]};")
        return {value: f"{array}[lane]" for value, array in arrays.items()}

    def _may_load_early(self, load: Load) -> bool:
        is_written = any(buffer.root is load.view.buffer.root for buffer in self.kernel.writes)
        return not (is_written or self.kernel.has_scan or self.kernel.may_collide)

    def _gathers(self, roots: Sequence[Node], lanes: LaneRange) -> list[Gather]:
        return [one for one in gathers(self.pending(roots), lanes.axis) if self._may_load_early(one.load)]

    def _gather(self, roots: Sequence[Node], lanes: LaneRange) -> dict[Node, str]:
        found = self._gathers(roots, lanes)
        missing = [one.offset for one in found if one.offset not in self.in_arrays]
        offsets = self.in_arrays | self._into_arrays("offsets", missing, lanes)
        elements: dict[Node, str] = {}
        for load, base, offset in found:
            array, buffer = self.array("gathered", load.dtype, lanes.max_length), load.view.buffer
            # The buffer's size may rest on one that the kernel is not given. Then no neighbour counts as readable.
            is_known = all(symbol in self.parameters for symbol in find(Symbol, [buffer.size]))
            readable = buffer.size if is_known else ZERO
            memory = f"{self.parameters[buffer]}, {self.index(readable)}, {self.index(base)}"
            self.line(f"gather({array}, {memory}, {offsets[offset].removesuffix('[lane]')}, {lanes.length});")
            elements[load] = f"{array}[lane]"
        return elements

    def _load_alternating(
        self, roots: Sequence[Node], lanes: LaneRange, pointers: Mapping[Load, str]
    ) -> dict[Node, str]:
        elements: dict[Node, str] = {}
        for load in alternating(self.pending(roots), lanes.axis):
            if (load.mask is ALWAYS or load in pointers) and self._may_load_early(load):
                array = self.array("gathered", load.dtype, lanes.max_length)
                self.line(
                    f"load_alternating({array}, {pointers.get(load) or self.start(load, lanes)}, {lanes.length});"
                )
                elements[load] = f"{array}[lane]"
        return elements

    def _load_scalars(self, roots: Sequence[Node], lanes: LaneRange, done: Iterable[Node]) -> dict[Node, str]:
        skipped = {*self.names, *self.in_arrays, *done}
        loads = [one for one in scalar_loads(walk(roots, skip=skipped), lanes.axis) if self._may_load_early(one)]
        computes = loads and any(isinstance(node, Apply) for node in walk(roots, skip={*skipped, *loads}))
        return self._into_arrays("loaded", loads, lanes) if computes else {}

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

    def emit_effects(self, effects: Sequence[Effect], diverted: Mapping[Store, str]) -> None:
        """A store that is `diverted`, or in a tile, goes to that element of a local array."""
        self.emit(effects)
        for effect in effects:
            if isinstance(effect, Check):
                self.line(f"failed |= !{self.names[effect.condition]};")
            elif element := diverted.get(effect) or self.in_arrays.get(effect):
                self.line(f"{element} = {self.names[effect.value]};")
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
