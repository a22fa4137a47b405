"""Who runs each case: solder, and the peers that the variable KERNELWATCH_PEERS names."""

import importlib
import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import solder
from kernelwatch.measure import Case, Generated, benchmark
from kernelwatch.measure.machine import active_device

Function = Callable[..., Any]
Contenders = dict[str, Callable[[Function], Function]]


@dataclass(frozen=True)
class Compiler:
    backend: str
    options: dict[str, Any] = field(default_factory=dict)

    def __call__(self, function: Function) -> Function:
        # A process may build one case after another, and Dynamo would count them against its limit of recompiles.
        torch.compiler.reset()
        options = self.options or None
        return torch.compile(function, backend=self.backend, dynamic=False, fullgraph=True, options=options)


def with_gradients(loss: Function) -> Function:
    """A training step as one function: from the arguments of `loss` to its gradients by those that require one."""

    def step(*arguments: Any) -> tuple[torch.Tensor, ...]:
        leaves = [tensor for tensor in tree_leaves(arguments) if tensor.requires_grad]
        return torch.autograd.grad(loss(*arguments), leaves)

    return step


def preview(case: Case, contender: str | None, arch: str) -> list[Generated] | None:
    """What solder would launch for a case: at the GPU's sizes, unless `arch` is the CPU.

    A backward pass is shown with its forward pass, as the two are compiled together.
    """
    compiler, function = case.contenders[str(contender)], case.function
    if case.pass_ in ("backward", "both"):
        function = with_gradients(function)
    if not (isinstance(compiler, Compiler) and compiler.backend == "solder"):
        return None
    arguments = case.inputs("cpu" if arch == "cpu" else "meta")
    explained = solder.explain(function, *arguments, arch=arch, options=compiler.options)
    kernels = [
        Generated(one.name, one.source)
        if arch == "cpu"
        else Generated(one.name, one.source, one.compiled, (one.programs,))
        for one in explained.kernels + explained.candidates
    ]
    return [*map(Generated, explained.fallbacks), *kernels]


_PEERS: Contenders = {
    "eager": lambda function: function,
    # The same kernels as by default, without starting a pool of compile workers in every benchmark process.
    "inductor": Compiler("inductor", {"compile_threads": 1}),
    "tuned": Compiler("solder", {"tune": True}),
}


def _selected_peers() -> Contenders:
    names = os.environ.get("KERNELWATCH_PEERS", "").replace(",", " ").split()
    if unknown := [name for name in names if name not in _PEERS]:
        raise ValueError(f"KERNELWATCH_PEERS names {', '.join(unknown)}; the peers are {', '.join(_PEERS)}")
    return {name: build for name, build in _PEERS.items() if name in names}


def _preload() -> None:
    """Do once, before asv or the gate forks, what takes every process seconds. None of it may touch CUDA."""
    torch.compiler.list_backends()
    torch.compiler.reset()
    # Dynamo loads most of Inductor at its first compile, whatever the backend.
    importlib.import_module("torch._inductor.compile_fx")
    # The gate ends a process in which a benchmark imports more of the project.
    importlib.import_module("solder.runtime.cpp")
    if importlib.util.find_spec("triton"):
        importlib.import_module("solder.runtime.triton")
    if active_device() == "cuda":
        # Triton hashes its own installation before it looks in its cache.
        importlib.import_module("triton.runtime.cache").triton_key()


COMPILERS: Contenders = {"solder": Compiler("solder"), **_selected_peers()}
MATMUL_COMPILERS: Contenders = {
    "solder": Compiler("solder"),
    "template": Compiler("solder", {"matmul": "template"}),
    **_selected_peers(),
}

program = partial(benchmark, contenders=COMPILERS, preview=preview)
matmul_program = partial(benchmark, contenders=MATMUL_COMPILERS, preview=preview)


_preload()
