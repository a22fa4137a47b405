import math
import os
import random
import statistics
import subprocess
import sys
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from kernelwatch.measure import WrongResult, asv_run, benchmark, closeness, declare, timers
from kernelwatch.measure.prepare import prepare
from kernelwatch.measure.roofline import large_matmul, matmul_dtype
from kernelwatch.measure.rotation import Plan, Rotation, plan_rotation
from kernelwatch.measure.tensors import RandomPlacement, copy_arguments
from kernelwatch.worker import kernel

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU"))]
needs_gpu = DEVICES[1].marks[0]


def prepared(function, reference, dtype=torch.float32, device="cpu", shape=(1000, 1000), **options):
    def inputs(device):
        return (torch.randn(shape, device=device).to(dtype),)

    @benchmark(inputs=inputs, flops=torch.numel, reference=reference, contenders={"it": lambda _: function}, **options)
    def track_it(x):
        raise NotImplementedError

    return prepare(track_it.case, "it", device)


def double(x):
    return x * 2


def with_element(value):
    def function(x):
        out = x * 2
        out[7, 9] = value
        return out

    return function


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [
        (lambda x: x * 2.001, torch.float32, "relative error of 0.0005"),
        (lambda x: x * 2.06, torch.bfloat16, "relative error of 0.03"),
        (with_element(12), torch.bfloat16, r"1 of 1000000 elements of output are far off: \[7, 9\] is 12"),
        (with_element(math.nan), torch.float32, "wrongly NaN"),
        (with_element(math.inf), torch.float16, "wrongly NaN or infinite"),
        (with_element(99), torch.int64, "1 of 1000000 elements of output differ"),
        (lambda x: (x * 2).float(), torch.bfloat16, "is torch.float32.*not torch.bfloat16"),
        (lambda x: (x * 2)[None], torch.float32, r"\[1, 1000, 1000\]"),
        (lambda x: None, torch.float32, "output is NoneType"),
        (lambda x: x.mul_(2), torch.float32, "the input x was changed"),
    ],
)
def test_a_wrong_result_is_refused(function, dtype, message, device):
    with pytest.raises(WrongResult, match=message):
        prepared(function, double, dtype, device)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_other_rounding_is_accepted(dtype):
    ready = prepared(
        lambda x: torch.softmax(x.double() / 1.7, -1).to(dtype), lambda x: torch.softmax(x / 1.7, -1), dtype
    )
    assert (ready.details.bytes, ready.details.flops) == (2_000_000 * dtype.itemsize, 1_000_000)


def test_a_tolerance_by_dtype_leaves_the_other_dtypes_alone():
    loose = {torch.bfloat16: 0.1}
    prepared(lambda x: x * 2.06, double, torch.bfloat16, tolerance=loose)
    with pytest.raises(WrongResult, match=r"0\.0001 is allowed"):
        prepared(lambda x: x * 2.06, double, torch.float32, tolerance=loose)
    with pytest.raises(TypeError, match="must be dtypes"):
        prepared(double, double, tolerance={"bfloat16": 0.1})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn, torch.float8_e5m2])
def test_eight_bit_tensors_are_copied_and_checked(dtype, device):
    def scaled(factor):
        return lambda x: (x.float() * factor).to(dtype)

    details = prepared(scaled(2), scaled(2), dtype, device, (64, 64)).details
    assert (details.bytes, f"torch.{details.dtype}") == (2 * 64 * 64, str(dtype))
    with pytest.raises(WrongResult):
        prepared(scaled(4), scaled(2), dtype, device, (64, 64))


@pytest.mark.parametrize(
    ("dtype", "capability", "ceiling"),
    [
        (torch.int8, (9, 0), torch.int8),
        (torch.float8_e4m3fn, (9, 0), torch.float8_e4m3fn),
        (torch.float8_e5m2, (8, 9), torch.float8_e4m3fn),
        (torch.float8_e4m3fn, (8, 0), torch.float16),
        (torch.bfloat16, (9, 0), torch.bfloat16),
        (torch.int64, (9, 0), torch.float32),
        (torch.int8, None, torch.float32),
        (torch.float64, None, torch.float64),
    ],
)
def test_the_roofline_multiplies_in_the_dtype_that_the_device_would(dtype, capability, ceiling):
    assert matmul_dtype(dtype, capability) == ceiling
    assert large_matmul(ceiling, 32, "cpu")().shape == (32, 32)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_check_does_not_depend_on_magnitude(scale):
    with pytest.raises(WrongResult, match=r"relative error of 0\.01"):
        prepared(lambda x: x * scale * 1.01, lambda x: x * scale)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (1 + 1e-5, None),
        (1.001, r"1 of 1000 elements of output are far off: \[19, 49\] is 1\.001, not 1"),
        (2, r"a relative error of 0\.032;"),
        (math.inf, r"1 of 1000 elements of output are wrongly NaN or infinite: \[19, 49\]"),
    ],
)
def test_a_large_tensor_is_judged_as_a_whole_though_in_parts(value, message, monkeypatch):
    monkeypatch.setattr(closeness, "_ELEMENTS_AT_ONCE", 64)
    got, want = torch.ones(50, 20).t(), torch.ones(20, 50)
    got[19, 49] = value
    with pytest.raises(WrongResult, match=message) if message else nullcontext():
        closeness.require_close("output", got, want, 5e-5)


