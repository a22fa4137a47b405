"""Prints a matmul whose main loop computes one operand.

Tensor cores take only their first operand from registers. A prologue on the right thus prints the transposed product.
"""

import torch

from solder.codegen.triton_matmul import MatmulEmitter
from solder.codegen.triton_values import literal
from solder.ir.dtypes import DTYPES, HALVES
from solder.ir.index import Var, as_index, ceil_div
from solder.ir.node import find
from solder.ir.ops import OPS, TOUCH, instruction
from solder.ir.values import Apply, Cast, Const, Indirect, Load, Value, const, substitute

_LANES = 32


def is_lookup(load: Load) -> bool:
    return bool(find(Indirect, [load.address]))


def run_length(load: Load, axis: Var, block: int) -> int:
    """How many neighbours along the axis read one element, as those of a group read its scale. A power of two."""
    run = block
    while run > 1:
        first, within = Var(ceil_div(axis.size, run), "first", False), Var(as_index(run), "within", False)
        if within not in substitute([load.address], {axis: first.index * run + within.index})[0].free:
            break
        run //= 2
    return run


class PrologueEmitter(MatmulEmitter):
    def body(self) -> None:
        side, (k_axis,) = self.tiling.prologue, self.kernel.reduced
        assert side is not None
        lines, across = self.tile[side], self.tile[1 - side]
        accumulators = {dot: f"acc{number or ''}" for number, dot in enumerate(self.kernel.dots)}
        self.bind_program()
        self._locate_tile()
        for dot, name in accumulators.items():
            self.line(f"{name} = {literal(const(0, dot.dtype), self.shape([lines, across]))}")
        with self.loop_over(k_axis):
            pairs = [(name, pair[side], pair[1 - side]) for dot, name in accumulators.items() for pair in dot.products]
            for plain in dict.fromkeys(plain for _, _, plain in pairs):
                self.names[plain] = self._operand(plain, k_axis, [k_axis, across])
            for load in find(Load, [computed for _, computed, _ in pairs]):
                if not is_lookup(load):
                    self.names[load] = self._tile_of(load, [lines, k_axis])
            result_tile, self.tile = self.tile, [lines, k_axis]
            for axis in self.tile:
                self.bind(axis, self.starts[axis])
            for name, computed, plain in pairs:
                self.emit([computed])
                self.line(f"{name} = tl.dot({self.names[computed]}, {self.names[plain]}, {name})")
            self.tile = result_tile
            # Unless the loop uses a sum, Triton lets the next step overwrite registers that wgmma is still reading.
            for name in accumulators.values():
                self.line(f"{name} = {instruction(TOUCH).format(name)}")
        for dot, name in accumulators.items():
            self.names[dot] = name
            if side:
                self.line(f"{name} = {name}.T")
        self._epilogue(self.kernel.dots[0])

    def _tile_of(self, load: Load, tile: list[Var]) -> str:
        """Each element is loaded once, and repeated in registers. Even a single one is a block, not a scalar."""
        runs = [run_length(load, axis, self.blocks[axis]) for axis in tile]
        if runs == [1, 1]:
            return self._operand(load, tile[1], tile)
        coarse = [
            Var(ceil_div(axis.size, run), f"{axis.name}_by{run}", False) for axis, run in zip(tile, runs, strict=True)
        ]
        for axis, run, each in zip(tile, runs, coarse, strict=True):
            count = self.blocks[each] = self.blocks[axis] // run
            start = f"{self.starts[axis]} // {self.blocks[axis]} * {count}"
            self.starts[each] = start if count > 1 else f"{start} + tl.full([1, 1], 0, tl.int32)"
        firsts = {axis: each.index * run for axis, run, each in zip(tile, runs, coarse, strict=True)}
        (address,), (mask,) = substitute([load.address], firsts), substitute([load.mask], firsts)
        result_tile, self.tile = self.tile, coarse
        with self.scope():
            for each in coarse:
                self.bind(each, self.starts[each])
            self.emit([address, mask])
            loaded = self.let("v", load.dtype, self.load(load.replace(index=(address,), mask=mask), frozenset(coarse)))
        self.tile = result_tile
        # Without the reshapes, Triton would pass even a single column through shared memory.
        (rows, columns), (down, along) = (self.blocks[each] for each in coarse), runs
        repeated = f"tl.broadcast_to(tl.reshape({loaded}, {[rows, 1, columns, 1]}), {[rows, down, columns, along]})"
        return self.let("v", load.dtype, f"tl.reshape({repeated}, {self.shape(tile)})")

    def value(self, value: Value) -> str:
        match value:
            case Cast(dtype=half, operand=Apply(op="add" | "sub" | "mul" as op, operands=operands)) if half in HALVES:
                # Given the conversions as they are, LLVM makes this one instruction for two 16-bit elements.
                if all(_fits(operand, half) for operand in operands):
                    texts = (self._widened(operand) for operand in operands)
                    return f"({str(OPS[op].triton).format(*texts)}).to({DTYPES[half].triton})"
            case Load() if value in self.kernel.main_loop_loads and (lookup := self._shuffle(value)):
                return lookup
        return super().value(value)

    def _widened(self, value: Value) -> str:
        return f"{self.names[value.operand]}.to(tl.float32)" if isinstance(value, Cast) else self.names[value]

    def _shuffle(self, load: Load) -> str | None:
        """A lookup in a table that fits a warp: each lane loads one entry, and takes another lane's."""
        positions, size = find(Indirect, [load.address]), load.dtype.itemsize
        position = positions[-1]
        if load.address is not position.index or not 0 < (position.size.static or 0) <= _LANES or size not in (2, 4):
            return None
        assembly = (
            "{.reg .b32 entry; .reg .b64 at; mov.u32 entry, %laneid; "
            f"min.u32 entry, entry, {position.size.hint - 1}; mad.wide.u32 at, entry, {size}, $1; "
            f"ld.global.u{size * 8} entry, [at]; shfl.sync.idx.b32 entry, entry, $2, 31, -1; "
            + ("mov.b32 $0, entry;}" if size == 4 else "cvt.u16.u32 $0, entry;}")
        )
        operands = f"[{self.parameters[load.view.buffer]}, {self.names[position]}.to(tl.int32)]"
        constraints, dtype = "=r,l,r" if size == 4 else "=h,l,r", DTYPES[load.dtype].triton
        return f'tl.inline_asm_elementwise("{assembly}", "{constraints}", {operands}, {dtype}, True, 1)'


def _fits(single: Value, half: torch.dtype) -> bool:
    if isinstance(single, Const):
        return single.to(half).widened() is single
    return isinstance(single, Cast) and single.operand.dtype == half
