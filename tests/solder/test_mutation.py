"""Custom operators and Triton kernels that write to their arguments, and inputs that share memory."""

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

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


def flat_product(a, b):
    y = (a @ b).view(-1)
    return y, (y * 2).sin()


def row_of_product(a, b):
    y = a @ b
    return y[1], (y + 1).cos()


def logits_and_loss(a, b):
    logits = a[None] @ b
    return logits.transpose(1, 2), (logits - 1).square().mean()


def whole_product(a, b):
    y = a @ b
    return y, (y * 2).sin()


def complex_product(a, b):
    y = a @ b
    return torch.view_as_complex(y[:1, :4].view(2, 2)), (y * 2).sin()


RESULT_IS_SAVED = [complex_product, flat_product, row_of_product, logits_and_loss, whole_product]


def factors():
    return [torch.randn(shape, requires_grad=True) for shape in ((3, 4), (4, 5))]


def gradients_after_overwriting(function, args):
    y, z = function(*args)
    return torch.autograd.grad(y.mul_(3).real.sum() + z.sum(), args)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("program", RESULT_IS_SAVED)
def test_overwriting_a_result_that_is_saved_raises(program, dynamic):
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        gradients_after_overwriting(torch.compile(program, backend="solder", dynamic=dynamic), factors())


@pytest.mark.parametrize("program", RESULT_IS_SAVED)
def test_a_result_that_is_saved_is_not_copied(program):
    y, z = torch.compile(program, backend="solder")(*factors())
    saved = [one for one in z.grad_fn.saved_tensors if one.numel() == 15]
    assert [one.untyped_storage().data_ptr() for one in saved] == [y.untyped_storage().data_ptr()]


@pytest.mark.parametrize("view", [lambda y: y.t()[1:], lambda y: torch.view_as_complex(y[0, :2])], ids=["t", "complex"])
def test_a_returned_view_that_is_not_saved_can_be_overwritten(view):
    def program(a, b):
        return view(a @ b), a.sin()

    args, compiled = factors(), torch.compile(program, backend="solder")
    assert_same(*(gradients_after_overwriting(one, args) for one in (compiled, program)), "the gradients")


@pytest.mark.parametrize("program", RESULT_IS_SAVED)
def test_a_result_can_be_overwritten_under_saved_tensor_hooks(program):
    args, compiled = factors(), torch.compile(program, backend="solder")
    with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved):
        assert_same(*(gradients_after_overwriting(one, args) for one in (compiled, program)), "the gradients")


def test_a_result_that_is_a_subclass_can_be_overwritten():
    args = [TwoTensor(one.detach(), one.detach() * 2).requires_grad_() for one in factors()]
    compiled = torch.compile(flat_product, backend="solder")
    got, want = ([[g.a, g.b] for g in gradients_after_overwriting(one, args)] for one in (compiled, flat_product))
    assert_same(got, want, "the gradients")


def test_an_input_can_be_overwritten_within_a_checkpoint():
    def program(x):
        return (x * 2).sin()

    def region(function, leaf):
        x = leaf + 1
        return (function(x) + x.mul_(3)).cos()

    leaf = torch.randn(5, requires_grad=True)
    results = [
        checkpoint(region, one, leaf, use_reentrant=False)
        for one in (torch.compile(program, backend="solder"), program)
    ]
    assert_same(*(torch.autograd.grad(one.sum(), leaf) for one in results), "the gradient")


def test_overwriting_a_mask_that_is_saved_raises():
    compiled = torch.compile(lambda x, mask: x.masked_fill(mask == 0, -9).softmax(0), backend="solder")
    mask = torch.tensor([0, 1, 1], dtype=torch.int8)
    result = compiled(torch.randn(3, requires_grad=True), mask)
    mask.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result[1].backward()


def scaled_then_used(x, state, w):
    x.mul_(2)
    return x * 3


def updated_twice(x, state, w):
    x += (x * 2).sin()
    x += (x + w).tanh()
    return (x * w).cos()


def used_through_views(x, state, w):
    first = x[0]
    x[1:].add_(w)
    left, right = x.chunk(2, 1)
    return first.exp().sum() + left * right


def state_gains_a_history(x, state, w):
    state[1] = x[0] * w
    return state.softmax(0) * x


def one_after_the_other(x, state, w):
    before = (w * (state + 1)).sin()
    F.relu(x, inplace=True)
    state.add_(x * w)
    return before * state


def intermediate_updated_later(x, state, w):
    h = x.cumsum(0)
    early = (h * 2).sin()
    x.add_(w)
    h += x
    return early * h


def within_contexts(x, state, w):
    with torch.autocast("cpu", torch.bfloat16):
        x.add_(w)
        y = x @ x.t()
    with torch.no_grad():
        state.add_(x)
    return y.float() + checkpoint(torch.sin, x, use_reentrant=False).sum()


