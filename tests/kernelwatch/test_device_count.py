"""Counting GPUs before a fork, with torch's own Python code and a stand-in for the driver."""

import subprocess

import pytest

from kernelwatch.portable import device_count

DRIVER = """
#include <stdlib.h>
#include <string.h>

int cuInit(unsigned flags) { return strcmp(getenv("CUDA_VISIBLE_DEVICES"), "MIG-there") ? 100 : 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
"""
# A build for CUDA has this function, which starts CUDA in the process that calls it.
SUITE = """
    import torch

    started = []
    torch._C._cuda_getDeviceCount = lambda: started.append(True) or 1
    found = [torch.cuda.is_available(), torch.cuda.device_count()]
    del torch._C._cuda_getDeviceCount

    def track_count():
        assert not started, "CUDA was started before the fork"
        assert found == [True, 1]
        return 1
"""


@pytest.fixture
def driver(tmp_path, monkeypatch):
    subprocess.run(
        ["cc", "-shared", "-x", "c", "-o", tmp_path / "libcuda.so.1", "-"], input=DRIVER.encode(), check=True
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    device_count._ask_cuda.cache_clear()
    yield {"LD_LIBRARY_PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "MIG-there"}
    device_count._ask_cuda.cache_clear()


@pytest.mark.parametrize(("visible", "device"), [("MIG-there", "cuda"), ("MIG-gone", "cpu"), ("", "cpu")])
def test_the_device_is_found_without_starting_cuda(driver, monkeypatch, visible, device):
    import torch

    from kernelwatch.measure.machine import active_device

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    for name, value in {"_initialized": False, "_cached_device_count": None}.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: pytest.fail("CUDA was started"), raising=False)
    assert active_device() == device


@pytest.mark.slow
@pytest.mark.parametrize("command", [("asv", "run", "--show-stderr"), ("kernelwatch", "gate", "HEAD", "--budget", "0")])
def test_a_suite_may_count_mig_instances_as_it_is_imported(toy, driver, command):
    toy.define("")
    toy.write("benchmarks/suite.py", SUITE)
    toy.commit()
    done = toy.run(*command, **driver)
    assert done.returncode == 0, done.stdout + done.stderr
