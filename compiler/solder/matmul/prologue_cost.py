"""Predicts the time of a matmul with a prologue, and of storing that operand instead.

The constants were fitted together to times on an H100, so no single one is a hardware figure.
"""

import math

from solder.codegen.triton_prologue import is_lookup
from solder.ir.index import ONE
from solder.ir.node import Node, find, walk
from solder.ir.program import Matmul
from solder.ir.values import Apply, Load
from solder.matmul.conversions import with_cheap_conversions
from solder.matmul.cost import Epilogue, elementwise_seconds, library_seconds, overlapped
from solder.matmul.prologue import Prologue
from solder.matmul.prologue_steps import has_harmless_tail, plain_operand
from solder.matmul.registry import Config, Problem, PrologueWork, Repeated
from solder.schedule.traffic import bytes_touched, cost_of, operations
from solder.target import HOPPER
from solder.template.registry import ATEN

# Seconds.
_LAUNCH = 1.7e-6
_EXTRA_LAUNCH = 0.17e-6
_TILE_LATENCY = 0.74e-6
_MEMORY_LATENCY = 1e-6
_PRODUCT_LATENCY = 0.047e-6
_TMA_LATENCY = 0.12e-6
_STEP_ISSUE = 0.024e-6
# For one SM, each second.
_DRAM_BANDWIDTH = 19e9
_L2_BANDWIDTH = 110e9
_POINTER_BANDWIDTH = 360e9
_STORE_BANDWIDTH = 34e9
_OPERATIONS = 190e9
_LONE_TILE_OPERATIONS = 160e9
_FLOPS = 7.4e12
# How much of the tensor cores' time adds to that of the prologue.
_EXPOSED_MMA = 0.51
_LONE_EXPOSED_MMA = 0.92
# Operations for each element, beside the prologue's own.
_FEEDING = 0.26
_MASKING = 4.0
_UNALIGNED = 17.0
_SPILLING = 4.3
# Registers of a thread.
_BASE_REGISTERS = 41.0
_REGISTERS_PER_WORD = 0.28
_REGISTERS_PER_OPERATION = 0.086
_REGISTERS_PER_POINTER = 0.83
_REGISTER_FILE = 64 << 10
_MAX_REGISTERS = 255
_PARTS_COST = 0.7  # For each byte of partial sums, in bytes read.
_PHASED_PARTS_COST = 4.8
_STORING_SHARE = 0.7  # What is left of the traffic if the stored operand fits the cache.
_LOOKUP_COST = 6
_LEAST_SAVING = 0.25  # With less of the product's time to save, the model's errors would decide.
_CACHE_BYTES = 64 << 20
_HANDICAP = 1.15
_HANDICAP_ON_OTHER_CARDS = 1.2
# With more lines in the other operand, time depends on how L2 shares them among SMs, and was up to this much longer.
_FEW_LINES, _HANDICAP_WITH_MANY_LINES = 128, 1.7


def prologue_work(matmul: Matmul, prologue: Prologue) -> PrologueWork:
    streamed, (lines, k_axis) = prologue.streamed, prologue.tile
    loads = find(Load, prologue.values)
    grouped = (one for one in loads if k_axis in one.free and one not in streamed and not is_lookup(one))
    outer = lines if streamed[0].address.coefficient(k_axis) is ONE else k_axis
    starts = ((start, one) for one in streamed for start in (one.address.coefficient(outer), one.address.uniform_part))
    nodes = walk(with_cheap_conversions(prologue.values, prologue.ranges))
    return PrologueWork(
        prologue.side,
        prologue.lines.count,
        prologue.k.count,
        word_bytes=sum(one.dtype.itemsize for one in streamed),
        other_varies=matmul.kernel.axes[-1 - prologue.side].size.static is None,
        aligned=all(start.hint * one.dtype.itemsize % 16 == 0 for start, one in starts),
        repeated=tuple(Repeated(*prologue.runs(one), one.dtype.itemsize) for one in grouped),
        operations=sum(_main_loop_cost(node) for node in nodes if node.free >= {lines, k_axis}) / len(prologue.values),
        looks_up=any(map(is_lookup, loads)),
        masks_tail=not has_harmless_tail(prologue),
        copies_other=bool(plain_operand(matmul, prologue)[0]),
        read_bytes=bytes_touched(loads),
        unfused_bytes=sum(bytes_touched(producer.accesses) for producer in prologue.producers),
        unfused_operations=sum(operations(producer) * producer.points for producer in prologue.producers),
        unfused_kernels=len(prologue.producers),
    )


