"""Writes an operand of a matmul out as one expression, down to the products that the scores come from."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from solder.frontend.attention import MAX_HEAD_SIZE
from solder.ir.dtypes import HALVES
from solder.ir.effects import Store
from solder.ir.index import ONE, ZERO, Index, Var
from solder.ir.mask import ALWAYS
from solder.ir.memory import Buffer
from solder.ir.node import Lookup, Node, find, rewrite, walk
from solder.ir.printer import format_index
from solder.ir.program import Kernel, Matmul, Program, Step
from solder.ir.values import Apply, Cast, Dot, Indirect, Load, Reduce, Sparse, Value, substitute
from solder.schedule.exact import exact_indices
from solder.schedule.inline import Uses, recompute
from solder.schedule.traffic import cost_of

EXPONENTIALS = ("exp", "fast_exp")
_MAX_BIAS_COST = 48  # In additions. A costlier bias that several heads share is computed once, and loaded.


def head_axis(size: Index) -> Var | None:
    """Heads of one size share an axis, so that a tile of keys is loaded once for two products."""
    least, most = size.bounds
    name = "d" + re.sub(r"\W", "_", format_index(size))
    return Var(size, name, False) if least > 1 and most <= MAX_HEAD_SIZE else None


class Producers:
    """The steps whose results can be computed again wherever a matmul is."""

    def __init__(self, program: Program, uses: Uses, start: int, horizon: int) -> None:
        """Those from `start` on. `horizon` is the position of the last matmul that they may move to."""
        self.uses, self.horizon = uses, horizon
        self.steps: dict[Buffer, Kernel | Matmul] = {}
        self.product_sizes: dict[Buffer, set[Index]] = defaultdict(set)
        """For each buffer, the sizes of the short products that it is made from, with no other matmul between."""
        self.exponentiated: set[Buffer] = set()
        self.constants: set[Buffer] = set()
        self.unrounded = {one.reads[0]: one for one in program.kernels if one.origins == ("unrounded",)}
        """For each output that training saves, the kernel that copies it to fp32."""
        for position, step in enumerate(program.steps[start:], start):
            if position > horizon and isinstance(step, Matmul):  # What lies before it may still be made of the scores.
                break
            if isinstance(step, Kernel | Matmul) and self.is_pure(step, position, program):
                self._add(step)

    def can_wait(self, step: Step, position: int, program: Program) -> bool:
        """Whether the step gives the same if it runs later, up to the horizon, with the steps that use its results."""
        if not isinstance(step, Kernel | Matmul) or not program.external.isdisjoint(step.writes):
            return False
        return not self.uses.is_stale(_kernel_of(step), position, self.horizon)

    def is_pure(self, step: Kernel | Matmul, position: int, program: Program) -> bool:
        """Whether it can wait, and nothing else writes its results."""
        is_only_writer = all(len(self.uses.writers[buffer.root]) == 1 for buffer in step.writes)
        return is_only_writer and self.can_wait(step, position, program)

    def _add(self, step: Kernel | Matmul) -> None:
        kernel = _kernel_of(step)
        if [type(effect) for effect in kernel.effects] != [Store] or kernel.has_scan:
            return
        (buffer,) = kernel.writes
        self.steps[buffer] = step
        if isinstance(step, Matmul):
            if len(kernel.reduced) == 1 and head_axis(kernel.reduced[0].size):
                self.product_sizes[buffer] = {buffer.whole.numel}
            return
        self.product_sizes[buffer] = {size for read in kernel.reads for size in self.product_sizes[read]}
        has_exponential = any(node.op in EXPONENTIALS for node in find(Apply, kernel.effects))
        if self.product_sizes[buffer] and (has_exponential or not self.exponentiated.isdisjoint(kernel.reads)):
            self.exponentiated.add(buffer)
        if not kernel.reduced and self.constants.issuperset(kernel.reads):
            self.constants.add(buffer)

    def kernel(self, buffer: Buffer) -> Kernel:
        return _kernel_of(self.steps[buffer])

    def computed(self, load: Load) -> Value | None:
        """The load's value in terms of its producer's operands. A reduction keeps the producer's reduced axis."""
        if load.view.buffer not in self.steps:
            return None
        return recompute(load.view, load.index, load.mask, self.kernel(load.view.buffer))

    def operand(self, value: Value, axis: Var, head: Var) -> Value:
        """Queries, keys or values, read from where they were before any copy that transposed or repeated them."""
        best = value
        while isinstance(load := narrowest(value), Load) and isinstance(source := self.computed(load), Load | Cast):
            value = source.to(best.dtype)
            if not isinstance(load := narrowest(source), Load) or load.mask is not ALWAYS:
                break
            strides = [load.address.coefficient(one) for one in (axis, head)]
            rest = load.address - strides[0] * axis.index - strides[1] * head.index
            if ONE in strides and strides[1] is not ZERO and rest.free.isdisjoint((axis, head)):
                best = value
        return best


