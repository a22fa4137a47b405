"""The `attention` pass."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

import torch

from solder.attention.find import Attention, find_attention
from solder.attention.library import library_steps
from solder.attention.registry import BACKWARD, FORWARD, REGISTRY, Config, Problem, config_error, cost
from solder.attention.template import template_steps
from solder.attention.unfused import unround_scores
from solder.ir.index import volume
from solder.ir.node import find, walk
from solder.ir.program import Matmul, Program, Step
from solder.ir.values import Dot, Load, Sparse
from solder.options import Options
from solder.schedule.inline import drop_dead_stores
from solder.target import Target
from solder.template.choose import Implementation, Occurrence, Occurrences, choose
from solder.template.registry import TILED, Candidate


def fuse_attention(program: Program, target: Target, options: Options) -> Program:
    occurrences = list(find_attentions(program, target, options))
    while occurrences:
        chosen = choose(program, occurrences, target, options)
        steps = tuple(_writers_first(chosen.steps, set(program.steps)))
        if len(steps) == len(chosen.steps):
            return unround_scores(drop_dead_stores(replace(chosen, steps=steps)))
        occurrences.pop()  # Two passes wait for each other.
    return unround_scores(program)


def find_attentions(program: Program, target: Target, _options: Options) -> Occurrences:
    if target.language != "triton" or not any(isinstance(step, Matmul) for step in program.steps):
        return []
    return [_Pass(attention, target) for attention in find_attention(program)]


def _writers_first(steps: Sequence[Step], old: Container[Step]) -> Iterator[Step]:
    """A fused pass stands where its last matmul stood, so the readers of its earlier results wait for it.

    Steps that would wait for ever are left out.
    """
    unwritten = Counter(item for step in steps if step not in old for item in step.writes)
    waiting: list[Step] = []

    def is_ready(step: Step) -> bool:
        before = {item for other in waiting[: waiting.index(step)] for item in other.writes}
        by_others = unwritten if step in old else unwritten - Counter(step.writes)
        return not any(by_others[item] for item in step.reads) and before.isdisjoint((*step.reads, *step.writes))

    for step in steps:
        waiting.append(step)
        while ready := next(filter(is_ready, waiting), None):
            waiting.remove(ready)
            unwritten.subtract(() if ready in old else ready.writes)
            yield ready


class _Pass(Occurrence[Problem, Config]):
    registry, option = REGISTRY, "attention"

    def __init__(self, attention: Attention, target: Target) -> None:
        self.attention, self.library = attention, library_steps(attention)
        self.out_dtype, self.origins = attention.stores[0].view.dtype, attention.origins
        operands = [right for dot in find(Dot, attention.stores) for _, right in dot.products]
        positions = (*attention.batch, attention.queries, attention.keys)
        lists = (entry for sparse in find(Sparse, [attention.score]) for entry in sparse.lists)
        elementwise = walk([attention.score], skip={*operands, *lists})
        self.problem = Problem(
            FORWARD if attention.has_softmax else BACKWARD,
            batch=volume(attention.batch).hint,
            queries=attention.queries.size.hint,
            keys=attention.keys.size.hint,
            head_size=max(int(axis.size.bounds[1]) for one in operands for axis in one.free if axis not in positions),
            dtype=max((one.dtype for one in operands), key=lambda dtype: dtype.itemsize, default=torch.float32),
            target=target,
            plain=self.library is not None,
            loads_by_key=any(isinstance(node, Load) and attention.keys in node.free for node in elementwise),
        )

    def fault(self, candidate: Candidate[Config]) -> str | None:
        if not isinstance(candidate.config, Config):
            return "that is not an AttentionConfig"
        return config_error(self.problem, candidate.config) if candidate.template == TILED else None

    def cost(self, candidate: Candidate[Config]) -> float:
        return cost(self.problem, candidate.template)

    def implement(self, candidate: Candidate[Config]) -> Implementation:
        attention = self.attention
        steps: Sequence[Step] | None = self.library
        if candidate.template == TILED:
            steps = template_steps(attention, candidate.config, self.problem.target)
        if steps is None:
            return Implementation({}, ())
        replacements: dict[Step, Sequence[Step]] = {
            **dict.fromkeys(attention.replaced, ()),
            attention.replaced[-1]: steps,
        }
        # Random lists of blocks would say nothing about the user's.
        return Implementation(replacements, () if find(Sparse, attention.stores) else steps)
