"""What a call launches. Without a GPU: real machine code compiled for sm_90, and a stand-in for the driver."""

import ctypes
import itertools
import os
import subprocess
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from kernelwatch.analysis.cause import describe_change, proves_identical, same_launches, source_diff
from kernelwatch.fingerprint import Fingerprint, Kernel, Launch
from kernelwatch.measure import benchmark, timers
from kernelwatch.measure.fingerprint import survey
from kernelwatch.measure.fingerprint.captured import graph_launches, layout, repeats, sample_digest
from kernelwatch.measure.fingerprint.checksum import checksum
from kernelwatch.measure.fingerprint.driver import Driver, DriverError, Node
from kernelwatch.measure.fingerprint.loaded import Loaded, describe_compiled
from kernelwatch.measure.fingerprint.profiled import traced_launches
from kernelwatch.measure.fingerprint.roles import Roles
from kernelwatch.measure.fingerprint.survey import Survey, shortest_period, work_of
from kernelwatch.measure.prepare import prepare
from kernelwatch.measure.rotation import Plan, Rotation
from kernelwatch.results.details import read_details
from kernelwatch.results.stored import Format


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
    cause = describe_change(launching(wide), launching(narrow))
    assert cause.startswith("128-bit loads 2 → 0, global loads 2 → 8 (and ")


@triton.jit
def counting(x, out, FACTOR: tl.constexpr, BLOCK: tl.constexpr):
    count: tl.constexpr = "{ .global .f32 seen; atom.global.add.f32 $0, [seen], $1; }"
    tl.store(out, tl.inline_asm_elementwise(count, "=f,f", [tl.load(x)], tl.float32, False, 1))


@triton.jit
def with_a_table(x, out, FACTOR: tl.constexpr, BLOCK: tl.constexpr):
    tl.store(out, tl.sin(tl.load(x)))


@pytest.mark.parametrize(("function", "known"), [(scale, True), (with_a_table, True), (counting, False)])
def test_a_kernel_with_variables_of_its_own_has_more_inputs_than_its_arguments(function, known):
    loaded = [Loaded(1, "it", 18, 128, lambda: compiled(function))]
    (launch,) = graph_launches([Node("it", (), 1, arguments=(b"1234",))], loaded, roles_in(0))
    assert (launch.arguments is not None) == known