def _main_loop_cost(node: Node) -> int:
    if isinstance(node, Load):
        return _LOOKUP_COST if is_lookup(node) else 0
    return cost_of(node) if isinstance(node, Apply) else 0


def storing_seconds(problem: Problem, work: PrologueWork) -> float:
    moved = work.unfused_bytes * (_STORING_SHARE if work.unfused_bytes < _CACHE_BYTES else 1)
    return elementwise_seconds(problem, moved, work.unfused_operations) + (work.unfused_kernels - 1) * _EXTRA_LAUNCH


def fused_seconds(problem: Problem, work: PrologueWork, tile: Config, epilogue: Epilogue) -> float:
    if storing_seconds(problem, work) < _LEAST_SAVING * library_seconds(problem, ATEN):
        return math.inf
    processors = problem.target.processors
    lines, across = work.oriented(problem.m, problem.n)
    seconds, written = _LAUNCH, epilogue.loaded + epilogue.stored
    if work.copies_other:
        seconds += _EXTRA_LAUNCH + 4 * problem.batch * across * problem.k / _DRAM_BANDWIDTH / processors
    arithmetic = epilogue.operations / _OPERATIONS / processors
    if tile.splits > 1 or work.line_phases > 1:
        parts = 4 * tile.splits * problem.batch * lines * across
        moved = parts * (_PARTS_COST if work.line_phases == 1 else _PHASED_PARTS_COST) + written
        seconds += _EXTRA_LAUNCH + max(moved / _DRAM_BANDWIDTH / processors, arithmetic)
        written, arithmetic = parts, 0
    seconds += _main_loops(problem, work, tile) + written / _STORE_BANDWIDTH / processors + arithmetic
    seconds *= _HANDICAP if across <= _FEW_LINES or problem.tuning else _HANDICAP_WITH_MANY_LINES
    return seconds * (1 if problem.target.capability == HOPPER else _HANDICAP_ON_OTHER_CARDS)


def _main_loops(problem: Problem, work: PrologueWork, tile: Config) -> float:
    (lines, across), (height, width) = work.oriented(problem.m, problem.n), work.oriented(tile.m, tile.n)
    words, phases = math.ceil(problem.k / work.k_phases), work.k_phases * work.line_phases
    steps = math.ceil(words / tile.splits / tile.k)
    tiles = problem.batch * math.ceil(lines / work.line_phases / height) * math.ceil(across / width)
    tiles_per_sm = math.ceil(tiles * math.ceil(words / steps / tile.k) / problem.target.processors)
    stage_bytes = tile.prologue_stage_bytes(work)
    per_word = _REGISTERS_PER_WORD + _REGISTERS_PER_OPERATION * work.operations
    per_word += 0 if tile.tma else _REGISTERS_PER_POINTER
    registers = _BASE_REGISTERS + width * work.line_phases / 2 + tile.k * per_word
    by_registers = _REGISTER_FILE // (32 * tile.warps * min(registers, _MAX_REGISTERS))
    shared_bytes = stage_bytes * tile.stages - height * tile.k * work.word_bytes  # One stage of words is in registers.
    occupancy = max(min(problem.target.shared_memory // shared_bytes, by_registers), 1)
    waves = math.ceil(tiles_per_sm / occupancy)

    elements = height * tile.k * phases
    each = work.operations + _FEEDING + _UNALIGNED * (not work.aligned) + _SPILLING * (registers > _MAX_REGISTERS)
    each += _MASKING * (work.masks_tail and words % (steps * tile.k) > 0)
    mma = 2 * elements * width / _FLOPS
    issuing = tile.warps * _STEP_ISSUE + (not tile.tma) * stage_bytes / _POINTER_BANDWIDTH
    waits = phases * _PRODUCT_LATENCY + tile.tma * work.k_phases * _TMA_LATENCY
    # A tile computes its operand and multiplies it in turns. Only tiles that share an SM overlap the two.
    alone = elements * each / _LONE_TILE_OPERATIONS + issuing + mma * _LONE_EXPOSED_MMA + waits
    read_bytes = work.read_bytes + 2 * problem.batch * across * problem.k
    return waves * _TILE_LATENCY + overlapped(
        tiles_per_sm * steps * (elements * each / _OPERATIONS + issuing + mma * _EXPOSED_MMA),
        tiles_per_sm * steps * mma,
        tiles_per_sm * steps * stage_bytes / _L2_BANDWIDTH,
        waves * steps * alone,
        waves * steps * _MEMORY_LATENCY / max(tile.stages - 1, 1),
        read_bytes / _DRAM_BANDWIDTH / problem.target.processors,
    )
