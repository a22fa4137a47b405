"""Finds the fastest of several ways to do the same work, and remembers it."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from solder.codegen.launch import print_triton
from solder.codegen.module import print_module
from solder.errors import KernelError
from solder.frontend.capture import Runner
from solder.frontend.torch_private import unset_fake_temporarily
from solder.ir.index import Symbol
from solder.ir.memory import Buffer
from solder.ir.node import find
from solder.ir.printer import format_program
from solder.ir.program import Kernel, Program, Step
from solder.ir.values import Indirect
from solder.options import Options
from solder.runtime import cache, modules
from solder.runtime.timing import race
from solder.schedule.memory import plan_memory
from solder.schedule.tile import tile, tilings
from solder.schedule.traffic import bytes_touched, launch_bytes
from solder.schedule.widen import widen
from solder.target import Target

Contest = Sequence[Sequence[Step]]
"""Plans that do the same work, in order of preference."""

# A plan must beat the earlier ones by this much, so that noise does not decide between equals.
_MARGIN = 1.015
_MOST_INPUT_SETS = 4
_NAME = re.compile(r"\b(arg|const|t)\d+")


def holds_races(options: Options, target: Target) -> bool:
    return options.tune and target.device.type == "cuda"


def tune_tiles(program: Program, target: Target) -> Program:
    """The pass `tile`, with a race for each kernel that takes longer than its launch."""
    contests = {step: tilings(step, program, target) for step in program.kernels if _worth_timing(step, target)}
    winners = fastest([[[kernel] for kernel in kernels] for kernels in contests.values()], program, target)
    chosen: dict[Step, Step] = {step: contests[step][won] for step, won in zip(contests, winners, strict=True)}
    return tile(replace(program, steps=tuple(chosen.get(step, step) for step in program.steps)), target)


def _worth_timing(kernel: Kernel, target: Target) -> bool:
    """Made-up indices would fail a check, and say nothing of real ones."""
    follows_data = kernel.checks or find(Indirect, kernel.effects)
    large = bytes_touched([*kernel.loads, *kernel.stores]) >= launch_bytes(target)
    return large and not follows_data and not kernel.tiling


def fastest(contests: Sequence[Contest], whole: Program, target: Target) -> list[int]:
    """The position of each contest's winner. All that must be timed is compiled at once, before any race."""
    machine = torch.cuda.get_device_name(target.device), torch.__version__, cache.triton_version()
    fields = [_field(plans, whole, target) if len(plans) > 1 else [] for plans in contests]
    keys = [cache.key([*map(device_work, field)], machine) if field else None for field in fields]
    unknown = {key: field for key, field in zip(keys, fields, strict=True) if key and not cache.holds("tuning", key)}
    loaded = dict(zip(unknown, _load(unknown.values(), target), strict=True))

    def measure(key: str, field: Sequence[Program]) -> str:
        calls = loaded.get(key) or _load([field], target)[0]  # The entry that was there may be damaged.
        return str(_race(calls, field[0], target))

    return [
        int(cache.read_text(cache.text_entry("tuning", key, partial(measure, key, field)))) if key else 0
        for key, field in zip(keys, fields, strict=True)
    ]


def _field(plans: Contest, whole: Program, target: Target) -> list[Program]:
    """Each plan as a program of its own. They all take the same inputs."""
    inputs: dict[Any, None] = {}
    for plan in plans:
        made = {item for step in plan for item in step.writes if item not in whole.borrowed}
        inputs |= dict.fromkeys(item for step in plan for item in (*step.reads, *step.writes) if item not in made)
    symbols = sorted((item for item in whole.borrowed if isinstance(item, Symbol)), key=lambda symbol: symbol.name)
    programs = (Program((*inputs, *symbols), tuple(plan), ()) for plan in plans)
    return [plan_memory(widen(tile(program, target), target)) for program in programs]


def device_work(program: Program) -> list[Any]:
    """What is raced. Neither the next layer of a model nor an edit to a comment or to the wrapper starts a new race."""
    names: dict[str, str] = {}
    text = _NAME.sub(lambda name: names.setdefault(name[0], f"t{len(names)}"), format_program(program))
    hints = [item.hint for item in program.inputs if isinstance(item, Symbol)]
    return [text, hints, *(ast.unparse(ast.parse(print_triton(kernel))) for kernel in program.kernels)]


def _load(fields: Iterable[Sequence[Program]], target: Target) -> list[list[Runner]]:
    paths = [[modules.save(print_module(program, target)) for program in field] for field in fields]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        loading = [pool.map(modules.execute, field) for field in paths]
    return [[module["call"] for module in field] for field in loading]


def _race(calls: Sequence[Runner], first: Program, target: Target) -> int:
    with unset_fake_temporarily(), torch.no_grad(), torch.cuda.device(target.device):
        l2_bytes = torch.cuda.get_device_properties(target.device).L2_cache_size
        input_bytes = sum(item.bytes for item in first.inputs if isinstance(item, Buffer))
        generator = torch.Generator(target.device)  # The user's random stream stays as it was.
        count = min(2 * l2_bytes // max(input_bytes, 1) + 1, _MOST_INPUT_SETS)
        inputs = [[_example(item, generator) for item in first.inputs] for _ in range(count)]
        # If none can be built, the first is taken, and its launch says why.
        places = [place for place, call in enumerate(calls) if _can_be_built(call, inputs[0])]
        seconds = race([[partial(_run, calls[place], args) for args in inputs] for place in places])
    return next((place for place, time in zip(places, seconds, strict=True) if time <= min(seconds) * _MARGIN), 0)


def _can_be_built(call: Runner, args: list[Any]) -> bool:
    try:
        _run(call, args)
    except KernelError:
        return False
    return True


def _run(call: Runner, args: list[Any]) -> None:
    call(list(args))


def _example(item: Any, generator: torch.Generator) -> torch.Tensor | int:
    if isinstance(item, Symbol):
        return item.hint
    memory = torch.randn(item.size.hint, generator=generator, device=item.device)
    # Integers that are mostly 0 would draw less power, and run at a higher clock, than real ones.
    memory = (memory * 32 if item.dtype == torch.int8 else memory).to(item.dtype)
    return memory.as_strided([size.hint for size in item.shape], [stride.hint for stride in item.strides])