# Compiled against NVIDIA's own header, which is what checks the names, the types and the layout that ctypes is given.
DRIVER = """
#include <cuda.h>
#include <cstdint>
#include <cstring>
static uint64_t pointer = 0x7000;
static int32_t count = 5;
static void *arguments[] = {&pointer, &count};
static intptr_t number(const void *handle) { return (intptr_t)handle; }
extern "C" { int changed = 0, refused = 0, context = 1; }

static CUfunc_cache cache = CU_FUNC_CACHE_PREFER_L1;
CUresult cuGraphKernelNodeGetAttribute(CUgraphNode, CUkernelNodeAttrID id, CUkernelNodeAttrValue *value) {
    if (id == refused) return CUDA_ERROR_INVALID_VALUE;
    switch (id) {
    case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
        if (changed)
            value->accessPolicyWindow = {
                (void *)0x6010, 4096, 0.5, CU_ACCESS_PROPERTY_PERSISTING, CU_ACCESS_PROPERTY_STREAMING};
        break;
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE: value->cooperative = changed; break;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: if (changed) value->clusterDim = {2, 1, 1}; break;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
        value->clusterSchedulingPolicyPreference = (CUclusterSchedulingPolicy)(1 + changed);
        break;
    case CU_LAUNCH_ATTRIBUTE_PRIORITY: value->priority = -3 * changed; break;
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP: value->memSyncDomainMap = {(unsigned char)(2 * changed), 1}; break;
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN: value->memSyncDomain = (CUlaunchMemSyncDomain)changed; break;
    case CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE:
        value->deviceUpdatableKernelNode = {changed, (CUgraphDeviceNode)value};
        break;
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: value->sharedMemCarveout = 25 * changed; break;
    default: break;
    }
    return CUDA_SUCCESS;
}
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute id, CUfunction) {
    if (id == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) *value = changed ? 75 : -1;
    if (id == CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT) *value = 4 * changed;
    return CUDA_SUCCESS;
}
CUresult cuCtxGetLimit(size_t *value, CUlimit limit) {
    if (limit == CU_LIMIT_MAX_L2_FETCH_GRANULARITY) *value = 64;
    if (limit == CU_LIMIT_PERSISTING_L2_CACHE_SIZE) *value = 1l << 33;
    return limit == refused ? CUDA_ERROR_UNSUPPORTED_LIMIT : CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext *found) { return *found = (CUcontext)1, CUDA_SUCCESS; }
CUresult cuCtxGetCacheConfig(CUfunc_cache *config) { return *config = cache, CUDA_SUCCESS; }
CUresult cuCtxSetCacheConfig(CUfunc_cache config) { return cache = config, CUDA_SUCCESS; }
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction, int, size_t) {
    return *blocks = changed ? 3 : cache == CU_FUNC_CACHE_PREFER_L1 ? 1 : 5, CUDA_SUCCESS;
}
CUresult cuPointerGetAttribute(void *, CUpointer_attribute id, CUdeviceptr address) {
    return id == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && address >> 40 == 7 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuGraphMemsetNodeGetParams(CUgraphNode, CUDA_MEMSET_NODE_PARAMS *found) {
    *found = {0x9000, 0, 0, 1, 640, 1};
    return CUDA_SUCCESS;
}
CUresult cuGraphMemcpyNodeGetParams(CUgraphNode, CUDA_MEMCPY3D *found) {
    memset(found, 0xFF, sizeof *found);
    found->WidthInBytes = 320, found->Height = 2, found->Depth = 1;
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph, CUgraphNode *nodes, size_t *size) {
    for (intptr_t i = 0; nodes && i < 3; i++) nodes[i] = (CUgraphNode)((i + 1) << 40);
    *size = 3;
    return CUDA_SUCCESS;
}
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    auto transfer = changed ? CU_GRAPH_NODE_TYPE_MEMCPY : CU_GRAPH_NODE_TYPE_MEMSET;
    *type = number(node) >> 40 == 1 ? transfer : CU_GRAPH_NODE_TYPE_KERNEL;
    return CUDA_SUCCESS;
}
CUresult cuGraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode *earlier, CUgraphEdgeData *edges, size_t *size) {
    static_assert(sizeof(CUgraphEdgeData) == 8);
    *size = number(node) >> 40 > 1;
    if (earlier) *earlier = (CUgraphNode)(number(node) - (1l << 40)), *edges = {};
    if (earlier && changed) *edges = {CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 0, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    return CUDA_SUCCESS;
}
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *found) {
    *found = {};
    found->ctx = (CUcontext)(intptr_t)context;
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


def roles_in(start, **options):
    """An input, a segment of scratch memory and other memory, of 4096 bytes each."""
    inputs, scratch, other = (range(start + place * 4096, start + (place + 1) * 4096) for place in range(3))
    return Roles([inputs], [scratch], other.__contains__, **options)


def pointers(start, *offsets):
    return [(start + offset).to_bytes(8, "little") for offset in offsets]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path, headers = (
        tmp_path_factory.mktemp("cuda") / "cuda.so",
        Path(triton.__file__).parent / "backends/nvidia/include",
    )
    build = [os.environ.get("CXX", "g++"), "-shared", "-fPIC", f"-I{headers}", "-xc++", "-", "-o", path]
    subprocess.run(build, input=DRIVER, text=True, check=True)
    return str(path)


def driver(library, changed=0, refused=0, context=1):
    for name, value in {"changed": changed, "refused": refused, "context": context}.items():
        ctypes.c_int.in_dll(ctypes.CDLL(library), name).value = value
    return Driver(library)


def read(library, inputs=range(0x6000, 0x8000), **state):
    reader, loaded = driver(library, **state), [Loaded(1 << 41, "scale", 18, 128, lambda: TRITON)]
    return graph_launches(reader.nodes(1 << 42), loaded, Roles([inputs], [], range(0x6000, 0x8000).__contains__))


def test_a_graph_is_read_through_the_drivers_interface(library):
    assert read(library) == (
        Launch(Kernel("memset", "library"), attributes=()),
        Launch(TRITON, (7, 2, 1), (128, 1, 1), 512, ("input0+4096", "05000000"), (0,), ()),
        Launch(Kernel("gemm<float>(float*)", "library"), (7, 2, 1), (128, 1, 1), 512, None, (1,), ()),
    )
    assert (driver(library).is_memory(7 << 40), driver(library).is_memory(7)) == (True, False)


@pytest.mark.parametrize(("changed", "extent"), [(0, [1, 640, 0, 1, 0]), (1, [320, 0, 2, 0, 1, 0])])
def test_a_transfer_has_its_extent(library, changed, extent):
    transfer = driver(library, changed=changed).nodes(1 << 42)[0]
    assert [int.from_bytes(word, "little") for word in transfer.arguments] == extent


def test_attributes_are_read_from_the_node_its_function_its_edges_and_the_context(library):
    assert dict(read(library, changed=1)[1].attributes) == {
        "access policy window": "4096/0.5/2/1",
        "access policy window's start": "input0+16",
        "cooperative launch": "1",
        "cluster dimensions": "2/1/1",
        "cluster scheduling policy": "2",
        "priority": "-3",
        "memory sync domain map": "2/1",
        "memory sync domain": "1",
        "device-updatable node": "1",
        "shared memory carve-out": "25",
        "function's shared memory carve-out": "75",
        "function's cluster height": "4",
        "function's cache config": "room for 3 × 40 kB",
        "programmatic dependency": "0x10001",
    }
    assert dict(driver(library).context()) == {
        "L2 fetch granularity": "64",
        "persisting L2 bytes": str(1 << 33),
        "context's cache config": "2",
    }


def test_what_cannot_be_read_withholds_the_proof_unless_it_is_optional(library):
    assert read(library, refused=8)[1].arguments is None
    assert read(library, refused=14)[1].arguments is not None
    assert driver(library, refused=6).context() is None
    with pytest.raises(DriverError, match="has no cuCtxGetCurrent"):
        Driver("libc.so.6")
    with pytest.raises(DriverError, match="needs NVIDIA's driver"):
        Driver(library + ".missing")


def test_a_launch_in_another_context_withholds_the_proof(library):
    assert read(library, context=2)[1].arguments is None


def test_a_window_on_memory_that_is_not_the_calls_withholds_the_proof(library):
    assert read(library, range(0x7000, 0x8000))[1].arguments is not None
    assert read(library, range(0x7000, 0x8000), changed=1)[1].arguments is None


def test_a_kernel_is_known_by_its_handle_not_by_its_name():
    loaded = [Loaded(1, "scale", 18, 128, lambda: TRITON)]
    (launch,) = graph_launches([Node("scale", (), function=2)], loaded, roles_in(0))
    assert launch.kernel.kind == "library"


@pytest.mark.parametrize("period", [1, 2, 5, 16, 32, 63, 64])
def test_the_timed_graphs_hold_whole_periods(period):
    for phase in range(period):
        assert shortest_period([call % period == phase for call in range(128)]) == period
    for calls in (2, 3, 32, 200):
        graphs = Survey(period=period).graphs_to_time(calls)
        assert [count for count in range(1, graphs + 1) if count * calls % period == 0] == [graphs]


@pytest.fixture
def launched(monkeypatch):
    """A stand-in for CUDA's graphs: each holds the nodes that were appended to this list during its capture."""
    nodes = []

    def capture(work, pool=None):
        nodes.clear()
        result, held = work(), list(nodes)
        return SimpleNamespace(raw_cuda_graph=lambda: held, replay=lambda: None), result

    for module in (survey, timers):
        monkeypatch.setattr(module, "capture", capture)
        monkeypatch.setattr(module, "capture_stream", lambda: None)
    monkeypatch.setattr(survey, "Driver", lambda: SimpleNamespace(nodes=list))
    monkeypatch.setattr(survey, "pool_segments", lambda pool: [])
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "native")
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    for name in ("synchronize", "empty_cache", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, lambda: None)
    return nodes


