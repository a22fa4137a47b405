"""Right results that the check must pass, each beside a wrong one that it must refuse."""

import dataclasses
import enum
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from kernelwatch.measure import WrongResult
from tests.kernelwatch.test_passes import custom_square, everywhere, prepared, square, vector

backwards = pytest.mark.parametrize("only", ["backward", "both"])
Layout = enum.Enum("Layout", "ROWS COLUMNS")


@dataclasses.dataclass
class Record:
    first: object
    second: object = None


def twice(value):
    return Record(value, value)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (lambda x: Record(x * 2, Layout.ROWS), lambda x: Record(x * 2, Layout.COLUMNS)),
        (lambda x: Record(x * 2, torch.float16), lambda x: Record(x * 2, torch.bfloat16)),
        (lambda x: Record(x * 2, (8, 8)), lambda x: Record(x * 2, (8, 8, 2))),
        (lambda x: Record([x * 2]), lambda x: Record([x * 2, x * 3])),
        (lambda x: twice([x * 2]), lambda x: Record([x * 2], [x * 3])),
        (lambda x: twice(Record(x * 2)), lambda x: Record(Record(x * 2), Record(x * 3))),
        (lambda x: Record(1e90), lambda x: Record(1e50)),
        (lambda x: 1e-90, lambda x: 1e-50),
        (lambda x: torch.complex(x, x).conj(), lambda x: torch.complex(x, x)),
    ],
)
def test_each_part_of_a_result_counts(right, wrong):
    assert prepared(right, reference=right).timer.sample() > 0
    with pytest.raises(WrongResult):
        prepared(wrong, reference=right)


def test_a_result_may_refer_to_itself():
    def linked(factor):
        return lambda x: setattr(result := Record(x * factor), "second", result) or result

    prepared(linked(2), reference=linked(2))
    with pytest.raises(WrongResult, match=r"output\.first has"):
        prepared(linked(3), reference=linked(2))


@backwards
def test_a_tensor_that_is_returned_twice_gets_two_gradients(only):
    prepared(lambda x: twice(x * 2), "cpu", only, reference=lambda x: Record(x * 2, x * 2))
    with pytest.raises(WrongResult, match=r"output\.second has no backward pass"):
        prepared(lambda x: Record(x * 2, x.detach() * 2), "cpu", only, reference=lambda x: twice(x * 2))


@backwards
@pytest.mark.parametrize(
    "pack", [torch.Tensor.to_sparse, lambda x: torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, 3, 256]))]
)
def test_sparse_and_jagged_outputs_have_a_backward_pass(pack, only):
    options = {"reference": lambda x: pack(square(x))}
    assert prepared(lambda x: pack(custom_square()(x)), "cpu", only, **options).timer.sample() > 0
    with pytest.raises(WrongResult, match="the gradient of x"):
        prepared(lambda x: pack(custom_square(factor=3)(x)), "cpu", only, **options)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_an_eight_bit_float_may_round_the_other_way_but_not_be_left_zero(dtype):
    options = {"inputs": lambda device: (torch.randn(256, 64),), "reference": lambda x: (x * 20).to(dtype)}
    prepared(lambda x: (x * 20).bfloat16().to(dtype), **options)
    with pytest.raises(WrongResult, match="far off"):
        prepared(lambda x: (x * 20).index_fill(0, torch.tensor(255), 0).to(dtype), **options)


@pytest.mark.parametrize("step", [1, -1])
def test_a_numpy_argument_is_not_shared_with_the_reference_and_is_restored(step):
    def add(amount):
        return lambda out: np.add(out, amount, out=out)

    options = {"inputs": lambda device: (np.zeros(8)[::step],), "reference": add(2)}
    ready = prepared(add(2), **options)
    ready.timer.sample()
    ready.restore()
    assert list(ready.run()[0]) == [2] * 8
    with pytest.raises(WrongResult):
        prepared(add(3), **options)


@everywhere
def test_a_cache_that_begins_empty_is_not_shared_with_the_reference(device):
    def fill(cache, x):
        cache.keys = x * 2
        return x + 1

    def append(cache, x):
        cache.keys = x if cache.keys is None else torch.cat([cache.keys, x])
        return cache.keys.sum()

    def inputs(device):
        return SimpleNamespace(keys=None), *vector(device)

    assert prepared(fill, device, inputs=inputs, reference=fill).timer.sample() > 0
    with pytest.raises(WrongResult, match=r"the reference sets x\.keys, and the function does not"):
        prepared(lambda cache, x: x + 1, device, inputs=inputs, reference=fill)
    prepared(lambda cache, x: x + 1, device, inputs=inputs, reference=fill, scratch="x")
    with pytest.raises(ValueError, match=r"x\.keys grows with every call"):
        prepared(append, device, inputs=inputs, reference=append)


@everywhere
@backwards
def test_a_backward_pass_that_draws_its_mask_again_is_refused(only, device):
    class Dropout(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: nn.functional.dropout(x))
        backward = staticmethod(lambda ctx, gradient: nn.functional.dropout(gradient))

    with pytest.raises(WrongResult, match="the gradient of x"):
        prepared(Dropout.apply, device, only, reference=nn.functional.dropout)


@backwards
def test_a_backward_pass_may_not_write_to_an_output_that_it_did_not_save(only):
    outputs = []

    class Stray(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            outputs.append((y := x * 2).detach())
            return y

        @staticmethod
        def backward(ctx, gradient):
            outputs[-1].zero_()
            return gradient * 2

    with pytest.raises(WrongResult, match="output has a relative error of 1;"):
        prepared(Stray.apply, "cpu", only, reference=lambda x: x * 2)


@everywhere
@backwards
def test_a_backward_pass_finds_the_attributes_of_a_saved_weight(only, device):
    seen = set()

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, None, weight)
            return x * weight

        @staticmethod
        def backward(ctx, gradient):
            x, _, weight = ctx.saved_tensors
            seen.add(getattr(weight, "is_fused", False))
            return gradient * weight, gradient * x

    def inputs(device):
        weight = nn.Parameter(*vector(device))
        weight.is_fused = True
        return *vector(device), weight

    prepared(Scale.apply, device, only, inputs, reference=torch.mul).timer.sample()
    assert seen == {True}


def test_a_dataclass_without_tensors_must_be_equal():
    prepared(lambda x: Record(range(3)), reference=lambda x: Record(range(3)))
    with pytest.raises(WrongResult, match=r"output is Record\(first=range\(0, 4\)"):
        prepared(lambda x: Record(range(4)), reference=lambda x: Record(range(3)))
