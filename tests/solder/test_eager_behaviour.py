"""What changes between calls without torch recompiling, and the calls that solder makes to other people's code."""

import math

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.testing._internal.two_tensor import TwoTensor

import solder
from solder.codegen.module import print_module
from solder.ir.index import Symbol
from solder.target import named_target
from tests.solder.evaluate import Machine
from tests.solder.rungs import CPU, DEVICES, Evaluator, assert_same, check, compile_for_sm_90, needs_gpu, scheduled

RUNGS = ["cpp", pytest.param("gpu", marks=needs_gpu)]


@pytest.mark.parametrize("rung", RUNGS)
@pytest.mark.parametrize("first", range(3))
def test_inputs_that_overlap_in_another_way_on_a_later_call(first, rung):
    def program(a, b):
        a.mul_(2)
        return a + b

    x = torch.arange(40.0)
    calls = [(x[:16], x[20:36].clone()), (x[:16], x[4:20]), (x[1:17], x[2:18]), (x[:16], x[16:32])]
    check(program, *calls[first], rung=rung, then=calls, tolerance=0)


def test_an_input_that_only_shared_the_storage_of_overlapping_ones_is_read_afresh():
    x = torch.arange(12.0)
    later = x[:3], x[2:5], torch.full((3,), 100.0)
    check(lambda a, b, c: a.add_(1) * b + c, x[:3], x[2:5], x[6:9], rung="cpp", then=[later], tolerance=0)


def test_overlap_is_seen_inside_a_tensor_subclass():
    compiled = torch.compile(lambda a, b: a.add_(1) * b, backend="solder")
    compiled(*(TwoTensor(torch.ones(3), torch.ones(3)) for _ in range(2)))
    parts = torch.ones(3), torch.ones(3)
    assert compiled(TwoTensor(*parts), TwoTensor(*(part[:] for part in parts))).a.tolist() == [4] * 3


def test_slices_of_one_storage_that_do_not_meet_stay_compiled(monkeypatch):
    runs, x = [], torch.zeros(40)
    monkeypatch.setattr(Machine, "run", lambda *_: runs.append(1))
    compiled = torch.compile(lambda a, b: a.add_(b), backend=Evaluator(every_pass=False))
    for start in (0, 10, 20):
        compiled(x[start : start + 10], x[30:])
    assert len(runs) == 3


@pytest.mark.parametrize("rung", RUNGS)
def test_inputs_that_are_misaligned_on_a_later_call(rung):
    def program(x, weight):
        return (x @ weight).relu(), x.softmax(1), x.add_(1)

    block, weight = torch.randn(64 * 64 + 1).half(), torch.randn(64, 64).half() / 8
    aligned, shifted = block[:-1].view(64, 64), block[1:].view(64, 64)
    check(program, aligned, weight, rung=rung, then=[(shifted, weight)], matmul="template")


def test_an_input_with_strides_of_any_size_is_updated_by_a_kernel():
    calls = [(torch.randn(m, 2 * n + gap)[:, : 2 * n : 2],) for m, n, gap in [(4, 5, 3), (7, 3, 9)]]
    assert not check(lambda x: x.mul_(2).sum(), *calls[0], rung="evaluator", dynamic=True, then=calls[1:]).fallbacks


def test_a_float_computed_from_a_size_needs_no_fallback():
    def program(x):
        return (x / math.sqrt(x.shape[1])).masked_fill(x > x.shape[0] ** -0.5, 1 / x.shape[1])

    evaluator = check(program, torch.randn(4, 5), rung="evaluator", dynamic=True, then=[(torch.randn(6, 9),)])
    assert len(evaluator.programs) == 1 and not evaluator.fallbacks


def test_a_cpu_scalar_beside_gpu_tensors_needs_no_fallback():
    explained = solder.explain(lambda x, s: (x * s).relu() + s, torch.empty(9, device="meta"), torch.tensor(1.5))
    assert (len(explained.kernels), explained.fallbacks) == (1, [])


def test_indices_and_sums_widen_only_at_sizes_that_need_it():
    backend = scheduled(lambda x: x.sum(0), torch.randn(30, 40), dynamic=True)
    (program,), (usual,) = backend.programs, backend.kernels
    rows, columns = (item for item in program.inputs if isinstance(item, Symbol))

    def chosen(*sizes):
        kernel = Machine(dict(zip((rows, columns), sizes, strict=True))).variant(usual)
        ptx = compile_for_sm_90(kernel).asm["ptx"]
        return kernel.tiling.int64_indices, "add.rn.f64" in ptx or "add.f64" in ptx

    assert chosen(30_000, 60_000) == (False, False)
    assert chosen(10_000_000, 100) == (False, True)
    assert chosen(40_000, 60_000)[0]
    assert print_module(program, named_target("sm_90", CPU)).count("TritonKernel(") == 3


