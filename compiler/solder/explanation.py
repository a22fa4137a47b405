"""`solder.explain`: what the compiler makes of a function, for any architecture, with no GPU."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch.fx import GraphModule

from solder.attention.choose import find_attentions
from solder.codegen.combo import ComboLaunch
from solder.codegen.cpp import print_cpp
from solder.codegen.emitter import kernel_name
from solder.codegen.launch import grid_size, print_triton, triton_arguments
from solder.errors import CompileError
from solder.frontend.capture import trace
from solder.ir.printer import format_program
from solder.ir.program import Combo, Kernel
from solder.ir.tiling import TritonTiling
from solder.matmul.choose import find_matmuls
from solder.options import parse_options
from solder.pipeline import lower_graph, main_device, rewrite_graph, stages
from solder.schedule.traffic import bytes_touched
from solder.target import Target, named_target
from solder.template.choose import timed_kernels


@dataclass(frozen=True)
class KernelReport:
    name: str
    ops: tuple[str, ...]
    source: str
    bytes_moved: int
    """An estimate, in which an element that is read twice counts once."""
    _kernel: Kernel | Combo = field(repr=False)
    _target: Target = field(repr=False)

    @cached_property
    def compiled(self) -> Any:
        """What `triton.compile` gives. Compiled on first use, for 16-byte aligned tensors."""
        if self._target.language != "triton":
            raise CompileError(f"{self.name} is C++, and has no PTX")
        # C++ alone must work without Triton.
        from solder.runtime.combo import ComboKernel
        from solder.runtime.triton import TritonKernel

        kernel: TritonKernel
        if isinstance(self._kernel, Combo):
            kernel = ComboKernel(**ComboLaunch(self._kernel).arguments(self._target))
        else:
            kernel = TritonKernel(**triton_arguments(self._kernel, self._target))
        return kernel.compile(kernel.expected_alignment)

    @property
    def ptx(self) -> str:
        return str(self.compiled.asm["ptx"])

    @property
    def programs(self) -> int:
        """The size of a Triton kernel's grid; 1 for C++."""
        if isinstance(self._kernel, Combo):
            return ComboLaunch(self._kernel).programs.hint
        return grid_size(self._kernel).hint if self._target.language == "triton" else 1

    def __str__(self) -> str:
        facts = [", ".join(self.ops), f"moves {self.bytes_moved:,} bytes"]
        parts = self._kernel.parts if isinstance(self._kernel, Combo) else (self._kernel,)
        if len(parts) > 1:
            facts.append(f"{len(parts)} independent parts")
        if isinstance(tiling := parts[0].tiling, TritonTiling):
            facts.append(f"programs {self.programs:,}, warps {tiling.warps}")
        return f"# {'; '.join(facts)}\n{self.source}"


@dataclass(frozen=True)
class Explanation:
    arch: str
    kernels: list[KernelReport]
    """In launch order."""
    fallbacks: list[str]
    """One entry for each call to ATen, chosen matmuls included."""
    refusals: list[str]
    ir: str
    candidates: list[KernelReport] = field(default_factory=list)
    """With the option `tune`, the template kernels that would be timed. `kernels` has the predicted best."""

    def __str__(self) -> str:
        sections = [f"solder for {self.arch}: {_count(self.kernels, 'kernel')}, {_count(self.fallbacks, 'fallback')}\n"]
        for title, lines in (("Runs in ATen", self.fallbacks), ("Not fused", self.refusals)):
            if lines:
                sections.append(f"{title}:\n" + "".join(f"  {line}\n" for line in lines))
        return "\n".join([*sections, *map(str, self.kernels)]).rstrip()

    __repr__ = __str__


def _count(items: Sequence[object], noun: str) -> str:
    return f"1 {noun}" if len(items) == 1 else f"{len(items)} {noun}s"


def explain(
    fn: Callable[..., Any], *args: Any, arch: str = "sm_90", options: Mapping[str, Any] | None = None
) -> Explanation:
    """Compile `fn` for `arch` (`sm_90`, `cpu`, ...) and report the result. Nothing is timed or built.

    `fn` runs once, eagerly, on copies of `args`. With tensors on the `meta` device that costs nothing at any size.
    """
    settings = parse_options(None, options)
    language = named_target(arch, torch.device("cpu")).language
    if settings.target not in (None, language):
        raise CompileError(f"arch {arch!r} is compiled through {language}, not {settings.target}")
    kernels: list[KernelReport] = []
    candidates: list[KernelReport] = []
    scheduled = []

    def rewrite(whole: GraphModule) -> None:
        rewrite_graph(whole, named_target(arch, main_device(whole)), settings)

    for graph in trace(fn, args, rewrite, settings.dropout == "kernel"):
        target = named_target(arch, main_device(graph))
        lowered, _constants = lower_graph(graph, target, settings)
        after = dict(stages(lowered, target, replace(settings, tune=False)))
        program = after["memory"]
        if settings.tune:
            for before, find in ((after["lower"], find_attentions), (after["split"], find_matmuls)):
                timed = timed_kernels(before, find(before, target, settings), target, settings)
                candidates += [_report(kernel, target) for kernel in timed]
        kernels += [_report(kernel, target) for kernel in program.launches]
        scheduled.append(program)
    fallbacks = [name for program in scheduled for name in program.fallbacks]
    refusals = [reason for program in scheduled for reason in program.refusals]
    return Explanation(arch, kernels, fallbacks, refusals, "\n".join(map(format_program, scheduled)), candidates)


def _report(kernel: Kernel | Combo, target: Target) -> KernelReport:
    if isinstance(kernel, Combo):
        launch, moved = ComboLaunch(kernel), sum(map(_bytes_moved, kernel.parts))
        return KernelReport(launch.name, kernel.origins, launch.source(), moved, kernel, target)
    name = kernel_name(kernel)
    source = print_cpp(kernel, name) if target.language == "cpp" else print_triton(kernel)
    return KernelReport(name, kernel.origins, source, _bytes_moved(kernel), kernel, target)


def _bytes_moved(kernel: Kernel) -> int:
    return bytes_touched(kernel.loads) + bytes_touched(kernel.stores)
