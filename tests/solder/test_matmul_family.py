"""Each kind of matrix product as a template and as an ATen call, and heuristics of the user's own."""

import pytest
import torch

import solder
from solder.matmul.registry import REGISTRY
from tests.solder.rungs import assert_same, check, check_own, every_rung, needs_gpu

FP8 = torch.float8_e4m3fn


def whole(*shape, dtype=torch.bfloat16):
    return torch.randint(-2, 3, shape).to(dtype)


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def scaled(a, b, by_row, by_column, bias):
    return torch._scaled_mm(a, b.t(), by_row, by_column, bias, out_dtype=torch.bfloat16).relu()


FAMILY = {
    "scales": (
        lambda a, b, c: (torch.baddbmm(c, a, b, alpha=2, beta=-1), torch.addmm(c / 0, a[0], b[0], beta=0)),
        lambda: (whole(2, 40, 24), whole(2, 24, 56), whole(56)),
        ["aten.baddbmm.default", "aten.addmm.default"],
    ),
    "ignored bias": (
        lambda a, b, c: torch.addmm(torch.baddbmm(c / 0, a, b, beta=0, alpha=2)[1] + a[1] @ b[0], a[0], b[0], beta=0),
        lambda: (whole(2, 40, 24), whole(2, 24, 56), whole(56)),
        ["aten.addmm.default"],
    ),
    "sum of two": (
        lambda a, b, c, d: (a @ b + c @ d.t()).relu(),
        lambda: (whole(3, 30, 24), whole(24, 50), whole(3, 30, 70), whole(50, 70)),
        ["aten.mm.default", "aten.addmm.default"],
    ),
    "int8": (
        lambda a, b: torch._int_mm(a, b.t()) * 0.5,
        lambda: (whole(40, 72, dtype=torch.int8) * 50, whole(56, 72, dtype=torch.int8) * 50),
        ["aten._int_mm.default"],
    ),
    "fp8": (
        scaled,
        lambda: (whole(48, 80, dtype=FP8), whole(32, 80, dtype=FP8), torch.tensor(0.5), torch.tensor(4.0), whole(32)),
        ["aten._scaled_mm.default"],
    ),
    "fp8 by row": (
        scaled,
        lambda: (
            whole(48, 80, dtype=FP8),
            whole(32, 80, dtype=FP8),
            2 ** whole(48, 1).float(),
            torch.ones(1, 32),
            None,
        ),
        ["aten._scaled_mm.default"],
    ),
}


def skip_without_reference(name, rung):
    if name == "fp8 by row" and rung != "gpu" and torch.__version__ < "2.13":
        pytest.skip("this torch scales by row on a GPU alone")


@every_rung
@pytest.mark.parametrize("name", FAMILY)
def test_template(name, rung):
    program, inputs, _ = FAMILY[name]
    skip_without_reference(name, rung)
    check_own(program, *inputs(), rung=rung, tolerance=0)


@pytest.mark.parametrize("rung", ["cpp", pytest.param("gpu", marks=needs_gpu)])
@pytest.mark.parametrize("name", FAMILY)
def test_aten_candidate(name, rung):
    program, inputs, calls = FAMILY[name]
    skip_without_reference(name, rung)
    shapes = [None if x is None else x.to("meta") for x in inputs()]
    assert solder.explain(program, *shapes, options={"matmul": "aten"}).fallbacks == calls
    check(program, *inputs(), rung=rung, tolerance=0, matmul="aten")


@needs_gpu
@pytest.mark.parametrize("name", FAMILY)
def test_tuned(name):
    program, inputs, _ = FAMILY[name]
    check(program, *inputs(), rung="gpu", tolerance=0, tune=True)


@pytest.mark.parametrize("name", ["sum of two", "int8", "fp8"])
def test_the_template_is_one_kernel_on_the_matrix_units(name):
    program, inputs, _ = FAMILY[name]
    (kernel,) = solder.explain(program, *inputs(), options={"matmul": "template"}).kernels
    assert "mma" in kernel.ptx


def test_products_that_are_needed_apart_stay_apart():
    def program(a, b):
        product = a @ b
        return product + b @ a, product

    assert solder.explain(program, meta(8, 8), meta(8, 8), arch="cpu").fallbacks == ["aten.mm.default"] * 2