def _kernel_of(step: Kernel | Matmul) -> Kernel:
    return step.kernel if isinstance(step, Matmul) else step


def narrowest(value: Value) -> Value:
    """The 16-bit value that this one is widened from, or else this one."""
    return value.operand if isinstance(value, Cast) and value.operand.dtype in HALVES else value


@dataclass
class Expansion:
    """Expressions of the scores between a row and a column."""

    producers: Producers
    rows: Var
    columns: Var
    size: Index
    """The number of scores."""
    with_statistics: bool
    """Reductions along a row of scores are written out too."""
    stores: dict[Buffer, Store] = field(default_factory=dict)
    """For each buffer that depends on the scores, the store that would fill it."""
    done: dict[Load, Value] = field(default_factory=dict)

    def expand(self, value: Value) -> Value:
        def rule(node: Node, new: Lookup) -> Node | None:
            if isinstance(node, Sparse):  # Its lists are read by address.
                return node.replace(value=new(node.value))
            if isinstance(node, Load) and isinstance(load := node.rebuild(new), Load):
                if load not in self.done:
                    self.done[load] = self._expanded(load) or load
                return self.done[load]
            return None

        return exact_indices(rewrite([value], rule))[0]

    def follow_statistics(self) -> None:
        """Adds the stores of what is made from the rows' statistics alone, such as a logsumexp."""
        for buffer, step in self.producers.steps.items():
            sources = [self.stores[read] for read in step.reads if read in self.stores]
            if not (isinstance(step, Kernel) and sources) or any(self.columns in one.free for one in sources):
                continue
            loads = [one for one in step.loads if one.view.buffer not in self.producers.constants]
            is_by_row = all(one.view.buffer in self.stores and one.address is step.stores[0].address for one in loads)
            layouts = {(one.shape, one.strides) for one in (buffer, *(source.view.buffer for source in sources))}
            if is_by_row and len(layouts) == 1:
                self.expand(Load(buffer.dtype, sources[0].view.replace(buffer=buffer), sources[0].index, ALWAYS))

    def _varies_with_both(self, node: Node) -> bool:
        return all(axis in node.free or axis.size is ONE for axis in (self.rows, self.columns))

    def _expanded(self, load: Load) -> Value | None:
        producers, buffer = self.producers, load.view.buffer
        from_scores = self.size in producers.product_sizes[buffer]
        wanted = self._varies_with_both(load) or buffer in producers.constants or (from_scores and self.with_statistics)
        if not wanted or (value := producers.computed(load)) is None:
            return None
        step = producers.steps[buffer]
        if isinstance(step, Matmul):
            value = self._product(value) if from_scores else None
        elif step.reduced:
            value = self._statistic(value, step) if from_scores and self.with_statistics else None
        else:
            value = self.expand(value)
        if value is None or not find(Dot, [value]):
            return value if value and self._is_worth_recomputing(value, buffer) else None
        self.stores[buffer] = Store(load.view, load.index, value)
        return value

    def _is_worth_recomputing(self, value: Value, buffer: Buffer) -> bool:
        each_score = [node for node in walk([value]) if self._varies_with_both(node)]
        gathers = any(isinstance(node, Indirect) for node in each_score)
        is_cheap = not gathers and sum(map(cost_of, each_score)) <= _MAX_BIAS_COST
        return not find(Reduce, [value]) and (is_cheap or buffer.whole.numel is self.size)

    def _statistic(self, value: Value, kernel: Kernel) -> Value | None:
        if [axis.size for axis in kernel.reduced] != [self.columns.size] or self.columns in value.free:
            return None
        return self.expand(substitute([value], {kernel.reduced[0]: self.columns.index})[0])

    def _product(self, value: Value) -> Value | None:
        """The product as a row's tile times a column's, if it is one, with what its matmul adds to it."""
        dots = find(Dot, [value])
        if len(dots) != 1 or not dots[0].dtype.is_floating_point or not (head := head_axis(dots[0].over[0].size)):
            return None
        (dot,) = dots
        operands = substitute(dot.products[0], {dot.over[0]: head.index})
        of_row, of_column = sorted(operands, key=lambda operand: self.columns in operand.free)
        if self.columns in of_row.free or self.rows in of_column.free or not of_column.free >= {self.columns, head}:
            return None
        if head not in of_row.free or not all(isinstance(one, Load) and one.mask is ALWAYS for one in operands):
            return None
        pair = self.producers.operand(of_row, self.rows, head), self.producers.operand(of_column, self.columns, head)
        if narrowest(pair[0]).dtype == narrowest(pair[1]).dtype:  # The tensor cores multiply 16-bit numbers exactly.
            pair = narrowest(pair[0]), narrowest(pair[1])
        if pair[0].dtype not in (*HALVES, dot.dtype):
            return None

        def rule(node: Node, _: Lookup) -> Node | None:
            if node is dot:
                return Dot(dot.dtype, (pair,), (head,))
            return self.expand(node) if isinstance(node, Load) and node not in dot.children else None

        return rewrite([value], rule)[0]