@pytest.mark.parametrize("calls", [2, 32, 200])
@pytest.mark.parametrize("period", [1, 2, 5, 32, 100, 128])
def test_extra_launches_in_some_calls_are_timed_in_their_share(launched, period, calls):
    count, rotation = itertools.count(), Rotation(lambda _: (), [], Plan(2, calls, cached=False), "cpu")

    def function():
        launched.extend([Node("work", ())] * (2 if next(count) % period == 0 else 1))

    found = survey.survey_calls(function, rotation)
    timer = timers.GraphTimer(function, rotation, found.graphs_to_time(calls))
    assert (found.period, found.alike) == (period, period == 1)
    assert sum(len(graph.raw_cuda_graph()) for graph in timer.graphs) * period == timer.calls * (period + 1)


@pytest.mark.parametrize(("launches", "surveyed"), [(0, 128), (32, 128), (100, 40), (1000, 16)])
def test_fewer_calls_of_a_large_program_are_surveyed(launched, launches, surveyed):
    count = itertools.count()

    def function():
        next(count)
        launched.extend([Node("work", ())] * launches)

    survey.survey_calls(function, Rotation(lambda _: (), [], Plan(2, 2, cached=False), "cpu"))
    assert next(count) == 1 + surveyed


def test_calls_with_no_period_are_timed_at_length():
    assert shortest_period([call == 70 for call in range(128)]) == 0
    assert Survey(period=0).graphs_to_time(2) == 64


