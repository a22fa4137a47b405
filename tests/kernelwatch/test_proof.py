"""On a GPU: what can change a launch's speed spoils the proof of identity, and nothing else does."""

import ctypes
import itertools
import json
import struct
import subprocess
import sys
from contextlib import contextmanager
from ctypes import addressof, byref, c_int, c_size_t, c_void_p

import msgspec
import pytest
import torch
import triton
import triton.language as tl

from kernelwatch.analysis.cause import describe_change, proves_identical
from kernelwatch.fingerprint import Fingerprint
from kernelwatch.measure import benchmark
from kernelwatch.measure.fingerprint.driver import Driver, DriverError
from kernelwatch.measure.prepare import prepare

pytestmark = pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")

BLOCK, SIZE = 1024, 1 << 16
LARGE = 1 << 32
"""So many declared bytes that a timed graph holds two calls."""


@triton.jit
def scale(x, out, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) * factor)


def scaled(x, factor=2.0, out=None):
    out = torch.empty_like(x) if out is None else out
    scale[(x.numel() // BLOCK,)](x, out, factor, BLOCK)
    return out


def prepared(function, size=SIZE, reference=lambda x: x * 2, view=lambda x: x, moved=None):
    @benchmark(
        inputs=lambda device: (view(torch.randn(size, device=device)),),
        flops=torch.numel,
        bytes=moved and (lambda x: moved),
        reference=reference,
    )
    def track_it(x):
        return function(x)

    return prepare(track_it.case, None, "cuda")


def fingerprint(function, **options):
    return prepared(function, **options).fingerprint()


def assert_told_apart(base, head, cause):
    assert proves_identical(base, base)
    assert not proves_identical(base, head)
    assert cause in describe_change(base, head)


def cuda(function, *arguments):
    assert getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments) == 0


def loaded_scale():
    x = torch.ones(BLOCK, device="cuda")
    return scale[(1,)](x, x, 1.0, BLOCK)


def launched_with(number, value):
    """`scaled` through the driver, with one launch attribute whose value may depend on the input."""
    kernel = loaded_scale()

    def call(x):
        out, stream = torch.empty_like(x), torch.cuda.current_stream().cuda_stream
        attribute = ctypes.create_string_buffer(struct.pack("i4x", number) + value(x), 72)
        shape = x.numel() // BLOCK, 1, 1, 32 * kernel.metadata.num_warps, 1, 1, 0
        config = struct.pack("7IPPI4x", *shape, stream, addressof(attribute), 1)
        # Triton adds two pointers to scratch memory.
        values = c_void_p(x.data_ptr()), c_void_p(out.data_ptr()), ctypes.c_float(2), c_void_p(), c_void_p()
        cuda("cuLaunchKernelEx", config, c_void_p(kernel.function), (c_void_p * 5)(*map(addressof, values)), None)
        return out

    return call


def window(offset):
    return lambda x: struct.pack("PNfii", x.data_ptr() + offset, 4096, 1.0, 1, 1)


def integers(*values):
    return lambda x: struct.pack(f"{len(values)}i", *values)


@pytest.mark.parametrize(
    ("number", "value", "cause"),
    [
        (1, window(0), "access policy window default → 4096/1/1/1"),
        (2, integers(1), "cooperative launch default → 1"),
        (4, integers(2, 1, 1), "cluster dimensions default → 2/1/1"),
        (5, integers(2), "cluster scheduling policy default → 2"),
        (6, integers(1), "dependencies from one call to the next"),
        (8, integers(-1), "priority default → -1"),
        (9, integers(0x0102), "memory sync domain map default → 2/1"),
        (10, integers(1), "memory sync domain default → 1"),
        (14, integers(50), "shared memory carve-out default → 50"),
    ],
)
def test_a_launch_attribute(number, value, cause):
    base, head = fingerprint(launched_with(0, integers())), fingerprint(launched_with(number, value))
    assert_told_apart(base, head, cause)
    assert proves_identical(head, fingerprint(launched_with(number, value)))


def test_where_a_window_starts():
    base, head = (fingerprint(launched_with(1, window(offset))) for offset in (0, 4096))
    assert_told_apart(base, head, "start input0+0 → input0+4096")


def test_a_programmatic_dependency_within_a_call():
    def after_a_copy(second):
        return fingerprint(lambda x: second(scaled(x, 1.0)))

    base, head = (after_a_copy(launched_with(6, integers(early))) for early in (0, 1))
    assert_told_apart(base, head, "programmatic dependency default → ")


def on(stream):
    def call(x):
        out, current = torch.empty_like(x), torch.cuda.current_stream()
        stream.wait_stream(current)
        with torch.cuda.stream(stream):
            scaled(x, out=out)
        current.wait_stream(stream)
        return out

    return fingerprint(call)


def test_the_priority_of_a_stream():
    assert_told_apart(on(torch.cuda.Stream()), on(torch.cuda.Stream(priority=-1)), "priority default → -1")


def test_a_launch_on_some_of_the_multiprocessors():
    driver = pytest.importorskip("cuda.bindings.driver")
    base = fingerprint(scaled)
    _, whole = driver.cuDeviceGetDevResource(0, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
    _, parts, *_ = driver.cuDevSmResourceSplitByCount(1, whole, 0, 16)
    _, description = driver.cuDevResourceGenerateDesc(parts[:1], 1)
    _, green = driver.cuGreenCtxCreate(description, 0, driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM)
    _, stream = driver.cuGreenCtxStreamCreate(green, driver.CUstream_flags.CU_STREAM_NON_BLOCKING, 0)
    assert_told_apart(base, on(torch.cuda.ExternalStream(int(stream))), "known on one side only")


@contextmanager
def setting(function, *arguments, to, back):
    cuda(function, *arguments, to)
    try:
        yield
    finally:
        cuda(function, *arguments, back)


def test_an_attribute_of_the_function():
    base = fingerprint(scaled)
    with setting("cuFuncSetAttribute", c_void_p(loaded_scale().function), 9, to=50, back=-1):
        assert_told_apart(base, fingerprint(scaled), "shared memory carve-out default → 50")


@pytest.mark.parametrize("config", [1, 2, 3])
def test_the_cache_config_of_the_function(config):
    base = fingerprint(scaled)
    with setting("cuFuncSetCacheConfig", c_void_p(loaded_scale().function), to=config, back=0):
        assert_told_apart(base, fingerprint(scaled), "function's cache config default → ")


@pytest.mark.parametrize(("limit", "cause"), [(5, "L2 fetch granularity"), (6, "persisting L2 bytes")])
def test_a_limit_of_the_context(limit, cause):
    base, was = fingerprint(scaled), c_size_t()
    cuda("cuCtxGetLimit", byref(was), limit)
    with setting("cuCtxSetLimit", limit, to=c_size_t(was.value // 2 or 1 << 22), back=was):
        assert_told_apart(base, fingerprint(scaled), cause)


def test_the_cache_config_of_the_context():
    base = fingerprint(scaled)
    with setting("cuCtxSetCacheConfig", to=c_int(1), back=c_int(0)):
        assert_told_apart(base, fingerprint(scaled), "context's cache config 0 → 1")


@pytest.mark.parametrize("distance", [SIZE // 2, 2 * SIZE])
def test_the_distance_between_two_views_of_scratch_memory(distance):
    def apart(distance):
        def call(x):
            scratch = torch.empty(3 * SIZE, device=x.device)
            scaled(x, 1.0, scratch)
            return scaled(scaled(x, 1.0, scratch[distance : distance + SIZE]))

        return fingerprint(call)

    assert_told_apart(apart(SIZE), apart(distance), "at other offsets in scratch memory")


def test_the_layout_of_the_inputs():
    assert_told_apart(fingerprint(scaled), fingerprint(scaled, view=lambda x: x.view(2, -1)), "another layout")


def test_later_calls_that_read_the_first_ones_input():
    seen = {}

    def remembering(x):
        capturing = torch.cuda.is_current_stream_capturing()
        return scaled(seen.setdefault("x", x) if capturing else x)

    assert_told_apart(fingerprint(scaled), fingerprint(remembering), "from one call to the next")


def test_memory_that_torch_did_not_allocate_on_the_device():
    pinned = torch.ones(BLOCK).pin_memory()

    def call(x):
        scale[(1,)](pinned, torch.empty_like(x), 2.0, BLOCK)
        return scaled(x)

    both = fingerprint(call)
    assert not proves_identical(both, both)


def now_and_then(period, extra, usual=scaled):
    count = itertools.count()

    def call(x):
        if next(count) % period == 0:
            extra(x)
        return usual(x)

    return call


@pytest.mark.parametrize("period", [5, 32, 100])
def test_extra_work_in_some_calls_of_a_large_kernel_is_timed_in_its_share(period):
    base, head = prepared(scaled, moved=LARGE), prepared(now_and_then(period, scaled), moved=LARGE)
    assert_told_apart(base.fingerprint(), head.fingerprint(), f"calls all alike → a cycle of {period}")
    launches = sum(len(Driver().nodes(graph.raw_cuda_graph())) for graph in head.timer.graphs)
    assert (base.timer.calls, launches * period) == (2, head.timer.calls * (period + 1))


def test_extra_work_in_some_updates_in_place():
    ready = prepared(now_and_then(5, scaled, lambda x: scaled(x, out=x)), reference=lambda x: x.mul_(2))
    assert (ready.fingerprint().period, ready.timer.calls % 5) == (5, 0)


def test_a_larger_copy_in_some_calls():
    sizes = itertools.cycle([BLOCK, BLOCK, SIZE])
    assert fingerprint(lambda x: (x[: next(sizes)].clone(), scaled(x))[1]).period == 3


def test_a_tensor_that_some_calls_compute_for_the_others_is_there_when_they_are_timed():
    kept = {}

    def refresh(x):
        kept["order"] = torch.arange(SIZE, device=x.device)

    ready = prepared(now_and_then(5, refresh, lambda x: x[kept["order"]] * 2))
    assert ready.fingerprint().period == 5


def test_buffers_that_move_in_some_calls():
    offsets = itertools.cycle([0, 0, 0, 0, BLOCK])

    def call(x):
        return scaled(x, out=torch.empty(2 * SIZE, device=x.device).narrow(0, next(offsets), SIZE))

    both = fingerprint(call)
    assert not proves_identical(both, both)


def test_calls_that_cannot_be_read_are_timed_at_length(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "cudaMallocAsync")
    ready = prepared(scaled, moved=LARGE)
    assert ready.timer.calls == 128
    with pytest.raises(DriverError, match="cudaMallocAsync allocator"):
        ready.fingerprint()


def unchanged_fingerprints():
    def program(x):
        return torch.softmax(x.view(64, -1), -1).sum(0) * x.max()

    compiled = {name: torch.compile(program, backend=name, dynamic=False) for name in ("solder", "inductor")}
    found = {name: fingerprint(function, size=1 << 22, reference=program) for name, function in compiled.items()}
    found["by hand"] = fingerprint(lambda x: scaled(scaled(x, 1.0)))
    for name, function in {"eager": program, "cuBLAS": lambda x: x.view(256, 256) @ x.view(256, 256)}.items():
        found[name] = fingerprint(function, reference=function)
    return found


def fingerprints_of_a_new_process():
    documents = json.loads(subprocess.run([sys.executable, __file__], stdout=subprocess.PIPE, check=True).stdout)
    return msgspec.convert(documents, dict[str, Fingerprint])


def test_unchanged_code_is_proved_identical_from_one_process_to_the_next():
    # Both are new: once Inductor has compiled in this one, Triton may use another `ptxas` here and in its children.
    here, there = fingerprints_of_a_new_process(), fingerprints_of_a_new_process()
    causes = {name: describe_change(here[name], there[name]) for name in here}
    proved = [name for name in here if proves_identical(here[name], there[name])]
    assert proved == ["solder", "inductor", "by hand"], causes
    # A library's kernels are always timed, and must not be given a cause.
    for name in ("eager", "cuBLAS"):
        assert (causes[name], here[name].period) == ("the same library calls", 1)


if __name__ == "__main__":
    print(json.dumps(unchanged_fingerprints(), default=vars))
