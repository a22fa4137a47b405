"""A vocabulary projection with its cross entropy: chunks of rows, donated logits, and logits that get no gradient."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.autograd.graph import saved_tensors_hooks

from solder.errors import OutOfBounds
from solder.frontend import chunked_loss, donation, tangents
from solder.ir.program import Allocate, Call, Release
from solder.runtime import tensors
from tests.solder.rungs import DEVICES, Evaluator, assert_same, compile_for_sm_90, duplicate, needs_gpu

BATCH, LENGTH, HIDDEN, WORDS = 4, 9, 16, 80
LOGITS = BATCH * LENGTH * WORDS


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr(donation, "MIN_BYTES", LOGITS)
    monkeypatch.setattr(tangents, "MIN_BYTES", LOGITS)
    monkeypatch.setattr(chunked_loss, "MIN_CHUNK_BYTES", 1)
    monkeypatch.setattr(chunked_loss, "_ROW_UNIT", 8)
    monkeypatch.setattr(chunked_loss, "ROWS_PER_FEATURE", 0.5)


@pytest.fixture
def chunks(monkeypatch):
    monkeypatch.setattr(chunked_loss, "MIN_ROWS", 12)  # Of 16, 16 and 4 rows.


def arguments(dtype=torch.float32, batch=BATCH):
    labels = torch.randint(WORDS, (batch, LENGTH))
    labels[1, 2:5] = -100
    floats = torch.randn(batch, LENGTH, HIDDEN), torch.randn(WORDS, HIDDEN) / 4, torch.randn(WORDS)
    return [*(one.to(dtype).requires_grad_() for one in floats), labels]


def next_token(logits, labels, **settings):
    shifted = F.pad(labels, (0, 1), value=-100)[..., 1:].contiguous()
    return F.cross_entropy(logits.float().view(-1, WORDS), shifted.view(-1), **settings)


def causal(x, weight, bias, labels):
    return next_token(F.linear(x, weight), labels)


def summed(x, weight, bias, labels):
    return next_token(F.linear(x, weight, bias), labels, reduction="sum") / (labels >= 0).sum()


def capped(x, weight, bias, labels):
    return next_token(torch.tanh((x @ weight.t() + bias) / 3) * 3, labels)


def smoothed(x, weight, bias, labels):
    return next_token(F.linear(x, weight) * 0.5, labels, label_smoothing=0.1, weight=bias.detach().float().abs())


def masked(x, weight, bias, labels):
    losses = next_token(F.linear(x, weight.detach()), labels, reduction="none").view_as(labels)
    return (losses * (labels % 3 > 0)).mean()


def with_adapter(x, weight, bias, labels):
    return next_token(F.linear(x, weight) + F.linear(x[..., :4], weight[:, :4]), labels)


def two_heads(x, weight, bias, labels):
    return causal(x, weight, bias, labels) + 0.5 * causal(x.sin(), weight, bias, labels.flip(0))


def distilled(x, weight, bias, labels):
    teacher = F.linear(x.cos(), weight).detach().softmax(-1)
    return -(teacher * F.linear(x, weight).log_softmax(-1)).sum(-1).mean()


def by_hand(x, weight, bias, labels):
    logits = x @ weight.t().contiguous()
    return -logits.float().log_softmax(-1).gather(-1, labels.clamp(min=0)[..., None]).mean()


def by_token(x, weight, bias, labels):
    return next_token(F.linear(x, weight), labels, reduction="none")


def squared(x, weight, bias, labels):
    return causal(x, weight, bias, labels) ** 2


class Clipped(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: gradient.clamp(-0.01, 0.01))


def clipped(x, weight, bias, labels):
    return next_token(Clipped.apply(F.linear(x, weight)), labels)


def sliced(x, weight, bias, labels):
    return F.cross_entropy(F.linear(x, weight)[:, :-1].flatten(0, 1), labels[:, 1:].flatten())


def with_logits(x, weight, bias, labels):
    logits = F.linear(x, weight)
    return next_token(logits, labels), logits


def gradients(loss, inputs, upstream=-2.5, **settings):
    leaves = [one for one in inputs if one.requires_grad]
    return torch.autograd.grad(loss, leaves, torch.full_like(loss, upstream), allow_unused=True, **settings)


def compare(function, inputs, rung="evaluator", upstream=-2.5):
    """The loss and its gradients must be eager's. Gives the evaluator."""
    evaluator, results = Evaluator(every_pass=False), []
    on_evaluator = rung in ("evaluator", "sm_90")
    settings = {"backend": evaluator} if on_evaluator else {"backend": "solder", "options": {"target": "triton"}}
    for one in (torch.compile(function, fullgraph=True, **settings), function):
        copies = duplicate(inputs, "cuda" if rung == "gpu" else "cpu")
        loss = one(*copies)
        results.append([loss, *gradients(loss, copies, upstream)])
    assert_same(*results, "the loss and its gradients")
    return evaluator


def allocated(program):
    return [step.buffer.size.hint for step in program.steps if isinstance(step, Allocate)]


