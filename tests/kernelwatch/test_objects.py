"""Arguments and results that are more than plain tensors."""

import dataclasses

import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

from kernelwatch.measure import WrongResult, benchmark
from tests.kernelwatch.test_passes import custom_square, everywhere, prepared, square, vector, with_gradient


@dataclasses.dataclass
class Batch:
    x: torch.Tensor


def batch(device):
    return (Batch(*vector(device)),)


@everywhere
def test_an_optimiser_keeps_its_module(device):
    def inputs(device):
        layer = nn.Linear(8, 8, device=device)
        return layer, torch.optim.SGD(layer.parameters(), lr=0.1), torch.randn(4, 8, device=device)

    def train(layer, optimiser, x, steps=1):
        layer(x).sum().backward()
        for _ in range(steps):
            optimiser.step()

    assert prepared(train, device, inputs=inputs, reference=train).timer.sample() > 0
    with pytest.raises(WrongResult, match=r"the input x\.weight has a relative error"):
        prepared(lambda *arguments: train(*arguments, steps=0), device, inputs=inputs, reference=train)


@everywhere
def test_a_gradient_that_comes_with_an_input_is_an_input(device):
    def inputs(device):
        x, gradient = with_gradient(device)
        x.grad = gradient
        return (x,)

    def halve(x):
        x.grad.mul_(0.5)

    ready, results = (
        prepared(lambda x: x.grad.mul_(0.5), device, inputs=inputs, reference=lambda x: halve(x) or x.grad),
        [],
    )
    for _ in range(2):
        ready.restore()
        results.append(ready.run()[0].clone())
    assert torch.equal(*results)
    with pytest.raises(WrongResult, match=r"the input x\.grad"):
        prepared(lambda x: None, device, inputs=inputs, reference=halve)


@everywhere
def test_an_optimisers_state_is_made_before_the_timing_checked_and_restored(device):
    def inputs(device):
        layer = nn.Linear(8, 8, device=device)
        return layer, torch.optim.SGD(layer.parameters(), lr=0.1, momentum=0.9), torch.randn(4, 8, device=device)

    def train(layer, optimiser, x):
        layer(x).square().sum().backward()
        optimiser.step()
        return layer.weight.detach().clone()

    ready, results = prepared(train, device, inputs=inputs, reference=train), []
    for _ in range(2):
        ready.timer.sample()
        ready.restore()
        results.append(ready.run()[0])
    assert torch.equal(*results)

    def forgetful(layer, optimiser, x):
        result = train(layer, optimiser, x)
        optimiser.state[layer.bias]["momentum_buffer"].zero_()
        return result

    with pytest.raises(WrongResult, match="momentum_buffer"):
        prepared(forgetful, device, inputs=inputs, reference=train)


@everywhere
def test_a_tensor_that_a_call_replaces_is_checked(device):
    def replace(factor):
        return lambda one: setattr(one, "x", one.x * factor)

    ready = prepared(replace(1 / 2), device, inputs=batch, reference=replace(1 / 2))
    assert ready.details.timer == ("wall" if device == "cpu" else "events")
    with pytest.raises(WrongResult, match=r"the input x\.x has"):
        prepared(replace(-1), device, inputs=batch, reference=replace(1 / 2))


def test_an_object_that_is_shared_may_be_read_but_not_updated():
    shared = batch("cpu")
    prepared(lambda one: one.x * 2, inputs=lambda device: shared, reference=lambda one: one.x + one.x)
    with pytest.raises(ValueError, match="inputs returns the same one each time"):
        prepared(lambda one: None, inputs=lambda device: shared, reference=lambda one: one.x.mul_(2))


def test_a_global_tensor_gains_no_gradient():
    (table,) = vector("cpu")
    call = nn.Module.__call__
    prepared(call, only="both", inputs=lambda device: (nn.Linear(256, 2), table), reference=call)
    assert not table.requires_grad


def test_no_gradient_passes_for_one_of_zeros():
    def inputs(device):
        return *vector(device), *vector(device)

    ready = prepared(
        lambda x, unused: x * 2, only="both", inputs=inputs, reference=lambda x, unused: x * 2 + unused * 0
    )
    assert ready.timer.sample() > 0


def test_a_module_that_was_compiled_in_place_stays_compiled():
    calls = []

    class Layer(nn.Module):
        def forward(self, x):
            return x * 2

    def inputs(device):
        layer = Layer()
        layer.scale = torch.ones(1)
        layer.compile(backend=lambda graph, _: lambda *arguments: calls.append(1) or graph(*arguments))
        return layer, *vector(device)

    ready = prepared(lambda layer, x: layer(x), inputs=inputs, reference=lambda layer, x: x * 2)
    calls.clear()
    ready.call()
    assert calls == [1]
    assert ready.details.inputs == "float32[256]"


