"""Custom operators and Triton kernels that write to their arguments, and inputs that share memory."""

import pytest
import torch
import triton
import triton.language as tl
from torch import Tensor

from solder.runtime import tensors
from tests.solder.rungs import DEVICES, Evaluator, assert_same, check, check_own, duplicate, needs_gpu

addresses = []


@torch.library.custom_op("solder_tests::accumulate", mutates_args=["total"])
def accumulate(total: Tensor, term: Tensor) -> None:
    """It reads `term` after it has written to `total`, so it can tell whether they overlap."""
    addresses.append(total.data_ptr())
    total += 1
    total += term.clone()


@torch.library.custom_op("solder_tests::bump_all", mutates_args=["parts", "extra"])
def bump_all(parts: list[Tensor], extra: Tensor | None, *, step: int = 1) -> tuple[Tensor, Tensor]:
    for part in [*parts, *([] if extra is None else [extra])]:
        part.mul_(2).add_(step)
    return parts[0].sum(), parts[-1].flatten().clone()


bump_all.register_fake(lambda parts, extra, step=1: (parts[0].new_empty(()), parts[-1].new_empty(parts[-1].numel())))


def whole(x, y):
    before = x * 2
    accumulate(x, y)
    return before, x + 1


def row(x, y):
    accumulate(x[0], y[1])
    accumulate(x[1:], y[1:])
    accumulate(x[:, :2], y[:, 3:])
    accumulate(x.t()[1:3], x.t()[2:4])
    return x[1:]


def between_updates(x, y):
    x[2] = y[0]
    accumulate(x[0], x[2])
    x[3] = y[1]


def after_an_update(x, y):
    x.mul_(3)
    accumulate(x, x)
    return x.add_(y).sum()


def on_temporaries(x, y):
    first, second, kept = torch.zeros_like(x), torch.zeros_like(x), x.clone()
    accumulate(first, y)
    accumulate(second[1:], second[:-1])
    accumulate(kept, kept)
    y.copy_(kept)
    return first, second, kept


def on_lists(x, y):
    total, flat = bump_all([x[0], x[:, 1], y], None, step=3)
    return total + bump_all([flat], x)[1], flat


def on_a_patch(x, y):
    x[0] = y[1]
    accumulate(y, x)
    return y.as_strided((3,), (2,), 2) + 0


ON_THE_INPUT = [whole, row, between_updates, after_an_update]


@pytest.fixture(params=[True, False], ids=["v2", "v1"])
def either_functionalization(request):
    with torch._inductor.config.patch(enable_auto_functionalized_v2=request.param):
        yield


@pytest.mark.usefixtures("either_functionalization")
@pytest.mark.parametrize("rung", ["evaluator", "cpp", pytest.param("gpu", marks=needs_gpu)])
@pytest.mark.parametrize("program", [*ON_THE_INPUT, on_temporaries, on_lists, on_a_patch])
def test_an_operator_that_writes_gives_eagers_values(program, rung):
    calls = [(torch.randn(n + 1, 5)[1:], torch.randn(n, 5)) for n in (4, 7)]
    check(program, *calls[0], rung=rung, dynamic=rung == "cpp", then=calls[1:] * (rung == "cpp"))


@pytest.mark.usefixtures("either_functionalization")
@pytest.mark.parametrize("program", ON_THE_INPUT)
def test_an_operator_gets_the_callers_memory(program):
    x, backend = torch.randn(4, 5), Evaluator(every_pass=False)
    addresses.clear()
    torch.compile(program, backend=backend, fullgraph=True)(x, torch.randn(4, 5))
    assert addresses[0] == x.data_ptr()
    if program in (row, between_updates):  # Nothing the size of the input is written.
        assert all(kernel.points <= 5 for kernel in backend.kernels)
        assert tensors.duplicate not in [getattr(step, "function", None) for step in backend.programs[0].steps]


def test_arguments_that_are_overlapping_inputs():
    x = torch.arange(9.0)
    check(accumulate, x[1:6], x[3:8], rung="cpp", then=[(x[:5], x[:5]), (x[:5], torch.ones(5))])


@pytest.mark.parametrize("update", [accumulate, Tensor.add_])
@pytest.mark.parametrize("budget", [1.0, 0.0])
def test_the_backward_pass_sees_values_as_they_were(budget, update):
    def program(weight, state, y):
        before = weight * state.clone()
        update(state, y)
        return before + weight.square() * state.clone()

    found = []
    for function in (program, torch.compile(program, backend="solder")):
        weight, state = torch.ones(4, requires_grad=True), torch.arange(4.0)
        with torch._functorch.config.patch(activation_memory_budget=budget):
            result = function(weight, state, torch.ones(4))
            found.append([result, state, *torch.autograd.grad(result.sum(), weight)])
    assert_same(*found, "the result, state and gradient")


