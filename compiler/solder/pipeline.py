"""The compiler, end to end."""

from collections.abc import Callable, Iterator
from functools import cache as memoize
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule

from solder.attention import registry as attention
from solder.attention.choose import fuse_attention
from solder.codegen.emitter import kernel_name
from solder.codegen.module import cpp_symbol, print_module
from solder.debug import Dump
from solder.errors import CompileError, CppError, TritonError, describe
from solder.frontend.attention import recompute_scores
from solder.frontend.capture import Runner
from solder.frontend.chunked_loss import chunk_losses
from solder.frontend.decoding import spell_out_decoding
from solder.frontend.flex import recompute_flex_scores
from solder.frontend.layout import choose_layouts
from solder.frontend.onednn import use_onednn
from solder.frontend.pooling import narrow_pool_indices
from solder.frontend.precision import mark_what_ends_in_half
from solder.frontend.rotary import roll_rotated_halves
from solder.frontend.routing import simplify_routing
from solder.ir.node import leaves
from solder.ir.printer import format_program
from solder.ir.program import Kernel, Program
from solder.ir.verify import violations
from solder.lower.graph import lower
from solder.matmul import registry as matmul
from solder.matmul.choose import find_matmuls
from solder.options import Options
from solder.runtime import cache
from solder.runtime.capturable import can_be_captured, mutated_inputs
from solder.runtime.graphs import CompiledGraph, Replay
from solder.schedule.combine import combine
from solder.schedule.cse import eliminate_duplicates
from solder.schedule.donate import overwrite_donated
from solder.schedule.fuse import fuse
from solder.schedule.inline import inline
from solder.schedule.memory import plan_memory
from solder.schedule.overwrite import overwrite_operands
from solder.schedule.partial_sums import sum_columns_by_rows
from solder.schedule.privatise import privatise_scatters
from solder.schedule.reverse_grid import reverse_for_l2
from solder.schedule.size_variants import add_size_variants
from solder.schedule.split import split_reductions
from solder.schedule.streaming import stream_last_reads
from solder.schedule.tile import tile
from solder.target import Target, device_target
from solder.template.choose import choose
from solder.tune import should_autotune, tune_tiles

_GPU_PASSES = ("privatise", "partial_sums", "reverse_grid", "combine", "donate", "streaming")


def stages(program: Program, target: Target, options: Options) -> Iterator[tuple[str, Program]]:
    """The program after each pass, verified. The last one is ready to print."""
    passes: dict[str, Callable[[Program], Program]] = {
        "lower": lambda lowered: lowered,
        "attention": partial(fuse_attention, target=target, options=options),
        "inline": partial(inline, target=target),
        "privatise": privatise_scatters,
        "partial_sums": partial(sum_columns_by_rows, target=target),
        "split": partial(split_reductions, target=target),
        "matmul": lambda split: choose(split, find_matmuls(split, target, options), target, options),
        "cse": eliminate_duplicates,
        "fuse": partial(fuse, target=target),
        "tile": partial(tune_tiles if should_autotune(options, target) else tile, target=target),
        "reverse_grid": reverse_for_l2,
        "size_variants": partial(add_size_variants, target=target),
        "overwrite": overwrite_operands,
        "combine": partial(combine, target=target),
        "donate": overwrite_donated,
        "streaming": stream_last_reads,
        "memory": plan_memory,
    }
    verified = None
    for name, run in passes.items():
        if target.language == "triton" or name not in _GPU_PASSES:
            program = run(program)
        if program is not verified and (problem := next(violations(program), None)):
            raise CompileError(f"internal error: after the pass {name!r}, {problem}")
        verified = program
        yield name, program


def schedule(program: Program, target: Target, options: Options) -> Program:
    return list(stages(program, target, options))[-1][1]


def rewrite_graph(graph: GraphModule, target: Target, options: Options) -> None:
    """The choices that a forward pass and its backward pass must make together."""
    recompute_flex_scores(graph)
    narrow_pool_indices(graph)
    if target.language == "triton":
        if options.attention != "aten":
            library_pays = partial(attention.library_pays, target, attention.BACKWARD)
            recompute_scores(graph, library_pays if options.attention == "auto" else None)
            spell_out_decoding(graph)
        chunk_losses(graph)
        simplify_routing(graph)
        roll_rotated_halves(graph)
    choose_layouts(graph, on_cpu=target.language != "triton")
    mark_what_ends_in_half(graph)


def lower_graph(
    graph: GraphModule, target: Target, options: Options, guarded: bool = True
) -> tuple[Program, list[Any]]:
    if target.onednn_matmuls and options.matmul == "auto" and not matmul.REGISTRY.has_user_heuristics:
        use_onednn(graph)
    return lower(graph, target.device, guarded, target.has_fp8)


def compile_graph(graph: GraphModule, guarded: bool, options: Options) -> Runner:
    """`guarded` says whether Dynamo guarantees that the inputs arrive in the layouts they were traced in."""
    dump = Dump(options.debug, graph) if options.debug else None
    target = device_target(main_device(graph), options.target)
    program, constants = lower_graph(graph, target, options, guarded)
    if dump:
        dump.record(stages(program, target, options), target, constants)

    @memoize
    def source() -> str:
        return print_module(schedule(program, target, options), target)

    # Only scheduling shows what a user's heuristics answer.
    customised = matmul.REGISTRY.has_user_heuristics or attention.REGISTRY.has_user_heuristics
    work = source() if customised else format_program(program)
    key = cache.key(cache.compiler_version(), torch.__version__, work, target, options)
    path = cache.text_entry("graph", f"{key}.py", source)

    def with_user_line(error: CppError | TritonError) -> CompileError:
        # A cached module does not hold the user's lines, so the program is scheduled again.
        kernel = _failed_kernel(schedule(program, target, options), error)
        return CompileError(f"cannot compile {describe(kernel.origins)}: {error.cause}") if kernel else error

    is_replayed = options.cudagraphs and target.device.type == "cuda" and can_be_captured(program)
    replay = Replay(mutated_inputs(program), target.device) if is_replayed else None
    return CompiledGraph(path, constants, replay, with_user_line)


def _failed_kernel(program: Program, error: CppError | TritonError) -> Kernel | None:
    if isinstance(error, CppError):
        return next((kernel for kernel in program.kernels if cpp_symbol(kernel) in error.log), None)
    name = error.kernel.removesuffix("_combo")
    return next((kernel for kernel in program.kernels if kernel_name(kernel) == name), None)


def main_device(graph: GraphModule) -> torch.device:
    """The first accelerator that the graph uses, or the CPU. Operations on any other device run in ATen."""
    examples = leaves([node.meta.get("val") for node in graph.graph.nodes])
    devices = (example.device for example in examples if isinstance(example, torch.Tensor))
    return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))
