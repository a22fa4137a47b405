"""Prints a kernel that holds a matrix product as Triton."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from solder.codegen.emitter import boxes
from solder.codegen.triton import TritonEmitter, literal
from solder.ir.dtypes import FP8
from solder.ir.effects import Store
from solder.ir.index import Index, Var, ceil_div, product
from solder.ir.program import Kernel
from solder.ir.values import Dot, Load, Value, const


class MatmulEmitter(TritonEmitter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.tile = list(kernel.axes[-2:])
        self.boxes = boxes(kernel)
        self.arguments += self.boxes.values()

    def body(self) -> None:
        assert self.kernel.dot
        with self._each_tile():
            self._place_tile()
            self._multiply(self.kernel.dot)
            self._finish(self.kernel.dot)

    def _counts(self) -> list[Index]:
        return [ceil_div(axis.size, self.blocks[axis]) for axis in self.kernel.axes]

    @contextmanager
    def _each_tile(self) -> Iterator[None]:
        if not self.tiling.resident:
            self.bind_program()
            yield
            return
        # Flattened into the sum's loop, so that the next tile's operands arrive during this one's epilogue.
        first = f"tl.program_id(0){'.to(tl.int64)' * self.tiling.wide}"
        bounds = f"{first}, {self.index(product(self._counts()))}, {self.tiling.resident}"
        with self.scope(f"for program in tl.range({bounds}, flatten=True):"):
            yield

    def _place_tile(self) -> None:
        *outer, rows, columns = map(self.grouped, self._counts())
        *batch, row, column = self.kernel.axes
        group = self.tiling.row_group
        for place, axis in enumerate(batch):
            below = " * ".join([*outer[place + 1 :], rows, columns])
            self.bind(axis, f"program // ({below})" + f" % {outer[place]}" * bool(place))
        self.line(f"tile = program % ({rows} * {columns})" if batch else "tile = program")
        self.line(f"first_row = tile // ({group} * {columns}) * {group}")
        self.line(f"height = tl.minimum({rows} - first_row, {group})")
        self.line(f"within = tile % ({group} * {columns})")
        self.line(f"top = (first_row + within % height) * {self.blocks[row]}")
        self.line(f"left = within // height * {self.blocks[column]}")
        self.starts |= {row: "top", column: "left"}

    def _multiply(self, dot: Dot) -> None:
        rows, columns = self.tile
        self.line(f"acc = {literal(const(0, dot.dtype), self.shape(self.tile))}")
        for (left, right), depth in zip(dot.products, self.kernel.reduced, strict=True):
            setting = ""
            if left.dtype == torch.float32:
                setting = f', input_precision="{"tf32" if self.tiling.tf32 else "ieee"}"'
            elif left.dtype == torch.int8:
                setting = ", out_dtype=tl.int32"
            elif left.dtype in FP8:  # The matrix units keep few bits of an fp8 sum, so each step's goes on in fp32.
                setting = f", max_num_imprecise_acc={self.blocks[depth]}"
            with self.loop_over(depth):
                tiles = self._operand(left, depth, [rows, depth]), self._operand(right, depth, [depth, columns])
                self.line(f"acc = tl.dot({', '.join(tiles)}, acc{setting})")

    def _operand(self, operand: Value, depth: Var, tile: list[Var]) -> str:
        """One tile of an operand, with zeros past the end of the sum."""
        if isinstance(operand, Load) and operand in self.boxes:
            text = f"{self.boxes[operand]}.load({self._corner(operand)})"
            stored = tile if tile[1] in operand.index[-1].free else tile[::-1]
            text = f"tl.reshape({text}, {self.shape(stored)})" if operand.view.rank > 2 else text
            return self.let("v", operand.dtype, text + ".T" * (stored != tile))
        result_tile, self.tile = self.tile, tile
        with self.scope():
            for axis in tile:
                self.bind(axis, self.starts[axis])
            self.emit(operand.children)
            # Even a single row is loaded as a whole tile, as only those are prefetched.
            if isinstance(operand, Load) and operand.free:
                text = self.load(operand, operand.free | set(tile))
            else:
                text = f"tl.broadcast_to({self.value(operand)}, {self.shape(tile)})"
                if depth in self.tails:
                    text = f"tl.where({self.tails[depth]}, {text}, {literal(const(0, operand.dtype))})"
        self.tile = result_tile
        return self.let("v", operand.dtype, text)

    def _corner(self, access: Load | Store) -> str:
        corner = []
        for index in access.index:
            axis = next((axis for axis in index.free if axis in self.starts), None)
            rest = index - axis.index if axis else index
            terms = [self.starts[axis]] if axis else []
            terms += [self.index(rest)] * (rest.static != 0 or not terms)
            corner.append(f"tl.cast({' + '.join(terms)}, tl.int32)" if self.tiling.wide else " + ".join(terms))
        return f"[{', '.join(corner)}]"

    def _finish(self, dot: Dot) -> None:
        """The epilogue, if need be on each half of the columns in turn."""
        rows, columns = self.tile
        pieces = {"acc": "left"}
        if self.tiling.halved:
            self.blocks[columns] //= 2
            paired = f"tl.reshape(acc, [{self.blocks[rows]}, 2, {self.blocks[columns]}])"
            self.line(f"near, far = tl.split(tl.permute({paired}, [0, 2, 1]))")
            pieces = {"near": "left", "far": f"left + {self.blocks[columns]}"}
        # A row of tiles may end within the first half of one.
        overhangs = not columns.size.multiple_of(self.blocks[columns] * len(pieces))
        self.bind(rows, "top")
        for piece, start in pieces.items():
            with self.scope():
                self.names[dot], self.starts[columns] = piece, start
                self.bind(columns, start, overhangs)
                self.act(list(self.kernel.effects))

    def store(self, store: Store) -> None:
        if store not in self.boxes:
            return super().store(store)
        value = self.filled(self.names[store.value], store.value)
        if store.view.rank > 2:
            value = f"tl.reshape({value}, {self.shape(self.kernel.axes)})"
        return self.line(f"{self.boxes[store]}.store({self._corner(store)}, {value})")