@needs_gpu
def test_one_compilation_serves_sizes_on_both_sides_of_32_bits():
    compiled = torch.compile(lambda x: x.flip(0) + 1, backend="solder", dynamic=True)
    for rows in (8, 40_000):
        x = torch.randint(100, (rows, 60_000), dtype=torch.int8, device="cuda")
        assert torch.equal(compiled(x), x.flip(0) + 1)


@needs_gpu
def test_kernels_run_on_the_current_stream():
    compiled, x = torch.compile(lambda x: x * 2, backend="solder"), torch.zeros(9, device="cuda")
    compiled(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # On any other stream the kernel would overtake the update.
        assert compiled(x.add_(1)).tolist() == [2] * 9


@pytest.mark.parametrize("rung", RUNGS)
def test_convolution_and_attention_get_the_layouts_of_eager(rung):
    def program(image, weight, mask):
        x = F.conv2d(image.relu(), weight * 2, padding=1)
        heads = (x + 1).flatten(2).mT.unflatten(2, (2, 8)).transpose(1, 2)
        return x, F.scaled_dot_product_attention(heads, heads.sin(), heads, mask.tril()).tanh()

    image = torch.randn(2, 3, 5, 5).double().to(memory_format=torch.channels_last)
    check(program, image, torch.randn(16, 3, 3, 3).double(), torch.ones(25, 25, dtype=torch.bool), rung=rung)


def test_a_custom_operator_gets_eagers_strides_and_may_change_its_arguments():
    @torch.library.custom_op("solder_tests::add_stride", mutates_args=["x"])
    def add_stride(x: torch.Tensor) -> None:
        x += x.stride(0)

    def program(x):
        y = x.t() * 2
        before = y.sum()
        add_stride(y[1:])
        add_stride(x)
        return before, y + x.t()

    check(program, torch.randn(5, 7), rung="cpp")


def test_control_flow_operators_run_as_calls():
    def program(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x * 2,)) + 1

    check(program, torch.ones(5), rung="cpp", then=[(-torch.ones(5),)])


@triton.jit
def add_rows(source, total, stride, count, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    tl.atomic_add(total + lanes, tl.load(source + tl.program_id(0) * stride + lanes, lanes < count), lanes < count)


@needs_gpu
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_users_triton_kernel_runs_as_a_call(dynamic):
    def program(x):
        source, total = x.relu(), x.new_ones(x.shape[1])
        add_rows[(x.shape[0],)](source, total, source.stride(0), x.shape[1], BLOCK=64)
        return total * 2

    check(program, torch.randn(9, 40), rung="gpu", dynamic=dynamic, then=[(torch.randn(9, 40),)])


@pytest.mark.parametrize("device", DEVICES)
def test_no_kernel_runs_before_the_assertion_that_guards_it(device):
    def program(x, chosen):
        torch._check((count := chosen.nonzero().shape[0]) <= 4)
        return x.narrow(0, 0, count) + 1

    compiled, x = torch.compile(program, backend="solder", fullgraph=True), torch.zeros(4, device=device)
    assert_same(compiled(x, torch.arange(9, device=device) < 3), x[:3] + 1, "result")
    with pytest.raises(RuntimeError, match="assertion failed"):
        compiled(x, torch.arange(9, device=device) < 9)


@pytest.mark.parametrize("rung", RUNGS)
@pytest.mark.parametrize("strides", [(0, 1), (1, 1)], ids=["expanded", "windows"])
def test_the_gradient_through_a_returned_view_of_an_input_that_overlaps_itself(strides, rung):
    def program(x):
        return x * 2, x.unflatten(1, (2, -1))[1:], x.split(x.shape[1] // 2, 1)[1]

    found = []
    for function in (torch.compile(program, backend="solder", dynamic=True), program):
        x = torch.zeros(9, device="cuda" if rung == "gpu" else "cpu").as_strided((3, 6), strides).detach()
        outputs = function(x.requires_grad_())
        found.append(torch.autograd.grad(outputs, x, [torch.arange(y.numel()).view(y.shape).to(y) for y in outputs]))
    assert_same(*found, "the gradient", tolerance=0)


@pytest.mark.parametrize("fill", [torch.Tensor.index_fill, torch.Tensor.index_fill_])
def test_index_fill_keeps_the_order_of_dimensions(fill):
    def program(x, index):
        return fill(x, 1, index, 2) + 1

    x, index = torch.randn(2, 3, 4).permute(2, 0, 1), torch.tensor([-1])
    got, want = torch.compile(program, backend="solder")(x.clone(), index), program(x.clone(), index)
    assert got.equal(want) and got.stride() == want.stride()
