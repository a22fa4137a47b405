"""Prints the attention template as Triton: a block of rows stays in registers while a loop runs over the other axis.

Each step computes a tile of scores, and multiplies what the IR makes of it into the accumulators. If the IR has the
rows' maximum, the softmax is online: what was accumulated is rescaled whenever that maximum rises. An
optimistic kernel first tries without the maximum, which saves a quarter of the loop's instructions.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from solder.codegen.emitter import tma_descriptors
from solder.codegen.triton import TritonEmitter
from solder.codegen.triton_values import literal
from solder.ir.effects import Effect
from solder.ir.index import Var, ceil_div, volume
from solder.ir.node import Lookup, Node, find, rewrite
from solder.ir.program import Kernel
from solder.ir.tiling import AttentionTiling
from solder.ir.values import TRUE, Apply, Cast, Load, Reduce, Sparse, Value, const, identity

# Within these bounds a sum has not overflowed, and a weight that underflowed is under 2**-94 of its row's total.
_LEAST_SUM, _GREATEST_SUM = 2.0**-32, 2.0**100
_PARTIAL_SUMS = 8  # So many of a row's sums lie in its threads' own registers, and need no exchange in the loop.


class _Span(NamedTuple):
    """One loop over some of the blocks."""

    steps: str
    """The arguments of its `range`."""
    start: str
    """Where the block of `step` begins."""
    is_full: bool
    overhangs: bool
    begin: str = ""
    """The line before the loop."""
    advance: str = ""
    """The loop's last line."""


def _without_casts(value: Value) -> Value:
    return _without_casts(value.operand) if isinstance(value, Cast) else value


