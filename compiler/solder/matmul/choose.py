"""The matmuls of a program, each judged together with the work that would follow it."""

from dataclasses import replace

from solder.ir.index import ONE, ZERO
from solder.ir.memory import Buffer
from solder.ir.node import replace_node
from solder.ir.program import Call, Kernel, Matmul, Program, Step
from solder.ir.values import load
from solder.matmul.cost import Epilogue, predict_seconds
from solder.matmul.grouped import find_grouped_matmuls
from solder.matmul.heuristics import config_error
from solder.matmul.prologue import Prologue, PrologueFinder
from solder.matmul.prologue_cost import fused_seconds, prologue_work, storing_seconds
from solder.matmul.prologue_steps import prologue_steps
from solder.matmul.registry import CUBLASLT, REGISTRY, Config, Problem
from solder.matmul.template import MATMUL, is_aligned, operands_to_repack, template_steps
from solder.options import Options
from solder.schedule.fuse import group
from solder.schedule.traffic import bytes_touched, footprint, operations
from solder.target import Target
from solder.template.choose import Implementation, Occurrence, Occurrences
from solder.template.registry import ATEN, TILED, Candidate


def find_matmuls(program: Program, target: Target, options: Options) -> Occurrences:
    return [*_find_products(program, target, options), *find_grouped_matmuls(program, target)]


def _find_products(program: Program, target: Target, options: Options) -> Occurrences:
    kernels = {step: replace(step.kernel, template=MATMUL) for step in program.steps if isinstance(step, Matmul)}
    if not kernels:
        return []
    # A trial fusion shows the epilogue that each template would get.
    steps = tuple(kernels[step] if isinstance(step, Matmul) else step for step in program.steps)
    trial = group(replace(program, steps=steps), target)
    needed = {*trial.returned, *trial.external, *(item for step in trial.steps for item in step.reads)}
    fused: dict[Buffer, Kernel] = {}
    reduced: set[Buffer] = set()
    for kernel in trial.kernels:
        if kernel.template:
            live_stores = tuple(store for store in kernel.stores if store.view.buffer in needed)
            fused[kernel.writes[0]] = replace(kernel, effects=live_stores)
        elif kernel.reduced:
            reduced.update(kernel.reads)
    finder = PrologueFinder(program, trial)
    prologues = {one: finder.find(one) if target.language == "triton" else None for one in kernels}
    return [_Product(one, prologues[one], fused[one.writes[0]], reduced, target, options) for one in kernels]


class _Product(Occurrence[Problem, Config]):
    registry, option = REGISTRY, "matmul"

    def __init__(
        self,
        matmul: Matmul,
        prologue: Prologue | None,
        fused: Kernel,
        reduced: set[Buffer],
        target: Target,
        options: Options,
    ) -> None:
        """`fused` is the matmul's kernel with its epilogue, and `reduced` holds the buffers that reductions read."""
        self.matmul, self.prologue, self.fused, self.target = matmul, prologue, fused, target
        self.problem = _problem(matmul, prologue, target, options)
        self.out_dtype, self.origins = matmul.writes[0].dtype, matmul.kernel.origins
        self.epilogue = _unfused_epilogue(matmul, fused)
        self.work = _epilogue_work(fused, self.epilogue, reduced)

    def fault(self, candidate: Candidate[Config]) -> str | None:
        if not isinstance(candidate.config, Config):
            return "that is not a MatmulConfig"
        if candidate.template == CUBLASLT and not (self.problem.op == "addmm" and self.problem.row_bias):
            return "cublaslt needs an addmm whose bias is the same in every row"
        return config_error(self.problem, candidate.config) if candidate.template == TILED else None

    def cost(self, candidate: Candidate[Config]) -> float:
        work = self.problem.prologue
        if work and candidate.template == TILED and candidate.config.prologue:
            return fused_seconds(self.problem, work, candidate.config, self.work)
        return predict_seconds(self.problem, candidate, self.work) + (
            storing_seconds(self.problem, work) if work else 0
        )

    def implement(self, candidate: Candidate[Config]) -> Implementation:
        matmul, config = self.matmul, candidate.config
        producers = self.prologue.producers if self.prologue else ()
        if candidate.template == TILED and self.prologue and config.prologue:
            steps, timed = (
                prologue_steps(matmul, one, self.prologue, config, self.target) for one in (matmul.kernel, self.fused)
            )
            return Implementation({matmul: steps, **dict.fromkeys(producers, ())}, timed)
        if candidate.template == TILED:
            steps, timed = (template_steps(matmul, one, config, self.target) for one in (matmul.kernel, self.fused))
            return Implementation({matmul: steps}, [*producers, *timed])
        calls: list[Step] = [*matmul.calls] if candidate.template == ATEN else [_with_bias_as_vector(matmul)]
        return Implementation({matmul: calls}, [*producers, *calls, *([self.epilogue] if self.epilogue else [])])


def _epilogue_work(fused: Kernel, unfused: Kernel | None, reduced: set[Buffer]) -> Epilogue:
    loaded = bytes_touched(one for one in fused.loads if one not in fused.main_loop_loads)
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


def _problem(matmul: Matmul, prologue: Prologue | None, target: Target, options: Options) -> Problem:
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
        products=len(matmul.products),
        prologue=prologue_work(matmul, prologue) if prologue else None,
    )


def _unfused_epilogue(matmul: Matmul, fused: Kernel) -> Kernel | None:
    """What is left of the fused kernel if ATen computes the product."""
    (product,) = matmul.kernel.stores
    stores = [store for store in fused.stores if store is not product]
    if not stores:
        return None
    effects = replace_node(stores, product.value, load(product.view, product.index))
    axes = tuple(axis for axis in fused.axes if axis.size is not ONE)
    return Kernel(axes, (), effects, fused.origins[1:])
