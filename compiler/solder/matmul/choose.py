"""Replaces each matmul by the best of its candidates, judged together with the work that would follow it."""

from dataclasses import replace
from typing import NamedTuple

from solder.errors import CompileError, blame, describe
from solder.ir.index import ONE, ZERO
from solder.ir.memory import Buffer
from solder.ir.node import replace_node
from solder.ir.program import Call, Kernel, Matmul, Program, Step
from solder.ir.values import load
from solder.matmul.cost import Epilogue, predict_seconds
from solder.matmul.heuristics import config_error
from solder.matmul.registry import ATEN, CUBLASLT, REGISTRY, TILED, Candidate, Config, Problem
from solder.matmul.template import is_aligned, operands_to_repack, template_steps
from solder.options import Options
from solder.schedule.fuse import group
from solder.schedule.tile import tilings
from solder.schedule.traffic import bytes_touched, footprint, operations
from solder.target import Target
from solder.tune import autotune, should_autotune

_MAX_TIMED = 8


class _Implementation(NamedTuple):
    steps: list[Step]
    """What replaces the matmul. The `fuse` pass adds the epilogue later."""
    with_epilogue: list[Step]
    """What autotuning times."""


def choose_matmuls(program: Program, target: Target, options: Options) -> Program:
    choices = _choices(program, target, options)
    winners = [0] * len(choices)
    if should_autotune(options, target):
        winners = autotune([[one.with_epilogue for one in choice] for choice in choices.values()], program, target)
    chosen = {matmul: choices[matmul][winner].steps for matmul, winner in zip(choices, winners, strict=True)}
    return replace(program, steps=tuple(new for step in program.steps for new in chosen.get(step, [step])))


def proposed_candidates(program: Program, target: Target, options: Options) -> list[list[Candidate]]:
    matmuls = (step for step in program.steps if isinstance(step, Matmul))
    return [_candidates(_problem(matmul, target, options), matmul, options) for matmul in matmuls]


def timed_templates(program: Program, target: Target, options: Options) -> list[Kernel]:
    """The template kernels, with their epilogues, among which autotuning would choose."""
    timed = (one for choice in _choices(program, target, options).values() if len(choice) > 1 for one in choice)
    kernels = [step for one in timed for step in one.with_epilogue if isinstance(step, Kernel) and step.dot]
    return [tilings(kernel, program, target)[0] for kernel in kernels]


def _choices(program: Program, target: Target, options: Options) -> dict[Step, list[_Implementation]]:
    """Each matmul's implementations, the predicted best first. Without autotuning there is only that one."""
    matmuls = [step for step in program.steps if isinstance(step, Matmul)]
    if not matmuls:
        return {}
    # A trial fusion shows the epilogue that each template would get.
    templates = tuple(step.kernel if isinstance(step, Matmul) else step for step in program.steps)
    trial = group(replace(program, steps=templates), target)
    needed = {*trial.returned, *trial.external, *(item for step in trial.steps for item in step.reads)}
    fused: dict[Buffer, Kernel] = {}
    reduced: set[Buffer] = set()
    for kernel in trial.kernels:
        if kernel.dot:
            live_stores = tuple(store for store in kernel.stores if store.view.buffer in needed)
            fused[kernel.writes[0]] = replace(kernel, effects=live_stores)
        elif kernel.reduced:
            reduced.update(kernel.reads)
    return {one: _implementations(one, fused[one.writes[0]], reduced, target, options) for one in matmuls}


def _implementations(
    matmul: Matmul, fused: Kernel, reduced: set[Buffer], target: Target, options: Options
) -> list[_Implementation]:
    """`fused` is the matmul's kernel with its epilogue, and `reduced` holds the buffers that reductions read."""
    problem, epilogue = _problem(matmul, target, options), _unfused_epilogue(matmul, fused)
    work = _epilogue_work(fused, epilogue, reduced)
    ranked = sorted(_candidates(problem, matmul, options), key=lambda item: predict_seconds(problem, item, work))
    timed = [item for rank, item in enumerate(ranked) if rank < _MAX_TIMED or item.template != TILED]

    def implementation(item: Candidate) -> _Implementation:
        if item.template == TILED:
            steps = template_steps(matmul, matmul.kernel, item.config, target)
            return _Implementation(steps, template_steps(matmul, fused, item.config, target))
        calls: list[Step] = [*matmul.calls] if item.template == ATEN else [_with_bias_as_vector(matmul)]
        return _Implementation(calls, [*calls, epilogue] if epilogue else calls)

    return [implementation(item) for item in (timed if options.tune else ranked[:1])]


def _epilogue_work(fused: Kernel, unfused: Kernel | None, reduced: set[Buffer]) -> Epilogue:
    assert fused.dot
    loaded = bytes_touched(one for one in fused.loads if one not in fused.dot.children)
    stored = bytes_touched(fused.stores)
    if unfused is None:
        return Epilogue(loaded, stored, operations=0, unfused_bytes=0)
    # After an ATen call, the epilogue would fuse into a reduction that reads it, and not store that result.
    saved = sum(buffer.bytes for buffer in unfused.writes if buffer in reduced)
    moved = max(bytes_touched(unfused.loads) + bytes_touched(unfused.stores) - saved, 1)
    return Epilogue(loaded, stored, operations(unfused) * unfused.points, moved)


def _with_bias_as_vector(matmul: Matmul) -> Call:
    (call,) = matmul.calls
    bias = matmul.bias
    assert bias is not None
    return replace(call, args=(bias.squeeze(0) if bias.rank == 2 else bias, *call.args[1:]))


def _problem(matmul: Matmul, target: Target, options: Options) -> Problem:
    left, right = matmul.products[0]
    bias = matmul.bias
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
        repacked_bytes=sum(map(footprint, operands_to_repack(matmul))),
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
    return config_error(problem, candidate.config) if candidate.template == TILED else None


def _unfused_epilogue(matmul: Matmul, fused: Kernel) -> Kernel | None:
    """What is left of the fused kernel if ATen computes the product."""
    (product,) = matmul.kernel.stores
    stores = [store for store in fused.stores if store is not product]
    if not stores:
        return None
    effects = replace_node(stores, product.value, load(product.view, product.index))
    axes = tuple(axis for axis in fused.axes if axis.size is not ONE)
    return Kernel(axes, (), effects, fused.origins[1:])
