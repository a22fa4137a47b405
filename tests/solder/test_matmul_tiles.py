"""The template's ways of moving and splitting its work, each forced through a heuristic."""

import subprocess

import pytest
import torch
import triton

import solder
from tests.solder.rungs import check_own, compile_for_sm_90, needs_gpu, scheduled
from tests.solder.test_matmul_family import FAMILY, meta, whole

gpu_rungs = pytest.mark.parametrize("rung", ["evaluator", "interpreter", "sm_90", pytest.param("gpu", marks=needs_gpu)])
CONFIGS = {
    "tma": solder.MatmulConfig(64, 32, 32, 4, 2, tma=True),
    "persistent": solder.MatmulConfig(64, 256, 32, 4, 2, tma=True, persistent=True),
    "split": solder.MatmulConfig(32, 32, 32, 2, 2, splits=3),
    "split tma": solder.MatmulConfig(64, 64, 32, 4, 2, splits=10, tma=True),
}


@pytest.fixture
def force(registry, monkeypatch):
    # So few that a persistent program has several tiles to do.
    monkeypatch.setitem(solder.target._FLAGSHIPS, 90, (2, 232_448))
    return lambda config: solder.matmul_heuristic("tiled", device="cuda")(lambda *_: [CONFIGS[config]])


def layouts(a, b, bias, batch, total):
    """Aligned, transposed, odd, batched and expanded operands; a row alone; and an update in place."""
    square = a[:, :136]
    return (
        torch.addmm(bias, a, b).relu(),
        square.t() @ square,
        a[1:, 3:] @ b[3:, :-1],
        (batch @ b[:24]) > 0,
        torch.bmm(batch, b[:24].expand(2, -1, -1)) * 2,
        a[:1] @ b,
        bias[0].expand(40, 328) @ b,
        total.add_(a[:70] @ b[:, :40]),
    )


@gpu_rungs
@pytest.mark.parametrize("config", CONFIGS)
def test_layouts(config, force, rung):
    force(config)
    inputs = whole(136, 328), whole(328, 296), whole(296), whole(2, 72, 24), whole(70, 40)
    check_own(layouts, *(x.half() for x in inputs), rung=rung, tolerance=0)


@gpu_rungs
@pytest.mark.parametrize("config", ["persistent", "split tma"])
def test_other_sizes_and_odd_addresses_on_later_calls(config, force, rung):
    force(config)
    first, shifted = (whole(130, 72), whole(72, 40)), (whole(130 * 72 + 1)[1:].view(130, 72), whole(72, 40))
    resized = [(whole(9, 96), whole(96, 40)), (whole(70, 43), whole(43, 41))]
    for later, dynamic in (([shifted], False), (resized, True)):
        check_own(lambda a, b: (a @ b).relu(), *first, rung=rung, then=later, dynamic=dynamic, tolerance=0)


@gpu_rungs
@pytest.mark.parametrize("name", ["sum of two", "int8", "fp8"])
def test_the_family_through_tma(name, force, rung):
    force("tma")
    program, inputs, _ = FAMILY[name]
    check_own(program, *inputs(), rung=rung, tolerance=0)


@gpu_rungs
def test_a_sum_of_products_can_be_split(force, rung):
    force("split")
    program, inputs, _ = FAMILY["sum of two"]
    check_own(program, *inputs(), rung=rung, tolerance=0)


def test_tiles_go_through_tma_and_only_unaligned_operands_are_repacked(force):
    force("persistent")
    settings = {"options": {"matmul": "template"}}
    (kernel,) = solder.explain(lambda a, b: (a @ b.t()).relu(), meta(500, 72), meta(520, 72), **settings).kernels
    assert "cp.async.bulk.tensor" in kernel.ptx and "tl.load" not in kernel.source and "tl.store" not in kernel.source
    copy, product = solder.explain(torch.mm, meta(500, 73), meta(73, 520), **settings).kernels
    assert copy.bytes_moved == 2 * 500 * 73 * 2 and "tl.load" not in product.source


def test_a_computed_operand_is_written_with_aligned_rows_once_for_both_its_products(force):
    force("tma")

    def program(x, weight, activations):
        gradient = x.relu()
        return gradient @ weight, gradient.t() @ activations

    kernels = scheduled(program, whole(40, 73), whole(73, 32), whole(40, 32), matmul="template").kernels
    assert [bool(kernel.template) for kernel in kernels] == [False, True, True] and len(kernels[0].stores) == 1


def test_only_whole_rows_and_only_so_many_types_are_stored_through_tma():
    def mixed(a, b):
        y = a @ b.t()
        return y.float(), y.double(), y.long(), y * 2

    def pieces(a, b):
        return torch.cat([(a @ b[:4092].t()).relu(), *(a[:, n : n + 1] for n in range(12))], 1)

    inputs, settings = (meta(4096, 8192), meta(4096, 8192)), {"options": {"matmul": "template"}}
    (kernel,) = solder.explain(mixed, *inputs, **settings).kernels
    assert "flatten" in kernel.source and kernel.compiled.metadata.shared <= 232_448
    (kernel,) = (one for one in solder.explain(pieces, *inputs, **settings).kernels if "tl.dot" in one.source)
    assert "flatten" in kernel.source and "tl.store" in kernel.source


def test_a_short_fp32_sum_spills_no_registers(tmp_path):
    program = scheduled(lambda a, b: (a @ b).relu(), torch.ones(148, 90), torch.ones(90, 143), matmul="template")
    (cubin := tmp_path / "kernel.cubin").write_bytes(compile_for_sm_90(program.kernels[0]).asm["cubin"])
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
    assert " STACK:0 " in usage