@every_rung
def test_several_products_share_an_accumulator(rung):
    def program(a, b, c):
        total = torch.matmul(a, b)
        total += c @ b[:24]
        return a[:, :8] @ b[:8] + total

    inputs = whole(24, 40), whole(40, 56), whole(24, 24)
    check_own(program, *inputs, rung=rung, tolerance=0)
    (kernel,) = solder.explain(program, *inputs, options={"matmul": "template"}).kernels
    assert kernel.source.count("tl.dot") == 3 and kernel.ops == ("mm_plus_mm",)


def test_a_long_sum_of_products_fits_the_parameters_of_a_kernel():
    """As in a recurrent network's gradient. A launch takes 4 KB of parameters, and a descriptor 128 bytes."""

    def program(xs, ys):
        total = xs[0].T @ ys[0]
        for x, y in zip(xs[1:], ys[1:], strict=True):
            total = total + x.T @ y
        return total

    kernels = solder.explain(program, *([meta(64, 2048) for _ in range(20)] for _ in range(2))).kernels
    assert 1 < max(kernel.source.count("tl.dot") for kernel in kernels) < 4096 // 128 // 2
    check(program, whole(11, 8, 16, dtype=torch.float32), whole(11, 8, 16, dtype=torch.float32), rung="evaluator")


@every_rung
def test_a_product_is_not_put_off_past_an_update_of_its_operand(rung):
    def program(a, b, at):
        doubled = a * 2
        first = doubled @ b
        doubled[at] = 0
        return first + doubled @ b, b.add_(a @ b + b @ a)

    check_own(program, whole(16, 16), whole(16, 16), torch.tensor([3]), rung=rung, tolerance=0)


def test_a_heuristic_is_told_the_number_of_products(registry):
    seen = []
    solder.matmul_heuristic("tiled", op="mm_plus_mm")(lambda problem, _: seen.append(problem) or [])
    solder.explain(lambda a, b: a @ b + b @ a, meta(8, 8), meta(8, 8))
    assert {(problem.products, problem.k) for problem in seen} == {(2, 16)}


def widening(a, b):
    return torch.bmm(a, b, out_dtype=torch.float32) + 1


def test_an_output_dtype_is_for_a_gpu_alone():
    (kernel,) = solder.explain(widening, meta(2, 64, 64), meta(2, 64, 64), options={"matmul": "template"}).kernels
    assert kernel.ops == ("bmm", "add") and "bfloat16" not in kernel.source and "mma" in kernel.ptx
    with pytest.raises(NotImplementedError, match="CPU"):
        torch.compile(widening, backend="solder")(whole(1, 2, 2), whole(1, 2, 2))


@needs_gpu
@pytest.mark.parametrize("matmul", ["template", "aten"])
def test_an_output_dtype_keeps_the_accumulators_bits(matmul):
    check(widening, whole(2, 40, 72) * 9, whole(2, 72, 56) * 7, rung="gpu", tolerance=0, matmul=matmul)


@pytest.mark.parametrize(
    ("bias", "tune", "is_offered"),
    [
        (meta(64).expand(32, 64), True, True),
        (meta(64), True, True),
        (meta(64), False, False),
        (meta(32, 64), True, False),
    ],
)
def test_cublaslt_is_offered_only_for_a_row_of_bias_and_when_tuning(bias, tune, is_offered, monkeypatch):
    offers, candidates = [], REGISTRY.candidates
    monkeypatch.setattr(REGISTRY, "candidates", lambda *args: offers.extend(candidates(*args)) or candidates(*args))
    solder.explain(torch.addmm, bias, meta(32, 16), meta(16, 64), options={"tune": tune})
    assert any(offer.template == "cublaslt" for offer in offers) == is_offered


def test_the_cublaslt_candidate_passes_the_bias_as_a_vector(registry):
    solder.matmul_heuristic("aten", op="addmm")(lambda problem, dtype: [])
    solder.matmul_heuristic("cublaslt", op="addmm")(lambda problem, dtype: [solder.MatmulConfig()])
    inputs = whole(56).expand(40, 56), whole(40, 24), whole(24, 56)
    assert "addmm.out(arg0.flat," in solder.explain(torch.addmm, *inputs, arch="cpu").ir
    check(torch.addmm, *inputs, rung="cpp", tolerance=0)