@everywhere
def test_tensors_in_a_dataclass_are_checked_and_get_gradients(device):
    def doubled(one):
        return one.x.mul_(2)

    prepared(doubled, device, inputs=batch, reference=doubled)
    with pytest.raises(WrongResult):
        prepared(lambda one: one.x, device, inputs=batch, reference=doubled)
    options = {"inputs": batch, "reference": lambda one: Batch(square(one.x))}
    prepared(lambda one: Batch(custom_square()(one.x)), device, "backward", **options)
    with pytest.raises(WrongResult, match=r"the gradient of x\.x has"):
        prepared(lambda one: Batch(custom_square(factor=3)(one.x)), device, "backward", **options)
    with pytest.raises(WrongResult, match=r"output\.x has"):
        prepared(lambda one: Batch(custom_square()(one.x) + 9), device, "backward", **options)


@dataclasses.dataclass
class Packed:
    values: torch.Tensor
    again: torch.Tensor
    scale: float = 0.5
    length: int = 3
    zero: int | None = None
    _seconds: float = 0.0


def packed(x):
    doubled = x * 2
    return Packed(doubled, doubled)


@pytest.mark.parametrize("field", [{"scale": 0.6}, {"length": 4}, {"zero": 0}, {"again": torch.zeros(256)}])
def test_every_public_field_of_an_output_is_checked(field):
    with pytest.raises(WrongResult, match=rf"output\.{next(iter(field))} "):
        prepared(lambda x: dataclasses.replace(packed(x), **field), reference=packed)


def test_an_output_may_differ_in_rounding_private_fields_and_sharing():
    def other(x):
        return Packed(x + x, x + x, scale=0.5 + 1e-7, _seconds=9.0)

    assert prepared(other, reference=packed).timer.sample() > 0
    assert prepared(packed, reference=other).timer.sample() > 0


@pytest.mark.parametrize("convert", [lambda x: x.numpy()[::-1], lambda x: x.numpy()[0], lambda x: Batch(x.numpy())])
def test_numpys_arrays_are_checked_as_tensors_are(convert):
    assert prepared(lambda x: convert(x * (1 + 1e-6)), reference=lambda x: convert(x * 1)).timer.sample() > 0
    with pytest.raises(WrongResult, match="relative error"):
        prepared(lambda x: convert(x * 2), reference=lambda x: convert(x * 1))


class Cached(nn.Module):
    def __init__(self, grows):
        super().__init__()
        self.grows, self.scale = grows, nn.Parameter(torch.ones(()))
        self.register_buffer("table", None)

    def forward(self, x):
        if self.table is None:
            self.table = torch.ones(1)
        elif self.grows:
            self.table = torch.cat([self.table, self.table[:1]])
        return x * self.table[0] * self.scale


def test_a_buffer_may_be_filled_once_but_not_grow():
    def run(grows):
        inputs = lambda device: (Cached(grows), *vector(device))  # noqa: E731
        return prepared(nn.Module.__call__, "cpu", "both", inputs, reference=nn.Module.__call__)

    assert run(grows=False).timer.sample() > 0
    with pytest.raises(ValueError, match=r"x\.table grows with every call"):
        run(grows=True)


@pytest.mark.parametrize("wrap", [lambda x: TwoTensor(x, x.clone()), torch.Tensor.to_sparse])
def test_subclasses_and_sparse_tensors_are_checked(wrap):
    options = {"inputs": lambda device: (wrap(*vector(device)),), "reference": square}
    prepared(square, **options)
    with pytest.raises(WrongResult, match="relative error"):
        prepared(lambda x: square(x) * 2, **options)


def test_inputs_from_a_generator_of_the_suites_own_are_equal_in_every_copy():
    generator = torch.Generator()
    ready = prepared(
        lambda one: one.x * 2,
        inputs=lambda device: (Batch(torch.randn(8, generator=generator)),),
        reference=lambda one: one.x + one.x,
    )
    assert ready.timer.sample() > 0