def test_calls_differ_in_their_work_but_not_by_where_their_buffers_lie():
    node = Node("work", (), 1, (8,), arguments=(*pointers(1 << 40, 0), b"size", b"a structure's padding"))
    moved = replace(node, arguments=(*pointers(1 << 40, 1024), b"size", b"a structure's garbage"))
    others = [
        [node, node],
        [replace(node, grid=(9,))],
        [replace(node, attributes=(("priority", "-1"),))],
        [replace(node, arguments=(*pointers(1 << 40, 0), b"more"))],
        [replace(node, arguments=(*pointers(1 << 40, 4), b"size"))],
        [replace(node, arguments=(*pointers(1 << 41, 0), b"size"))],
    ]
    first, second, *rest = work_of([[node], [moved], *others], [range(1 << 40, (1 << 40) + 4096)])
    assert first == second
    assert first not in rest


def test_one_call_stands_for_a_sample_only_if_every_call_is_like_it():
    work, extra = Node("work", (), 1, (8,)), Node("tidy", (), 2, (1,))
    assert repeats([work], [work] * 4, calls=4)
    assert not repeats([work], [work] * 4 + [extra], calls=4)
    assert not repeats([work], [work] * 3, calls=4)


def test_roles_are_alike_wherever_memory_lies_and_unknown_for_memory_that_is_not_the_calls():
    def roles(start, *offsets):
        return roles_in(start).of(pointers(start, *offsets))

    assert roles(1 << 40, 16, 4096, 5120) == roles(1 << 41, 16, 4096, 5120) == ("input0+16", "buffer0+0", "buffer1+0")
    assert roles(1 << 40, 16, 4096, 4096) == ("input0+16", "buffer0+0", "buffer0+0")
    assert roles(1 << 40, 16, 8192) is None


def test_buffers_keep_their_places_in_scratch_memory():
    def buffers(start, *offsets):
        roles = roles_in(start)
        roles.of(pointers(start, *offsets))
        return roles.buffers

    assert buffers(1 << 40, 4096, 5120) == buffers(1 << 41, 4096, 5120) == ("segment0+0", "segment0+1024")
    assert buffers(1 << 40, 4096, 6144) == ("segment0+0", "segment0+2048")
    assert roles_in(0, numbered=False).of(pointers(0, 4096, 5124)) == ("buffer+0", "buffer+4")