class AttentionEmitter(TritonEmitter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.tiling: AttentionTiling = kernel.tiling_as(AttentionTiling)
        self.rows, (self.loop,) = kernel.axes[-1], kernel.reduced
        self.descriptors = tma_descriptors(kernel)
        self.arguments += self.descriptors.values()
        self.scores = [dot for dot in kernel.dots if self.loop not in dot.over]
        self.sums = {dot: self.fresh("acc") for dot in kernel.dots if self.loop in dot.over}
        statistics = [node for node in kernel.reductions if isinstance(node, Reduce)]
        self.peak = next((node for node in statistics if node.op == "maximum"), None)
        self.totals = {node: self.fresh("total") for node in statistics if node.op == "add"}

    def body(self) -> None:
        self._locate()
        sparse = find(Sparse, self.kernel.effects)
        spans = list(self._listed_spans(sparse[0]) if sparse else self._dense_spans())
        for axis in (self.rows, *self.kernel.inner):
            self.tile = [self.rows, self.loop if axis is self.rows else axis]
            self.bind(axis, self.starts.get(axis))
        for dot in self.scores:
            self._operand(dot.products[0][0], self.rows)
        self._loops(spans, shifted=not self.tiling.optimistic)
        if self.tiling.optimistic:
            with self.scope(f"if {self._left_range()}:"):
                self._loops(spans, shifted=True)
        self._epilogue()

    def _loops(self, spans: list[_Span], shifted: bool) -> None:
        for dot, name in self.sums.items():
            self.line(f"{name} = tl.full({self.shape([self.rows, self._head(dot)])}, 0.0, tl.float32)")
        for name in self.totals.values():
            self.line(f"{name} = tl.full([{self.blocks[self.rows]}, {_PARTIAL_SUMS}], 0.0, tl.float32)")
        if self.peak:
            start = identity("maximum" if shifted else "add", torch.float32)
            self.line(f"peak = {literal(start, self.shape([self.rows]))}")
        for span in spans:
            self._loop(span, shifted)

    def _left_range(self) -> str:
        """Whether a sum of any row is too large, too small or NaN."""
        sums = (*self.sums.values(), *self.totals.values())
        sizes = [self.let("size", torch.float32, f"{self._sum(f'tl.abs({name})')}[:, None]") for name in sums]
        fits = " & ".join(f"({size} > {_LEAST_SUM:.2g}) & ({size} < {_GREATEST_SUM:.2g})" for size in sizes)
        self.line(f"fits = {fits} | ~{self.tails[self.rows]}" if self.rows in self.tails else f"fits = {fits}")
        return f"{self._sum(self._sum('tl.where(fits, 0.0, 1.0)'), axis=0)} > 0"

    def _sum(self, terms: str, axis: int = 1) -> str:
        return f"tl.reduce({terms}, {axis}, {self.combiner('add', torch.float32)})"

    def _head(self, node: Node) -> Var:
        """The inner axis that a node varies with. A row's statistic has none, and any will do."""
        return next((axis for axis in self.kernel.inner if axis in node.free), self.kernel.inner[0])

    # Which blocks

    def _locate(self) -> None:
        self.bind_program()
        *batch, rows = self.kernel.axes
        count = self.grouped(ceil_div(rows.size, self.blocks[rows]))
        group = self.tiling.group
        self.line(f"first = program // ({group} * {count}) * {group}")
        self.line(f"heads = tl.minimum({self.grouped(volume(batch))} - first, {group})")
        self.line(f"within = program % ({group} * {count})")
        position = f"({count} - 1 - within // heads)" if self.tiling.last_rows_first else "within // heads"
        self.line(f"top = {position} * {self.blocks[rows]}")
        self.starts[rows] = "top"
        outer = "(first + within % heads)"
        for axis in reversed(batch):
            self.bind(axis, f"{outer} % {self.grouped(axis.size)}")
            outer += f" // {self.grouped(axis.size)}"

    def _share(self, count: str) -> tuple[str, str]:
        """Where this program's steps begin and end, out of `count`."""
        part, parts = self.kernel.axes[0].name, self.tiling.splits
        return (f"{count} * {part} // {parts}", f"{count} * ({part} + 1) // {parts}") if parts > 1 else ("0", count)

    def _dense_spans(self) -> Iterator[_Span]:
        size, block = self.loop.size, self.blocks[self.loop]
        whole = self.grouped(size // block)
        if whole != "0":
            yield _Span(", ".join(self._share(whole)), f"step * {block}", is_full=False, overhangs=False)
        if not size.multiple_of(block):
            first, end = self._share(self.grouped(ceil_div(size, block) - size // block))
            yield _Span(f"{first}, {end}, num_stages=1", f"({whole} + step) * {block}", is_full=False, overhangs=True)

    def _listed_spans(self, sparse: Sparse) -> Iterator[_Span]:
        """Each step loads the next one's entry. Were it to load its own, that would cost the tiles a pipeline stage."""
        listed, block = sparse.block[1], self.blocks[self.loop]
        ratio, overhangs = listed // block, not self.loop.size.multiple_of(listed)
        last = self.index(ceil_div(self.loop.size, listed) - 1)
        self.tile = []
        with self.scope():
            self.names[self.rows] = "top"
            for is_full, (count, head) in ((True, sparse.lists[2:]), (False, sparse.lists[:2])):
                assert isinstance(head, Load)
                self.emit([count])
                first, end = self._share(f"{self.names[count]} * {ratio}")
                entries = f"{self.parameters[head.view.buffer]} + {self.grouped(head.address)}"
                entry = self.let("entry", head.dtype, f"tl.load({entries} + {first} // {ratio}, {first} < {end}, 0)")
                begin, entry = f"{entry}_now = {entry}", f"{entry}_now"
                advance = f"{entry} = tl.load({entries} + (step + 1) // {ratio}, step + 1 < {end}, 0)"
                position = f"tl.minimum(tl.maximum({entry}, 0), {last}).to(tl.int32){self.index_cast}"
                start = f"{position} * {listed} + step % {ratio} * {block}"
                yield _Span(f"{first}, {end}", start, is_full, overhangs, begin, advance)

    # The main loop

    def _loop(self, span: _Span, shifted: bool) -> None:
        in_loop = [effect for effect in self.kernel.effects if self.loop in effect.free]
        weights = [left for dot in self.sums for left, _ in dot.products]
        statistics = [node.body for node in (self.peak, *self.totals) if node]
        resolved = self._resolved([*statistics, *weights, *in_loop], span.is_full, shifted)
        self.tile = [self.rows, self.loop]
        self.emit(resolved.values())
        if span.begin:
            self.line(span.begin)
        with self.scope(f"for step in tl.range({span.steps}):"):
            self.line(f"start = {span.start}")
            for dot in self.kernel.dots:
                self._streamed(dot.products[0][1], span)
            self._bind_loop([self.rows, self.loop], span)
            for dot in self.scores:
                ((resident, streamed),) = dot.products
                self.names[dot] = self.let("s", dot.dtype, self._dot(self.names[resident], streamed, ".T"))
            if self.peak:
                self._mask_overhang(resolved[self.peak.body], span)
            if self.peak and shifted:
                summand = resolved[next(iter(self.totals)).body]
                self._rescale(self.peak, resolved[self.peak.body], _without_casts(summand))
            self.emit(resolved.values())
            for total, name in self.totals.items():
                shape = [self.blocks[self.rows], self.blocks[self.loop] // _PARTIAL_SUMS, _PARTIAL_SUMS]
                self.line(f"{name} += " + self._sum(f"tl.reshape({self.names[resolved[total.body]]}, {shape})"))
            for dot, name in self.sums.items():
                for left, streamed in dot.products:
                    tile = self.names[resolved[left]]
                    is_masked = any(_without_casts(left) is _without_casts(total.body) for total in self.totals)
                    if span.overhangs and not is_masked:
                        tile = f"tl.where({self.tails[self.loop]}, {tile}, {literal(const(0, left.dtype))})"
                    self.line(f"{name} = {self._dot(self.broadcast(tile, resolved[left]), streamed, f', {name}')}")
            self.emit_effects([resolved[effect] for effect in in_loop])
            if span.advance:
                self.line(span.advance)
        self.tails.pop(self.loop, None)

    def _resolved(self, roots: Sequence[Node], is_full: bool, shifted: bool) -> dict[Node, Any]:
        """The roots as they are in the blocks that one loop visits."""

        def rule(node: Node, new: Lookup) -> Node | None:
            if isinstance(node, Sparse):
                return node.in_full_blocks if is_full else new(node.value)
            if isinstance(node, Apply) and node.op == "is_dealt":
                return TRUE
            if node is self.peak and not shifted:
                return const(0, torch.float32)
            return node if isinstance(node, Reduce) else None

        return dict(zip(roots, rewrite(roots, rule), strict=True))

    def _bind_loop(self, tile: list[Var], span: _Span) -> None:
        self.tile = tile
        self.bind(self.loop, "start", span.overhangs)
        if not span.overhangs:
            self.tails.pop(self.loop, None)

    def _mask_overhang(self, score: Value, span: _Span) -> None:
        self.emit([score])
        tile = self.broadcast(self.names[score], score)
        if span.overhangs:
            tile = f'tl.where({self.tails[self.loop]}, {tile}, float("-inf"))'
        self.names[score] = self.let("v", score.dtype, tile)

    def _rescale(self, peak: Reduce, score: Value, term: Value) -> None:
        """`term` is the exponential of `score` less the maximum."""
        self.line(f"higher = tl.maximum(peak, {self._across_row('reduce', peak, self.names[score])})")
        self.names[peak] = "higher[:, None]"
        with self.scope():  # The term of the old maximum is the factor by which all the old terms shrink.
            self.names[score] = "peak[:, None]"
            self.emit([term])
            shrink = self.names[term]
        self.line("peak = higher")
        for name in (*self.totals.values(), *self.sums.values()):
            self.line(f"{name} = {name} * {shrink}")

    def _dot(self, left: str, streamed: Value, rest: str) -> str:
        # Three TF32 products have about the precision of fp32.
        precision = f', input_precision="{"tf32" if self.tiling.tf32 else "tf32x3"}"'
        return f"tl.dot({left}, {self.names[streamed]}{rest}{precision if streamed.dtype == torch.float32 else ''})"

    def _streamed(self, operand: Value, span: _Span) -> None:
        if operand in self.names:
            return
        with self.scope():
            if operand not in self.descriptors:
                self._bind_loop([self.loop, self._head(operand)], span)
            name = self._operand(operand, self.loop)
        self.names[operand] = name

    def _operand(self, operand: Value, axis: Var) -> str:
        """A tile with a row for each point of the axis, and zeros past the end of the head."""
        self.tile = [axis, self._head(operand)]
        load = operand.operand if isinstance(operand, Cast) else operand
        assert isinstance(load, Load)
        if load not in self.descriptors:
            self.emit(load.children)
        text = self.load(load, load.free | set(self.tile)) + ("" if load is operand else ".to(tl.float32)")
        self.names[operand] = self.let("v", operand.dtype, text)
        return self.names[operand]

    def load(self, load: Load, axes: frozenset[Var]) -> str:
        if load not in self.descriptors:
            return super().load(load, axes)
        dimensions = [axis for index in load.index for axis in index.free]
        offsets = ("0" if axis in self.kernel.inner else self.starts.get(axis, axis.name) for axis in dimensions)
        cast = "tl.cast({}, tl.int32)" if self.tiling.int64_indices else "{}"
        box = f"{self.descriptors[load]}.load([{', '.join(map(cast.format, offsets))}])"
        return f"tl.reshape({box}, {self.shape(dimensions[-2:])}){'' if dimensions[-2:] == self.tile else '.T'}"

    def _epilogue(self) -> None:
        self.names.update(self.sums.items())
        for total, name in self.totals.items():
            self.names[total] = self.let("v", total.dtype, f"{self._sum(name)}[:, None]")
        if self.peak:
            self.names[self.peak] = "peak[:, None]"
        by_head: dict[Var, list[Effect]] = {}
        for effect in self.kernel.effects:
            if self.loop not in effect.free:
                by_head.setdefault(self._head(effect), []).append(effect)
        for head, effects in by_head.items():
            self.tile = [self.rows, head]
            self.emit_effects(effects)
