"""Reading and writing through index tensors, scans and sorts, on each rung and with no fallback."""

import math
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import solder
from tests.solder.rungs import check, check_own, every_rung, needs_gpu, scheduled


def whole(*shape, dtype=torch.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return torch.randint(-4, 5, shape).to(dtype)


@every_rung
def test_reads_with_duplicate_and_negative_indices(rung):
    def program(x, signed, rows):
        advanced = x[signed], x[:, signed], x[signed[:, :1], :, rows[:3].int()], x.take(signed * 7)
        plain = x.index_select(1, rows), x.gather(2, rows.expand(2, 3, -1)), F.embedding(signed + 5, x.view(-1, 7))
        return *advanced, *plain, F.pad(F.pad(x, (1, 0))[..., rows], (2, 1), value=3)

    check_own(program, whole(5, 6, 7), torch.randint(-5, 5, (4, 9)), torch.randint(6, (11,)), rung=rung, tolerance=0)


@every_rung
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
def test_writes_with_duplicate_indices(dtype, rung):
    def program(x, source, rows, distinct):
        each = rows[:, None].expand_as(source)
        sums = x.index_add(0, rows, source, alpha=2), x.index_put((rows - 6,), source, accumulate=True)
        reductions = [
            x.scatter_reduce(0, each, source, how, include_self=how == "amin") for how in ("amax", "amin", "mean")
        ]
        sets = x.index_copy(0, distinct, source[:4]), x.scatter(0, each, 9), x.index_fill(1, rows - 3, -1)
        return (
            *sums,
            *reductions,
            *sets,
            x.scatter_add(0, each * 0, torch.ones_like(source)),
            x.index_put((x > 0,), x[0, 0]),
        )

    x, source = whole(6, 70, dtype=dtype), whole(20, 70, dtype=dtype)
    if dtype.is_floating_point:
        source[3, 3], source[4, 4], source[5, 5], x[0, 6] = math.nan, math.inf, -math.inf, -math.nan
    check_own(program, x, source, torch.randint(5, (20,)), torch.randperm(6)[:4], rung=rung)


def test_on_a_cpu_the_last_of_colliding_writes_wins_on_any_number_of_threads():
    def program(x, rows, source):
        return x.index_copy(0, rows, source), x[:, 0].scatter(0, rows, source[:, 0])

    rows, source = torch.randint(3, (900,)), torch.randn(900, 300)
    last = torch.stack([source[rows == row][-1] for row in range(3)])
    matrix, column = torch.compile(program, backend="solder")(torch.zeros(3, 300), rows, source)
    assert torch.equal(matrix, last) and torch.equal(column, last[:, 0])


def test_a_16_bit_scatter_sums_in_fp32():
    rows, ones = torch.zeros(1000, dtype=torch.int64), torch.ones(1000, dtype=torch.bfloat16)
    assert torch.compile(lambda x: x.index_add(0, rows, ones), backend="solder")(ones[:1] * 0).item() == 1000


@every_rung
def test_a_cache_is_updated_in_place(rung):
    def program(cache, position, new):
        cache.index_copy_(1, position, new * 2)
        return cache.sum(1)

    inputs = whole(2, 50, 8), torch.tensor([7, 3]), whole(2, 2, 8)
    check_own(program, *inputs, rung=rung, tolerance=0)
    assert [kernel.points for kernel in scheduled(program, *inputs).kernels] == [2 * 2 * 8, 2 * 50 * 8]


def test_a_scatter_that_is_also_returned_does_not_alias_the_input():
    def program(x, rows):
        y = x.index_fill(0, rows, 5)
        x.copy_(y)
        return y

    x = torch.zeros(4)
    assert torch.compile(program, backend="solder")(x, torch.tensor([1])).data_ptr() != x.data_ptr()


OUT_OF_BOUNDS = {
    "index": (lambda x, i: x[i], [4, -5]),
    "unused part": (lambda x, i: x[i][:1] + 1, [4]),
    "embedding": (lambda x, i: F.embedding(i, x), [4, -1]),
    "gather": (lambda x, i: x.gather(0, i[:, None]), [-1]),
    "index_put_": (lambda x, i: x.index_put_((i,), x.new_ones(())), [2**32]),
    "update after it": (lambda x, i: x.add_(x.index_select(0, i).sum()), [-1]),
    "loss": (lambda x, i: F.cross_entropy(x[:2], i), [3, -1]),
}


@pytest.mark.parametrize("name", OUT_OF_BOUNDS)
def test_an_index_out_of_bounds_raises_what_eager_does_and_changes_no_input(name):
    program, bad = OUT_OF_BOUNDS[name]
    compiled, x = torch.compile(program, backend="solder"), torch.zeros(4, 3)
    for index in (torch.tensor([1, value]) for value in bad):
        with pytest.raises((IndexError, RuntimeError)) as eagers:
            program(x.clone(), index)
        with pytest.raises(eagers.type, match="an index is out of bounds for a dimension of size"):
            compiled(x, index)
    assert not x.any()


PAIR, TRIPLE = torch.tensor([0, 1]), torch.tensor([0, 1, 2])
DISAGREEING = {
    "index lengths": lambda x: x.index_put((TRIPLE, PAIR), x[0, 0]),
    "too many indices": lambda x: x[0].index_put((PAIR, PAIR), x[0, 0]),
    "short mask": lambda x: x.index_put((PAIR > 0,), x[0, 0]),
    "values beside a mask": lambda x: x.index_put((x[:, 0] == 0,), x[0, :2]),
    "dtype": lambda x: x.long().index_put((PAIR,), x[0, 0]),
    "index_add": lambda x: x.index_add(0, PAIR, x[:2, :2]),
    "index_copy": lambda x: x.index_copy(0, TRIPLE, x[:1]),
    "index_reduce": lambda x: x.index_reduce(0, TRIPLE, x[:2], "amax"),
    "index_select": lambda x: x.index_select(0, PAIR.expand(2, 2)),
    "put": lambda x: x.put(TRIPLE, x[0, :2]),
    "nothing to choose from": lambda x: x[x[:, 0] > 0][PAIR] * 2,
}


@pytest.mark.parametrize("name", DISAGREEING)
def test_arguments_that_disagree_are_refused_though_tracing_lets_them_pass(name):
    for function in (DISAGREEING[name], torch.compile(DISAGREEING[name], backend="solder", fullgraph=True)):
        with pytest.raises((IndexError, RuntimeError)) as error:
            function(torch.zeros(4, 3))
        assert "CompileError" not in str(error.value)


def test_an_index_whose_length_the_data_make_1_is_broadcast():
    def program(x, rows, columns):
        return x.index_put((rows.nonzero()[:, 0], columns.nonzero()[:, 0]), x.new_ones(()))

    check(program, torch.zeros(3, 3), TRIPLE >= 0, TRIPLE == 1, rung="cpp")


def test_on_a_gpu_the_check_shares_the_kernel_and_goes_where_it_cannot_fail():
    def program(table, ids):
        return F.layer_norm(F.embedding(ids, table) + F.embedding(torch.arange(5, device=ids.device), table), (64,))

    table, ids = torch.randn(9, 64), torch.tensor([[0, 1, 2, 3, 9]] * 3)
    (kernel,) = solder.explain(program, table, ids % 9).kernels
    assert kernel.source.count("device_assert") == 1 and "__assertfail" in kernel.ptx
    with pytest.raises(IndexError, match="embedding: an index is out of bounds"):
        torch.compile(program, backend="solder", options={"target": "triton"})(table, ids)


@needs_gpu
def test_an_index_out_of_bounds_is_a_device_assertion():
    script = (
        "import torch; x = torch.ones(4).cuda(); print(torch.compile(lambda i: x[i], backend='solder')(x.long() * 4))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "an index is out of bounds" in done.stdout + done.stderr and "device-side assert" in done.stderr


def test_integer_division_by_zero_raises_on_a_cpu():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        torch.compile(torch.remainder, backend="solder")(torch.arange(3), torch.arange(3))


@every_rung
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int8], ids=str)
def test_scans(dtype, rung):
    def program(x):
        sums = x.cumsum(1), x.cumsum(0), x[:, :4].cumprod(1), x.cumsum(1) - x.cumsum(1).amax(1, keepdim=True)
        return *sums, *x.cummax(1), *x.cummin(0), x.float().logcumsumexp(1)

    x = whole(9, 70, dtype=dtype)
    if dtype.is_floating_point:
        x[1, 30], x[1, 50], x[2, :9], x[3, 60] = math.nan, math.nan, -math.inf, math.inf
    check_own(program, x, rung=rung)


