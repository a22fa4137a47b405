"""What a call launches. Without a GPU: real machine code compiled for sm_90, and a stand-in for the driver."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from kernelwatch.analysis.cause import describe_change, proves_identical, source_diff
from kernelwatch.measure import benchmark
from kernelwatch.measure.fingerprint.captured import checksum, graph_launches, repeats
from kernelwatch.measure.fingerprint.driver import Driver, Node
from kernelwatch.measure.fingerprint.loaded import Loaded, describe_compiled
from kernelwatch.measure.fingerprint.profiled import traced_launches
from kernelwatch.measure.fingerprint.roles import Roles
from kernelwatch.measure.prepare import prepare
from kernelwatch.results.fingerprint import Fingerprint, Kernel, Launch


@triton.jit
def scale(x, out, FACTOR: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) * FACTOR)


@triton.jit
def renamed(source, target, FACTOR: tl.constexpr, BLOCK: tl.constexpr):
    # The same work under other names, on other lines.
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)

    tl.store(target + places, tl.load(source + places) * FACTOR)


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "machine-code"))


def compiled(function, factor=3.0, aligned=True):
    signature = dict(zip(function.arg_names, ["*fp32", "*fp32", "constexpr", "constexpr"], strict=True))
    hints = {(place,): [["tt.divisibility", 16]] for place in range(2 * aligned)}
    source = triton.compiler.ASTSource(function, signature, {"FACTOR": factor, "BLOCK": 1024}, hints)
    return describe_compiled(triton.compile(source, target=GPUTarget("cuda", 90, 32)))


def test_machine_code_is_the_same_whatever_its_names_and_lines_and_no_further():
    kernel = compiled(scale)
    assert compiled(renamed).code == kernel.code
    assert compiled(scale, factor=5.0).code != kernel.code
    assert "# FACTOR = 3.0" in kernel.source
    assert "def scale(" in kernel.source


def test_loads_are_counted_with_their_width():
    wide, narrow = compiled(scale), compiled(scale, aligned=False)
    assert (wide.loads, wide.stores, wide.spilled) == ((128, 128), (128, 128), 0)
    assert narrow.loads == (32,) * 8
    assert 8 < wide.registers < 64
    assert describe_change(launching(wide), launching(narrow)).startswith("global loads 2 → 8, 128-bit loads 2 → 0")


# Compiled against NVIDIA's own header, which is what checks the names, the types and the layout that ctypes is given.
DRIVER = """
#include <cuda.h>
#include <cstdint>
static uint64_t pointer = 0x7000;
static int32_t count = 5;
static void *arguments[] = {&pointer, &count};
static intptr_t number(const void *handle) { return (intptr_t)handle; }

