"""solder as a user meets it: the entry point, options, errors, fallbacks, sizes that change, and explain."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import solder
from tests.solder.rungs import RUNGS, Evaluator, assert_same, check, needs_gpu, scheduled


def cause(error):
    """torch wraps what a backend raises."""
    inner = error.value.inner_exception
    assert isinstance(inner, solder.CompileError) and "\n" not in str(inner)
    return str(inner)


@pytest.mark.slow
def test_the_backend_is_found_without_an_import_and_needs_no_triton_on_a_cpu():
    script = """
import sys
sys.modules["triton"] = None
import torch
print(torch.compile(lambda x: x * 2 + 1, backend="solder")(torch.arange(3)).tolist())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.stdout == "[1, 3, 5]\n", done.stderr


@pytest.mark.parametrize("mode", ["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"])
def test_modes(mode):
    x = torch.randn(8, 8)
    assert_same(torch.compile(lambda x: (x @ x).relu(), backend="solder", mode=mode)(x), (x @ x).relu(), mode)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"matmull": "aten"}}, "unknown option 'matmull'; the options are target, matmul, attention"),
        ({"options": {"target": "ptx"}}, "option 'target' must be one of 'cpp', 'triton', not 'ptx'"),
        ({"mode": "fast"}, "unknown mode 'fast'; the modes are default, "),
    ],
)
def test_a_bad_setting_gets_one_line(settings, message):
    with pytest.raises(Exception, match="solder") as error:
        torch.compile(lambda x: x + 1, backend="solder", **settings)(torch.ones(3))
    assert cause(error).startswith(message)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CXX", "no-such-compiler", "no C++ compiler: 'no-such-compiler' was not found"),
        ("CXX", "false", "does not work as a C++ compiler"),
        ("SOLDER_CACHE_DIR", f"{__file__}/cache", "cannot write to the cache"),
    ],
)
def test_a_broken_machine_gets_one_line(variable, value, message, monkeypatch):
    monkeypatch.setenv(variable, value)
    with pytest.raises(Exception, match="solder") as error:
        torch.compile(lambda x: x + 1, backend="solder")(torch.ones(3))
    assert message in cause(error)


def test_other_operations_run_in_aten_and_are_counted():
    def program(x):
        values, order = (x * 2).mode()
        return values.digamma() + order, torch.fft.fft(x).abs() + 1

    x = torch.randn(17)
    fallbacks = solder.explain(program, x).fallbacks
    assert fallbacks[:2] == ["aten.mode.default", "aten.digamma.default"] and "aten.abs.default" in fallbacks
    check(program, x, rung="cpp")


def test_a_library_result_in_an_unexpected_layout_is_converted():
    @torch.library.custom_op("solder_tests::column_major", mutates_args=())
    def column_major(x: torch.Tensor) -> torch.Tensor:
        return x.t().contiguous().t()

    column_major.register_fake(torch.empty_like)
    check(lambda x: column_major(x) + 1, torch.randn(5, 7), rung="cpp")


def test_a_library_result_reaches_other_libraries_and_the_caller_as_it_is():
    @torch.library.custom_op("solder_tests::widen", mutates_args=())
    def widen(x: torch.Tensor) -> torch.Tensor:
        return x.double()

    widen.register_fake(torch.empty_like)  # Wrong about the dtype, as some of torch's own are.
    check(lambda x: (widen(x), widen(x).digamma()), torch.randn(5), rung="cpp")


def test_a_rewritten_operation_has_the_layout_and_the_results_of_the_whole_one():
    def program(x, image):
        return *x.aminmax(dim=1), F.group_norm(image, 2), F.pixel_shuffle(image, 2)

    inputs = torch.randn(4, 5).T, torch.randn(2, 4, 3, 3).to(memory_format=torch.channels_last)
    got, want = torch.compile(program, backend="solder")(*inputs), program(*inputs)
    assert_same(got, want, "results")
    assert [one.stride() for one in got] == [one.stride() for one in want]


def test_random_numbers_are_drawn_in_eager_order():
    def program(x):
        first, second = torch.rand_like(x), torch.randn_like(x)
        return second * 2, first + x

    results = []
    for fn in (program, torch.compile(program, backend="solder")):
        torch.manual_seed(1)
        results.append(fn(torch.ones(9)))
    assert_same(*results, "results")


def test_constants_and_sizes_that_depend_on_data():
    def program(x):
        return (x[x > 0] * 2).sum() + torch.tensor([1.0, 2.0]), x.nonzero() + 1

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check(program, torch.randn(30), rung="cpp", then=[(torch.zeros(30),)])


