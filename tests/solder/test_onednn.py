"""Which fp32 matmuls go to oneDNN on a CPU, and that they give eager's results."""

import pytest
import torch
import torch.nn.functional as F

import solder
from solder import target

from .rungs import assert_same, check

LINEAR = "mkldnn._linear_pointwise.default"
pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(target, "_prefers_onednn", lambda: True)


def whole(*shape):
    return torch.randint(-4, 5, shape).float()


def fallbacks(fn, *args, **options):
    return solder.explain(fn, *args, arch="cpu", options=options).fallbacks


def test_only_large_plain_products_go_there():
    a, b = whole(160, 170), whole(170, 180)
    assert fallbacks(torch.mm, a, b) == fallbacks(torch.addmm, b[0], a, b) == [LINEAR]
    assert LINEAR not in fallbacks(torch.mm, a[:8], b)
    assert LINEAR not in fallbacks(torch.mm, a.double(), b.double())
    assert LINEAR not in fallbacks(torch.mm, a, b, matmul="aten")
    assert LINEAR not in fallbacks(lambda a, b: torch.addmm(b[0], a, b, beta=2), a, b)


@pytest.mark.parametrize("dynamic", [False, True])
def test_any_layout_of_operands_and_bias(dynamic):
    def program(a, b, c):
        products = [
            left @ right for left in (a, a.T, a[1:, :].flip(0)) for right in (b, b.T, b[:, 3:], b[:, :1].expand_as(b))
        ]
        return products + [torch.addmm(bias, a, b) for bias in (c[1], c[:, 1], c[:1], c[0, :1], c)]

    first, second = ([whole(size, size) for _ in range(3)] for size in (170, 5))
    assert LINEAR in fallbacks(program, *first)
    check(program, *first, rung="cpp", tolerance=0, dynamic=dynamic, then=[second] if dynamic else [])


def test_a_linear_layer_trains():
    inputs = [whole(*shape).requires_grad_() for shape in [(2, 90, 170), (190, 170), (190,)]]
    results = []
    for function in (torch.compile(F.linear, backend="solder"), F.linear):
        output = function(*inputs)
        results.append([output, *torch.autograd.grad(output, inputs, output.detach().sign())])
    assert_same(*results, "results and gradients", 0)


def test_a_nan_or_an_infinity_reaches_the_same_results():
    a, b = whole(160, 170), whole(170, 180)
    a[3, 4], b[5, 6] = torch.nan, torch.inf
    check(torch.mm, a, b, rung="cpp", tolerance=0)
