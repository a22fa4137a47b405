"""Finds a matmul's prologue: elementwise work, such as dequantising, that can make an operand inside the main loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from solder.codegen.triton_prologue import is_lookup, run_length
from solder.ir.dtypes import HALVES
from solder.ir.effects import Store, flatten
from solder.ir.index import ONE, FloorDiv, Index, Interval, Mod, Var, delinearize
from solder.ir.mask import ALWAYS
from solder.ir.memory import Buffer
from solder.ir.node import find, walk
from solder.ir.program import Kernel, Matmul, Program
from solder.ir.values import IndexValue, Indirect, Load, MaskValue, Value, substitute
from solder.schedule.inline import Uses, inlined
from solder.schedule.ranges import whole_ranges
from solder.schedule.traffic import footprint

_MAX_PHASES = 16
_MIN_SIDE = 16
_MIN_GROUP = 16  # What serves this many elements of the operand, as a scale does, is better stored.
_MAX_TABLE_BYTES = 4096
_MAX_NODES = 1000
_MAX_BLOCK = 256


@dataclass(frozen=True)
class Phases:
    """How an axis is packed: each word holds `count` elements, which lie `distance` apart."""

    words: Var
    count: int = 1
    distance: Index = ONE

    def select(self, value: Value, axis: Var, phase: Index | int) -> Value:
        """One phase of a value that varies along the axis, in terms of words."""
        if self.count == 1:
            return value
        # Divisions of the position cancel only while its digits are variables of their own.
        high, low = Var(self.words.size // self.distance, "high", False), Var(self.distance, "low", False)
        dealt = substitute([value], {axis: (high.index * self.count + phase) * self.distance + low.index})
        return substitute(dealt, delinearize(self.words.index, (high, low)))[0]

    def locate(self, position: Index) -> tuple[Index, Index]:
        """The phase and the word."""
        run = position // self.distance
        return run % self.count, run // self.count * self.distance + position % self.distance


@dataclass(frozen=True)
class Prologue:
    side: int
    """0 for the left operand, 1 for the right."""
    producers: tuple[Kernel, ...]
    """The kernels that would store the operand, and that nothing else needs."""
    lines: Phases
    """The operand's own axis of the result: the left one's rows, or the right one's columns."""
    k: Phases
    values: tuple[Value, ...]
    """The operand in terms of words, for each phase of the lines and, within that, each phase of K."""
    ranges: Mapping[Buffer, Interval]
    """What is known of the integers in buffers that other kernels store, such as unpacked zero points."""

    @property
    def tile(self) -> tuple[Var, Var]:
        return self.lines.words, self.k.words

    def runs(self, load: Load) -> tuple[int, int]:
        return run_length(load, self.lines.words, _MAX_BLOCK), run_length(load, self.k.words, _MAX_BLOCK)

    @property
    def streamed(self) -> list[Load]:
        """The loads that are about as large as the operand."""
        loads = (load for load in find(Load, self.values) if not is_lookup(load))
        return [load for load in loads if self.runs(load) == (1, 1)]


