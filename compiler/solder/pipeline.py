"""The compiler, end to end."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule

from solder.codegen.emitter import kernel_name
from solder.codegen.module import cpp_symbol, print_module
from solder.debug import Dump
from solder.errors import CompileError, KernelError, describe
from solder.frontend.capture import Runner
from solder.ir.printer import format_program
from solder.ir.program import Program, leaves
from solder.ir.verify import violations
from solder.lower import lower
from solder.matmul import choose_matmuls, offered
from solder.options import Options
from solder.runtime import cache, modules
from solder.runtime.recordable import can_be_recorded, updated_inputs
from solder.runtime.replay import Replayer
from solder.schedule.direction import alternate
from solder.schedule.fuse import fuse
from solder.schedule.inline import inline
from solder.schedule.memory import plan_memory
from solder.schedule.share import share
from solder.schedule.split import split_reductions
from solder.schedule.tile import tile
from solder.schedule.widen import widen
from solder.target import Target, device_target
from solder.tune import holds_races, tune_tiles


def stages(program: Program, target: Target, options: Options) -> Iterator[tuple[str, Program]]:
    """The program after each pass, verified. The last one is ready to print."""
    passes: dict[str, Callable[[Program], Program]] = {
        "lower": lambda lowered: lowered,
        "inline": partial(inline, target=target),
        "split": partial(split_reductions, target=target),
        "matmul": partial(choose_matmuls, target=target, options=options),
        "share": share,
        "fuse": partial(fuse, target=target),
        "tile": partial(tune_tiles if holds_races(options, target) else tile, target=target),
        "direction": alternate if target.language == "triton" else lambda tiled: tiled,
        "widen": partial(widen, target=target),
        "memory": plan_memory,
    }
    for name, run in passes.items():
        program = run(program)
        if problem := next(violations(program), None):
            raise CompileError(f"internal error: after the pass {name!r}, {problem}")
        yield name, program


def schedule(program: Program, target: Target, options: Options) -> Program:
    return list(stages(program, target, options))[-1][1]


def lower_graph(
    graph: GraphModule, target: Target, options: Options, guarded: bool = True
) -> tuple[Program, list[Any]]:
    return lower(
        graph, target.device, guarded, in_aten=[torch.ops.aten.native_dropout.default] * (options.dropout == "aten")
    )


def compile_graph(graph: GraphModule, guarded: bool, options: Options) -> Runner:
    dump = Dump(options.debug, graph) if options.debug else None
    target = device_target(main_device(graph), options.target)
    program, constants = lower_graph(graph, target, options, guarded)
    if dump:
        dump.record(stages(program, target, options), target, constants)
    # What the heuristics offer is part of the key, as a user may have registered some.
    work = format_program(program), offered(program, target, options)
    key = cache.key(cache.compiler_version(), torch.__version__, work, target, options)
    path = cache.text_entry("graph", f"{key}.py", lambda: print_module(schedule(program, target, options), target))

    def located(error: KernelError) -> CompileError:
        """Scheduled again, because a cached module holds no lines of the user's."""
        name = cpp_symbol if target.language == "cpp" else kernel_name
        kernel = next((one for one in schedule(program, target, options).kernels if name(one) == error.kernel), None)
        return CompileError(f"cannot compile {describe(kernel.origins)}: {error.cause}") if kernel else error

    try:
        module = modules.execute(path)
    except KernelError as error:
        raise located(error) from error
    call: Runner = module["call"]
    if options.cudagraphs and target.device.type == "cuda" and can_be_recorded(program):
        call = Replayer(call, module["launches"], updated_inputs(program), target.device)

    def run(args: list[Any]) -> Sequence[Any]:
        args.extend(constants)
        try:
            return call(args)
        except KernelError as error:  # Triton kernels are built at their first launch.
            raise located(error) from error

    return run


def main_device(graph: GraphModule) -> torch.device:
    """The first accelerator that the graph uses, or the CPU. Operations on any other device run in ATen."""
    examples = leaves([node.meta.get("val") for node in graph.graph.nodes])
    devices = (example.device for example in examples if isinstance(example, torch.Tensor))
    return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))