def is_chunked(evaluator):
    return "solder.after.default" in evaluator.fallbacks


@pytest.mark.parametrize("function", [causal, summed, capped, smoothed, masked])
def test_no_buffer_holds_all_logits_and_no_matmul_is_repeated(function, chunks):
    forward, backward = compare(function, arguments()).programs
    assert max(allocated(forward) + allocated(backward)) <= 16 * WORDS
    names = [*forward.fallbacks, *(kernel.origins[0] for kernel in forward.kernels if kernel.dots)]
    assert sum("mm" in name for name in names) == 3 * (2 if function is masked else 3)
    assert not backward.fallbacks and not any(kernel.dots for kernel in backward.kernels)


@pytest.mark.parametrize("function", [causal, summed, capped, smoothed])
def test_one_chunk_and_one_gradient_of_the_weight_exist_at_a_time(function, monkeypatch):
    monkeypatch.setattr(chunked_loss, "MIN_ROWS", 24)
    forward, _ = compare(function, arguments(batch=8)).programs
    live, peaks = set(), []
    for step in forward.steps:
        live |= {step.buffer} if isinstance(step, Allocate) else set()
        live -= set(step.reads) if isinstance(step, Release) else set()
        peaks.append(sum(buffer.size.hint for buffer in live if buffer.size.hint >= HIDDEN * WORDS))
    assert max(peaks) == (24 + HIDDEN) * WORDS


def test_the_sums_over_chunks_are_rounded_once_after_they_are_scaled(monkeypatch):
    monkeypatch.setattr(chunked_loss, "MIN_ROWS", 16)
    x, weight, _, labels = inputs = arguments(torch.bfloat16, batch=16)
    evaluator = Evaluator(every_pass=False)
    ours = gradients(torch.compile(causal, backend=evaluator)(*inputs), inputs[:2], 0.3)
    assert is_chunked(evaluator)
    logits = F.linear(x, weight)
    scaled = 0.3 * torch.autograd.grad(next_token(logits, labels), logits)[0].double()
    exact = scaled @ weight.double(), scaled.flatten(0, 1).t() @ x.double().flatten(0, 1)
    for got, right in zip(ours, exact, strict=True):
        assert (got - right).norm() < 1.05 * (right.bfloat16() - right).norm()


@pytest.mark.parametrize("function", [with_adapter, two_heads, distilled])
def test_a_second_projection_may_take_part(function, chunks):
    assert is_chunked(compare(function, arguments()))


@pytest.mark.parametrize("label", [WORDS, -1])
def test_a_label_outside_the_vocabulary_is_an_error(label, chunks):
    inputs = arguments()
    inputs[3][-1, -1] = label
    with pytest.raises(OutOfBounds):
        torch.compile(causal, backend=Evaluator())(*inputs)


@pytest.mark.parametrize("rung", ["interpreter", "sm_90", pytest.param("gpu", marks=needs_gpu)])
def test_chunks_in_bfloat16(rung, chunks):
    for kernel in compare(summed, arguments(torch.bfloat16), rung).kernels:
        assert ".entry solder_" in compile_for_sm_90(kernel).asm["ptx"]


@pytest.mark.parametrize("function", [by_token, squared, clipped, sliced, by_hand])
def test_what_cannot_be_cut_into_rows_or_scaled_afterwards_stays_whole(function, chunks):
    assert not is_chunked(compare(function, arguments()))


def test_fp16_gradients_get_the_loss_scale_before_they_are_rounded(chunks):
    assert not is_chunked(compare(causal, arguments(torch.float16), upstream=2.0**14))


@pytest.mark.parametrize("upstream", [1.0, torch.nan])
def test_with_every_row_ignored_the_gradients_are_zero(upstream, chunks):
    *floats, labels = arguments()
    assert is_chunked(compare(causal, [*floats, torch.full_like(labels, -100)], upstream=upstream))


def test_without_gradients_only_the_loss_is_computed(chunks):
    inputs, evaluator = arguments(), Evaluator()
    with torch.no_grad():
        assert_same(torch.compile(capped, backend=evaluator)(*inputs), capped(*inputs), "the loss")
    assert is_chunked(evaluator) and max(allocated(evaluator.programs[0])) <= 16 * WORDS


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rows", [12, 8192])
def test_a_retained_graph_keeps_what_it_saved(device, rows, monkeypatch):
    monkeypatch.setattr(chunked_loss, "MIN_ROWS", rows)
    inputs = duplicate(arguments(), device)
    compiled = torch.compile(causal, backend="solder", options={"target": "triton"})
    for retains in ([False], [True, True, False]):
        loss = compiled(*inputs)
        for upstream, retain in enumerate(retains, 2):
            wanted = gradients(causal(*inputs), inputs, upstream)
            assert_same(gradients(loss, inputs, upstream, retain_graph=retain), wanted, "the gradients")