def test_a_users_heuristic_is_obeyed_and_is_part_of_the_cache_key(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("SOLDER_CACHE_DIR", str(tmp_path))
    a = whole(70, 70)
    for rows in (16, 32):

        @solder.matmul_heuristic("tiled", device="cuda", op="mm")
        def narrow(problem, out_dtype, rows=rows):
            assert (problem.m, problem.dtype, out_dtype) == (70, a.dtype, a.dtype)
            return [solder.MatmulConfig(m=rows, n=64, k=32, warps=2, stages=2)]

        torch.compiler.reset()
        compiled = torch.compile(torch.mm, backend="solder", options={"target": "triton", "matmul": "template"})
        assert_same(compiled(a, a), a @ a, "product", tolerance=0)
        assert any(f"tl.full([{rows}, 64]" in module.read_text() for module in (tmp_path / "graph").iterdir())


@pytest.mark.parametrize(
    ("heuristic", "message"),
    [
        (lambda *_: [solder.MatmulConfig(48, 64, 64)], "must be powers of two"),
        (lambda *_: [solder.MatmulConfig(8, 64, 64)], "must be at least 16"),
        (lambda *_: [solder.MatmulConfig(256, 256, 256, 8, 4)], "needs 1,048,576 bytes of shared memory"),
        (lambda *_: [(64, 64, 64)], "not a MatmulConfig"),
        (lambda *_: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_bad_heuristic_is_named_with_the_line_of_the_product(heuristic, message, registry):
    solder.matmul_heuristic("tiled", op="mm")(heuristic)
    with pytest.raises(solder.CompileError, match=rf"mm at .*test_matmul_family.py:\d+.*{message}"):
        solder.explain(lambda a: a @ a, meta(64, 64))


def test_a_misspelt_key_is_refused():
    with pytest.raises(ValueError, match="unknown op 'matmul'; choose from mm, addmm"):
        solder.matmul_heuristic("tiled", op="matmul")


@pytest.mark.parametrize(
    ("bias", "beta", "message"),
    [
        (torch.ones(5), 0, "expanded size"),
        (torch.ones(1, 2, 2), 1, "number of dimensions"),
        (torch.ones(2).double(), 0, "same dtype"),
        (torch.ones(2).half(), 1, "same dtype"),
    ],
)
def test_a_template_takes_no_bias_that_eager_refuses(bias, beta, message):
    def program(a, bias):
        return torch.addmm(bias, a, a.t(), beta=beta)

    with pytest.raises(RuntimeError, match=message):
        torch.compile(program, backend="solder", options={"matmul": "template"})(torch.ones(2, 3), bias)


def test_a_bias_does_not_widen_the_product():
    compiled = torch.compile(lambda *x: torch.addmm(*x), backend="solder", options={"matmul": "template"})
    with pytest.raises(RuntimeError, match="expanded size"):
        compiled(torch.ones(4, 6), torch.ones(1, 5), torch.ones(5, 6))


@pytest.mark.parametrize("scale", ["alpha", "beta"])
@pytest.mark.parametrize(("op", "values"), [("baddbmm", (2, 3, 0)), ("addmm", (0,)), ("addmm", (1e-60,))])
def test_a_term_that_is_scaled_by_zero_is_left_out_as_in_eager(scale, op, values):
    def program(c, a, b, n):
        c, a = (c / 0, a) if scale == "beta" else (c, a / 0)
        a, b = (a[0], b[0]) if op == "addmm" else (a, b)
        return getattr(torch, op)(c, a, b, **{scale: n})

    first, *later = [(torch.ones(40, 60), torch.ones(2, 40, 50), torch.ones(2, 50, 60), n) for n in values]
    check(program, *first, rung="cpp", dynamic=None, then=later, matmul="template")


def test_split_k_leaves_out_the_padding_of_operands_that_are_expanded_along_k():
    def product(x, y):
        return x.expand(16, 5001) @ y.expand(5001, 16)

    check(product, torch.ones(16, 1), torch.ones(1, 16), rung="evaluator", matmul="template", tolerance=0)
