"""Prints the grouped matmul template as Triton. Each group's rows start a new tile."""

from collections.abc import Iterator
from contextlib import contextmanager

from solder.codegen.emitter import tma_descriptors
from solder.codegen.triton import TritonEmitter
from solder.codegen.triton_values import literal
from solder.ir.index import Var, ceil_div
from solder.ir.mask import ge_zero
from solder.ir.node import find
from solder.ir.program import Kernel
from solder.ir.tiling import MatmulTiling
from solder.ir.values import Load, Value, const, substitute


class GroupedEmitter(TritonEmitter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.tiling: MatmulTiling = kernel.tiling_as(MatmulTiling)
        self.descriptors = tma_descriptors(kernel)
        self.arguments += self.descriptors.values()
        self.rows, self.columns = kernel.axes
        (self.k,), (self.groups,) = kernel.reduced, kernel.inner
        (self.group,) = (dot for dot in kernel.dots if dot.over == kernel.inner)
        self.accumulators = {dot: self.fresh("acc") for dot in kernel.dots if dot is not self.group}
        self.across = self.grouped(ceil_div(self.columns.size, self.blocks[self.columns]))
        self.add = self.combiner("add", self.group.dtype)

    def body(self) -> None:
        self._count_tiles()
        with self._each_tile("row_tiles", flatten=bool(self.tiling.persistent_programs)):
            self._locate_tile()
            self._start_tile("group", "bottom")
            self._main_loop()
            self._epilogue()
        # The rows after the last group have no product, but their epilogue may give them a value.
        height, size = self.blocks[self.rows], self.grouped(self.rows.size)
        self.line(f"rest = {self._sum(f'{self.groups.name} == {self.groups.size.hint - 1}', 'ends')}")
        with self._each_tile(f"(({size} - rest + {height - 1}) // {height})", flatten=False):
            self.line(f"top = rest + program // {self.across} * {height}")
            self.line(f"left = program % {self.across} * {self.blocks[self.columns]}")
            self._start_tile(literal(const(self.groups.size.hint, self.group.dtype)), size)
            self._epilogue()

    def _count_tiles(self) -> None:
        """Every program reads all offsets. That takes no longer than to look up what another kernel made of them."""
        height, size = self.blocks[self.rows], self.index(self.rows.size)
        self.tile = [self.groups]
        self.bind(self.groups, None)
        (ends,) = find(Load, [self.group])
        previous = self.groups.index - 1
        (firsts,) = substitute([ends], {self.groups: previous}, ge_zero(previous))
        self.emit([firsts, ends])
        for name, offsets in (("firsts", firsts), ("ends", ends)):
            self.line(f"{name} = tl.minimum(tl.maximum({self.names[offsets]}, 0), {size})")
        self.line(f"counts = (tl.maximum(ends - firsts, 0) + {height - 1}) // {height}")
        self.line(f"before = tl.associative_scan(counts, 0, {self.add}) - counts")
        self.line(f"row_tiles = tl.reduce(counts, 0, {self.add}){self.index_cast}")

    @contextmanager
    def _each_tile(self, row_tiles: str, flatten: bool) -> Iterator[None]:
        bounds = f"tl.program_id(0){self.index_cast}, {row_tiles} * {self.across}, tl.num_programs(0)"
        with self.scope(f"for program in tl.range({bounds}, flatten={flatten}):"):
            yield

    def _locate_tile(self) -> None:
        band = self.tiling.group_m
        self.line(f"first_row = program // ({band} * {self.across}) * {band}")
        self.line(f"height = tl.minimum(row_tiles - first_row, {band})")
        self.line(f"within = program % ({band} * {self.across})")
        self.line(f"left = within // height * {self.blocks[self.columns]}")
        self.line("place = first_row + within % height - before")
        self.line("is_own = (place >= 0) & (place < counts)")
        self.line(f"group = {self._sum('is_own', self.groups.name)}.to(tl.int32)")
        self.line(f"top = {self._sum('is_own', f'firsts + place * {self.blocks[self.rows]}')}")
        self.line(f"bottom = {self._sum('is_own', 'ends')}")

    def _start_tile(self, group: str, bottom: str) -> None:
        self.tile = [self.rows, self.columns]
        self.names[self.group] = group
        self.starts |= {self.rows: "top", self.columns: "left"}
        self.bind(self.columns, "left")
        name = self.names[self.rows] = self.rows.name
        self.tails[self.rows] = f"{name}_live"
        self.line(f"{name} = top + tl.arange(0, {self.blocks[self.rows]}){self.index_cast}[:, None]")
        self.line(f"{name}_live = {name} < {bottom}")
        for dot, accumulator in self.accumulators.items():
            self.line(f"{accumulator} = {literal(const(0, dot.dtype), self.shape(self.tile))}")

    def _main_loop(self) -> None:
        pairs = [dot.products[0] for dot in self.accumulators]
        self.emit(child for pair in pairs for operand in pair for child in operand.children)  # A gather's indices.
        with self.loop_over(self.k):
            left = self._operand(pairs[0][0], [self.rows, self.k])
            rights = [self._operand(right, [self.k, self.columns]) for _, right in pairs]
            for accumulator, right in zip(self.accumulators.values(), rights, strict=True):
                self.line(f"{accumulator} = tl.dot({left}, {right}, {accumulator})")

    def _operand(self, operand: Value, tile: list[Var]) -> str:
        assert isinstance(operand, Load)
        if operand in self.descriptors:
            starts = {axis.index: start for axis, start in self.starts.items()}
            offsets = (f"tl.cast({starts.get(index) or self.index(index)}, tl.int32)" for index in operand.index)
            transposed = operand.index[-1] is not tile[1].index
            text = f"{self.descriptors[operand]}.load([{', '.join(offsets)}])"
            if operand.view.rank > 2:
                text = f"tl.reshape({text}, {self.shape(reversed(tile) if transposed else tile)})"
            return self.let("v", operand.dtype, f"{text}.T" if transposed else text)
        self.tile = tile
        with self.scope():
            self.bind(self.k, "start")
            self.emit(operand.children)
            return self.let("v", operand.dtype, self.load(operand, frozenset(tile)))

    def _epilogue(self) -> None:
        self.tile = [self.rows, self.columns]
        self.names.update(self.accumulators.items())
        self.emit_effects(list(self.kernel.effects))

    def _sum(self, condition: str, terms: str) -> str:
        return f"tl.reduce(tl.where({condition}, {terms}, 0), 0, {self.add})"