def test_an_address_inside_a_structure_has_its_role_too():
    def roles(start, offset):
        return roles_in(start).of([pointers(start, offset)[0] + b"\7" * 120])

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


@pytest.mark.parametrize("size", [5, 1 << 18, (1 << 25) + 7])
def test_the_checksum_sees_any_byte(size):
    data = torch.zeros(size, dtype=torch.uint8)
    sums = {checksum((data,))}
    for place in (0, size // 2, size - 1):
        data[place] = 128
        sums.add(checksum((data,)))
    assert len(sums) == 4


def test_the_checksum_follows_the_data():
    x = torch.arange(8.0)
    assert checksum((x, 1)) == checksum((x.clone(), 1)) != checksum((x.flip(0), 1))


def test_the_layout_tells_apart_inputs_with_the_same_bytes():
    def arguments():
        x = torch.zeros(4, 4)
        return [(x, x), (x, x.clone()), (x, x.t()), (x, x[1:]), (x, x[:3]), (x, x.view(torch.int32))]

    assert len(set(map(checksum, arguments()))) == 1
    assert len(set(map(layout, arguments()))) == len(arguments())
    assert list(map(layout, arguments())) == list(map(layout, arguments()))


def launching(*kernels, inputs="1234", **fields):
    shape = {"grid": (8,), "block": (128,), "arguments": ("input0+0",), "attributes": ()} | fields
    launches = tuple(Launch(kernel, **shape) for kernel in kernels)
    return Fingerprint(launches, inputs, "1a", ("segment0+0",), (("persisting L2 bytes", "0"),), 1, "5a")


def recompiled(**figures):
    return replace(TRITON, code="d1ff", **figures)


BASE = launching(TRITON)
SAME = "the same machine code"


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (launching(recompiled()), "the code differs"),
        (launching(recompiled(loads=(128,) * 8, registers=32)), "global loads 1 → 8 (and 2 more)"),
        (launching(recompiled(registers=19, instructions=1)), "instructions 0 → 1, registers 18 → 19"),
        (launching(TRITON, grid=(9,)), "programs 8 → 9"),
        (launching(TRITON, shared=64), "shared bytes 0 → 64"),
        (launching(TRITON, Kernel("gemm", "library")), "1 kernel → 2, library kernels added: gemm"),
        (launching(Kernel("at::native::each<at::Mul>", "library")), "library kernels added: each<Mul>"),
        (launching(TRITON, arguments=("input0+4",)), f"{SAME}, with other arguments, buffers or streams"),
        (launching(TRITON, after=(0,)), f"{SAME}, with other arguments, buffers or streams"),
        (launching(TRITON, arguments=None), f"{SAME}, with arguments that are known on one side only"),
        (launching(TRITON, inputs="4321"), f"{SAME}, on other inputs"),
        (launching(TRITON, attributes=(("priority", "-1"),)), "priority default → -1"),
        (replace(BASE, context=(("persisting L2 bytes", "64"),)), "persisting L2 bytes 0 → 64"),
        (replace(BASE, period=5), "calls all alike → a cycle of 5"),
        (replace(BASE, layout="2b"), f"{SAME}, on inputs with another layout"),
        (replace(BASE, buffers=("segment0+512",)), f"{SAME}, with its buffers at other offsets in scratch memory"),
        (replace(BASE, sample="6b"), f"{SAME}, with other arguments or dependencies from one call to the next"),
    ],
)
def test_any_difference_spoils_the_proof_and_is_named(head, cause):
    assert not proves_identical(BASE, head)
    assert not proves_identical(head, BASE)
    assert describe_change(BASE, head) == cause
    stored = Format("a fingerprint", 1, Fingerprint)
    assert stored.loads(stored.dumps(head), "a test") == head