CUresult cuGraphGetNodes(CUgraph, CUgraphNode *nodes, size_t *size) {
    for (intptr_t i = 0; nodes && i < 3; i++) nodes[i] = (CUgraphNode)((i + 1) << 40);
    *size = 3;
    return CUDA_SUCCESS;
}
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    *type = number(node) >> 40 == 1 ? CU_GRAPH_NODE_TYPE_MEMSET : CU_GRAPH_NODE_TYPE_KERNEL;
    return CUDA_SUCCESS;
}
CUresult cuGraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode *earlier, CUgraphEdgeData *edges, size_t *size) {
    static_assert(sizeof(CUgraphEdgeData) == 8);
    *size = number(node) >> 40 > 1;
    if (earlier) *earlier = (CUgraphNode)(number(node) - (1l << 40)), *edges = {};
    return CUDA_SUCCESS;
}
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *found) {
    *found = {};
    found->gridDimX = 7, found->gridDimY = 2, found->gridDimZ = 1, found->sharedMemBytes = 512;
    found->blockDimX = 128, found->blockDimY = found->blockDimZ = 1;
    if (number(node) >> 40 == 2) found->func = (CUfunction)(1l << 41), found->kernelParams = arguments;
    else found->kern = (CUkernel)9;
    return CUDA_SUCCESS;
}
CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    *function = (CUfunction)kernel;
    return CUDA_SUCCESS;
}
CUresult cuFuncGetName(const char **name, CUfunction function) {
    *name = number(function) == 9 ? "_Z4gemmIfEvPT_" : "scale";
    return CUDA_SUCCESS;
}
CUresult cuFuncGetParamInfo(CUfunction, size_t index, size_t *offset, size_t *size) {
    *offset = 8 * index, *size = index ? sizeof count : sizeof pointer;
    return index < 2 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
"""
TRITON = Kernel("scale", "triton", "c0de", "a\nb", registers=18, loads=(128,))


def test_a_graph_is_read_through_the_drivers_interface(tmp_path):
    headers = Path(triton.__file__).parent / "backends/nvidia/include"
    build = [os.environ.get("CXX", "g++"), "-shared", "-fPIC", f"-I{headers}", "-xc++", "-", "-o", tmp_path / "cuda.so"]
    subprocess.run(build, input=DRIVER, text=True, check=True)
    nodes = Driver(str(tmp_path / "cuda.so")).nodes(1 << 42)
    loaded = [Loaded(1 << 41, "scale", 18, 128, lambda: TRITON)]
    assert graph_launches(nodes, loaded, Roles([range(0x6000, 0x8000)], [], [])) == (
        Launch(Kernel("memset", "library")),
        Launch(TRITON, (7, 2, 1), (128, 1, 1), 512, ("input0+4096", "05000000"), after=(0,)),
        Launch(Kernel("gemm<float>(float*)", "library"), (7, 2, 1), (128, 1, 1), 512, None, after=(1,)),
    )


def test_a_kernel_is_known_by_its_handle_not_by_its_name():
    loaded = [Loaded(1, "scale", 18, 128, lambda: TRITON)]
    (launch,) = graph_launches([Node("scale", (), function=2)], loaded, Roles([], [], []))
    assert launch.kernel.kind == "library"


def test_one_call_stands_for_a_sample_only_if_every_call_is_like_it():
    work, extra = Node("work", (), 1, (8,)), Node("tidy", (), 2, (1,))
    assert repeats([work], [work] * 4, calls=4)
    assert not repeats([work], [work] * 4 + [extra], calls=4)
    assert not repeats([work], [work] * 3, calls=4)


def test_roles_are_alike_wherever_memory_lies_and_unknown_for_memory_that_is_not_the_calls():
    def roles(start, *offsets):
        spans = ([range(start + place * 4096, start + (place + 1) * 4096)] for place in range(3))
        return Roles(*spans).of([(start + offset).to_bytes(8, "little") for offset in offsets])

    assert roles(1 << 40, 16, 4096, 5120) == roles(1 << 41, 16, 6144, 4096) == ("input0+16", "buffer0+0", "buffer1+0")
    assert roles(1 << 40, 16, 4096, 4096) == ("input0+16", "buffer0+0", "buffer0+0")
    assert roles(1 << 40, 16, 8192) is None


def test_an_address_inside_a_structure_has_its_role_too():
    def roles(start, offset):
        spans = ([range(start + place * 4096, start + (place + 1) * 4096)] for place in range(3))
        return Roles(*spans).of([(start + offset).to_bytes(8, "little") + b"\7" * 120])

    assert roles(1 << 40, 16) == roles(1 << 41, 16) != roles(1 << 40, 32)
    assert roles(1 << 40, 8192) is None


def test_a_trace_picks_the_variant_that_ran():
    variants = [Loaded(place, "scale", 18 + place, 128, lambda p=place: replace(TRITON, code=p)) for place in range(3)]
    facts = {"registers per thread": 19, "block": [128, 1, 1], "grid": [4, 1, 1], "shared memory": 0}
    events = [
        {"cat": "kernel", "name": "scale", "ts": 2, "args": facts},
        {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": 0},
        {"cat": "gpu_memcpy", "name": "Memcpy DtoH", "ts": 1},
    ]
    copy, kernel = traced_launches(events, variants)
    assert (copy.kernel.name, kernel.kernel.code, kernel.arguments) == ("memcpy", 1, None)


def test_the_checksum_follows_the_data():
    x = torch.arange(8.0)
    assert checksum((x, 1)) == checksum((x.clone(), 1)) != checksum((x.flip(0), 1))


def launching(*kernels, inputs="1234", **fields):
    shape = {"grid": (8,), "block": (128,), "arguments": ("input0+0",)} | fields
    return Fingerprint(tuple(Launch(kernel, **shape) for kernel in kernels), inputs)


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (launching(replace(TRITON, code="d1ff")), "the code differs"),
        (
            launching(replace(TRITON, code="d1ff", loads=(128,) * 8, registers=32)),
            "global loads 1 → 8, 128-bit loads 1 → 8, registers 18 → 32",
        ),
        (launching(TRITON, grid=(9,)), "programs 8 → 9"),
        (launching(TRITON, shared=64), "shared bytes 0 → 64"),
        (launching(TRITON, Kernel("gemm", "library")), "1 kernel → 2, library kernels none → gemm"),
        (launching(TRITON, arguments=("input0+4",)), "the same machine code, with other arguments, buffers or streams"),
        (launching(TRITON, after=(0,)), "the same machine code, with other arguments, buffers or streams"),
        (launching(TRITON, inputs="4321"), "the same machine code, on other inputs"),
    ],
)
def test_any_difference_spoils_the_proof_and_is_named(head, cause):
    assert not proves_identical(launching(TRITON), head)
    assert describe_change(launching(TRITON), head) == cause


def test_only_what_is_wholly_known_can_be_proved_identical():
    assert proves_identical(launching(TRITON), launching(replace(TRITON, name="other", source="# a comment")))
    unknown = launching(), launching(TRITON, arguments=None), None
    for both in (*unknown, launching(Kernel("gemm", "library")), launching(Kernel("loop", "cpp", "c0de"))):
        assert not proves_identical(both, both)


def test_the_diff_is_of_launches_and_source():
    diff = source_diff(launching(TRITON), launching(replace(TRITON, source="a\nc"), grid=(9,))).splitlines()
    assert {"-b", "+c", "+# launch scale, grid [9], block [128]"} <= set(diff)


def by_hand(function):
    def call(x):
        scale[(x.numel() // 1024,)](x, out := torch.empty_like(x), 3.0, 1024)
        return out

    return call


@pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")
@pytest.mark.parametrize("capture", [True, False])
@pytest.mark.parametrize("contender", ["solder", "inductor", "by_hand", "eager"])
def test_on_a_gpu_any_triton_kernel_is_recognised(contender, capture):
    contenders = {name: torch.compile(backend=name, dynamic=False) for name in ("solder", "inductor")}
    contenders |= {"by_hand": by_hand, "eager": lambda function: function}

    def inputs(device):
        return (torch.randn(1 << 20, device=device),)

    @benchmark(inputs=inputs, flops=torch.numel, contenders=contenders, capture=capture)
    def track_it(x):
        return x * 3

    torch.compiler.reset()
    first, second = (prepare(track_it.case, contender, "cuda").fingerprint() for _ in range(2))
    (launch,) = first.launches
    assert (launch.kernel.kind, bool(launch.kernel.loads)) == (("triton", True), ("library", False))[
        contender == "eager"
    ]
    assert proves_identical(first, second) == (capture and contender != "eager")
