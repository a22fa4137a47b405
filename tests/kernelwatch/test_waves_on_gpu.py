"""Preparing in a crowd, with real autotuners, streams and plain benchmarks."""

import json
import os
import subprocess
import sys

import pytest
import torch

from kernelwatch.results.samples_file import read_recording

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")]

PACKAGE = """
import functools, json, os, time
import torch, triton.testing

def note(what, start):
    with open(os.environ["SPANS"], "a") as log:
        queues = os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS")
        print(json.dumps([what, os.getpid(), start, time.monotonic(), queues]), file=log)

@functools.cache
def tune():
    if not os.path.exists(os.environ["SPANS"] + ".choice"):
        x = torch.ones(1 << 20, device="cuda")
        triton.testing.do_bench(x.neg, warmup=1, rep=1)
        start = time.monotonic()
        triton.testing.do_bench(x.neg)
        note("tune", start)
        open(os.environ["SPANS"] + ".choice", "w").close()

@functools.cache
def linger():
    start = time.monotonic()
    time.sleep(0.5)
    note("linger", start)

@functools.cache
def other_stream():
    note("streams", 0)
    return torch.cuda.Stream()

def in_two_streams(x):
    main, other = torch.cuda.current_stream(), other_stream()
    out = torch.empty_like(x)
    other.wait_stream(main)
    torch.mul(x[0], 2, out=out[0])
    with torch.cuda.stream(other):
        torch.mul(x[1], 2, out=out[1])
    main.wait_stream(other)
    return out
"""
SUITE = """
import torch, toy
from kernelwatch.measure import benchmark

doubles = benchmark(inputs=lambda device: (torch.randn(2, 1 << 23, device=device),), reference=lambda x: x * 2)

@doubles
def track_tuned(x):
    toy.tune()
    return x * 2

@doubles
def track_lingering(x):
    toy.linger()
    return x * 2

@doubles
def track_streams(x):
    return toy.in_two_streams(x)

class Plain:
    def setup(self):
        self.x = torch.randn(1 << 26, device="cuda")
        torch.cuda.synchronize()

    def teardown(self):
        assert torch.cuda.current_stream().query(), "the GPU is still at work"

    def time_unsynchronised(self):
        self.x.neg_()
"""


def test_attention_leaves_a_process_fit_for_the_next_benchmark():
    script = """
import torch
from kernelwatch.measure.state import ProcessState
state, x = ProcessState("no_suite"), torch.randn(2, 4, 256, 64, device="cuda", dtype=torch.bfloat16)
torch.nn.functional.scaled_dot_product_attention(x, x, x)
print(state.has_changed())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_tuners_run_alone_and_parallel_streams_keep_their_queues(new_toy, tmp_path):
    toy = new_toy()
    toy.write("benchmarks/suite.py", SUITE)
    toy.write("src/toy/__init__.py", PACKAGE)
    toy.commit()
    toy.env = os.environ | {"KERNELWATCH_CACHE_DIR": toy.env["KERNELWATCH_CACHE_DIR"], "SPANS": str(tmp_path / "spans")}
    done = toy.run("kernelwatch", "gate", "HEAD", "--replicates", "4", "--budget", "0")
    assert done.returncode == 0, done.stdout + done.stderr

    spans = [json.loads(line) for line in (tmp_path / "spans").read_text().splitlines()]
    ((*_, start, end, _),) = [span for span in spans if span[0] == "tune"]
    assert not [span for span in spans if span[0] == "linger" and span[2] < end and start < span[3]]
    assert {span[4] for span in spans if span[0] == "streams"} == {None}
    records = read_recording(toy.root / ".kernelwatch/gate/samples.parquet").records
    serial = {name.partition("_")[2]: record.sides["head"].fingerprint.is_serial for name, record in records.items()}
    assert serial == {"tuned": True, "lingering": True, "streams": False, "unsynchronised": True}
