"""Hardware counters through the real gate and the real Nsight Compute."""

import os

import pytest
import torch

from kernelwatch.gate.ncu import find_ncu
from kernelwatch.results.samples_file import read_recording

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")]

BYTES = 256 << 20
SUITE = f"""
    import torch
    import toy
    from kernelwatch.measure import benchmark

    def vector(device):
        return (torch.randn({BYTES // 4}, device=device),)

    @benchmark(inputs=vector, flops=torch.numel, reference=lambda x: x.mul_(2))
    def track_in_place(x):
        return toy.double_(x)

    @benchmark(inputs=vector, flops=torch.numel, reference=lambda x: x * 2, capture=False)
    def track_backward(x):
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(toy.Double.apply(leaf), leaf, x)[0]

    @benchmark(inputs=vector, reference=lambda x: x * 2, passes=("backward",))
    def track_pass(x):
        return toy.Double.apply(x)
"""
PACKAGE = """
    import torch

    def double_(x):
        return x.{in_place}

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, dy):
            return {backward}
"""


def test_a_further_pass_over_the_data_shows_as_dram_traffic(new_toy):
    if find_ncu() is None:
        pytest.skip("needs Nsight Compute")
    toy = new_toy()
    toy.write("benchmarks/suite.py", SUITE)
    toy.write("src/toy/__init__.py", PACKAGE.format(in_place="mul_(2)", backward="dy * 2"))
    toy.commit()
    toy.write("src/toy/__init__.py", PACKAGE.format(in_place="mul_(4).mul_(0.5)", backward="dy * 4 * 0.5"))
    toy.env = os.environ | {"KERNELWATCH_CACHE_DIR": toy.env["KERNELWATCH_CACHE_DIR"]}
    done = toy.run("kernelwatch", "gate", "HEAD", "--replicates", "3", "--budget", "5")
    assert done.returncode == 1, done.stderr

    rows, records = toy.verdict().rows, read_recording(toy.root / ".kernelwatch/gate/samples.parquet").records
    if any(sign in rows["track_in_place"]["counters_note"] for sign in ("ERR_NVGPUCTRPERM", "LibraryNotLoaded")):
        pytest.skip(rows["track_in_place"]["counters_note"])
    # Restoring the input would be one more pass, and a backward pass that was missed one less.
    for name, passes in {"track_in_place": [1, 2], "track_backward": [2, 3], "track_pass('backward')": [1, 2]}.items():
        assert rows[name]["counters"], rows[name]["counters_note"]
        sides = records[f"suite.{name}"].sides
        read = [sides[side].counters["dram__bytes_read.sum"] / BYTES for side in ("base", "head")]
        assert read == pytest.approx(passes, abs=0.25)
        assert any(counter["title"].startswith("DRAM") for counter in rows[name]["counters"])