def test_an_attribute_that_moves_to_another_launch_spoils_the_proof():
    urgent, plain = launching(TRITON, attributes=(("priority", "-1"),)).launches + BASE.launches
    base, head = replace(BASE, launches=(urgent, plain)), replace(BASE, launches=(plain, urgent))
    assert not proves_identical(base, head)
    assert describe_change(base, head) == "priority -1 → default, priority default → -1"


def test_the_sample_is_hashed_with_all_but_the_names_and_source_of_its_kernels():
    changes = [{"grid": (9,)}, {"arguments": ("input1+0",)}, {"after": (0,)}, {"attributes": (("priority", "-1"),)}]
    samples = [BASE, launching(recompiled()), *(launching(TRITON, **change) for change in changes)]
    assert len({sample_digest(one.launches) for one in samples}) == len(samples)
    assert sample_digest(launching(replace(TRITON, name="b", source="")).launches) == sample_digest(BASE.launches)


def test_what_an_earlier_release_did_not_record_is_no_change():
    files = sorted(Path(__file__).parents[2].glob("examples/h100-history/*/*.details"))
    stored = [details.fingerprint for details in read_details(files[0]).values() if details.fingerprint]
    assert any(proves_identical(old, old) for old in stored)
    for old in stored:
        launches = tuple(replace(one, attributes=(("programmatic dependency", "0x10001"),)) for one in old.launches)
        new = replace(BASE, launches=launches, inputs=old.inputs)
        assert same_launches(old, new)
        assert (describe_change(old, new), source_diff(old, new)) == (describe_change(old, old), "")
        assert proves_identical(old, new) == proves_identical(old, old)


BUSY = Kernel("busy", "triton", "c0de", registers=64, instructions=400, loads=(128,) * 8, stores=(128,) * 2)


@pytest.mark.parametrize(
    ("figures", "shape", "lead"),
    [
        ({"spilled": 16, "loads": (128,) * 16}, {}, "spilled bytes 0 → 16, global loads 8 → 16 (and 3 more)"),
        ({"loads": (32,) * 32}, {}, "128-bit loads 8 → 0, global loads 8 → 32 (and 2 more)"),
        ({"loads": (0,) * 8}, {}, "TMA copies 0 → 8 (and 3 more)"),
        ({}, {"grid": (1030,)}, "programs 1000 → 1030 (and 2 more)"),
        ({"registers": 168}, {}, "registers 64 → 168, instructions 400 → 404"),
        ({}, {"shared": 100_000}, "shared bytes 0 → 100000 (and 2 more)"),
        ({"instructions": 600}, {"shared": 64}, "instructions 400 → 600"),
        ({}, {"attributes": (("cluster dimensions", "2/1/1"),)}, "cluster dimensions default → 2/1/1 (and 2 more)"),
    ],
)
def test_a_cause_leads_with_what_most_likely_matters_and_the_diff_has_the_rest(figures, shape, lead):
    base = launching(BUSY, grid=(1000,))
    kernel = replace(BUSY, **{"code": "d1ff", "registers": 62, "instructions": 404} | figures)
    head = launching(kernel, **{"grid": (1000,)} | shape)
    assert describe_change(base, head).startswith(lead)
    assert f"# instructions 400 → {kernel.instructions}" in source_diff(base, head).splitlines()


def test_the_totals_of_a_kernel_that_was_split_follow_from_that():
    product = launching(replace(BUSY, code="d1ff", registers=62), grid=(132,))
    split = replace(product, launches=product.launches + launching(TRITON, grid=(8192,)).launches)
    assert describe_change(launching(BUSY, grid=(132,)), split) == "1 kernel → 2 (and 4 more)"


def test_a_context_with_other_settings_is_no_change_of_code():
    assert same_launches(BASE, replace(BASE, context=(("persisting L2 bytes", "64"),)))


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


def test_library_kernels_that_differ_only_in_their_namespace_keep_it():
    base, head = (launching(Kernel(f"{space}::attend", "library")) for space in ("flash", "other"))
    assert describe_change(base, head) == "library kernels flash::attend → other::attend"