def test_a_scan_that_all_columns_share():
    check_own(lambda x, column: x - column.expand_as(x).cumsum(0), whole(9, 70), whole(9, 1), rung="cpp", tolerance=0)
    check_own(lambda x: x - torch.ones_like(x).cumsum(0), whole(9, 70), rung="cpp", tolerance=0)


@every_rung
@pytest.mark.parametrize("shape", [(1, 40_009), (2, 17_000), (40_000, 3)], ids=str)
def test_long_scans_that_are_split_or_looped(shape, rung):
    dim = shape.index(max(shape))
    check_own(lambda x: (x.cumsum(dim) + 1, *x.cummax(dim)), whole(*shape), rung=rung, tolerance=0)


@every_rung
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64], ids=str)
def test_short_sorts_are_stable_and_put_nan_last(dtype, rung):
    def program(x):
        stable = *x.sort(stable=True), *x.sort(dim=0, descending=True, stable=True), *x[:3].sort(dim=0, stable=True)
        return *stable, x.topk(5).values, x.topk(1, largest=False).values, x.kthvalue(4, 0).values

    x = whole(5, 21, dtype=dtype)
    if dtype.is_floating_point:
        x[1, 10], x[1, 15], x[2, 10], x[3, 20] = math.nan, math.nan, math.inf, -math.inf
    check_own(program, x, rung=rung, tolerance=0)