@pytest.mark.parametrize("rung", RUNGS)
def test_sizes_that_change(rung):
    def program(x, weight, scale):
        y = F.pad((x @ weight).relu() * scale, (1, 2)).softmax(-1)
        return torch.cat([y, y[1:]]).t().reshape(-1), x.mean(0) / x.shape[1]

    calls = [
        (torch.randn(m, k), torch.randn(k, n), s) for m, k, n, s in [(5, 7, 9, 0.5), (18, 19, 40, 2.0), (3, 2, 4, 1.5)]
    ]
    check(program, *calls[0], rung=rung, dynamic=True, then=calls[1:], matmul="template")


def test_one_compilation_serves_many_sizes():
    backend = Evaluator()
    compiled = torch.compile(lambda x: (x.flip(0) + 1).flatten().softmax(0), backend=backend, dynamic=True)
    for shape in [(3, 5), (8, 2), (40, 11)]:
        compiled(torch.randn(shape))
    assert len(backend.programs) == 1 and not backend.fallbacks


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_integers_beyond_int64(dtype):
    x = torch.arange(3).to(dtype)
    check(lambda x, n: x * n, x, 5, rung="cpp", dynamic=True, then=[(x, 0x9E3779B97F4A7C15), (x, -7)])
    check(lambda x, n: x + n * n % 1000, x, 5, rung="cpp", dynamic=True, then=[(x, 2**40 + 3), (x, 9)])


def test_one_compilation_serves_every_integer_that_fits():
    backend = Evaluator()
    compiled = torch.compile(lambda x, n: x * n, backend=backend, dynamic=True)
    for n in (5, -(2**63), 2**63 - 1):
        assert compiled(torch.ones(2, dtype=torch.int64), n).tolist() == [n, n]
    assert len(backend.programs) == 1


def test_a_slice_whose_symbolic_start_may_be_zero_or_negative():
    def program(x):
        y = x.clone()
        y[-(x.shape[0] % 4) :] = 0
        return y

    check(program, torch.randn(10), rung="cpp", dynamic=True, then=[(torch.randn(7),), (torch.randn(8),)])


def test_many_pieces_whose_sizes_are_equal_only_by_a_guard():
    def program(x, y):
        return torch.cat([x[::2], y] * 5, 1)

    check(program, torch.randn(6, 4), torch.randn(3, 5), rung="evaluator", dynamic=True)


def test_a_python_float_that_changes_keeps_its_precision():
    x = torch.tensor([1e-3, 0, 0.1]).half()
    check(lambda x, scale: x * scale, x, 2.0, rung="cpp", dynamic=None, then=[(x, 1e5), (x, 0.9971)], tolerance=0)


def test_a_computed_size_of_1_broadcasts():
    def program(x):
        return F.max_pool2d(x, (1, 4)) + x

    assert not scheduled(program, torch.randn(2, 3, 5), dynamic=True).fallbacks
    check(program, torch.randn(2, 3, 5), rung="evaluator", dynamic=True)


@needs_gpu
def test_a_graph_with_tensors_on_both_devices():
    def program(x, scale):
        return (x * scale).relu().cpu() + scale

    inputs = torch.randn(9, device="cuda"), torch.tensor(1.5)
    assert_same(torch.compile(program, backend="solder")(*inputs), program(*inputs), "result")


def test_explain_prints_kernels_and_fallbacks_and_leaves_arguments_alone():
    x = torch.ones(4, 64)
    explained = solder.explain(lambda x: x.add_(1).digamma().softmax(1), x)
    assert str(explained).startswith(
        "solder for sm_90: 2 kernels, 1 fallback\n\nRuns in ATen:\n  aten.digamma.default\n"
    )
    assert all(kernel.source.strip() in str(explained) for kernel in explained.kernels)
    assert "reduce maximum" in explained.ir
    assert torch.equal(x, torch.ones(4, 64))


def test_explain_covers_every_graph_and_can_be_called_often():
    def program(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.cos()

    for size in range(2, 14):
        assert [kernel.ops for kernel in solder.explain(program, torch.ones(size)).kernels] == [("sin",), ("cos",)]


def test_explain_names_a_bad_architecture():
    with pytest.raises(solder.CompileError, match="unknown arch 'sm_9'; choose cpu or one of sm_80"):
        solder.explain(torch.neg, torch.ones(2), arch="sm_9")
