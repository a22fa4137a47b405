"""How much memory a program holds: what it overwrites, and what it saves for the backward pass."""

import pytest
import torch
from torch.nn import functional

from solder.ir.program import Allocate
from tests.solder.attention_checks import check_attention
from tests.solder.rungs import Evaluator, assert_same, check, every_rung, scheduled


def allocated_bytes(evaluator):
    return sum(step.buffer.bytes for one in evaluator.programs for step in one.steps if isinstance(step, Allocate))


def convolution_inputs():
    """In fp64, which is not copied to channels-last."""
    return torch.randn(2, 8, 6, 6).double(), torch.randn(8, 8, 3, 3).double() / 8


def convolve(x, weight):
    return functional.conv2d(x, weight, padding=1)


def layers(x, weight):
    return convolve(convolve(x, weight).relu(), weight).tanh()


def test_an_activation_overwrites_the_convolution_before_it():
    assert allocated_bytes(scheduled(layers, *convolution_inputs(), arch="cpu")) == 0


def test_what_a_convolution_has_read_is_overwritten_afterwards():
    def residual(x, weight):
        y = x.cumsum(-1)
        return y + convolve(y, weight).flip(-1)

    x, weight = convolution_inputs()
    assert allocated_bytes(scheduled(residual, x, weight, arch="cpu")) == x.nbytes


def returned_too(x, weight):
    y = convolve(x, weight)
    return y, y.relu()


def read_by_a_later_call(x, weight):
    y = convolve(x, weight)
    return convolve(y.relu(), weight) + convolve(y, weight)


def aliased(x, weight):
    y = convolve(x, weight)
    return y.view(torch.int64).view(torch.float64), y.relu()


@pytest.mark.parametrize("rung", ["evaluator", "cpp"])
@pytest.mark.parametrize("program", [layers, returned_too, read_by_a_later_call, aliased])
def test_a_convolution_that_is_still_needed_is_left_alone(program, rung):
    check(program, *convolution_inputs(), rung=rung)


def test_what_a_custom_operator_returns_is_left_alone():
    table = torch.ones(64)

    @torch.library.custom_op("solder_tests::cached_table", mutates_args=())
    def cached_table(like: torch.Tensor) -> torch.Tensor:
        return table

    cached_table.register_fake(torch.empty_like)
    check(lambda x: cached_table(x) + x, torch.randn(64), rung="cpp")
    assert table.eq(1).all()


def saved_storages(function, *args):
    """The sizes of what the backward pass keeps alive, besides the arguments."""
    sizes = {}

    def pack(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    compiled = torch.compile(function, backend=Evaluator(every_pass=False), fullgraph=True)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        result = compiled(*args)
    passed = {x.untyped_storage().data_ptr() for x in args}
    return result, [size for address, size in sizes.items() if address not in passed]


@pytest.mark.parametrize(("window", "stride"), [(3, 1), (7, 2)])
def test_the_windows_of_a_first_layer_are_not_saved(window, stride):
    def first_layer(image, weight):
        return functional.conv2d(image, weight, stride=stride, padding=window // 2)

    image = torch.randn(2, 3, 32, 32, dtype=torch.bfloat16)
    weight = torch.randn(16, 3, window, window, dtype=torch.bfloat16, requires_grad=True)
    result, saved = saved_storages(first_layer, image, weight)
    assert sum(saved) < image.nbytes
    gradients = [torch.autograd.grad(one.sum(), weight) for one in (result, first_layer(image, weight))]
    assert_same(*gradients, "the weight's gradient", tolerance=0.06)


def projected_attention(query, key, value, weight):
    return ((query @ key.mT).softmax(-1) @ value).transpose(1, 2).flatten(2) @ weight


def attention_inputs():
    shapes = [(2, 4, 32, 16)] * 3 + [(64, 64)]
    return [(torch.randn(shape) / 2).bfloat16().requires_grad_() for shape in shapes]


def test_the_output_of_attention_is_saved_once():
    query, *others = attention_inputs()
    _, saved = saved_storages(projected_attention, query, *others)
    assert [size for size in saved if size >= query.nbytes] == [2 * query.nbytes]


@every_rung
def test_the_projection_after_attention_has_its_gradient(rung):
    check_attention(projected_attention, *attention_inputs(), rung=rung, gradients=True)


def attention_from_one_projection(x, weight, out):
    query, key, value = (x @ weight).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
    return projected_attention(query * 0.3, key, value, out)


def projection_inputs():
    return [(torch.randn(shape) / 3).bfloat16().requires_grad_() for shape in [(2, 32, 64), (64, 192), (64, 64)]]


def test_scaled_queries_are_not_saved_beside_their_projection():
    x, *weights = projection_inputs()
    _, saved = saved_storages(attention_from_one_projection, x, *weights)
    assert sorted(size for size in saved if size >= x.nbytes) == [2 * x.nbytes, 3 * x.nbytes]


@every_rung
def test_recomputed_queries_give_the_same_gradients(rung):
    check_attention(attention_from_one_projection, *projection_inputs(), rung=rung, gradients=True)
