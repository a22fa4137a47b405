"""Callables that are hard to time, through the real gate on a GPU."""

import statistics
import time
from contextlib import nullcontext

import pytest
import torch

from kernelwatch.measure import opaque
from kernelwatch.results.samples_file import read_recording

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")]

PACKAGE = """
    import time, torch, triton, triton.language as tl

    @triton.autotune([triton.Config({{"BLOCK": size}}) for size in (1024, 4096)], key=["n"])
    @triton.jit
    def copy_kernel(x, y, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + at, tl.load(x + at, at < n), at < n)

    def tuned(x):
        y = torch.empty_like(x)
        copy_kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel())

    def double(x):
        for _ in range({passes}):
            y = x * 2
        return y

    def slow_launch(x):
        until = time.perf_counter() + {passes} * 3e-4
        while time.perf_counter() < until:
            pass
        return x * 2

    def on_host(x):
        time.sleep({passes} * 1e-3)

    def gains_a_wait(x):
        for _ in range(8):
            y = x[:4096] * 2
            if {passes} > 1:
                y.sum().item()
"""
SCRIPT = """
    import torch, toy
    from triton.testing import do_bench, do_bench_cudagraph

    x = torch.randn(1 << 25, device="cuda")
    toy.tuned(x)
    weight = torch.randn(1 << 25, device="cuda", requires_grad=True)
    y = weight * x
    history = []

    def synchronises():
        return toy.double(x).sum().item()

    def grows():
        history.append(0)
        return x[: (1 << 24) + (len(history) << 16)] * 2

    def backward():
        assert weight.grad is None
        y.backward(x, retain_graph=True)

    ours = do_bench(lambda: toy.tuned(x), return_mode="median")
    print("ratio to Triton's own", ours / do_bench.__wrapped__(lambda: toy.tuned(x), return_mode="median"))
    do_bench(synchronises)
    do_bench(grows)
    do_bench(backward, grad_to_none=[weight])
    do_bench(lambda: toy.slow_launch(x))
    do_bench(lambda: toy.on_host(x))
    do_bench(lambda: toy.gains_a_wait(x))
    do_bench_cudagraph(lambda: toy.double(x))
"""
TESTS = """
    import time, torch, toy

    def test_double(benchmark):
        x = torch.randn(1 << 25, device="cuda")
        assert torch.equal(benchmark(toy.double, x), x * 2)

    def test_hidden(benchmark):
        x = torch.randn(1 << 24, device="cuda")

        def call():
            until = time.perf_counter() + 5e-4
            toy.double(x)
            while time.perf_counter() < until:
                pass

        benchmark(call)

    def test_rounds(benchmark):
        benchmark.pedantic(toy.double, setup=lambda: ((torch.randn(1 << 26, device="cuda"),), {}), rounds=10)
"""


NVBENCH = """
    import sys
    import cuda.bench as bench
    from cuda.bindings import runtime
    import sizes

    def fill(state):
        size = state.get_int64("MiB") << 20
        _, memory = runtime.cudaMalloc(2 * size)
        state.exec(lambda launch: runtime.cudaMemsetAsync(memory, 0, sizes.of(size), launch.get_stream().addressof()))

    bench.register(fill).add_int64_axis("MiB", [128, 256])
    bench.run_all_benchmarks(sys.argv)
"""


@pytest.fixture
def changed(bare_toy, monkeypatch):
    toy = bare_toy
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    toy.start_real_pythons()
    toy.write("benchmarks/bench.py", SCRIPT)
    toy.write("benchmarks/test_it.py", TESTS)
    toy.write("src/toy/__init__.py", PACKAGE.format(passes=1))
    toy.commit()
    toy.write("src/toy/__init__.py", PACKAGE.format(passes=2))
    return toy


def test_each_callable_gets_a_timer_that_suits_it(changed):
    done = changed.gate("--replicates", "8", "--counter-budget", "0", "--", "python", "benchmarks/bench.py")

    records = read_recording(changed.root / ".kernelwatch/gate/samples.parquet").records
    seen = {
        name.removeprefix("bench."): ({one.details.timer for one in record.sides.values()}, done.verdicts[name])
        for name, record in records.items()
    }
    assert seen == {
        "tuned": ({"queued"}, "unchanged"),
        "synchronises": ({"events"}, "slower"),
        "grows": ({"queued"}, "unchanged"),
        "backward": ({"queued"}, "unchanged"),
        "slow_launch": ({"queued"}, "unchanged"),
        "on_host": ({"events"}, "slower"),
        "gains_a_wait": ({"events"}, "slower"),
        "double": ({"graph"}, "slower"),
    }, done.stdout
    assert done.rows["bench.double"]["cause"].startswith("1 kernel → 2")
    print(done.stdout, (changed.root / ".kernelwatch/gate/head.log").read_text())


def test_pytest_benchmark_waits_for_the_gpu(changed):
    done = changed.gate("--replicates", "8", "--counter-budget", "0", "--", "python", "-m", "pytest", "benchmarks")

    slower = {name: row["cause"] for name, row in done.rows.items() if row["verdict"] == "slower"}
    # Whether the host may hide this one's kernel depends on the machine.
    slower.pop("test_it.test_double.gpu_time", None)
    assert slower.keys() == {f"test_it.test_{name}" for name in ("double", "rounds", "hidden.gpu_time")}, done.stdout
    assert all(cause.startswith("1 kernel → 2") for cause in slower.values()), done.stdout


def test_nvbench_is_read_from_its_json(changed):
    pytest.importorskip("cuda.bench")
    changed.write("benchmarks/fill.py", NVBENCH)
    changed.write("src/sizes.py", "def of(size): return size")
    changed.commit()
    changed.write("src/sizes.py", "def of(size): return size * 2 if size > 128 << 20 else size")
    done = changed.gate("--", "python", "benchmarks/fill.py", "--timeout", "0.1")

    ratios = {name: row["ratio"] for name, row in done.rows.items()}
    assert ratios == pytest.approx({"fill(128)": 1, "fill(256)": 2}, rel=0.1), done.stdout


@pytest.mark.parametrize("kind", ["device", "host", "both", "side stream", "waits"])
def test_a_short_loop_gives_what_a_long_one_takes(kind):
    x, side = torch.randn(1 << 26, device="cuda"), torch.cuda.Stream()

    def call():
        until = time.perf_counter() + {"host": 4e-4, "both": 1e-4}.get(kind, 0)
        with torch.cuda.stream(side) if kind == "side stream" else nullcontext():
            x.neg_()
        while time.perf_counter() < until:
            pass
        if kind == "waits":
            x[0].item()

    call()
    probe = opaque.probe(lambda around: around(call))
    timer = opaque.device_timer("events", False, call, lambda: None, nullcontext, probe.host)
    short = statistics.median(timer.sample(timer.calls_to_fill(probe), 1) for _ in range(11))
    started = time.perf_counter()
    for _ in range(500):
        call()
    torch.cuda.synchronize()
    assert short == pytest.approx((time.perf_counter() - started) / 500, rel=0.1)
