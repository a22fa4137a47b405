"""Results have eager's strides, even where torch's tracing gets them wrong."""

import operator
from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F

from tests.solder.rungs import DEVICES, Evaluator, assert_same, check_gradients, duplicate, every_rung


def channels_last(*shape):
    return torch.randn(shape).movedim(1, -1).contiguous().movedim(-1, 1)


def batch_norm(x, scale):
    statistics = scale * 0, scale * scale + 1
    return F.batch_norm(x, None, None, training=True), F.batch_norm(x, *statistics, scale, scale)


PROGRAMS = {
    "batch_norm": (batch_norm, torch.randn(2, 3, 4, 5).mT, torch.ones(3)),
    "batch_norm_1d": (batch_norm, channels_last(2, 3, 4), torch.ones(3)),
    "group_norm": (
        lambda x, y: (F.group_norm(x, 2), F.group_norm(y.mT, 2)),
        *[channels_last(2, 4, 3, 5) for _ in "xy"],
    ),
    "index": (lambda x, i: (x[i, 0], x[:, i], x.t()[i]), torch.randn(9, 9), torch.randint(9, (3, 4)).t()),
    "pad": (lambda x: [F.pad(x, (1,) * 6, mode) for mode in ("replicate", "reflect")], channels_last(2, 3, 4, 5, 2)),
    "resize": (lambda x: (F.interpolate(x[0], 7), F.interpolate(x[None], 3)), torch.randn(2, 3, 4, 5).transpose(1, 2)),
    "binary": (
        lambda a, b: (a // b, a.logical_or(b), a.copysign(b)),
        torch.ones(3, 4, 5).int(),
        torch.ones(5, 4).int().t(),
    ),
    "roll": (lambda x: (x.roll(1, 2), x.roll((1, 2), (1, 3)), x.roll(5)), channels_last(2, 3, 4, 5)),
    "pool": (lambda x: (F.max_pool1d(x, 2), F.avg_pool1d(x, 2)), channels_last(2, 3, 8)),
    "shuffle": (lambda x: (F.channel_shuffle(x, 2), F.pixel_shuffle(x, 2), F.logsigmoid(x)), channels_last(2, 8, 3, 5)),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_results_and_what_follows_from_them_have_eagers_strides(name, device):
    function, *args = PROGRAMS[name]

    def program(*args):
        return [one for result in function(*args) for one in (result, result * 2)]

    args = duplicate(args, device)
    for dynamic in (False, True) if name in ("batch_norm", "index") else (False,):
        torch.compiler.reset()
        got, want = torch.compile(program, backend="solder", dynamic=dynamic)(*args), program(*args)
        assert_same(got, want, name)
        assert [one.squeeze().stride() for one in got] == [one.squeeze().stride() for one in want]


def test_a_selection_from_a_permuted_tensor_is_not_run_to_find_its_layout():
    def program(x):
        return x[x[:, 0, 0] > 0] // x[0]

    x = torch.randn(4, 3, 6).permute(2, 0, 1)
    assert_same(torch.compile(program, backend="solder", fullgraph=True)(x), program(x), "the selection")


def test_finding_the_layout_of_a_lookup_does_not_copy_the_table(monkeypatch):
    def program(table, rows):
        return table.transpose(0, 2)[:, rows]

    monkeypatch.setattr(torch, "empty_strided", allocate := Mock(wraps=torch.empty_strided))
    table, rows = torch.randn(3, 1000, 5), torch.tensor([7, 2])
    got, want = torch.compile(program, backend="solder")(table, rows), program(table, rows)
    assert torch.equal(got, want) and got.stride() == want.stride()
    real = [call.args[0] for call in allocate.call_args_list if call.kwargs.get("device") == table.device]
    assert (2, 2, 2) in real and (5, 1000, 3) not in real


UPDATES = {
    "index_copy": lambda x, i: x.index_copy_(0, i, x[:2] * 2),
    "index_add": lambda x, i: x.index_add_(0, i, x[:2] * 2),
    "index_fill": lambda x, i: x.index_fill_(0, i, 1),
    "index_put": lambda x, i: x.index_put_((i,), x[:2] * 2),
    "scatter": lambda x, i: x.scatter_(0, i[None], 1),
    "scatter_add": lambda x, i: x.scatter_add_(0, i[None], x[:1, :2] * 2),
    "masked_fill": lambda x, i: x.masked_fill_(x > 0, 1),
    "masked_scatter": lambda x, i: x.masked_scatter_(x > 0, x * 2),
    "cumsum": lambda x, i: x.cumsum_(0),
    "tril": lambda x, i: x.tril_(),
    "triu": lambda x, i: x.triu_(),
}


@pytest.mark.parametrize("name", UPDATES)
def test_an_update_keeps_the_layout(name):
    def program(x, rows):
        return UPDATES[name](x * 3, rows) * 2

    found, args = [], (torch.randn(5, 4, requires_grad=True).t(), torch.tensor([3, 1]))
    for function in (torch.compile(program, backend=Evaluator(every_pass=False), fullgraph=True), program):
        result = function(*args)
        found.append([result, result.stride(), torch.autograd.grad(result.square().sum(), args[0])])
    assert_same(*found, name)


def test_the_gradient_of_a_result_that_overlaps_itself():
    check_gradients(lambda x: [(x * 2).unfold(0, 3, 1)], torch.randn(7, 2), rung="evaluator")


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize(
    "update",
    [
        lambda y: y.clamp_(min=0.5).mul_(2),
        lambda y: operator.iadd(y, 1),
        torch.relu_,
        lambda y: torch.nn.functional.silu(y, inplace=True),
        lambda y: y.masked_fill_(y > 0, 2).tril_(),
        lambda y: torch.ops.aten.mul_.Scalar(y, 2),
    ],
    ids=["method", "+=", "function", "inplace", "masks", "overload"],
)
def test_an_update_keeps_the_gaps_that_a_scatter_kept(update, trained):
    def program(x, patch):
        return update(x.slice_scatter(patch, 1, 0, 1))

    inputs = torch.randn(3, 8)[:, ::2], torch.randn(3, 1, requires_grad=trained)
    got, want = torch.compile(program, backend="solder", fullgraph=True)(*inputs), program(*inputs)
    torch.testing.assert_close(got, want, check_stride=True)
    if trained:
        torch.testing.assert_close(*(torch.autograd.grad(one.sum(), inputs[1]) for one in (got, want)))


def scattered_after_an_update(x, patch):
    x[:, torch.tensor([1])] = 1
    return x.slice_scatter(patch, 1, 0, 1)


@pytest.mark.parametrize(
    ("program", "strides"),
    [(scattered_after_an_update, (8, 2, 1)), (lambda x, patch: x.slice_scatter(patch, 1, 0, 1), (1, 3, 0))],
    ids=["after an update", "no stride in a dimension of one"],
)
def test_a_scatter_keeps_its_operands_strides(program, strides):
    def run(function):
        x = torch.arange(24.0).as_strided((3, 4, 1), strides)
        result = function(x, torch.ones(3, 1, 1))
        return x, result, result.stride()[:2]

    torch.testing.assert_close(run(torch.compile(program, backend="solder", fullgraph=True)), run(program))


UPDATES_BY_NAME = {
    "scatter_reduce_": lambda z, i: (0, i.expand(4, 4), z, "amin"),
    "index_reduce_": lambda z, i: (0, i, z, "amax"),
    "index_fill_": lambda z, i: (0, i[:2], 1.0),
    "index_put_": lambda z, i: ((i,), z),
    "put_": lambda z, i: (i, z[0]),
    "cumprod_": lambda z, i: (0,),
    "bernoulli_": lambda z, i: (1.0,),
    "renorm_": lambda z, i: (2, 0, 1.0),
    "addmm_": lambda z, i: (z, z),
    "addbmm_": lambda z, i: (z[None], z[None]),
    "addr_": lambda z, i: (z[0], z[1]),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("method", UPDATES_BY_NAME)
def test_an_update_leaves_a_transposed_tensor_transposed(method):
    def program(x, other, indices):
        return getattr(x * 2, method)(*UPDATES_BY_NAME[method](other, indices))

    inputs = torch.randn(4, 4).T, torch.randn(4, 4), torch.randperm(4)
    got = torch.compile(program, backend="solder", fullgraph=True)(*inputs)
    torch.testing.assert_close(got, program(*inputs), check_stride=True)


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("method", UPDATES_BY_NAME)
def test_such_an_update_has_eagers_gradient_and_is_not_autocast(method):
    def program(x, other, indices):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return getattr(x * 2, method)(*UPDATES_BY_NAME[method](other, indices))

    inputs = torch.randn(4, 4).T.requires_grad_(), torch.randn(4, 4), torch.randperm(4)
    results = (one(*inputs) for one in (torch.compile(program, backend="solder", fullgraph=True), program))
    torch.testing.assert_close(*([one, torch.autograd.grad(one.sum(), inputs[0])] for one in results))


@every_rung
def test_an_expanded_result_takes_any_gradient(rung):
    check_gradients(lambda x: [(x + 1).expand(3, -1), x.t() * 2], torch.randn(1, 5), rung=rung)