def test_nested_outputs_and_matching_infinities():
    def masked(x):
        return {"scores": x.masked_fill(x < 0, -math.inf), "rest": [x.argmax(), 3]}

    prepared(masked, masked)
    with pytest.raises(WrongResult, match=r"output\['rest'\]\[1\] is 4, not 3"):
        prepared(lambda x: masked(x) | {"rest": [x.argmax(), 4]}, masked)
    with pytest.raises(WrongResult, match="does not hold the reference's 2 items"):
        prepared(lambda x: {"scores": x}, masked)


def test_an_element_left_unwritten_shows_even_over_an_old_right_answer():
    buffer = torch.empty(1000, 1000)

    def reference(x):
        return buffer.copy_(x * 2).clone()

    def skips_a_row(x):
        buffer[1:] = x[1:] * 2
        return buffer

    with pytest.raises(WrongResult, match="1000 of 1000000 elements"):
        prepared(skips_a_row, reference)


def test_an_update_in_place_is_checked():
    def update(x):
        x[:10].add_(1)

    prepared(update, update)
    with pytest.raises(WrongResult, match="the input x"):
        prepared(lambda x: None, update)


@pytest.mark.parametrize(("reference", "message"), [(torch.log, "reference has NaN"), (lambda x: None, "nothing to")])
def test_a_check_that_could_not_fail_is_refused(reference, message):
    with pytest.raises(ValueError, match=message):
        prepared(reference, reference)


def test_declarations_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match="must start with track_"):
        benchmark(inputs=tuple, flops=int, reference=double)(double)

    def track_alone(x):
        return x

    with pytest.raises(ValueError, match="checked against itself"):
        benchmark(inputs=tuple, flops=int)(track_alone)


def test_every_call_sees_the_same_seeded_input_and_restoring_is_not_timed(monkeypatch):
    clock, seen, restore = [0.0], set(), Rotation.restore

    def slow_restore(rotation):
        clock[0] += 1
        restore(rotation)

    def increment(x):
        seen.add(x.sum().item())
        clock[0] += 1e-3
        return x.add_(1)

    monkeypatch.setattr(Rotation, "restore", slow_restore)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    for _ in range(2):
        assert prepared(increment, increment, shape=(8,)).timer.sample() == pytest.approx(1e-3)
    assert len(seen) == 1


class Spiking:
    """A callable on a clock of its own, which spikes in every `period`-th call."""

    def __init__(self, seconds, period, phase):
        self.seconds, self.period, self.calls, self.now = seconds, period, phase, 0.0

    def __call__(self, *_):
        self.calls += 1
        # On average the spikes double a call's time.
        self.now += self.seconds * (1 + self.period if self.calls % self.period == 0 else 1)


def unrotated(calls=1):
    return Rotation(lambda _: (), [], Plan(sets=1, calls=calls, cached=True), "cpu")


@pytest.mark.parametrize("seconds", [5e-5, 9e-4, 1e-2])
@pytest.mark.parametrize("period", [2, 4, 5, 16, 100])
def test_the_mean_of_wall_samples_counts_a_periodic_spike_in_any_phase(monkeypatch, seconds, period):
    monkeypatch.setattr(timers, "_random", random.Random(0))
    monkeypatch.setattr(timers, "pinned_threads", nullcontext)
    for phase in (0, 1):
        function = Spiking(seconds, period, phase)
        monkeypatch.setattr(time, "perf_counter", lambda function=function: function.now)
        timer = timers.WallTimer(function, unrotated(), statistics.fmean)
        samples = 300 if period < 100 or seconds < 1e-4 else 2000
        assert statistics.fmean(timer.sample() for _ in range(samples)) == pytest.approx(2 * seconds, rel=0.3)


def test_a_broken_details_file_costs_no_timing(monkeypatch, tmp_path, capsys):
    (tmp_path / "a.details").write_text("{")
    monkeypatch.setenv(declare.DETAILS_VARIABLE, str(tmp_path / "a.details"))

    @benchmark(inputs=lambda device: (torch.ones(8, device=device),), flops=torch.numel, reference=torch.neg)
    def track_it(x):
        return -x

    assert len(track_it()["samples"]) == 20
    assert "a.details is not a file of details" in capsys.readouterr().err


def test_asv_stores_the_usual_call_and_the_gate_gets_the_mean(monkeypatch):
    spiking = Spiking(5e-5, 5, 0)
    monkeypatch.setattr(time, "perf_counter", lambda: spiking.now)
    for module in (asv_run, kernel):
        monkeypatch.setattr(module, "active_device", lambda: "cpu")
    monkeypatch.setattr(kernel, "share_tuning", lambda: None)
    monkeypatch.setattr(kernel, "asv", SimpleNamespace(set_up=lambda _: None, arguments=lambda _: ()))

    @benchmark(inputs=lambda device: (torch.ones(8),), flops=torch.numel, reference=lambda x: x.add_(1))
    def track_it(x):
        assert x[0] == 1
        spiking()
        return x.add_(1)

    assert track_it()["samples"] == pytest.approx([5e-5] * 20)
    gated = kernel.KernelBenchmark(SimpleNamespace(do_teardown=list), track_it.case, "suite")
    gated.prepare()
    assert [gated.sample(1) for _ in range(20)] == pytest.approx([1e-4] * 20, rel=0.1)
    before = spiking.calls
    assert any("track_it" in label for label in gated.profile(3))
    assert spiking.calls == before + 3


