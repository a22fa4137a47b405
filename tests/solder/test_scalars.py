"""Numbers at the edges: integers beyond 64 bits, scalars beyond a dtype, empty rows and far coordinates."""

import math
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from tests.solder.rungs import DEVICES, Evaluator, assert_same, check, check_own, duplicate, needs_gpu

RUNGS = ["cpp", "interpreter", pytest.param("gpu", marks=needs_gpu)]


def agree(fn, *calls, device, **settings):
    """On each call, the result is eager's, or the error is of eager's type."""
    torch.compiler.reset()
    compiled = torch.compile(fn, backend="solder", fullgraph=True, **settings)
    for args in calls:
        try:
            want = fn(*duplicate(args, device))
        except (RuntimeError, IndexError, OverflowError) as error:
            with pytest.raises((type(error), RuntimeError)) as raised:
                compiled(*duplicate(args, device))
            assert not isinstance(raised.value, torch._dynamo.exc.TorchDynamoException)
        else:
            assert_same(compiled(*duplicate(args, device)), want, str(args))


@pytest.mark.parametrize("rung", RUNGS)
def test_arithmetic_on_sizes_does_not_wrap(rung):
    def program(x):
        n, few = len(x), x[:4] + torch.arange(4, device=x.device)
        cubic, hashed = n * (n**2 - 1), n * 6364136223846793005 % 1000
        values = few * 1e19 / cubic, few.long() * cubic, few < cubic, few + hashed, few - n**4 // (n**3 + 1)
        return *values, few.roll(n**5 % 3), few[(n + 9) ** 23 % 7 % 2 :] * 2

    calls = [(torch.ones(1).expand(n),) for n in (7, 2_200_000, 2_500_001)]
    check(program, *calls[0], rung=rung, dynamic=True, then=calls[1:])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_powers_of_a_run_time_integer(dtype, device):
    x = torch.ones(2, dtype=dtype)
    agree(lambda x, n: x * 2**n, *((x, n) for n in (3, 62, 63, 64)), device=device, dynamic=True)
    agree(lambda x, n: x + 3**n % 11, *((x, n) for n in (63, 3, 200)), device=device, dynamic=True)


def test_a_stream_of_large_seeds_is_not_compiled_for_each():
    def program(x, seed):
        return x + (seed * 6364136223846793005 + 1442695040888963407) % 2**64 // 2**40

    calls = [(torch.arange(3), 2**63 + 12345 * n) for n in range(1, 20)]
    check(program, *calls[0], rung="cpp", dynamic=True, then=calls[1:])


def test_the_gradient_has_the_sign_of_a_huge_divisor():
    x = torch.ones(2_200_000, requires_grad=True)
    torch.compile(lambda x: x.sum() / len(x) ** 3, backend="solder", dynamic=True)(x).backward()
    assert x.grad[0].item() == pytest.approx(len(x) ** -3, rel=1e-6, abs=0)


