import itertools

import pytest
import torch
import torch.nn.functional as F

import solder
from solder import tune
from solder.codegen.launch import print_triton
from solder.ir.program import Program
from solder.matmul.registry import REGISTRY, Config, Problem
from solder.runtime import timing
from solder.target import named_target
from solder.template.registry import ATEN, Candidate, Registry
from tests.solder.rungs import CPU, compile_for_sm_90, needs_gpu, scheduled


def problem(m=4096, n=4096, k=4096, dtype=torch.bfloat16, arch="sm_90", op="mm"):
    return Problem(op, 1, m, n, k, dtype, True, False, named_target(arch, CPU))


def meta(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


def test_the_most_specific_heuristic_wins_and_an_operation_beats_a_device():
    registry = Registry(REGISTRY.templates, REGISTRY.operations)
    for rank, (device, op) in enumerate([(None, None), ("cuda", None), (None, "mm"), ("cuda", "mm")], 2):
        registry.register("tiled", device, op)(lambda problem, dtype, rank=rank: [Config(m=rank)])
        assert registry.candidates(problem(), torch.float32) == [Candidate("tiled", Config(m=rank))]
    assert registry.candidates(problem(op="bmm"), torch.float32)[0].config.m == 3
    assert registry.candidates(problem(op="bmm", arch="cpu"), torch.float32)[0].config.m == 2
    registry.register("tiled", "cuda", "mm")(lambda problem, dtype: [])
    assert registry.candidates(problem(), torch.float32) == []


@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_90"])
def test_every_problem_has_aten_and_a_tile_that_fits_the_card(arch):
    for m, n, k, dtype in itertools.product([1, 100, 5000], [1, 5000], [1, 5000], [torch.float16, torch.float32]):
        case = problem(m, n, k, dtype, arch)
        library, *tiles = REGISTRY.candidates(case, dtype)
        assert library.template == ATEN and tiles
        for tile in (candidate.config for candidate in tiles):
            assert (tile.m + tile.n) * tile.k * dtype.itemsize * tile.stages <= case.target.shared_memory


def test_the_template_uses_the_tensor_cores_and_fits_shared_memory():
    inputs = torch.randn(256, 128).bfloat16().repeat(16, 1), torch.randn(128, 1024).bfloat16()
    (kernel,) = solder.explain(lambda a, b: (a @ b).relu(), *inputs, options={"matmul": "template"}).kernels
    assert "wgmma" in kernel.ptx and "cp.async" in kernel.ptx
    (small,) = scheduled(torch.mm, inputs[0][:128], inputs[1], matmul="template").kernels
    assert 0 < compile_for_sm_90(small).metadata.shared <= named_target("sm_90", CPU).shared_memory


def test_the_automatic_choice_weighs_the_epilogue():
    inputs = meta(8192, 768), meta(3072, 768), meta(3072)
    assert solder.explain(F.linear, *inputs).fallbacks == ["aten.addmm.default"]
    fused = solder.explain(lambda *args: F.linear(*args).relu(), *inputs)
    assert not fused.fallbacks and [kernel.ops for kernel in fused.kernels] == [("addmm", "relu")]


def test_matmuls_of_the_same_operands_are_each_judged_with_their_own_epilogue():
    def program(x, weight, first, second):
        return F.linear(x, weight, first).relu(), F.linear(x, weight, second), (x @ weight.t())[:0] + 1

    explained = solder.explain(program, meta(8192, 768), meta(3072, 768), meta(3072), meta(3072))
    assert explained.fallbacks == ["aten.addmm.default"]
    assert [kernel.ops for kernel in explained.kernels] == [("addmm", "relu")]


def test_short_rows_take_small_tiles_without_tma():
    (kernel,) = solder.explain(lambda a, b: F.linear(a, b).relu(), meta(200704, 24), meta(72, 24)).kernels
    assert "tl.dot" in kernel.source and "box" not in kernel.source and kernel.programs == 200704 // 128 * 3


def test_the_option_overrides_the_choice():
    def program(a, b):
        return (a @ b).relu()

    inputs = meta(8192, 768), meta(768, 3072)
    assert solder.explain(program, *inputs, options={"matmul": "aten"}).fallbacks == ["aten.mm.default"]
    assert solder.explain(program, *inputs, arch="cpu").fallbacks == ["aten.mm.default"]
    assert solder.explain(program, *inputs, arch="cpu", options={"matmul": "template"}).fallbacks == []


def test_fp32_uses_tf32_only_when_torch_allows_it():
    def source():
        x = torch.randn(64, 64)
        return solder.explain(torch.mm, x, x, options={"matmul": "template"}).kernels[-1].source

    assert '"ieee"' in source()
    torch.set_float32_matmul_precision("high")
    try:
        assert '"tf32"' in source()
    finally:
        torch.set_float32_matmul_precision("highest")


@needs_gpu
@pytest.mark.parametrize("dynamic", [False, True])
def test_tuning_times_once_and_leaves_inputs_and_random_state_alone(dynamic, monkeypatch):
    timed = []
    monkeypatch.setattr("solder.tune.benchmark", lambda calls: timed.append(len(calls)) or timing.benchmark(calls))
    monkeypatch.setattr("solder.runtime.cache.compiler_version", lambda: str(torch.rand(())))  # As after an edit.

    def program(a, b, total):
        return total.add_((a @ b).relu())

    a, b = torch.randn(2, 320, 320, device="cuda", dtype=torch.float16)
    state = torch.cuda.get_rng_state()
    for _ in range(2):
        torch.compiler.reset()
        got = torch.compile(program, backend="solder", mode="max-autotune", dynamic=dynamic)(a, b, torch.ones_like(a))
        torch.testing.assert_close(got, program(a, b, torch.ones_like(a)), rtol=1e-2, atol=1e-2)
    assert len(timed) == 1 and timed[0] > 1
    assert torch.equal(state, torch.cuda.get_rng_state())


def test_a_comment_in_a_kernel_keeps_its_tuning_result_but_an_edit_does_not(monkeypatch):
    explained = solder.explain(lambda a, b: (a @ b).relu(), meta(512, 256), meta(256, 512), options={"tune": True})
    plans, keys = [[candidate._kernel] for candidate in explained.candidates], []
    assert len(plans) > 1

    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "A GPU")
    monkeypatch.setattr(tune.cache, "contains", lambda kind, key: True)
    winner = tune.cache.text_entry("tuning", "first", lambda: "0")
    monkeypatch.setattr(tune.cache, "text_entry", lambda kind, key, measure: keys.append(key) or winner)
    for added in ("", "# a comment\n", "x = 1\n"):
        monkeypatch.setattr(tune, "print_triton", lambda kernel, added=added: added + print_triton(kernel))
        tune.autotune([plans], Program((), (), ()), named_target("sm_90", CPU))
    assert keys[0] == keys[1] != keys[2]
