import math
import os
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from asv_runner.discovery import disc_benchmarks
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map
from torch.utils.flop_counter import FlopCounterMode

import solder
from benchmarks import contenders, models
from benchmarks.catalog import CASES, DECLARED, PROGRAMS
from benchmarks.contenders import with_gradients
from kernelwatch.measure import WrongResult
from kernelwatch.measure.prepare import prepare

ROOT = Path(__file__).parents[2]
LIBRARY_MATMULS = {f"aten.{name}.default" for name in ("mm", "addmm", "bmm", "baddbmm", "_int_mm", "_scaled_mm")}
LIBRARY_CALLS = {*LIBRARY_MATMULS, "solder.fused_attention.default", "aten.convolution.default"}
MATMULS = [case for case in PROGRAMS if case.name.startswith("matmul_templates.")]
MODELS = [case for case in PROGRAMS if case.name.startswith("models.")]

pytestmark = pytest.mark.slow


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def python(code, **env):
    return subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=os.environ | env, capture_output=True, text=True)


def test_asv_finds_each_benchmark_once():
    """It takes any benchmark that a module imports by name for one more of that module's own."""
    found = [benchmark.name for benchmark in disc_benchmarks(str(ROOT / "benchmarks"))]
    cases = [name for name in found if not name.startswith(("compile_time.", "host_time."))]
    assert sorted(cases) == sorted(case.name for case in DECLARED)


@each([case for case in PROGRAMS if case not in MODELS])
def test_solder_falls_back_for_nothing_but_matmuls_plain_attention_and_dense_convolutions(case):
    arguments = case.inputs("meta")
    assert set(solder.explain(case.function, *arguments, arch="sm_90").fallbacks) <= LIBRARY_CALLS
    if case in MATMULS:
        forced = solder.explain(case.function, *arguments, arch="sm_90", options={"matmul": "template"})
        assert not forced.fallbacks


@each([case for case in PROGRAMS if "cpu" in case.devices])
def test_solder_passes_the_check_on_a_cpu(case):
    assert prepare(case, "template" if case in MATMULS else "solder", "cpu").timer.sample() > 0


@pytest.mark.parametrize("only", ["forward", "backward"])
def test_solder_passes_the_check_in_one_pass_of_training(only):
    case = replace(models.track_resnet_training.case, passes=(only,))
    assert prepare(case, "solder", "cpu").timer.sample() > 0


def product_flops(a, b, *_, **__):
    return 2 * math.prod(a) * b[-1]


@pytest.mark.parametrize(
    ("case", "device"),
    [pytest.param(case, "meta", id=f"{case.name}-meta") for case in MATMULS + MODELS]
    + [pytest.param(case, "cpu", id=f"{case.name}-cpu") for case in MATMULS + MODELS if "cpu" in case.devices],
)
def test_declared_flops_are_those_that_torch_counts(case, device):
    arguments = case.inputs(device)
    # torch has no formula for an int8 product, for an output dtype, or for a CPU's fused attention.
    formulas = dict.fromkeys([torch.ops.aten._int_mm, torch.ops.aten.bmm], product_flops)
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter, sdpa_kernel(SDPBackend.MATH):
        (with_gradients(case.reference) if case.passes else case.reference)(*arguments)
    counts = case.flops.values() if case.passes else [case.flops]
    assert sum(count(*arguments) for count in counts) == counter.get_total_flops()


@each([case for case in MATMULS if case.inputs("meta")[0].itemsize == 1])
def test_eight_bit_operands_are_laid_out_as_cuda_requires(case):
    a, b, *scales = case.inputs("meta")
    assert (a.stride(1), b.stride(0)) == (1, 1)
    assert all(size % 16 == 0 for size in (*a.shape, *b.shape))
    assert all(scale.dtype == torch.float32 and scale.is_contiguous() for scale in scales)


def test_the_preview_of_training_has_the_backward_pass():
    case = replace(models.track_resnet_training.case, passes=("both",))
    names = [launch.name for launch in case.preview(case, "solder", "cpu")]
    assert names.count("aten.convolution.default") == 2
    assert names.count("aten.convolution_backward.default") == 4  # The input's gradient and the weight's are apart.


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_right_loss_with_a_wrong_gradient_is_refused(dtype):
    case = replace(models.track_resnet_training.case, passes=("backward",))

    def inputs(device):
        return tree_map(lambda one: one.detach().to(dtype).requires_grad_(one.requires_grad), case.inputs(device))

    def wrong(x, weights, statistics):
        bias, excess = weights["first.bias"], 0.001 if dtype == torch.float32 else 0.15
        return case.function(x, weights | {"first.bias": bias + excess * (bias - bias.detach())}, statistics)

    with pytest.raises(WrongResult, match=r"the gradient of weights\[.first.bias.\] has a relative error"):
        prepare(replace(case, inputs=inputs, contenders={"it": lambda _: wrong}), "it", "cpu")


def test_the_hand_written_kernels_are_right_in_tritons_interpreter():
    done = python(
        "import torch\n"
        "from benchmarks.index0_kernels import row_sum, scale\n"
        "x, s = torch.randn(3, 1500), torch.randn(1)\n"
        "for spelling in ('scalar', 'dense', 'dense_masked'):\n"
        "    torch.testing.assert_close(scale(x, s, spelling), x * s)\n"
        "    torch.testing.assert_close(row_sum(x, s, spelling), (x * s).sum(1), atol=1e-3, rtol=1e-4)\n",
        TRITON_INTERPRET="1",
    )
    assert done.returncode == 0, done.stderr
    assert {case.devices for case in CASES if case not in PROGRAMS} == {("cuda",)}


def test_peers_are_chosen_by_a_variable(monkeypatch):
    def compilers(peers):
        monkeypatch.setenv("KERNELWATCH_PEERS", peers)
        return list(runpy.run_path(contenders.__file__)["MATMUL_COMPILERS"])

    assert compilers("inductor,eager") == ["solder", "template", "eager", "inductor"]
    with pytest.raises(ValueError, match="KERNELWATCH_PEERS names eagre"):
        compilers("eagre")