def test_everyday_arithmetic_stays_in_one_kernel():
    def program(x, step):
        rows, columns = x.shape
        places = torch.arange(columns, dtype=torch.int32)
        return (x / (rows * columns - 1) + (step * 2 + 1) % 7) * (places < columns // 2) * 70000

    backend = Evaluator(every_pass=False)
    torch.compile(program, backend=backend, dynamic=True)(torch.ones(4, 6).half(), 9)
    assert [type(step).__name__ for step in backend.programs[0].steps] == ["Allocate", "Kernel"]


TAKE_A_SCALAR = {
    "add": lambda x, s: x + s,
    "alpha": lambda x, s: x.add(x, alpha=s),
    "compare": lambda x, s: x < s,
    "clamp": lambda x, s: x.clamp(max=s),
    "masked_fill": lambda x, s: x.masked_fill(x > 1, s),
    "masked_fill_tensor": lambda x, s: x.masked_fill(x > 1, torch.full((), s, device=x.device)),
    "full": lambda x, s: torch.full_like(x, s),
    "pad": lambda x, s: F.pad(x, (1, 1), value=s),
    "index_fill": lambda x, s: x.index_fill(0, x.long() % 2, s),
    "threshold": lambda x, s: F.threshold(x, 1, s),
    "hardtanh": lambda x, s: F.hardtanh(x, min(s, 0), max(s, 1)),
    "addcmul": lambda x, s: x.addcmul(x, x, value=s),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", TAKE_A_SCALAR)
def test_a_scalar_beyond_the_dtype(name, device):
    x = torch.tensor([1, 2, 3])
    agree(TAKE_A_SCALAR[name], (x.half(), -1e9), (x.to(torch.uint8), 256), device=device, dynamic=False)
    agree(TAKE_A_SCALAR[name], *((x.to(torch.int8), s) for s in (5, 300, -200)), device=device, dynamic=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_hardshrink_and_a_margin_beyond_the_dtype(dynamic, device):
    x, settings = torch.tensor([0.5, -3, math.nan, math.inf]), {"device": device, "dynamic": dynamic}
    calls = (x.half(), 2), (x.half(), 1e6), (x.half().requires_grad_(), 70000), (x, 1e40)
    agree(lambda x, limit: F.hardshrink(x, limit), *calls, **settings)
    calls = [(torch.randn(2, 3), torch.tensor([0, 2]), margin) for margin in (0.5, 1e40)]
    agree(lambda x, target, margin: F.multi_margin_loss(x, target, margin=margin), *calls, **settings)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_tensor_of_a_run_time_float_overflows_to_infinity(dtype):
    def program(x, s):
        return x + torch.tensor([s, 1.0], dtype=dtype)

    x = torch.ones(2)
    check(program, x, 1.5, rung="evaluator", dynamic=True, then=[(x, 1e300), (x, -1e300)])


def test_sizes_that_fit_the_dtype_need_no_fallback():
    def program(x, places):
        return x.lerp(x * 2, 1 / len(x))[places.clamp(0, len(x) - 1)], x.half().masked_fill(x > 0, len(x))

    check_own(program, torch.randn(5), torch.tensor([1, 9]).int(), rung="evaluator", dynamic=True)


def test_an_optimizer_step_has_no_fallback_whatever_was_imported_first():
    script = """
import torch
from tests.solder.rungs import check_own
check_own(lambda v, g: v.addcmul_(g, g, value=0.1), torch.ones(3), torch.randn(3), rung="evaluator")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


OF_A_SELECTION = {
    "max": torch.max,
    "amin": lambda x: x.amin(0),
    "argmax": torch.argmax,
    "min": lambda x: tuple(x.min(0)),
    "aminmax": lambda x: tuple(x.aminmax()),
    "norm": lambda x: torch.linalg.vector_norm(x, math.inf),
    "log_softmax": lambda x: x.log_softmax(0),
    "softmax": lambda x: x.softmax(0),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", OF_A_SELECTION)
def test_a_selection_that_turns_out_empty(name, device):
    if name == "log_softmax" and torch.__version__ < "2.13":
        pytest.skip("Dynamo asserts that the row has elements, before any backend sees it")
    agree(lambda x: OF_A_SELECTION[name](x[x > 3]), (torch.arange(6.0),), (torch.zeros(6),), device=device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_far_outside(padding, device):
    def program(image, grid):
        modes = [(mode, corners) for mode in ("bilinear", "nearest", "bicubic") for corners in (False, True)]
        return [F.grid_sample(image, grid, mode, padding, corners) for mode, corners in modes]

    # On a GPU, none whose product by the size is a tie: eager's fused multiply-add rounds it a thousand pixels away.
    far = torch.tensor([0.3, 1e10, -1e20, 1e38, -2e38] if device == "cpu" else [0.3, 5 * 2**31, -1e20, 2.0**126, -2e38])
    agree(program, (torch.randn(1, 2, 3, 3), torch.cartesian_prod(far, far)[None, None]), device=device)
