"""Operands that a matmul computes in its main loop: each spelling of quantised weights, and when not to."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

import solder
from solder.matmul.heuristics import gpu_tiles
from tests.solder.rungs import check, check_own, needs_gpu, scheduled
from tests.solder.test_matmul_family import FP8, meta, whole
from tests.solder.test_matmul_tiles import gpu_rungs

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
U8, I8, I32 = torch.uint8, torch.int8, torch.int32


def codes(dtype, *shape):
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1, shape).to(dtype)


def scales(*shape, dtype=BF16):
    """Powers of two, so that every sum is exact."""
    return (2.0 ** torch.randint(-5, -2, shape)).to(dtype)


def nibbles(packed):
    return torch.stack([packed & 15, packed >> 4], -1).flatten(-2)


def by_group(weight, scale):
    return (weight.unflatten(-1, (scale.shape[-1], -1)) * scale[..., None]).flatten(-2)


def int4(x, packed, scale):
    return x @ by_group(nibbles(packed).to(x.dtype) - 8, scale).mT


def halves(x, packed, scale, zero):
    weight = torch.cat([packed % 16, packed // 16], 1).to(x.dtype)
    return F.linear(x, (weight - zero.repeat_interleave(32, 1)) * scale.repeat_interleave(32, 1))


def halves_of_blocks(x, packed, scale):
    return F.linear(x, ((torch.cat([packed & 15, packed >> 4], -1).to(I8) - 8) * scale).flatten(1))


def signed_by_assignment(x, packed):
    weight = packed.new_empty(packed.shape[0], packed.shape[1] * 2)
    weight[:, 0::2], weight[:, 1::2] = (packed << 4) >> 4, packed >> 4
    return F.linear(x, weight.to(x.dtype))


def signed_by_comparison(x, packed):
    weight = nibbles(packed).to(I8)
    return F.linear(x, torch.where(weight > 7, weight - 16, weight).to(x.dtype))


def gptq(x, words, zeros, scale):
    shifts = torch.arange(0, 32, 4, device=x.device, dtype=I32)
    weight = ((words[:, None] >> shifts[:, None]) & 15).to(I8).reshape(scale.shape[0], -1, words.shape[1])
    zero = (((zeros[..., None] >> shifts) & 15).to(I8) + 1).flatten(1)
    return x @ (scale[:, None] * (weight - zero[:, None])).flatten(0, 1)


def awq(x, words, shifts, scale, bias):
    weight = ((words[..., None] >> shifts) & 15).flatten(1).to(x.dtype)
    return torch.addmm(bias, x, (weight - 7) * scale.repeat_interleave(32, 0)).relu()


def nf4(x, packed, table, scale):
    weight = table[nibbles(packed).view(-1, 32).long()] * scale
    return F.linear(x, weight.to(x.dtype).view(-1, x.shape[-1]))


def two_bits(x, packed):
    return F.linear(x, torch.stack([(packed >> shift) & 3 for shift in (0, 2, 4, 6)], -1).flatten(1).to(x.dtype) - 1)


def fp8_blocks(x, weight, scale):
    repeated = scale.repeat_interleave(32, 0).repeat_interleave(32, 1)[: weight.shape[0]]
    return F.linear(x, (weight.float() * repeated).to(x.dtype))


SPELLINGS = {
    "int8": (
        lambda x, w, s, b: F.linear(x, w.to(x.dtype) * s, b).relu(),
        lambda m, n, k: (whole(2, m, k), codes(I8, n, k), scales(n, 1), whole(n)),
    ),
    "int8 by column": (
        lambda x, w, z, s: x @ ((w.to(x.dtype) - z) * s),
        lambda m, n, k: (whole(m, k, dtype=FP16), codes(U8, k, n), whole(n, dtype=FP16), scales(1, dtype=FP16)),
    ),
    "int4": (int4, lambda m, n, k: (whole(m, k), codes(U8, n, k // 2), scales(n, k // 32))),
    "int4 batched": (int4, lambda m, n, k: (whole(2, m, k), codes(U8, 2, n, k // 2), scales(2, n, k // 64))),
    "int4 on the left": (
        lambda packed, x: (nibbles(packed).to(x.dtype) - 8) @ x,
        lambda m, n, k: (codes(U8, n, k // 2), whole(k, m, dtype=FP16)),
    ),
    "halves": (halves, lambda m, n, k: (whole(m, k), codes(U8, n, k // 2), scales(n, k // 32), whole(n, k // 32))),
    "halves of blocks": (
        halves_of_blocks,
        lambda m, n, k: (whole(m, k), codes(U8, n, k // 32, 16), scales(n, k // 32, 1)),
    ),
    "halves of the columns": (
        lambda x, packed: F.linear(x, torch.cat([packed >> 4, packed & 15]).to(x.dtype)),
        lambda m, n, k: (whole(m, k), codes(U8, n // 2, k)),
    ),
    "assigned": (signed_by_assignment, lambda m, n, k: (whole(m, k), codes(I8, n, k // 2))),
    "compared": (signed_by_comparison, lambda m, n, k: (whole(m, k), codes(U8, n, k // 2))),
    "two bits": (two_bits, lambda m, n, k: (whole(m, k), codes(U8, n, k // 4))),
    "gptq": (
        gptq,
        lambda m, n, k: (whole(m, k), codes(I32, k // 8, n), codes(I32, k // 32, n // 8), scales(k // 32, n)),
    ),
    "awq": (
        awq,
        lambda m, n, k: (
            whole(m, k),
            codes(I32, k, n // 8),
            torch.tensor([0, 16, 4, 20, 8, 24, 12, 28]),
            scales(k // 32, n),
            whole(n),
        ),
    ),
    "nf4": (
        nf4,
        lambda m, n, k: (
            whole(m, k),
            codes(U8, n * k // 2, 1),
            torch.randperm(16) - 8.0,
            scales(n * k // 32, 1, dtype=FP32),
        ),
    ),
    "mxfp4": (
        lambda x, packed, table, power: F.linear(x, torch.ldexp(table[nibbles(packed).int()], power - 4).flatten(1)),
        lambda m, n, k: (
            whole(m, k),
            codes(U8, n, k // 32, 16),
            (torch.randperm(16) - 8).to(BF16),
            torch.randint(3, (n, k // 32, 1), dtype=I32),
        ),
    ),
    "small table": (
        lambda x, w, table: F.linear(x, table[(w & 7).int()]),
        lambda m, n, k: (whole(m, k), codes(U8, n, k), torch.randperm(9).to(BF16)),
    ),
    "large table": (
        lambda x, w, table: F.linear(x, table[w.long()]),
        lambda m, n, k: (whole(m, k), codes(U8, n, k), whole(256)),
    ),
    "fp8": (lambda x, w: F.linear(x, w.to(x.dtype)), lambda m, n, k: (whole(m, k), whole(n, k, dtype=FP8))),
    "fp8 blocks": (
        fp8_blocks,
        lambda m, n, k: (whole(m, k), whole(n, k, dtype=torch.float8_e5m2), scales(-(-n // 32), k // 32, dtype=FP32)),
    ),
    "fp16 to bf16": (lambda x, w: x @ w.to(x.dtype), lambda m, n, k: (whole(m, k), whole(k, n, dtype=FP16))),
    "gate": (lambda x, w: (x[:, : len(w)].relu() * x[:, len(w) :]) @ w, lambda m, n, k: (whole(n, 2 * k), whole(k, m))),
    "divided": (lambda x, s, w: (x / s) @ w, lambda m, n, k: (whole(n, k), scales(k), whole(k, m))),
}
SETTINGS = {"pointers": {}, "tma": {"tma": True}, "split": {"splits": 3}, "split tma": {"splits": 2, "tma": True}}


@pytest.fixture
def force(registry):
    def with_settings(name):
        @solder.matmul_heuristic("tiled", device="cuda")
        def heuristic(problem, out_dtype):
            if not problem.prologue:
                return gpu_tiles(problem, out_dtype)
            sides = (16, 64) if problem.prologue.side else (64, 16)
            return [replace(solder.MatmulConfig(*sides, 64, 4, 2, prologue=True), **SETTINGS[name])]

    return with_settings


def has_prologue(kernels):
    return any(kernel.template and kernel.tiling.prologue is not None for kernel in kernels)


@gpu_rungs
@pytest.mark.parametrize("setting", ["tma", "split"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name, setting, force, rung):
    """No tile is full, and K ends within a block."""
    force(setting)
    program, make = SPELLINGS[name]
    inputs = make(1 if setting == "split" else 19, 144, 320 if name == "int4 batched" else 288)
    assert has_prologue(scheduled(program, *inputs, matmul="template").kernels)
    check_own(program, *inputs, rung=rung, tolerance=0)


@gpu_rungs
def test_zero_points_that_another_kernel_unpacks(force, rung, monkeypatch):
    force("pointers")
    monkeypatch.setattr("solder.schedule.inline.launch_bytes", lambda target: 0)  # As at a model's sizes.
    inputs = SPELLINGS["gptq"][1](3, 64, 512)
    kernels = scheduled(gptq, *inputs, matmul="template").kernels
    assert has_prologue(kernels) and any(buffer.dtype == I8 for kernel in kernels for buffer in kernel.writes)
    check_own(gptq, *inputs, rung=rung, tolerance=0)


@pytest.mark.parametrize("name", ["int4", "nf4", "fp8", "fp8 blocks"])
def test_a_cpu_stores_the_operand(name):
    program, make = SPELLINGS[name]
    assert solder.explain(program, *make(3, 64, 128), arch="cpu").fallbacks == ["aten.mm.default"]
    check(program, *make(3, 64, 128), rung="cpp", tolerance=0)


@gpu_rungs
@pytest.mark.parametrize("setting", ["tma", "split"])
@pytest.mark.parametrize("name", ["int8", "int8 by column", "int4 on the left", "small table", "divided"])
def test_odd_and_dynamic_sizes(name, setting, force, rung):
    force(setting)
    program, make = SPELLINGS[name]
    even = name == "int4 on the left"
    first, *later = (make(m, n, k + even) for m, n, k in [(5, 71, 133), (18, 33, 67), (3, 130, 9)])
    for dynamic in (False, True):
        check_own(program, *first, rung=rung, then=later if dynamic else (), dynamic=dynamic, tolerance=0)


@gpu_rungs
def test_the_number_of_rows_may_vary(force, rung):
    force("split tma")
    first, *later = (SPELLINGS["int4"][1](rows, 80, 256) for rows in (5, 2, 37))

    def program(x, packed, scale):
        for constant in (packed, scale):
            torch._dynamo.mark_static(constant)
        return int4(x, packed, scale)

    assert has_prologue(scheduled(program, *first, dynamic=True, matmul="template").kernels)
    check_own(program, *first, rung=rung, then=later, dynamic=True, tolerance=0)


def updated_between(x, w):
    weight = w.to(x.dtype)
    w.add_(1)
    return F.linear(x, weight), F.linear(x, w.to(x.dtype))


def updated_by_the_epilogue(x, w):
    return w.add_((x @ (w * 2)).relu())


def needed_elsewhere(x, w):
    weight = w.to(x.dtype)
    return F.linear(x, weight), weight


@gpu_rungs
def test_operands_that_change_or_are_needed_elsewhere(force, rung):
    force("tma")
    for program in (updated_between, needed_elsewhere, lambda x, w: torch.addmm((y := w.to(x.dtype))[0], x, y)):
        check_own(program, whole(8, 64), codes(I8, 64, 64), rung=rung, tolerance=0)
    check_own(updated_by_the_epilogue, whole(128, 128), whole(128, 128), rung=rung, tolerance=0)


@pytest.mark.parametrize("rung", ["evaluator", "interpreter"])
def test_codes_that_may_leave_the_table_are_still_checked(force, rung):
    force("tma")
    with pytest.raises(IndexError, match="out of bounds"):
        inputs = whole(8, 64), torch.full((64, 64), 31, dtype=U8), whole(16)
        check(lambda x, w, table: F.linear(x, table[(w & 31).long()]), *inputs, rung=rung, matmul="template")


@pytest.mark.parametrize("name", ["int8", "int4", "halves", "gptq", "awq", "nf4", "fp8"])
def test_few_rows_read_the_packed_weights_once(name):
    program, make = SPELLINGS[name]
    with torch.device("meta"):
        inputs = make(8, 4096, 4096)
    explained = solder.explain(program, *inputs)
    assert not explained.fallbacks and "assert" not in str(explained)
    assert sum(kernel.bytes_moved for kernel in explained.kernels) < 4096 * 4096 * 2
    (product,) = (kernel for kernel in explained.kernels if "tl.dot" in kernel.source)
    assert "wgmma" in product.ptx and "cvt.rn.f32.s" not in product.ptx


@pytest.mark.parametrize("name", ["int8", "int4"])
def test_each_step_waits_until_the_tensor_cores_have_read_their_registers(name, force):
    force("tma")
    program, make = SPELLINGS[name]
    kernels = solder.explain(program, *make(8, 128, 512), options={"matmul": "template"}).kernels
    (ptx,) = (kernel.ptx for kernel in kernels if "tl.dot" in kernel.source)
    rest_of_the_loop = ptx.rpartition("wgmma.mma_async")[2].partition(" bra")[0]
    assert "wgmma.wait_group.sync.aligned 0" in rest_of_the_loop


def test_many_rows_store_the_operand_and_so_does_an_ordinary_model():
    def feed_forward(x, up, down):
        return F.linear(F.gelu(F.linear(F.layer_norm(x, x.shape[-1:]), up)) * 2, down)

    large = solder.explain(int4, meta(16384, 4096), meta(4096, 2048, dtype=U8), meta(4096, 32))
    assert "prologue" not in large.ir
    for rows in (8, 512, 8192):
        assert "prologue" not in solder.explain(feed_forward, meta(rows, 768), meta(3072, 768), meta(768, 3072)).ir


def test_a_close_call_at_many_rows_is_left_to_tuning():
    inputs = meta(640, 5120), meta(5120, 5120, dtype=I8)
    explained = solder.explain(lambda x, w: F.linear(x, w.to(x.dtype)), *inputs, options={"tune": True})
    assert explained.fallbacks == ["aten.mm.default"]
    assert any("_to_copy" in candidate.ops for candidate in explained.candidates)


def test_an_adapter_leaves_quantised_weights_their_prologue():
    def program(x, w, down, up):
        return F.linear(x, w.to(x.dtype)) + F.linear(F.linear(x, down), up)

    assert (
        "prologue"
        in solder.explain(program, meta(8, 4096), meta(4096, 4096, dtype=I8), meta(16, 4096), meta(4096, 16)).ir
    )


@needs_gpu
@pytest.mark.parametrize("name", ["int4", "nf4"])
def test_tuned(name):
    program, make = SPELLINGS[name]
    check(program, *make(8, 512, 1024), rung="gpu", tolerance=0, tune=True)