@pytest.mark.parametrize("period", [2, 4, 5, 16])
def test_event_samples_count_a_periodic_spike_in_any_phase(monkeypatch, period):
    class Event:
        def __init__(self, enable_timing):
            self.synchronize = lambda: None

        def record(self):
            self.at = function.now

        def elapsed_time(self, end):
            return 1e3 * (end.at - self.at)

    monkeypatch.setattr(timers, "_random", random.Random(0))
    monkeypatch.setattr(torch.cuda, "Event", Event)
    for phase in range(period):
        function = Spiking(1e-3, period, phase)
        timer = timers.EventTimer(function, unrotated(calls=2))
        assert statistics.fmean(timer.sample() for _ in range(500)) == pytest.approx(2e-3, rel=0.2)


def test_copies_keep_layout_and_aliasing():
    base = torch.arange(24.0).reshape(4, 6)
    view, [other], number = copy_arguments((base.t()[1:], [base[2]], 5))
    assert (view.stride(), view.storage_offset(), number) == ((1, 6), 1, 5)
    other.zero_()
    assert view[:, 2].eq(0).all()
    assert base[2].ne(0).all()


@pytest.mark.parametrize("device", DEVICES)
def test_placement_differs_from_one_replicate_to_the_next(device):
    def gaps():
        # On a CPU, small tensors would fall into holes that earlier tests left and that the padding is too large for.
        scatter, x = RandomPlacement(device), torch.zeros(1 << (19 if device == "cpu" else 14), device=device)
        copies = [copy_arguments((x,), scatter.shift)[0] for _ in range(8)]
        return tuple(copy.data_ptr() - copies[0].data_ptr() for copy in copies)

    assert len({gaps() for _ in range(4)}) == 4


def test_a_rotation_outgrows_the_cache_or_says_that_it_does_not():
    cache = 50 << 20
    for moved in (int(1.5**power) for power in range(1, 55)):
        for mutates in (False, True):
            plan = plan_rotation(moved, 0, cache, mutates)
            assert plan.cached == (plan.sets * moved < 4 * cache)
            assert plan.sets >= 2
            assert plan.calls == plan.sets if mutates else plan.calls % plan.sets == 0


def test_large_saved_activations_get_fewer_sets():
    for mutates in (False, True):
        sets = [plan_rotation(8 << 20, 0, 50 << 20, mutates, held=held).sets for held in (8 << 20, 256 << 20, 8 << 30)]
        assert sets == [25, 4, 2]


def test_a_rotation_takes_its_sets_in_turn_and_holds_an_output_for_each():
    read = []
    rotation = Rotation(lambda _: (torch.ones(64),), [], Plan(sets=3, calls=6, cached=False), "cpu")
    results = rotation.run(lambda x: read.append(x.data_ptr()) or x + 1)
    assert read == read[:3] * 2
    assert len({*read, *(result.data_ptr() for result in results)}) == 6


def test_only_measuring_imports_torch():
    imports = "import sys, kernelwatch.cli, kernelwatch.measure, kernelwatch.asv_plugin"
    subprocess.run([sys.executable, "-c", f"{imports}; assert 'torch' not in sys.modules"], check=True)


@needs_gpu
@pytest.mark.parametrize(
    ("function", "options", "timer", "cached"),
    [
        (double, {"shape": (8192, 8192)}, "graph", False),
        (double, {"shape": (8,)}, "graph", True),
        (double, {"shape": (8,), "capture": False}, "events", True),
        (lambda x: x * x.max().item(), {"shape": (8,)}, "events", True),
        (lambda x: x.mul_(2), {"shape": (8192, 8192)}, "graph", False),
    ],
)
def test_the_timer_that_a_gpu_case_gets(function, options, timer, cached):
    ready = prepared(function, function, device="cuda", **options)
    assert (ready.details.timer, ready.details.cached) == (timer, cached)
    assert ready.timer.sample() > 0


@needs_gpu
def test_work_that_escapes_the_graph_is_refused():
    def absent_from_graphs(x):
        return torch.zeros_like(x) if torch.cuda.is_current_stream_capturing() else x * 2

    with pytest.raises(WrongResult):
        prepared(absent_from_graphs, double, device="cuda")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_cpu_sample_starts_on_the_first_core_and_is_timed_unconfined():
    cores, seen = os.sched_getaffinity(0), []
    timer = prepared(lambda x: seen.append(os.sched_getaffinity(0)) or x * 2, double, shape=(8,)).timer
    seen.clear()
    timer.sample()
    assert (seen[0], seen[-1], os.sched_getaffinity(0)) == ({min(cores)}, cores, cores)
