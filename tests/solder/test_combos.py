"""Independent GPU kernels that share a launch."""

import copy
import re

import pytest
import torch

import solder
from solder.codegen.combo import ComboLaunch
from solder.ir.index import as_index
from solder.ir.memory import dense_buffer
from solder.ir.program import Combo, define
from solder.ir.regions import write_apart
from solder.ir.values import const
from solder.runtime import table
from solder.schedule import combine
from tests.solder.rungs import Evaluator, assert_same, check, every_rung, needs_gpu, scheduled


def meta(*shape):
    return torch.empty(shape, device="meta")


def parts_of_launches(evaluator):
    return [len(launch.parts) if isinstance(launch, Combo) else 1 for launch in evaluator.launches]


def descend(*tensors):
    half = len(tensors) // 2
    torch._foreach_add_(tensors[:half], tensors[half:], alpha=-0.5)


def weights_and_gradients(lengths, make=torch.randn):
    return [make(length) for length in lengths * 2]


def unlike(a, b, c, d, index):
    return a.sum(1), b.amax(0), c.add_(1), (d.t() * 2).contiguous(), a[0, 0].exp(), d.flatten()[index], b.sum(1)


def unlike_inputs(rows=8):
    return torch.randn(rows, 20), torch.randn(5, 300), torch.randn(rows * 20), torch.randn(7, 33), torch.arange(9)


@every_rung
def test_tensors_of_any_lengths_are_updated_together(rung):
    check(descend, *weights_and_gradients([2, 3, 16, 255, 256, 257, 1000, 4096]), rung=rung)


@every_rung
def test_long_tensors_keep_their_ragged_ends(rung):
    check(descend, *weights_and_gradients([1 << 18, 5, 20_001, 1024]), rung=rung)


@every_rung
def test_unlike_kernels_are_right_together(rung):
    check(unlike, *unlike_inputs(), rung=rung)


def test_small_unlike_kernels_share_a_launch():
    """The update of an input has to wait for the check of the indices."""
    assert parts_of_launches(scheduled(unlike, *unlike_inputs())) == [6, 1]


@every_rung
def test_dynamic_sizes_need_not_stay_multiples_of_16(rung):
    check(unlike, *unlike_inputs(16), rung=rung, dynamic=True, then=[unlike_inputs(3), unlike_inputs(301)])
    first, *later = (weights_and_gradients(lengths) for lengths in ([32, 1024], [31, 1023], [2000, 2]))
    check(descend, *first, rung=rung, dynamic=True, then=later)


@every_rung
def test_tensors_may_move_to_unaligned_addresses(rung):
    shifted = weights_and_gradients([64, 2048], lambda length: torch.randn(length + 1)[1:])
    check(descend, *weights_and_gradients([64, 2048]), rung=rung, then=[shifted])


@pytest.mark.parametrize("rung", ["interpreter", pytest.param("gpu", marks=needs_gpu)])
def test_a_part_may_turn_out_to_be_empty(rung):
    def program(a, b, c, count):
        torch._check((length := count.item()) >= 0)
        torch._check(length <= 600)
        return a + 1, b.narrow(0, 0, length) + 1, c + 1

    first, *later = ([*map(torch.randn, (10, 600, 30)), torch.tensor(count)] for count in (5, 0, 600))
    check(program, *first, rung=rung, then=later)


def test_the_table_reports_what_is_aligned():
    memory = torch.zeros(16)
    assert table.build([7], [memory, memory[4:]], [32]) == (
        [7, memory.data_ptr(), memory.data_ptr() + 16],
        (True, True),
    )
    assert table.build([], [memory, memory[1:]], [])[1] == (False, True)
    assert table.build([], [memory], [32, 33])[1] == (True, False)


def test_the_kernel_does_not_grow_with_the_number_of_tensors():
    few, many = (
        solder.explain(descend, *weights_and_gradients([(1 << 20) + 16 * n for n in range(count)], meta)).kernels
        for count in (2, 130)
    )
    assert len(few) == len(many) == 1
    assert many[0].source == few[0].source.replace("has 32 words", "has 1024 words")
    # All of the table is one parameter, and the pointers read from it are known to be aligned.
    assert re.search(r"\.param \.align 8 \.b8 \w+_param_0\[8192\],", many[0].ptx)
    assert set(re.findall(r"(?:ld|st)\.global\S*", many[0].ptx)) == {"ld.global.v4.b32", "st.global.v4.b32"}


def test_a_full_table_starts_another_launch(monkeypatch):
    monkeypatch.setattr(combine, "MAX_WORDS", 13)
    evaluator = scheduled(descend, *weights_and_gradients([2, 3, 4, 5, 6, 7, 8, 9]))
    assert parts_of_launches(evaluator) == [3, 3, 2]
    launch = ComboLaunch(evaluator.launches[0])
    assert len(launch.numbers) + len(launch.tensors) == 13


