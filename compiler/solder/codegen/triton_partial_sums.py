"""Prints a kernel with partial sums as Triton. Each program is a part: it loops over its share of the rows."""

from solder.codegen.emitter import reduction_loops
from solder.codegen.triton import TritonEmitter
from solder.ir.effects import PartialSum, Store
from solder.ir.index import ceil_div
from solder.ir.node import find
from solder.ir.program import Kernel
from solder.ir.values import Load


class PartialSumEmitter(TritonEmitter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        (self.row,), (self.column,) = kernel.axes, kernel.reduced
        self.totals = {partial: self.fresh("acc") for partial in kernel.partial_sums}

    def body(self) -> None:
        self.bind_program()
        self.bind(self.column, None)
        self.emit(self.kernel.effects)  # What is the same in every row, such as a norm's weights.
        for total in self.totals.values():
            self.line(f"{total} = tl.full({self.shape(self.tile)}, 0.0, tl.float32)")
        count, parts = self.grouped(ceil_div(self.row.size, self.blocks[self.row])), self.kernel.partial_sums[0].parts
        with self.scope(f"for block in tl.range(program, {count}, {parts}, num_stages={self.tiling.stages}):"):
            block = f"({count} - 1 - block)" if self.tiling.reverse_grid else "block"
            self.bind(self.row, f"{block} * {self.blocks[self.row]}")
            loops, final_effects = reduction_loops(self.kernel)
            self.row_in_registers(loops)
            self.emit_effects(final_effects)
        for partial, total in self.totals.items():
            pointer, mask = self.access(partial, partial.address.free, [])
            if self.row in self.tile:
                self.line(f"{total} = tl.reduce({total}, 0, {self.combiner('add', partial.value.dtype)})[None, :]")
            self.line(f"tl.store({pointer} + program * {self.column.size.static}, {total}, {mask or None})")

    def needs_barrier(self, store: Store) -> bool:
        """Triton prefetches nothing in a loop with a barrier. One thread alone loads each element of a whole tile."""
        is_made_from_old = any(load.view.buffer is store.view.buffer for load in find(Load, [store.value]))
        return super().needs_barrier(store) and not (is_made_from_old and store.address.free >= {self.row, self.column})

    def store(self, store: Store) -> None:
        if not isinstance(store, PartialSum):
            super().store(store)
        elif tail := self.tails.get(self.row):
            self.line(f"{self.totals[store]} += tl.where({tail}, {self.names[store.value]}, 0.0)")
        else:
            self.line(f"{self.totals[store]} += {self.names[store.value]}")