def test_a_long_sort_runs_in_aten():
    assert solder.explain(torch.sort, torch.randn(129)).fallbacks == ["aten.sort.default"]


@every_rung
@pytest.mark.parametrize("op", [torch.frexp, lambda x: x.cummin(0), lambda x: x.sort(dim=0, stable=True)])
def test_one_operation_under_two_masks_is_two_operations(op, rung):
    def program(x):
        low, high = op(F.pad(x[:5], (0, 4), value=3)), op(F.pad(x[:7], (0, 2), value=3))
        return [torch.cat([F.pad(one, (1, 1), value=-2), other]) for one, other in zip(low, high, strict=True)]

    check_own(program, whole(9) * 5, rung=rung, tolerance=0)


@every_rung
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_operations_on_bits(dtype, rung):
    def program(a, b):
        return *a.frexp(), a.signbit(), 1 / a.copysign(b), a.nextafter(b)

    tiny = torch.finfo(dtype).tiny
    values = torch.tensor([0, -0.0, 1, -0.75, 3e30, tiny, -tiny / 8, math.inf, -math.inf, math.nan], dtype=dtype)
    check_own(program, values[:, None], values, rung=rung, tolerance=0)


@every_rung
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_ldexp_is_exact_for_every_exponent(dtype, rung):
    kind = torch.finfo(dtype)
    values = [0, -0.0, 1, -1.7, 1 + kind.eps, kind.max, kind.tiny, -kind.tiny * kind.eps * 3, math.inf, math.nan]
    exponents = torch.cat([torch.arange(-300, 300), torch.tensor([-(2**31), 2**31 - 1])]).int()
    x = torch.tensor(values, dtype=dtype)[:, None].expand(-1, len(exponents))
    check_own(lambda x, exponents: torch.ldexp(x, exponents), x, exponents, rung=rung, tolerance=0)


def test_sizes_that_change_in_scans_and_scatters():
    def program(x, rows):
        return x.cumsum(1)[rows], x.index_add(0, rows, x[rows])

    calls = [(whole(m, n), torch.randint(m, (k,))) for m, n, k in [(5, 7, 9), (12, 30, 3)]]
    for rung in ("cpp", "interpreter"):
        check(program, *calls[0], rung=rung, dynamic=True, then=calls[1:], tolerance=0)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("is_input", [False, True])
def test_as_strided_stays_within_its_storage(is_input, dynamic):
    def window(x):
        return (x if is_input else x * 2).as_strided((4, 2), (2, 1), 1) + 1

    compiled = torch.compile(window, backend="solder", dynamic=dynamic)
    assert torch.equal(compiled(torch.arange(9.0)), window(torch.arange(9.0)))
    for short in (torch.arange(8.0), torch.empty(0)):
        with pytest.raises(RuntimeError, match="out of bounds for"):
            compiled(short)


def test_as_strided_may_see_past_its_operand_only_while_the_storage_is_there():
    compiled = torch.compile(lambda x: x.as_strided((8,), (1,)) + 1, backend="solder")
    assert compiled(torch.arange(8.0)[:4]).tolist() == list(range(1, 9))
    with pytest.raises(RuntimeError, match="out of bounds for a storage of 4 elements"):
        compiled(torch.arange(4.0))
