"""The printer, the verifier and the evaluator, on programs built by hand."""

import pytest
import torch

from solder.ir.effects import Store
from solder.ir.index import ZERO, as_index, variable
from solder.ir.mask import ge_zero
from solder.ir.memory import dense_buffer
from solder.ir.printer import format_program
from solder.ir.program import Kernel, Program, Release, axes_of, define
from solder.ir.values import Apply, Load, Reduce, const, load
from solder.ir.verify import violations
from tests.solder.evaluate import evaluate
from tests.solder.rungs import CPU


def vector(name, dtype=torch.float32):
    return dense_buffer(name, dtype, CPU, (as_index(4),), [0]).whole


X, Y, HALF = vector("x"), vector("y"), vector("h", torch.float16)
(I,) = X.index  # noqa: E741


def program(*steps):
    return Program((X.buffer, HALF.buffer), steps, (Y,))


SHIFT = program(define(Y, load(X, [I - 1], ge_zero(I - 1)) * 2, "shift"))


def test_printer():
    assert format_program(SHIFT).splitlines() == [
        "input x: fp32[4][1] cpu",
        "input h: fp16[4][1] cpu",
        "buffer y: fp32[4][1] cpu",
        "kernel(i0 < 4):  # shift",
        "  %0: fp32 = x[i0 - 1] if i0 >= 1",
        "  %1: fp32 = 2.0",
        "  %2: fp32 = mul %0, %1",
        "  y[i0] = %2",
        "return (y)",
    ]


def test_renumbering_ignores_the_names_of_buffers_but_not_which_is_read():
    def text(names, read):
        first, second, result = map(vector, names)
        copy = define(result, load((first, second)[read], [I]), "copy")
        return format_program(Program((first.buffer, second.buffer), (copy,), (result,)), renumber=True)

    assert text(["arg0", "t7", "t9"], 0) == text(["t3_parts", "const1", "t0"], 0) != text(["arg0", "t7", "t9"], 1)


def test_evaluator():
    assert not list(violations(SHIFT))
    assert evaluate(SHIFT, [torch.tensor([1.0, 2, 3, 4]), None])[0].tolist() == [0, 2, 4, 6]
    with pytest.raises(AssertionError, match="outside x"):
        evaluate(program(define(Y, load(X, [I - 1]), "unmasked")), [torch.ones(4), None])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_16_bit_constant_widens_to_a_constant_rounded_as_torch_rounds(dtype):
    exact = torch.randint(-(2**15), 2**15, (300,), dtype=torch.int16).view(dtype)
    ties = (exact.double() + torch.nextafter(exact, exact * 2).double()) / 2
    numbers = torch.cat(
        [ties.float(), torch.randn(300) * 10.0 ** torch.randint(-44, 38, (300,)), torch.tensor([65520])]
    )
    for number, rounded in zip(numbers.tolist(), numbers.to(dtype).tolist(), strict=True):
        assert const(number, dtype).widened() is const(rounded, torch.float32)


def test_constants_keep_the_sign_of_zero_and_wrap_like_their_type():
    assert const(0.0, torch.float32) is not const(-0.0, torch.float32)
    assert const(float("nan"), torch.float32) is const(float("nan"), torch.float32)
    assert const(200, torch.int8) is const(-56, torch.int8)
    assert const(1e39, torch.float32) is const(float("inf"), torch.float32)


def filling_y(value):
    return Kernel(axes_of((I,)), (), (Store(Y, (I,), value),), ("test",))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([], "returns y, which holds nothing"),
        ([filling_y(load(vector("z"), [I]))], "reads z, which holds nothing"),
        ([Release((X.buffer,)), filling_y(load(X, [I]))], "reads x, which holds nothing"),
        ([filling_y(load(HALF, [I]))], "ill-typed store"),
        ([filling_y(Apply(torch.float32, "add", (load(X, [I]), load(HALF, [I]))))], "ill-typed add"),
        ([filling_y(load(X, [variable("j", as_index(4))]))], "uses j, which is none of its axes"),
        ([filling_y(Reduce(torch.float32, "add", load(X, [I])))], "reduces over no axis"),
        ([filling_y(load(X, [I + 4]))], "reaches outside x"),
        ([filling_y(Load(torch.float32, X, (ZERO,), ge_zero(I - 1)))], "under a mask that varies"),
        ([define(X, load(X, [3 - I]), "flip")], "writes x while it reads other elements of it"),
        ([Kernel(axes_of((I,)), (), (Store(Y, (ZERO,), load(X, [I])),), ("race",))], "from several points"),
    ],
)
def test_verifier(steps, message):
    assert any(message in violation for violation in violations(program(*steps)))