def under_vmap(x, state, w):
    x.add_(w)
    return torch.vmap(torch.dot)(x, x)


def in_a_list(x, state, w):
    torch._foreach_mul_([x], 2.0)
    return x * w


def then_detached(x, state, w):
    x.add_(w).detach().mul_(2)
    return x * 3


USED_AFTER_UPDATE = [
    in_a_list,
    then_detached,
    under_vmap,
    scaled_then_used,
    updated_twice,
    used_through_views,
    state_gains_a_history,
    one_after_the_other,
    intermediate_updated_later,
    within_contexts,
]


def gradients_of_updated_inputs(function, rows):
    """By `grad`, by `retain_grad`, and through a hook that changes them."""
    torch.manual_seed(0)
    leaf, w = torch.randn(rows, 4, requires_grad=True), torch.randn(4, requires_grad=True)
    x, state = leaf * 1, torch.randn(rows, 4)
    x.retain_grad()
    result = function(x, state, w)
    x.register_hook(lambda gradient: gradient * 5)
    wanted = [one for one in (leaf, x, state, w) if one.requires_grad]
    return [result, x, state, torch.autograd.grad(result.sum(), wanted, materialize_grads=True), x.grad]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("program", USED_AFTER_UPDATE)
def test_the_gradient_of_an_updated_input_counts_its_later_uses(program, dynamic):
    compiled = torch.compile(program, backend=(backend := Evaluator(every_pass=False)), dynamic=dynamic, fullgraph=True)
    for rows in (3, 5)[: 1 + dynamic]:
        assert_same(*(gradients_of_updated_inputs(one, rows) for one in (compiled, program)), f"{rows} rows")
    assert backend.kernels


def test_an_update_under_enable_grad_is_recorded():
    def program(x, state, w):
        with torch.enable_grad():
            return x.add_(w).sin()

    functions = torch.compile(program, backend="solder"), program
    assert_same(*(gradients_of_updated_inputs(torch.no_grad()(one), 3) for one in functions), "the gradients")


@pytest.mark.parametrize("hide", [lambda x: x.data, lambda x: x.detach()], ids=["data", "detach"])
def test_an_update_that_autograd_does_not_see_leaves_the_history(hide):
    def program(x, state, w):
        hide(x).mul_(2)
        return x * w

    functions = torch.compile(program, backend="solder"), program
    assert_same(*(gradients_of_updated_inputs(one, 3) for one in functions), "the gradients")


def test_a_state_can_be_updated_by_several_calls():
    def step(state, x):
        return (state.add_(x) * 2).sin()

    found, steps = [], torch.randn(3, 4, requires_grad=True)
    for function in (torch.compile(step, backend="solder"), step):
        state = torch.zeros(4)
        found.append(torch.autograd.grad(sum(function(state, x).sum() for x in steps), [steps, state]))
    assert_same(*found, "the gradients")


def step_through_data(x, state, w):
    w.data.add_(state[0])
    return x * w


def optimizer_step(x, state, w):
    with torch.no_grad():
        w.add_(state[0])
    return x * w


def running_statistics(x, state, w):
    return F.batch_norm(x, state[0], state[1], w, training=True) + state[0]


def cache_without_history(x, state, w):
    state[1] = x[0].detach()
    return state * x


def residual(x, state, w):
    x += (x * 2).sin()
    x += (x + w).cos()
    return x


@pytest.mark.parametrize(
    "program", [optimizer_step, step_through_data, running_statistics, cache_without_history, residual]
)
def test_other_updates_leave_the_graph_whole(program):
    compiled = torch.compile(program, backend=(backend := Evaluator(every_pass=False)))
    assert_same(*(gradients_of_updated_inputs(one, 3) for one in (compiled, program)), "the gradients")
    assert len(backend.programs) == 2  # One forward, one backward.


def test_an_input_with_a_history_is_updated_by_one_graph_under_no_grad():
    x, backend = torch.ones(3, requires_grad=True) * 2, Evaluator()
    history = x.grad_fn
    with torch.no_grad():
        result = torch.compile(lambda x: x.mul_(2) + 1, backend=backend)(x)
    assert result.tolist() == [5, 5, 5] and x.grad_fn is history and len(backend.programs) == 1


def test_every_layer_is_compiled_when_caches_have_a_history():
    def program(x, caches):
        for keys, values in caches:
            keys[1], values[1] = x, x * 2
            x = (keys @ x).softmax(0) @ values
        return x

    found, backend = [], Evaluator(every_pass=False)
    for function in (program, torch.compile(program, backend=backend)):
        x, caches = torch.linspace(0, 1, 4).requires_grad_(), [(torch.eye(4), torch.eye(4)) for _ in range(10)]
        result = function(x, caches)
        forward_graphs = len(backend.programs)
        found.append(torch.autograd.grad(result.sum(), [x, *caches[0], *caches[-1]]))
    assert_same(*found, "the gradients")
    assert forward_graphs == len(caches) + 1
