"""Replaces each matmul by the best of its candidates, judged together with the work that would follow it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from solder.errors import CompileError, blame, describe
from solder.ir.index import ONE, ZERO
from solder.ir.memory import Buffer
from solder.ir.node import rewrite
from solder.ir.program import Call, Kernel, Matmul, Program, Step
from solder.ir.values import load
from solder.matmul.cost import Epilogue, predict
from solder.matmul.heuristics import objection
from solder.matmul.registry import ATEN, CUBLASLT, REGISTRY, TILED, Candidate, Config, Problem
from solder.matmul.template import awkward_operands, is_aligned, template_steps
from solder.options import Options
from solder.schedule.fuse import group
from solder.schedule.tile import tilings
from solder.schedule.traffic import bytes_touched, footprint, operations
from solder.target import Target
from solder.tune import fastest, holds_races

_MOST_TIMED = 8


class _Entrant(NamedTuple):
    steps: list[Step]
    """What takes the matmul's place."""
    plan: list[Step]
    """The same with the epilogue, as it is timed."""


def choose_matmuls(program: Program, target: Target, options: Options) -> Program:
    contests = dict(_contests(program, target, options))
    winners = [0] * len(contests)
    if holds_races(options, target):
        winners = fastest([[one.plan for one in entrants] for entrants in contests.values()], program, target)
    chosen = {place: contests[place][winner].steps for place, winner in zip(contests, winners, strict=True)}
    steps = (one for place, step in enumerate(program.steps) for one in chosen.get(place, [step]))
    return replace(program, steps=tuple(steps))


def offered(program: Program, target: Target, options: Options) -> list[list[Candidate]]:
    matmuls = (step for step in program.steps if isinstance(step, Matmul))
    return [_candidates(_describe(matmul, target, options), matmul, options) for matmul in matmuls]


def timed_templates(program: Program, target: Target, options: Options) -> list[Kernel]:
    """The template kernels, with their epilogues, among which tuning would choose."""
    plans = (one.plan for _, entrants in _contests(program, target, options) if len(entrants) > 1 for one in entrants)
    kernels = [step for plan in plans for step in plan if isinstance(step, Kernel) and step.dot]
    return [tilings(kernel, program, target)[0] for kernel in kernels]


def _contests(program: Program, target: Target, options: Options) -> Iterator[tuple[int, list[_Entrant]]]:
    """Each matmul's place, and its candidates with the likeliest first. Without tuning there is only that one."""
    matmuls = {place: step for place, step in enumerate(program.steps) if isinstance(step, Matmul)}
    if not matmuls:
        return
    # A trial fusion shows the epilogue that each template would get.
    templates = tuple(step.kernel if isinstance(step, Matmul) else step for step in program.steps)
    trial = group(replace(program, steps=templates), target)
    needed = {*trial.returned, *trial.borrowed, *(item for step in trial.steps for item in step.reads)}
    fused = {
        kernel.writes[0]: replace(
            kernel, effects=tuple(store for store in kernel.stores if store.view.buffer in needed)
        )
        for kernel in trial.kernels
        if kernel.dot
    }
    summed = {buffer for kernel in trial.kernels if kernel.reduced and not kernel.dot for buffer in kernel.reads}
    for place, matmul in matmuls.items():
        yield place, _entrants(matmul, fused[matmul.writes[0]], summed, target, options)


def _entrants(matmul: Matmul, fused: Kernel, summed: set[Buffer], target: Target, options: Options) -> list[_Entrant]:
    problem, epilogue = _describe(matmul, target, options), _epilogue(matmul, fused)
    assert fused.dot
    loaded = bytes_touched(one for one in fused.loads if one not in fused.dot.children)
    work = Epilogue(loaded, bytes_touched(fused.stores), 0, 0)
    for apart in epilogue:
        # A reduction that reads its result would take it in, and then not have to read that.
        absorbed = sum(buffer.bytes for buffer in apart.writes if buffer in summed)
        moved = max(bytes_touched(apart.loads) + bytes_touched(apart.stores) - absorbed, 1)
        work = work._replace(operations=operations(apart) * apart.points, apart=moved)
    ranked = sorted(_candidates(problem, matmul, options), key=lambda item: predict(problem, item, work))
    timed = [item for place, item in enumerate(ranked) if place < _MOST_TIMED or item.template != TILED]

    def entrant(item: Candidate) -> _Entrant:
        if item.template == TILED:
            return _Entrant(*(template_steps(matmul, kernel, item.config, target) for kernel in (matmul.kernel, fused)))
        calls: list[Step] = [*matmul.calls] if item.template == ATEN else [_with_bias_as_vector(matmul)]
        return _Entrant(calls, [*calls, *epilogue])

    return [entrant(item) for item in (timed if options.tune else ranked[:1])]


def _with_bias_as_vector(matmul: Matmul) -> Call:
    (call,), bias = matmul.calls, matmul.bias
    assert bias is not None
    return replace(call, args=(bias.squeeze(0) if bias.rank == 2 else bias, *call.args[1:]))


def _describe(matmul: Matmul, target: Target, options: Options) -> Problem:
    (left, right), bias = matmul.products[0], matmul.bias
    return Problem(
        matmul.op,
        batch=left.shape[0].hint if left.rank == 3 else 1,
        m=left.shape[-2].hint,
        n=right.shape[-1].hint,
        k=sum(operand.shape[-1].hint for operand, _ in matmul.products),
        dtype=left.dtype,
        aligned=all(is_aligned(operand) for pair in matmul.products for operand in pair),
        right_transposed=right.strides[-2] is ONE,
        target=target,
        row_bias=bias is not None and (bias.rank < 2 or bias.shape[-2] is ONE or bias.strides[-2] is ZERO),
        tuning=options.tune,
        vector_bias=bias is not None and bias.rank == 1 and matmul.calls[0].kwargs.get("beta", 1) == 1,
        repacked_bytes=sum(map(footprint, awkward_operands(matmul))),
    )


def _candidates(problem: Problem, matmul: Matmul, options: Options) -> list[Candidate]:
    with blame(matmul.kernel.origins):
        proposed = REGISTRY.candidates(problem, matmul.writes[0].dtype)
    for item in proposed:
        if fault := _fault(problem, item):
            raise CompileError(f"a heuristic offers {item.config} for {describe(matmul.kernel.origins)}, but {fault}")
    allowed = [item for item in proposed if options.matmul in ("auto", "template" if item.template == TILED else ATEN)]
    if not allowed:
        raise CompileError(f"matmul={options.matmul!r} leaves no candidate for {describe(matmul.kernel.origins)}")
    return allowed


def _fault(problem: Problem, candidate: Candidate) -> str | None:
    if not isinstance(candidate.config, Config):
        return "that is not a MatmulConfig"
    if candidate.template == CUBLASLT and not (problem.op == "addmm" and problem.row_bias):
        return "cublaslt needs an addmm whose bias is the same in every row"
    return objection(problem, candidate.config) if candidate.template == TILED else None


def _epilogue(matmul: Matmul, fused: Kernel) -> list[Kernel]:
    """What is left of the fused kernel if ATen computes the product."""
    (product,) = matmul.kernel.stores
    stores = [store for store in fused.stores if store is not product]
    stores = list(rewrite(stores, lambda node, _: load(product.view, product.index) if node is product.value else None))
    axes = tuple(axis for axis in fused.axes if axis.size is not ONE)
    return [Kernel(axes, (), tuple(stores), fused.origins[1:])] if stores else []
