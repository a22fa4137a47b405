"""Arithmetic in 8 and 16 bits, where a GPU packs several numbers into a register, and roundings that are left out."""

import pytest
import torch

import solder
from tests.solder.rungs import check, check_own, every_rung

both_halves = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)


def every_half(dtype):
    return torch.arange(1 << 16).to(torch.int16).view(dtype)


def source(fn, *args):
    return "".join(kernel.source for kernel in solder.explain(fn, *args, arch="sm_90").kernels)


@every_rung
@both_halves
def test_sums_and_products_round_as_in_eager(dtype, rung):
    def program(x, y, near):
        results = x * y, x + y, x - near, x * near - y, -x * 0.5 + near, (x * 0.1 + 3) * y
        return *results, *(one.reciprocal().sign() for one in results)  # The second half shows the signs of zeros.

    x = every_half(dtype)
    near = x.roll(300).view(-1, 512)[:, torch.randperm(512)].flatten()
    check_own(program, x, x[torch.randperm(len(x))], near, rung=rung, tolerance=0)


@every_rung
@both_halves
def test_only_roundings_that_change_nothing_are_left_out(dtype, rung):
    other = torch.float16 if dtype == torch.bfloat16 else torch.bfloat16

    def program(x, y):
        picks = x.abs(), -x, x.relu(), x.maximum(y), x.clamp(-0.1, 6), x.float().minimum(y.float() * 3).to(dtype)
        mixed = x.float().abs().to(other), x.float().maximum(y.to(other).float()).to(dtype)
        return [one.float() for one in (*picks, *mixed)]

    x = every_half(dtype)
    check_own(program, x, x[torch.randperm(len(x))], rung=rung, tolerance=0)


def test_a_chain_of_16_bit_products_is_not_rounded_by_hand():
    x = torch.empty(1 << 20, dtype=torch.bfloat16, device="meta")
    assert "cvt.rn" not in source(lambda a, b, c: (a * b - c).relu().abs() * b, x, x.clone(), x.clone())
    assert "cvt.rn" in source(lambda a, b: (a * 0.1).exp() * b, x, x.clone())


@every_rung
def test_division_by_a_power_of_two_is_exact(rung):
    def program(x):
        return [x / x.new_full((), divisor) for divisor in (128, -0.25, 2.0**127, 2.0**-140, 3)]

    check_own(program, every_half(torch.bfloat16).float() * 1.001, rung=rung, tolerance=0)


@every_rung
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8], ids=str)
def test_bytes_wrap_without_carrying_into_their_neighbours(dtype, rung):
    def program(x, y, z):
        flag = (z > 0).to(dtype)
        results = x + y, x - y, x * y, x + flag, z.to(dtype) + flag, x.maximum(y) - flag, (x >> 1) + (y << 2)
        return *results, *(one.float() for one in results), (x + flag).view(torch.float8_e5m2).float()

    x, y = torch.randint(256, (2, 5 << 16)).to(dtype)
    check(program, x, y, torch.randint(128, x.shape).float(), rung=rung, tolerance=0)