def test_the_kernels_of_a_chain_stay_in_order():
    def program(a, b):
        return [x.flip(0).cumsum(0).flip(0).cumsum(0) for x in (a, b)]

    inputs = torch.randn(50), torch.randn(60)
    assert parts_of_launches(scheduled(program, *inputs)) == [2, 2]
    check(program, *inputs, rung="interpreter")


def test_large_unlike_kernels_keep_their_own_launches():
    assert len(solder.explain(lambda a, b: (a + 1, b.erf()), meta(1 << 22), meta(1 << 22)).kernels) == 2


def test_sharing_a_launch_does_not_raise_the_peak():
    def program(a, b):
        return (a + 1).digamma_().sum(), (b + 1).digamma_().sum()

    explained = solder.explain(program, meta(1 << 24), meta(1 << 24))
    assert [kernel.ops for kernel in explained.kernels].count(("add",)) == 2


def join(dim):
    return lambda *pieces: torch.cat([piece.sin() for piece in pieces], dim).cumsum(dim)


def pieces(dim, widths):
    return [torch.randn(width, 5).movedim(0, dim).contiguous() for width in widths]


@every_rung
@pytest.mark.parametrize("dim", [0, 1])
def test_the_slices_of_a_long_cat_are_right_together(dim, rung):
    check(join(dim), *pieces(dim, [16, 16, 3, 1, 4, 8, 8, 32, 2, 5]), rung=rung)


@pytest.mark.parametrize("dim", [0, 1])
def test_the_slices_of_a_long_cat_share_a_launch_and_their_code(dim):
    evaluator = scheduled(join(dim), *pieces(dim, [16] * 30))
    assert parts_of_launches(evaluator) == [30, 1]
    assert len(ComboLaunch(evaluator.launches[0]).branches) == 2  # The first slice has no offset.


@pytest.mark.parametrize(("second", "apart"), [((0, 4, 4), True), ((0, 3, 4), False), ((1, 4, 4), False)])
def test_slices_that_overlap_do_not_count_as_apart(second, apart):
    buffer = dense_buffer("t", torch.float32, torch.device("cpu"), (as_index(8), as_index(8)), (0, 1))

    def fill(dim, start, length):
        return define(buffer.whole.narrow(dim, as_index(start), as_index(length)), const(1, torch.float32), "fill")

    assert write_apart([fill(0, 0, 4), fill(*second)], buffer) == apart
    assert write_apart([fill(1, 0, 4), fill(1 - second[0], *second[1:])], buffer) == apart


def clip(*gradients):
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    torch._foreach_mul_(gradients, (1 / norm).clamp(max=1))


@every_rung
def test_gradients_are_clipped_by_their_common_norm(rung):
    check(clip, *map(torch.randn, [3, 64, 64, 100, 40_000, 40_000, 64, 7, 70_000, 64]), rung=rung)


def test_clipping_takes_no_more_launches_for_more_layers():
    layer = [meta(768, 768), meta(768), meta(3072, 768), meta(3072)]
    few, many = (solder.explain(clip, *map(torch.empty_like, layer * count)).kernels for count in (3, 12))
    assert len(few) == len(many) <= 6


def optimizer_over(weights, name):
    settings = {"momentum": 0.9} if name == "SGD" else {"capturable": weights[0].is_cuda}
    return getattr(torch.optim, name)(weights, lr=0.01, foreach=True, **settings)


@pytest.mark.parametrize(("name", "launches"), [("SGD", [6]), ("AdamW", [6, 6])])
def test_an_optimizer_step_takes_one_launch_and_another_for_its_counters(name, launches):
    weights = [torch.randn(shape, requires_grad=True) for shape in [(8, 4), 8, (3, 5, 7), 3, (1100, 1000), 8]]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    optimizer, evaluator = optimizer_over(weights, name), Evaluator(every_pass=False)
    optimizer.step()
    torch.compile(optimizer.step, backend=evaluator)()
    assert parts_of_launches(evaluator) == launches


@needs_gpu
@pytest.mark.parametrize("count", [5, 560])
@pytest.mark.parametrize("how", ["default", "reduce-overhead", "captured"])
def test_a_step_follows_its_gradients_wherever_they_are(how, count):
    """With 560 tensors, the table is as long as it can be."""
    ours = [torch.randn(1 + 37 * n, device="cuda") for n in range(1, count + 1)]
    eagers, kept = copy.deepcopy(ours), []
    step = torch.compile(descend, backend="solder", mode=None if how == "captured" else how, dynamic=False)
    for turn in range(4):
        kept.append(gradients := [torch.randn(len(one) + turn, device="cuda")[turn:] for one in ours])
        step(*ours, *gradients)
        descend(*eagers, *gradients)
    if how == "captured":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step(*ours, *gradients)
        step(*ours, *kept[0])  # Another launch must not change what was captured.
        descend(*eagers, *kept[0])
        for _ in range(2):
            gradients[-1].normal_()
            graph.replay()
            descend(*eagers, *gradients)
    assert_same(ours, eagers, "the weights")