def watch(monkeypatch, name, finding):
    """What `finding` makes of the first argument and the result, for each call to a function of the runtime."""
    found, function = [], getattr(tensors, name)

    @functools.wraps(function)
    def watched(first, *rest):
        result = function(first, *rest)
        found.append(finding(first, result))
        return result

    monkeypatch.setattr(tensors, name, watched)
    return found


@pytest.fixture
def overwritten(monkeypatch):
    """For each result that was offered a saved tensor's memory, whether it got it."""
    return watch(monkeypatch, "reuse", lambda taken, result: result.data_ptr() == taken.data_ptr())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_gradient_overwrites_logits_that_nothing_else_holds(device, dynamic, overwritten):
    inputs, kept = duplicate(arguments(), device), []
    compiled = torch.compile(causal, backend="solder", dynamic=dynamic, options={"target": "triton"})
    wanted = gradients(causal(*inputs), inputs)
    assert_same(gradients(compiled(*inputs), inputs), wanted, "the gradients")
    assert overwritten == [True]

    with saved_tensors_hooks(lambda saved: kept.append((saved, saved.clone())) or saved, lambda saved: saved):
        loss = compiled(*inputs)
    assert_same(gradients(loss, inputs), wanted, "the gradients")
    assert overwritten == [True, False] and all(torch.equal(*pair) for pair in kept)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_logits_that_are_returned_keep_their_values_and_may_get_a_gradient(device, dynamic, chunks, overwritten):
    compiled = torch.compile(with_logits, backend="solder", dynamic=dynamic, options={"target": "triton"})
    uses = [lambda loss, logits: loss, lambda loss, logits: loss + logits.sin().mean(), lambda _, logits: logits.mean()]
    for batch, use in enumerate(uses, BATCH):
        inputs = duplicate(arguments(batch=batch if dynamic else BATCH), device)
        ours, eagers = compiled(*inputs), with_logits(*inputs)
        assert_same(gradients(use(*ours), inputs), gradients(use(*eagers), inputs), "the gradients")
        assert_same(ours, eagers, "the results")
    assert not overwritten


@pytest.mark.parametrize("dynamic", [False, True])
def test_no_zeros_are_made_or_read_for_logits_that_get_no_gradient(dynamic):
    inputs, evaluator = arguments(), Evaluator(every_pass=False)
    gradients(torch.compile(with_logits, backend=evaluator, dynamic=dynamic)(*inputs)[0], inputs)
    _, backward = evaluator.programs
    calls = [step for step in backward.steps if isinstance(step, Call)]
    assert [call.result.size.hint for call in calls if call.function is tensors.or_zeros] == [1]
    (absent,) = (call.result for call in calls if call.function is tensors.or_nothing)
    (reader,) = (kernel for kernel in backward.kernels if absent in kernel.reads)
    assert "exp" in reader.origins and allocated(backward).count(LOGITS) == 1


@pytest.mark.parametrize("target", ["cpp", "triton"])
def test_autograd_passes_none_for_each_unused_result(target, monkeypatch):
    def with_more(x, weight, bias, labels, state):
        hidden = x.sin()
        loss, logits = with_logits(hidden, weight, bias, labels)
        return loss, logits, hidden @ weight.t(), hidden[:, 0], state.mul_(bias)

    given = watch(monkeypatch, "is_given", lambda _, result: result)
    compiled = torch.compile(with_more, backend="solder", options={"target": target})
    for used in range(5):
        inputs = arguments()
        ours, eagers = (function(*inputs, inputs[2] * 2)[used].sum() for function in (compiled, with_more))
        for got, wanted in zip(gradients(ours, inputs), gradients(eagers, inputs), strict=True):
            assert_same(got, torch.zeros_like(got) if wanted is None else wanted, f"the gradients of result {used}")
    assert sum(given) == 2 < len(given)  # Those of the logits and of the state, each when it is used.


def test_compiled_autograd_still_gets_its_zeros():
    inputs = arguments()
    with torch._dynamo.config.patch(compiled_autograd=True):
        loss, _ = torch.compile(with_logits, backend="solder", options={"target": "triton"})(*inputs)
        torch.compile(lambda: loss.backward(torch.tensor(-2.5)), backend="eager")()
    assert_same([one.grad for one in inputs[:3]], gradients(causal(*inputs), inputs), "the gradients")


class TwoReaders(torch.autograd.Function):
    @staticmethod
    def forward(ctx, product, first, second):
        ctx.save_for_backward(product)
        return product.sum() + first.sum() + second.sum()

    @staticmethod
    def backward(ctx, gradient):
        (product,) = ctx.saved_tensors
        return None, gradient * product[:24], gradient * product


def test_a_saved_tensor_is_not_overwritten_in_a_launch_that_also_reads_it_elsewhere(overwritten):
    def function(x, first, second):
        return TwoReaders.apply(x @ x, first, second)

    inputs = torch.randn(64, 64), torch.randn(24, 64, requires_grad=True), torch.randn(64, 64, requires_grad=True)
    _, backward = compare(function, inputs).programs
    (combo,) = backward.launches
    assert len(combo.parts) == 2 and not overwritten
