"""The gate's view of a GPU, through a stand-in for NVML that has no call to change a setting."""

import os
import threading
from types import SimpleNamespace

import pynvml
import pytest

from kernelwatch.gate import gpu

UUIDS = ["GPU-aaaa-1", "GPU-bbbb-2"]


@pytest.fixture
def nvml(monkeypatch, tmp_path):
    state = SimpleNamespace(reasons=pynvml.nvmlClocksThrottleReasonGpuIdle, pids=[])
    calls = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: len(UUIDS),
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": UUIDS.__getitem__,
        "nvmlDeviceGetName": lambda _: "A GPU",
        "nvmlSystemGetDriverVersion": lambda: "580.0",
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(total=1 << 30),
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda _: state.reasons,
        "nvmlDeviceGetComputeRunningProcesses": lambda _: [SimpleNamespace(pid=pid) for pid in state.pids],
    }
    assert all(hasattr(pynvml, name) for name in calls)
    monkeypatch.setattr(gpu, "pynvml", SimpleNamespace(NVMLError=pynvml.NVMLError, **calls))
    monkeypatch.setenv("KERNELWATCH_LOCK_DIR", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    return state


@pytest.mark.parametrize(("visible", "index"), [("1,0", 1), ("GPU-bb", 1), ("0", 0), ("", None), ("-1", None)])
def test_the_gpu_is_the_one_that_cuda_will_use(nvml, monkeypatch, visible, index):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    found = gpu.visible_gpu()
    assert (found and found.uuid) == (None if index is None else UUIDS[index])


def test_throttling_is_noted_and_idleness_is_not(nvml):
    assert gpu.visible_gpu().disturbances([]) == []
    nvml.reasons = pynvml.nvmlClocksThrottleReasonSwPowerCap | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
    assert gpu.visible_gpu().disturbances([]) == [f"the GPU was throttled by {by}" for by in ("its power cap", "heat")]


def test_other_processes_are_told_from_the_gates_own(nvml):
    ours, unseen = [os.getpgid(0), 1 << 29], 1 << 30
    for nvml.pids, foreign in [
        ([os.getpid()], False),
        ([os.getpid(), unseen], True),
        # As a container sees them.
        ([unseen, unseen + 1], False),
        ([unseen, unseen + 1, unseen + 2], True),
    ]:
        assert gpu.visible_gpu().disturbances(ours) == ["another process was using the GPU"] * foreign


def test_a_second_gate_waits_for_the_same_gpu_only(nvml, monkeypatch):
    events, waiting, first = [], threading.Event(), gpu.visible_gpu()

    def second_gate():
        with first.locked(lambda message: waiting.set()):
            events.append("second")

    with first.locked(events.append):
        (thread := threading.Thread(target=second_gate)).start()
        assert waiting.wait(30)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
        with gpu.visible_gpu().locked(events.append):
            events.append("first")
    thread.join()
    assert events == ["first", "second"]


def test_disturbances_reach_the_report(toy, gate, nvml, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    nvml.reasons, nvml.pids = pynvml.nvmlClocksThrottleReasonHwSlowdown, [1 << 30]
    toy.define("")
    toy.declare_plain("def track_one(): return 1")
    toy.commit()
    done = gate()
    assert "At the start, another process was using the GPU." in done.notes
    assert done.rows["track_one"]["note"] == "the GPU was throttled by a hardware slowdown"
    assert done.context["machine"]["gpu"] == "A GPU"
