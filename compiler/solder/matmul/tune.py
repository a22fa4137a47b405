"""Finds the fastest of several ways to do the same work, and remembers it."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from solder.codegen.module import print_module
from solder.codegen.triton import print_triton
from solder.frontend.torch_private import unset_fake_temporarily
from solder.ir.index import Symbol
from solder.ir.memory import Buffer
from solder.ir.printer import format_program
from solder.ir.program import Program, Step
from solder.runtime import cache, modules
from solder.runtime.timing import race
from solder.schedule.tile import tile
from solder.schedule.widen import widen
from solder.target import Target

# A plan must beat the earlier ones by this much, so that noise does not decide between equals.
_MARGIN = 1.02
_MOST_INPUT_SETS = 4


def fastest(plans: Sequence[Sequence[Step]], symbols: Sequence[Symbol], target: Target) -> int:
    """The position of the winner. The plans come in order of preference."""
    touched = (item for plan in plans for step in plan for item in (*step.reads, *step.writes))
    buffers = [item for item in dict.fromkeys(touched) if isinstance(item, Buffer)]
    programs = [widen(tile(Program((*buffers, *symbols), tuple(plan), ()), target), target) for plan in plans]
    hints = [symbol.hint for symbol in symbols]

    def measure() -> str:
        with unset_fake_temporarily(), torch.no_grad(), torch.cuda.device(target.device):
            l2_bytes = torch.cuda.get_device_properties(target.device).L2_cache_size
            count = min(2 * l2_bytes // sum(buffer.bytes for buffer in buffers) + 1, _MOST_INPUT_SETS)
            generator = torch.Generator(target.device)  # The user's random stream stays as it was.
            inputs = [[*(_random(buffer, generator) for buffer in buffers), *hints] for _ in range(count)]
            calls = [modules.execute(modules.save(print_module(one, target)))["call"] for one in programs]
            seconds = race([[partial(_run, call, args) for args in inputs] for call in calls])
        return str(next(place for place, time in enumerate(seconds) if time <= min(seconds) * _MARGIN))

    machine = torch.cuda.get_device_name(target.device), torch.__version__, cache.triton_version()
    key = cache.key([*map(device_work, programs)], hints, machine)
    return int(cache.read_text(cache.text_entry("tuning", key, measure)))


def device_work(program: Program) -> list[str]:
    """What is raced. An edit to a comment or to the wrapper must not start a new race, with perhaps another winner."""
    return [format_program(program), *(ast.unparse(ast.parse(print_triton(kernel))) for kernel in program.kernels)]


def _run(call: Any, args: list[Any]) -> None:
    call(list(args))


def _random(buffer: Buffer, generator: torch.Generator) -> torch.Tensor:
    memory = torch.randn(buffer.size.hint, generator=generator, device=buffer.device)
    # Integers that are mostly 0 would draw less power, and run at a higher clock, than real ones.
    memory = (memory * 32 if buffer.dtype == torch.int8 else memory).to(buffer.dtype)
    return memory.as_strided([size.hint for size in buffer.shape], [stride.hint for stride in buffer.strides])
