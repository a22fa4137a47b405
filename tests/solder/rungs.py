"""Runs a function in five ways, called rungs, each of which uses more of solder than the one before.

They are the IR evaluator, C++, Triton's interpreter, compiling for sm_90, and a GPU. The first rung that disagrees
with eager says where the fault is.
"""

import copy
from dataclasses import dataclass, field
from itertools import groupby

import pytest
import torch
from torch.utils._python_dispatch import _disable_current_modes

from solder.codegen.combo import ComboLaunch
from solder.codegen.launch import triton_arguments
from solder.frontend.capture import capture
from solder.ir.program import Combo
from solder.options import parse_options
from solder.pipeline import lower_graph, rewrite_graph, stages
from solder.runtime.combo import ComboKernel
from solder.runtime.triton import TritonKernel
from solder.target import named_target
from tests.solder.evaluate import evaluate

CPU = torch.device("cpu")
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
needs_gpu = pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
RUNGS = ["evaluator", "cpp", "interpreter", "sm_90", pytest.param("gpu", marks=needs_gpu)]
every_rung = pytest.mark.parametrize("rung", RUNGS)


@dataclass
class Evaluator:
    """A backend that evaluates the program after every pass, and requires that no pass changes the result."""

    arch: str = "sm_90"
    options: dict = field(default_factory=dict)
    every_pass: bool = True
    programs: list = field(default_factory=list)

    def __call__(self, graph, inputs):
        return capture(graph, inputs, self.compile, self.rewrite, self.options.get("dropout") != "aten")

    def rewrite(self, graph):
        rewrite_graph(graph, named_target(self.arch, CPU), parse_options(None, self.options))

    def compile(self, graph, guarded):
        target, options = named_target(self.arch, CPU), parse_options(None, self.options)
        lowered, constants = lower_graph(graph, target, options, guarded)
        after = dict(stages(lowered, target, options))
        self.programs.append(after["memory"])

        # A pass that changed nothing needs no evaluation of its own.
        contents = {name: (program.inputs, program.steps, program.outputs) for name, program in after.items()}
        distinct = [next(same) for _, same in groupby(contents, contents.get)]
        *earlier, last = distinct if self.every_pass else ["memory"]

        # torch watches a first call's every operation for aliasing, which slows the evaluator.
        @_disable_current_modes()
        def run(args):
            args = [*args, *constants]
            results = {name: evaluate(after[name], duplicate(args)) for name in earlier}
            results[last] = evaluate(after[last], args)
            for name in list(results)[1:]:
                assert_same(results[name], results["lower"], f"after the pass {name}")
            return results[last]

        return run

    @property
    def kernels(self):
        return [kernel for program in self.programs for kernel in program.kernels]

    @property
    def launches(self):
        return [launch for program in self.programs for launch in program.launches]

    @property
    def fallbacks(self):
        return [name for program in self.programs for name in program.fallbacks]


def duplicate(args, device="cpu"):
    """Copies that keep their strides, their offsets and their sharing of storage."""
    storages = {}

    def one(arg):
        if not isinstance(arg, torch.Tensor):
            return copy.copy(arg)
        source = arg.untyped_storage()
        storage = storages.setdefault(source.data_ptr(), source.clone().to(device=torch.device(device)))
        twin = torch.empty(0, dtype=arg.dtype, device=device).set_(
            storage, arg.storage_offset(), arg.shape, arg.stride()
        )
        return twin.requires_grad_(arg.requires_grad)

    return [one(arg) for arg in args]


def assert_same(got, want, label, tolerance=None):
    if isinstance(want, list | tuple):
        assert len(got) == len(want), label
        for position, pair in enumerate(zip(got, want, strict=True)):
            assert_same(*pair, f"{label}, item {position}", tolerance)
    elif isinstance(want, torch.Tensor):
        allowed = TOLERANCES.get(want.dtype, 0) if tolerance is None or not want.is_floating_point() else tolerance
        torch.testing.assert_close(
            got, want, rtol=allowed, atol=allowed, equal_nan=True, msg=lambda text: f"{label}: {text}"
        )
    else:
        assert got == want, label


def compile_for_sm_90(kernel, aligned=True):
    target = named_target("sm_90", CPU)
    if isinstance(kernel, Combo):
        runnable = ComboKernel(**ComboLaunch(kernel).arguments(target))
    else:
        runnable = TritonKernel(**triton_arguments(kernel, target))
    return runnable.compile((aligned,) * len(runnable.expected_alignment))


def scheduled(fn, *args, arch="sm_90", dynamic=False, **options):
    """The evaluator after one call, holding the finished programs."""
    torch.compiler.reset()
    backend = Evaluator(arch, options, every_pass=False)
    torch.compile(fn, backend=backend, fullgraph=True, dynamic=dynamic)(*duplicate(args))
    return backend


def check(fn, *args, rung, tolerance=None, dynamic=False, then=(), **options):
    """Results and mutated inputs must match eager's, on `args` and then on each of `then`."""
    if rung == "sm_90":
        for kernel in scheduled(fn, *args, dynamic=dynamic, **options).launches:
            assert ".entry solder_" in compile_for_sm_90(kernel).asm["ptx"]
        return None
    torch.compiler.reset()
    if rung == "evaluator":
        compiled = torch.compile(fn, backend=(evaluator := Evaluator(options=options)), fullgraph=True, dynamic=dynamic)
    else:
        options["target"] = "cpp" if rung == "cpp" else "triton"
        compiled = torch.compile(fn, backend="solder", fullgraph=True, dynamic=dynamic, options=options)
    device = "cuda" if rung == "gpu" else "cpu"
    for inputs in (args, *then):
        ours, eagers = duplicate(inputs, device), duplicate(inputs, device)
        assert_same(compiled(*ours), fn(*eagers), "the result", tolerance)
        assert_same(ours, eagers, "the inputs afterwards", tolerance)
    return evaluator if rung == "evaluator" else None


def check_own(fn, *args, rung, **settings):
    """As `check`, and with no fallback."""
    evaluator = check(fn, *args, rung=rung, **{"matmul": "template", **settings})
    assert evaluator is None or evaluator.fallbacks == []


def check_gradients(fn, *args, rung):
    """Results, and gradients for every floating-point argument, must match eager's with no fallback."""
    torch.compiler.reset()
    evaluator, results = Evaluator(every_pass=False), []
    settings = {"backend": "solder", "options": {"target": "cpp" if rung == "cpp" else "triton"}}
    compiled = torch.compile(
        fn, fullgraph=True, **{"backend": evaluator} if rung in ("evaluator", "sm_90") else settings
    )
    for function in (compiled, fn):
        inputs = [
            arg.requires_grad_(arg.is_floating_point()) for arg in duplicate(args, "cuda" if rung == "gpu" else "cpu")
        ]
        outputs = function(*inputs)
        torch.manual_seed(0)
        upstream = [torch.randn(output.shape).to(output) for output in outputs]
        results.append([*outputs, *torch.autograd.grad(outputs, [x for x in inputs if x.requires_grad], upstream)])
    assert_same(*results, "results and gradients")
    assert evaluator.fallbacks == []
    if rung == "sm_90":
        for kernel in evaluator.launches:
            assert ".entry solder_" in compile_for_sm_90(kernel).asm["ptx"]