@pytest.mark.parametrize("only", ["backward", "both"])
def test_the_function_and_the_reference_may_each_have_a_module(only):
    def inputs(device):
        ours, theirs = nn.Linear(8, 8), nn.Linear(8, 8)
        theirs.load_state_dict(ours.state_dict())
        return ours, theirs, torch.randn(4, 8)

    def wrong(ours, _, x):
        return nn.functional.linear(x, 2 * ours.weight - ours.weight.detach(), ours.bias)

    options = {"inputs": inputs, "reference": lambda _, theirs, x: theirs(x)}
    prepared(lambda ours, _, x: ours(x), "cpu", only, **options)
    with pytest.raises(WrongResult, match=r"the gradient of x\.weight has"):
        prepared(wrong, "cpu", only, **options)
    options["reference"] = lambda _, theirs, x: theirs.requires_grad_(False)(x)
    with pytest.raises(ValueError, match=r"the gradient of x\.weight cannot be checked"):
        prepared(lambda ours, _, x: ours(x), "cpu", only, **options)


def test_gradients_that_nothing_checks_are_pointed_out():
    def step(x, gradient):
        (y := square(x)).backward(gradient)
        return y

    ready = prepared(step, inputs=with_gradient, reference=lambda x, _: square(x))
    assert ready.details.unchecked.startswith("the reference gives no gradient for x")


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(2, 8, requires_grad=True).unbind(),
        lambda: [torch.randn(8, requires_grad=True).double() for _ in range(2)],
        lambda: (torch.randn(8, 8), nn.Linear(8, 8).weight.t()),
    ],
)
def test_a_view_or_a_cast_of_a_leaf_is_a_leaf(make):
    ready = prepared(torch.mul, only="backward", inputs=lambda device: tuple(make()), reference=torch.mul)
    assert [gradient is not None for gradient in ready.run()[1].values()] == [True, True]


def test_a_forward_result_is_refused_beside_passes():
    with pytest.raises(ValueError, match="x is the result of a forward pass"):
        prepared(square, only="backward", inputs=lambda device: (with_gradient(device)[0] * 2,), reference=square)


@everywhere
@pytest.mark.parametrize("only", ["forward", "backward", "both"])
def test_an_input_that_needs_a_gradient_can_be_updated_as_scratch(only, device):
    with pytest.raises(ValueError, match="declare it as scratch"):
        prepared(torch.relu_, device, only, reference=torch.relu)
    assert prepared(torch.relu_, device, only, reference=torch.relu, scratch="x").timer.sample() > 0


@everywhere
@pytest.mark.parametrize("only", ["backward", "both"])
@pytest.mark.parametrize("into", ["an alias", "the saved tensor", "the gradient"])
def test_the_harness_adds_no_copy_of_a_gradient(into, only, device):
    written = []

    class InPlace(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x.detach())
            return x * x

        @staticmethod
        def backward(ctx, gradient):
            (x,) = ctx.saved_tensors
            result = {"an alias": x.data, "the saved tensor": x, "the gradient": gradient}[into]
            result.data.copy_(2 * x * gradient)
            written.append(result.data_ptr())
            return result

    ready = prepared(InPlace.apply, device, only, reference=square, scratch="x")
    assert ready.run()[1]["x"].data_ptr() == written[-1]


@everywhere
@pytest.mark.parametrize("only", ["backward", "both"])
def test_a_backward_pass_may_write_to_its_output_and_still_gets_its_gradient_as_it_is(only, device):
    seen = []

    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(y := x.exp())
            return y

        @staticmethod
        def backward(ctx, gradient):
            seen.append((gradient.data_ptr(), gradient.stride()))
            return ctx.saved_tensors[0].mul_(gradient)

    options = {"inputs": lambda device: (torch.randn(4, 8, device=device).t(),), "reference": torch.exp}
    with pytest.raises(WrongResult, match="output has a relative error"):
        prepared(Exp.apply, device, only, **options | {"reference": lambda x: x.exp() + 1})
    ready = prepared(Exp.apply, device, only, **options)
    seen.clear()
    results = [ready.restore() or ready.run()[1]["x"].clone() for _ in range(3)]
    assert len(set(seen)) == 1 and seen[0][1] == (1, 8)
    assert torch.equal(results[0], results[2])


@everywhere
def test_a_backward_pass_may_clear_its_context(device):
    class Once(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = 2 * x
            return x * x

        @staticmethod
        def backward(ctx, gradient):
            slope, ctx.slope = ctx.slope, None
            return gradient * slope

    assert prepared(Once.apply, device, "backward", reference=square).timer.sample() > 0


def test_a_static_method_is_named_with_its_class_and_a_method_is_refused():
    declare = benchmark(inputs=vector, reference=square)

    class Suite:
        @staticmethod
        @declare
        def track_it(x):
            return square(x)

        def track_method(self, x):
            return square(x)

    assert Suite.track_it.case.name.endswith("test_objects.Suite.track_it")
    with pytest.raises(TypeError, match="gets no self"):
        declare(Suite.track_method)
