"""Three faults that Inductor has had. Each is tested on the IR, on the generated code and on the result."""

import re

import pytest
import torch
import torch.nn.functional as F

import solder
from solder.ir.index import ZERO, as_index, variable
from solder.ir.mask import ALWAYS, ge_zero
from solder.ir.memory import dense_buffer
from solder.ir.node import find
from solder.ir.values import Load, load
from tests.solder.rungs import CPU, RUNGS, check, compile_for_sm_90, scheduled

TEMPLATE = {"matmul": "template"}


def global_loads(ptx):
    """(is predicated, bytes) for each load from global memory."""
    found = re.findall(r"(@%p\d+ )?ld\.global(?:\.v(\d))?\.[bfu](\d+)", ptx)
    return [(bool(guard), int(count or 1) * int(bits) // 8) for guard, count, bits in found]


# 1. A template matmul on a view, whose epilogue updates a buffer in place

VIEWS = {
    "sliced": lambda a: a[3:36, 1:49:2],
    "transposed": lambda a: a[5:29, 7:40].t(),
    "as_strided": lambda a: a.as_strided((33, 24), (11, 2), 5),
}


def accumulate_product(view):
    """Programs that add a product into a whole input, and into a slice of one."""

    def partial(a, b, total):
        total[1:].add_((view(a) @ b).relu())

    def whole(a, b, total):
        return total.add_((view(a) @ b).relu()).sigmoid()

    return whole, partial


def matmul_inputs(dtype, rows=33):
    return torch.randn(42, 50, dtype=dtype)[1:], torch.randn(24, 35, dtype=dtype), torch.randn(rows, 35)


@pytest.mark.parametrize("view", VIEWS)
def test_template_takes_each_storage_once_with_its_own_dtype(view):
    program, inputs = accumulate_product(VIEWS[view])[0], matmul_inputs(torch.float16)
    backend = scheduled(program, *inputs, **TEMPLATE)
    (kernel,) = backend.kernels
    assert not backend.fallbacks and kernel.template
    viewed = kernel.dots[0].products[0][0].view.buffer.root
    assert viewed in backend.programs[0].inputs and [size.static for size in viewed.shape] == [41, 50]
    signature = compile_for_sm_90(kernel).src.signature
    assert signature == {"inout0": "*fp32", "in1": "*fp16", "in2": "*fp16", "out3": "*fp32"}
    source = solder.explain(program, *inputs, options=TEMPLATE).kernels[0].source
    assert "tl.dot(" in source and "tl.load(inout0 + " in source and "tl.store(inout0 + " in source


@pytest.mark.parametrize("rung", RUNGS)
@pytest.mark.parametrize("view", VIEWS)
def test_template_on_a_view_updates_in_place(view, rung):
    whole, partial = accumulate_product(VIEWS[view])
    check(whole, *matmul_inputs(torch.float16), rung=rung, tolerance=1e-2, **TEMPLATE)
    check(partial, *matmul_inputs(torch.bfloat16, rows=34), rung=rung, tolerance=2e-2, **TEMPLATE)


@pytest.mark.parametrize("rung", RUNGS)
def test_template_does_not_overwrite_its_own_operand(rung):
    def program(a, b):
        return a.copy_(a.t() @ b)

    inputs = torch.randn(150, 150), torch.randn(150, 150)
    assert len(scheduled(program, *inputs, **TEMPLATE).kernels) == 2
    check(program, *inputs, rung=rung, **TEMPLATE)


@pytest.mark.parametrize("rung", RUNGS)
def test_as_strided_follows_an_input_whose_offset_changes(rung):
    storage, b = torch.randn(600), torch.randn(18, 27)

    def program(a, b):
        return a.as_strided((29, 18), (11, 2), 5) @ b, a + 1

    check(program, storage[:400], b, rung=rung, then=[(storage[101:501], b)], **TEMPLATE)


# 2. Branches of a cat that read one tensor at equal addresses


def resize_chunks(x):
    return torch.cat([F.interpolate(c.float(), size=(12, 10), mode="nearest").to(c.dtype) for c in x.chunk(2, 1)], 1)


def images():
    return torch.randn(2, 4, 5, 6, dtype=torch.float16).permute(0, 1, 3, 2)


def test_the_mask_is_part_of_a_load_and_of_all_that_follows_from_it():
    view, i = dense_buffer("x", torch.float32, CPU, (as_index(8),), [0]).whole, variable("i", as_index(8))
    low, high = load(view, [i], ge_zero(3 - i)), load(view, [i], ge_zero(i - 4))
    assert low is load(view, [i], ge_zero(3 - i))
    assert low is not high and low * 2 is not high * 2


def test_each_branch_of_a_cat_loads_under_its_own_mask():
    (kernel,) = scheduled(resize_chunks, images()).kernels
    first, second = kernel.loads
    assert first.address is second.address, "the case in which a mix-up is possible"
    assert first.mask is not second.mask
    triton = solder.explain(resize_chunks, images()).kernels[0].source
    assert len(set(re.findall(r"tl\.load\(.*\b(m\d+), other", triton))) == 2
    cpp = solder.explain(resize_chunks, images(), arch="cpu").kernels[0].source
    assert len(set(re.findall(r"(m\d+) \? in0\b", cpp))) == 2


@pytest.mark.parametrize("rung", RUNGS)
def test_cat_of_resized_chunks(rung):
    check(resize_chunks, images(), rung=rung, tolerance=0)


# 3. A load from index 0

SCALAR_USES = {
    "pointwise": lambda x, s: x * s,
    "expanded": lambda x, s: x + s.expand(x.shape).clone(),
    "reduction": lambda x, s: (x * s).sum(1),
    "under a pad": lambda x, s: x + F.pad(s, (17, x.shape[1] - 18), value=2.0),
    "under a cat": lambda x, s: torch.cat([x[0], s]),
}


def test_a_load_from_one_address_cannot_be_built_under_a_varying_mask():
    view, i = dense_buffer("s", torch.float32, CPU, (as_index(4),), [0]).whole, variable("i", as_index(8))
    value = load(view, [ZERO], ge_zero(i - 4))
    (scalar,) = find(Load, [value])
    assert scalar.mask is ALWAYS and not scalar.free
    assert value.free, "the mask still applies, as a selection"


@pytest.mark.parametrize("use", SCALAR_USES)
def test_index_0_is_one_scalar_load(use):
    x, s = torch.empty(300, 4000, device="meta"), torch.empty(1, dtype=torch.float16, device="meta")
    (kernel,) = solder.explain(SCALAR_USES[use], x, s).kernels
    assert len(re.findall(r"tl\.load\(in\d\)", kernel.source)) == 1
    # Only `s` has two-byte elements.
    assert [guarded for guarded, width in global_loads(kernel.ptx) if width == 2] == [False]


def test_alignment_is_never_assumed():
    (kernel,) = scheduled(SCALAR_USES["pointwise"], torch.randn(512, 1024), torch.randn(1)).kernels
    assert {width for _, width in global_loads(compile_for_sm_90(kernel, aligned=True).asm["ptx"])} == {4, 16}
    assert {width for _, width in global_loads(compile_for_sm_90(kernel, aligned=False).asm["ptx"])} == {4}


@pytest.mark.parametrize("rung", RUNGS)
@pytest.mark.parametrize("use", SCALAR_USES)
def test_index_0_at_a_misaligned_address(use, rung):
    """The second call reuses the first one's graph, with both tensors one element off."""
    memory, scalars = torch.randn(64 * 1024 + 1), torch.randn(8, dtype=torch.float16)
    shifted = memory[1:].view(64, 1024), scalars[1:2]
    check(SCALAR_USES[use], memory[:-1].view(64, 1024), scalars[:1], rung=rung, then=[shifted])
