"""Prints the matmul template as Triton: the tile's position, the main loop over K, and the epilogue."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from solder.codegen.emitter import tma_descriptors
from solder.codegen.triton import TritonEmitter
from solder.codegen.triton_values import literal
from solder.ir.dtypes import FP8
from solder.ir.effects import Access, Store
from solder.ir.index import Index, Var, ceil_div, product
from solder.ir.program import Kernel
from solder.ir.tiling import MatmulTiling
from solder.ir.values import Dot, Load, Value, const


class MatmulEmitter(TritonEmitter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.tiling: MatmulTiling = kernel.tiling_as(MatmulTiling)
        self.tile = list(kernel.axes[-2:])
        self.descriptors = tma_descriptors(kernel)
        self.arguments += self.descriptors.values()

    def body(self) -> None:
        (dot,) = self.kernel.dots
        with self._each_tile():
            self._locate_tile()
            self._main_loop(dot)
            self._epilogue(dot)

    def _tile_counts(self) -> list[Index]:
        return [ceil_div(axis.size, self.blocks[axis]) for axis in self.kernel.axes]

    @contextmanager
    def _each_tile(self) -> Iterator[None]:
        if not self.tiling.persistent_programs:
            self.bind_program()
            yield
            return
        # Flattened into the main loop, so that the next tile's operands load during this one's epilogue.
        tiles = self.index(product(self._tile_counts()))
        bounds = f"tl.program_id(0){self.index_cast}, {tiles}, {self.tiling.persistent_programs}"
        with self.scope(f"for program in tl.range({bounds}, flatten=True):"):
            yield

    def _locate_tile(self) -> None:
        *batch_counts, rows, columns = map(self.grouped, self._tile_counts())
        *batch, row, column = self.kernel.axes
        group = self.tiling.group_m
        for position, axis in enumerate(batch):
            tiles_within = " * ".join([*batch_counts[position + 1 :], rows, columns])
            start = f"program // ({tiles_within})"
            self.bind(axis, f"{start} % {batch_counts[position]}" if position > 0 else start)
        self.line(f"tile = program % ({rows} * {columns})" if batch else "tile = program")
        self.line(f"first_row = tile // ({group} * {columns}) * {group}")
        self.line(f"height = tl.minimum({rows} - first_row, {group})")
        self.line(f"within = tile % ({group} * {columns})")
        self.line(f"top = (first_row + within % height) * {self.blocks[row]}")
        self.line(f"left = within // height * {self.blocks[column]}")
        self.starts |= {row: "top", column: "left"}

    def _main_loop(self, dot: Dot) -> None:
        rows, columns = self.tile
        self.line(f"acc = {literal(const(0, dot.dtype), self.shape(self.tile))}")
        for (left, right), k_axis in zip(dot.products, self.kernel.reduced, strict=True):
            setting = ""
            if left.dtype == torch.float32:
                setting = f', input_precision="{"tf32" if self.tiling.tf32 else "ieee"}"'
            elif left.dtype == torch.int8:
                setting = ", out_dtype=tl.int32"
            elif left.dtype in FP8:  # Tensor cores keep few bits of an fp8 sum, so each step is added up in fp32.
                setting = f", max_num_imprecise_acc={self.blocks[k_axis]}"
            with self.loop_over(k_axis):
                tiles = self._operand(left, k_axis, [rows, k_axis]), self._operand(right, k_axis, [k_axis, columns])
                self.line(f"acc = tl.dot({', '.join(tiles)}, acc{setting})")

    def _operand(self, operand: Value, k_axis: Var, tile: list[Var]) -> str:
        """One tile of an operand, with zeros past the end of the sum."""
        if isinstance(operand, Load) and operand in self.descriptors:
            text = f"{self.descriptors[operand]}.load({self._tma_offsets(operand)})"
            transposed = tile[1] not in operand.index[-1].free
            if operand.view.rank > 2:
                text = f"tl.reshape({text}, {self.shape(reversed(tile) if transposed else tile)})"
            return self.let("v", operand.dtype, f"{text}.T" if transposed else text)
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
                if k_axis in self.tails:
                    text = f"tl.where({self.tails[k_axis]}, {text}, {literal(const(0, operand.dtype))})"
        self.tile = result_tile
        return self.let("v", operand.dtype, text)

    def _tma_offsets(self, access: Access) -> str:
        offsets = []
        for index in access.index:
            axis = next((axis for axis in index.free if axis in self.starts), None)
            if axis is None:
                offset = self.index(index)
            elif index is axis.index:
                offset = self.starts[axis]
            else:
                offset = f"{self.starts[axis]} + {self.index(index - axis.index)}"
            offsets.append(f"tl.cast({offset}, tl.int32)" if self.tiling.int64_indices else offset)
        return f"[{', '.join(offsets)}]"

    def _epilogue(self, dot: Dot) -> None:
        rows, columns = self.tile
        overhangs = not columns.size.multiple_of(self.blocks[columns])
        subtiles = {"acc": "left"}  # The variable that holds each subtile, and its first column.
        if self.tiling.epilogue_subtile:
            self.blocks[columns] //= 2
            paired = f"tl.reshape(acc, [{self.blocks[rows]}, 2, {self.blocks[columns]}])"
            self.line(f"near, far = tl.split(tl.permute({paired}, [0, 2, 1]))")
            subtiles = {"near": "left", "far": f"left + {self.blocks[columns]}"}
        self.bind(rows, "top")
        for subtile, start in subtiles.items():
            with self.scope():
                self.names[dot] = subtile
                self.starts[columns] = start
                self.bind(columns, start, overhangs)
                self.emit_effects(list(self.kernel.effects))

    def store(self, store: Store) -> None:
        if store not in self.descriptors:
            return super().store(store)
        value = self.broadcast(self.names[store.value], store.value)
        if store.view.rank > 2:
            value = f"tl.reshape({value}, {self.shape(self.kernel.axes)})"
        return self.line(f"{self.descriptors[store]}.store({self._tma_offsets(store)}, {value})")
