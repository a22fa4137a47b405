"""Autotuning: times several candidates for the same work, and caches which is fastest."""

import ast
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import metadata
from typing import Any

import torch

from solder.codegen.launch import print_triton
from solder.codegen.module import print_module
from solder.errors import TritonError
from solder.frontend.capture import Runner
from solder.frontend.torch_private import unset_fake_temporarily
from solder.ir.index import Symbol
from solder.ir.memory import Buffer
from solder.ir.node import find
from solder.ir.printer import format_program
from solder.ir.program import Kernel, Program, Step, Variable
from solder.ir.values import Indirect
from solder.options import Options
from solder.runtime import cache, modules
from solder.runtime.timing import benchmark
from solder.schedule.memory import plan_memory
from solder.schedule.size_variants import add_size_variants
from solder.schedule.tile import tile, tilings
from solder.schedule.traffic import bytes_touched, launch_bytes
from solder.target import Target

Candidates = Sequence[Sequence[Step]]
"""Lists of steps that all do the same work, in order of preference."""

# A candidate must beat the earlier ones by this factor, so that noise does not decide between equals.
_MARGIN = 1.015
_MAX_INPUT_SETS = 4


def should_autotune(options: Options, target: Target) -> bool:
    return options.tune and target.device.type == "cuda"


def tune_tiles(program: Program, target: Target) -> Program:
    """The `tile` pass, with the tilings of each large kernel timed."""
    choices = {kernel: tilings(kernel, program, target) for kernel in program.kernels if _worth_timing(kernel, target)}
    winners = autotune([[[kernel] for kernel in kernels] for kernels in choices.values()], program, target)
    chosen: dict[Step, Step] = {step: choices[step][winner] for step, winner in zip(choices, winners, strict=True)}
    return tile(replace(program, steps=tuple(chosen.get(step, step) for step in program.steps)), target)


def _worth_timing(kernel: Kernel, target: Target) -> bool:
    # Random index tensors would fail the bounds checks, and say nothing about real ones.
    if kernel.tiling or kernel.checks or find(Indirect, kernel.effects):
        return False
    return bytes_touched(kernel.accesses) >= launch_bytes(target)


def autotune(choices: Sequence[Candidates], whole: Program, target: Target) -> list[int]:
    """For each choice, the position of its fastest candidate. All candidates are compiled before any is timed."""
    machine = torch.cuda.get_device_name(target.device), torch.__version__, metadata.version("triton")
    keys: dict[int, str] = {}
    programs: dict[str, list[Program]] = {}
    for number, candidates in enumerate(choices):
        if len(candidates) > 1:
            standalone = _standalone_programs(candidates, whole, target)
            keys[number] = cache.key([*map(device_work, standalone)], machine)
            programs[keys[number]] = standalone
    uncached = [key for key in programs if not cache.contains("tuning", key)]
    compiled = dict(zip(uncached, _compile([programs[key] for key in uncached], target), strict=True))

    def measure(key: str) -> str:
        calls = compiled.get(key) or _compile([programs[key]], target)[0]  # The entry may have gone since the check.
        return str(_fastest(calls, programs[key][0].inputs, target))

    winners = [0] * len(choices)
    for number, key in keys.items():
        winners[number] = int(cache.read_text(cache.text_entry("tuning", key, partial(measure, key))))
    return winners


def _standalone_programs(candidates: Candidates, whole: Program, target: Target) -> list[Program]:
    """Each candidate as a program of its own. They all take the same inputs."""
    inputs: dict[Variable, None] = {}
    for steps in candidates:
        allocated = {item for step in steps for item in step.writes if item not in whole.external}
        used = (item for step in steps for item in (*step.reads, *step.writes))
        inputs |= dict.fromkeys(item for item in used if item not in allocated)
    symbols = sorted((item for item in whole.external if isinstance(item, Symbol)), key=lambda symbol: symbol.name)
    programs = (Program((*inputs, *symbols), tuple(steps), ()) for steps in candidates)
    return [plan_memory(add_size_variants(tile(program, target), target)) for program in programs]


def device_work(program: Program) -> list[Any]:
    """What identifies a candidate in the cache. Buffer names, comments and the wrapper are left out.

    Equal layers of a model are thus timed once, and only an edit that changes a kernel has them timed again.
    """
    hints = [item.hint for item in program.inputs if isinstance(item, Symbol)]
    sources = [ast.unparse(ast.parse(print_triton(kernel))) for kernel in program.kernels]
    return [format_program(program, renumber=True), hints, *sources]


def _compile(groups: Iterable[Sequence[Program]], target: Target) -> list[list[Runner]]:
    paths = [[modules.save(print_module(program, target)) for program in group] for group in groups]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        loaded = [pool.map(modules.execute, group) for group in paths]
    return [[module["call"] for module in group] for group in loaded]


def _fastest(calls: Sequence[Runner], inputs: Sequence[Variable], target: Target) -> int:
    with unset_fake_temporarily(), torch.no_grad(), torch.cuda.device(target.device):
        input_sets = _input_sets(inputs, target.device)
        usable = [position for position, call in enumerate(calls) if _can_be_built(call, input_sets[0])]
        seconds = benchmark([[partial(_run, calls[position], args) for args in input_sets] for position in usable])
    good_enough = (position for position, time in zip(usable, seconds, strict=True) if time <= min(seconds) * _MARGIN)
    return next(good_enough, 0)  # If none can be built, the first one's launch will say why.


def _input_sets(inputs: Sequence[Variable], device: torch.device) -> list[list[Any]]:
    """Enough sets of random inputs to overflow L2, so that no call finds its own data there."""
    l2_bytes = torch.cuda.get_device_properties(device).L2_cache_size
    input_bytes = sum(item.bytes for item in inputs if isinstance(item, Buffer))
    count = min(2 * l2_bytes // max(input_bytes, 1) + 1, _MAX_INPUT_SETS)
    generator = torch.Generator(device)  # The user's random stream stays as it was.
    return [[_example(item, generator) for item in inputs] for _ in range(count)]


def _can_be_built(call: Runner, args: list[Any]) -> bool:
    try:
        _run(call, args)
    except TritonError:
        return False
    return True


def _run(call: Runner, args: list[Any]) -> None:
    call(list(args))  # A copy, because the call empties its list.


def _example(item: Any, generator: torch.Generator) -> torch.Tensor | int:
    if isinstance(item, Symbol):
        return item.hint
    memory = torch.randn(item.size.hint, generator=generator, device=item.device)
    if item.dtype == torch.int8:  # Integers that are mostly 0 draw less power, and run at a higher clock.
        memory *= 32
    return memory.to(item.dtype).as_strided([size.hint for size in item.shape], [step.hint for step in item.strides])