@triton.jit
def add_row(total, term, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    tl.store(total + lanes, tl.load(total + lanes) + 1)
    tl.debug_barrier()
    tl.store(total + lanes, tl.load(total + lanes) + tl.load(term + lanes))


@needs_gpu
def test_a_triton_kernel_writes_rows_of_the_callers_memory():
    def program(cache, term):
        add_row[(1,)](cache[3], term, BLOCK=32)
        add_row[(1,)](cache[5], cache[5], BLOCK=32)

    cache, term = torch.randn(1 << 16, 32, device="cuda"), torch.randn(32, device="cuda")
    check(program, cache.cpu(), term.cpu(), rung="gpu")
    compiled = torch.compile(program, backend="solder")
    compiled(cache, term)
    torch.cuda.reset_peak_memory_stats()
    compiled(cache, term)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < cache.nbytes // 2


@pytest.mark.parametrize("how", ["numpy", "dlpack"])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("shifts", [(0, 2, 6), (6, 1, 0)])
@pytest.mark.parametrize("device", DEVICES)
def test_inputs_that_share_memory_but_no_storage(how, dynamic, shifts, device):
    def program(a, b):
        a.add_(10)
        return b * 2

    def share(x):
        return torch.from_numpy(x.numpy()) if (how, device) == ("numpy", "cpu") else torch.from_dlpack(x)

    compiled = torch.compile(program, backend="solder", dynamic=dynamic)
    for shift in shifts:
        ours, eagers = (duplicate([torch.arange(16.0)], device)[0] for _ in range(2))
        got, want = (run(x[:6:2], share(x[shift : shift + 3])) for run, x in ((compiled, ours), (program, eagers)))
        assert_same([got, ours], [want, eagers], f"shifted by {shift}")


def second_half(x, weight):
    x.add_(1)
    return x[len(x) // 2 :], x.t().split(len(x) // 2, 1)[1], (x * weight).sin()


def scaled_half(x, weight):
    x.t().mul_(weight[:, None])
    return x[len(x) // 2 :], x


@pytest.mark.parametrize("program", [second_half, scaled_half])
@pytest.mark.parametrize("trains", [False, True])
def test_returned_views_of_an_updated_input_that_is_itself_a_view(program, trains):
    compiled = torch.compile(program, backend="solder", dynamic=True, fullgraph=True)
    for rows in (8, 12):
        found, args = [], (torch.randn(rows, 6), torch.randn(3, requires_grad=trains))
        for function in (compiled, program):
            memory, weight = duplicate(args)
            results = function(memory[2:, ::2], weight)
            gradient = torch.autograd.grad(sum(one.sum() for one in results), weight) if trains else ()
            found.append([results, memory, gradient, [(one.storage_offset(), one.stride()) for one in results[:2]]])
        assert_same(*found, f"{rows} rows")


def test_returned_views_of_overlapping_inputs():
    def program(a, b):
        a.add_(1)
        return a[:2], b[1:], b * 2

    x = torch.arange(12.0)
    check(program, x[2:8], x[4:], rung="cpp")


def indexed_cache(cache, new, positions):
    return cache.index_copy_(1, positions, new), cache[:, :9]


def assigned_cache(cache, new, positions):
    cache[:, positions] = new
    return cache


def sliced_cache(cache, new, positions):
    cache[: len(new), 4 : 4 + new.shape[1]] = new
    return cache


@pytest.mark.parametrize("program", [indexed_cache, assigned_cache, sliced_cache])
def test_a_cache_that_is_returned_is_not_copied(program):
    compiled = torch.compile(program, backend=(backend := Evaluator()))
    for batch, count in ((5, 3), (6, 4)):
        args = torch.randn(batch, 64, 7), torch.randn(batch, count, 7), torch.randperm(64)[:count]
        ours, eagers = duplicate(args), duplicate(args)
        assert_same(compiled(*ours), program(*eagers), "the cache")
    assert backend.fallbacks == [] and all(kernel.points <= args[1].numel() for kernel in backend.kernels)


def test_one_layer_of_a_stacked_cache_is_written_with_no_fallback():
    def program(cache, new, position):
        cache[:, position] = new

    stack = torch.randn(9, 3, 4)
    calls = [(stack[:, layer], torch.randn(9), layer + 1) for layer in (1, 2)]
    check_own(program, *calls[0], rung="evaluator", dynamic=True, then=calls[1:])