class PrologueFinder:
    def __init__(self, program: Program, trial: Program) -> None:
        """In `trial`, the program's kernels are fused."""
        self.positions = {step: position for position, step in enumerate(program.steps)}
        self.uses = Uses(program)
        # What another matmul or a reduction stores in passing costs too little to be worth a prologue.
        in_passing = (item for kernel in trial.kernels if kernel.reduced for item in kernel.writes)
        kept = {*program.external, *program.returned, *in_passing}
        self.producers = {
            kernel.writes[0]: kernel
            for kernel in program.kernels
            if [type(effect) for effect in kernel.effects] == [Store] and not kernel.reduced
            if kernel.writes[0] not in kept and len(self.uses.writers[kernel.writes[0].root]) == 1
        }

    def find(self, matmul: Matmul) -> Prologue | None:
        """Only the larger operand can have one."""
        (left, right), *more = matmul.products
        if more or left.dtype not in HALVES or left.buffer is right.buffer:
            return None
        side = int(right.shape[-1].hint >= left.shape[-2].hint)
        lines, (k_axis,), (dot,) = matmul.kernel.axes[side - 2], matmul.kernel.reduced, matmul.kernel.dots
        others = {(right, left)[side].buffer, *([matmul.bias.buffer] if matmul.bias else [])}
        operand, producers = self._expand(dot.products[0][side], matmul, others)
        (operand,) = flatten([operand])
        loads = [load for load in find(Load, [operand]) if not is_lookup(load)]
        if not producers or not loads or min(lines.size.hint, k_axis.size.hint) < _MIN_SIDE:
            return None
        packed = [load for load in loads if load.view is max(loads, key=footprint).view]
        k = _phases(packed, k_axis)
        across = _phases(packed, lines) if k.count == 1 else Phases(lines)
        by_line = (across.select(operand, lines, phase) for phase in range(across.count))
        values = tuple(k.select(value, k_axis, phase) for value in by_line for phase in range(k.count))
        prologue = Prologue(side, producers, across, k, values, self._ranges(loads))
        return prologue if _loads_whole_tiles(prologue) else None

    def _ranges(self, loads: Sequence[Load]) -> dict[Buffer, Interval]:
        stores = (self.producers[load.view.buffer].stores[0] for load in loads if load.view.buffer in self.producers)
        return {
            one.view.buffer: whole_ranges([one])[one.value] for one in stores if not one.view.dtype.is_floating_point
        }

    def _expand(self, operand: Value, matmul: Matmul, others: set[Buffer]) -> tuple[Value, tuple[Kernel, ...]]:
        """The operand with its producers written out, and those producers. The matmul also reads the `others`."""
        end, elements = self.positions[matmul], footprint(operand) // 2 if isinstance(operand, Load) else 0
        absorbed: dict[int, Kernel] = {}

        def can_absorb(buffer: Buffer) -> bool:
            producer = self.producers.get(buffer)
            if not producer or buffer in others or not {end, *absorbed}.issuperset(self.uses.readers[buffer]):
                return False
            is_stale = self.uses.is_stale(producer, self.positions[producer], end)
            return not is_stale and buffer.size.hint * _MIN_GROUP > elements

        while buffer := next(filter(can_absorb, (load.view.buffer for load in find(Load, [operand]))), None):
            producer = self.producers[buffer]
            (operand,) = inlined([operand], {buffer: producer})
            absorbed[self.positions[producer]] = producer
            if len(list(walk([operand]))) > _MAX_NODES:
                return operand, ()
        return operand, tuple(absorbed[position] for position in sorted(absorbed))


def _phases(packed: Sequence[Load], axis: Var) -> Phases:
    """The most phases into which the axis can be dealt so that all of them read the same word."""
    divisions = (node for node in walk(packed) if isinstance(node, FloorDiv | Mod) and axis in node.free)
    periods = dict.fromkeys([*(one.size if isinstance(one, Mod) else one.divisor for one in divisions), axis.size])
    count = _MAX_PHASES
    while count > 1:
        for period in (one for one in periods if one.multiple_of(count) and axis.size.multiple_of(one)):
            phases = Phases(Var(axis.size // count, axis.name, axis.is_reduced), count, period // count)
            words = (find(Load, [phases.select(load, axis, phase) for load in packed]) for phase in range(count))
            first = next(words)
            if len(first) == 1 and first[0].mask is ALWAYS and all(other == first for other in words):
                return phases
        count //= 2
    return Phases(axis)


def is_contiguous(load: Load, tile: Sequence[Var]) -> bool:
    strides = [load.address.coefficient(axis) for axis in tile]
    rest = load.address - sum(stride * axis.index for stride, axis in zip(strides, tile, strict=True))
    return ONE in strides and rest.free.isdisjoint(tile) and not any(stride.free for stride in strides)


def _loads_whole_tiles(prologue: Prologue) -> bool:
    """Triton makes an operand in the tensor cores' own registers only from tiles, constants and arithmetic."""
    streamed, tile = prologue.streamed, prologue.tile
    for node in walk(prologue.values):
        if isinstance(node, IndexValue | MaskValue) and prologue.k.words in node.free:
            return False
        if isinstance(node, Load) and node.mask is not ALWAYS:
            return False
        if isinstance(node, Load) and is_lookup(node):
            by_data_alone = all(isinstance(atom, Indirect) or not atom.free for atom in node.address.children)
            if not by_data_alone or node.view.buffer.bytes > _MAX_TABLE_BYTES:
                return False
    has_words = all(axis.size.hint >= _MIN_SIDE for axis in tile)
    return has_words and bool(streamed) and all(is_contiguous(load, tile) for load in streamed)
