"""Conversions to and from fp8, and moving it about."""

import pytest
import torch

import solder
from tests.solder.rungs import check_own, every_rung

both_types = pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])


def every_number(dtype):
    return torch.arange(256).to(torch.uint8).view(dtype)


@every_rung
@both_types
def test_every_number_widens(dtype, rung):
    def widen(x):
        return x.bfloat16(), x.half(), x.float(), x.double()

    check_own(widen, every_number(dtype), rung=rung, tolerance=0)


@every_rung
@both_types
def test_narrowing_rounds_and_overflows_as_eager_does(dtype, rung):
    numbers = every_number(dtype).float()
    midpoints = (numbers[1:] + numbers[:-1]) / 2
    x = torch.cat([numbers, midpoints, torch.tensor([464, 480, 61440, 65536, 1e30, 1e-30, float("inf")])])
    x = torch.cat([x, x.nextafter(2 * x), x.nextafter(0 * x)])
    check_own(lambda x: (x.to(dtype).float(), (-x).to(dtype).float().reciprocal().sign()), x, rung=rung, tolerance=0)


@every_rung
@both_types
def test_quantised_rows_are_stored_as_eager_stores_them(dtype, rung):
    def quantise(x, cache, places):
        scale = x.abs().amax(-1, keepdim=True).float() / 448
        narrow = (x / scale).to(dtype)
        cache[places] = narrow
        return narrow.t().contiguous(), torch.cat([narrow, narrow[:2]]), cache[places[:3]]

    cache = torch.zeros(9, 40).to(dtype)
    check_own(quantise, torch.randn(5, 40).bfloat16(), cache, torch.tensor([8, 0, 3, 4, 1]), rung=rung, tolerance=0)


def test_quantising_is_one_kernel():
    x = torch.empty(4096, 4096, dtype=torch.bfloat16, device="meta")
    report = solder.explain(lambda x: (x / x.abs().amax(-1, keepdim=True)).to(torch.float8_e4m3fn), x)
    assert (len(report.kernels), report.fallbacks) == (1, [])


def test_aten_converts_where_triton_lacks_the_type():
    x = torch.empty(8, dtype=torch.float8_e4m3fn, device="meta")
    assert solder.explain(torch.Tensor.float, x, arch="sm_80").fallbacks == ["aten._to_copy.default"]
