import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import solder
from benchmarks import chains, compile_time, host_time
from benchmarks.first_call import first_call_seconds
from kernelwatch.measure import WrongResult
from kernelwatch.measure.check import Expectation
from kernelwatch.measure.outcome import Outcome

# The contenders run in forks, so each leaves a note of what it saw.
FIRST_CALLS = """
import json, os, sys
from pathlib import Path
import torch
from benchmarks import compile_time
from benchmarks.contenders import COMPILERS
from benchmarks.first_call import Workload

folder = Path(sys.argv[1])

def watched(function):
    caches = [Path(os.environ[f"{name}_CACHE_DIR"]) for name in ("SOLDER", "TRITON", "TORCHINDUCTOR")]
    assert all(folder in cache.parents for cache in caches)
    with (folder / "seen").open("a") as seen:
        print(os.getpid(), any(any(cache.rglob("*")) for cache in caches), file=seen)
    return COMPILERS["solder"](function)

class Tiny(compile_time._FirstCall):
    workload = Workload(
        lambda x: x + 1,
        lambda device: (torch.randn(8, device=device),),
        {"solder": watched, "wrong": lambda _: torch.neg, "broken": lambda _: 1 / 0, "dead": lambda _: os._exit(7)},
    )

    params = ["solder"]

tiny, errors = Tiny(), {}
os.chdir(folder)
assert tiny.fill_caches() == folder
times = [tiny.track_warm(folder, "solder"), tiny.track_cold(folder, "solder")]
for contender in ("wrong", "broken", "dead"):
    try:
        tiny.track_cold(folder, contender)
    except Exception as error:
        errors[contender] = f"{type(error).__name__}: {error}"
print(json.dumps([times, errors]))
"""


@pytest.mark.slow
def test_first_calls_have_their_own_process_and_the_caches_that_they_claim(tmp_path):
    command = [sys.executable, "-c", FIRST_CALLS, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    times, errors = json.loads(done.stdout)
    processes, found_entries = zip(*map(str.split, (tmp_path / "seen").read_text().splitlines()), strict=True)
    assert min(times) > 0
    assert len(set(processes)) == 3
    assert found_entries == ("False", "True", "False")
    assert errors["wrong"].startswith("WrongResult")
    assert "ZeroDivisionError" in errors["broken"]
    assert "exit code 7" in errors["dead"]


def test_a_process_that_has_compiled_is_refused(tmp_path):
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    with pytest.raises(RuntimeError, match="neither compiled anything nor used CUDA"):
        first_call_seconds(compile_time.Braid200.workload, "solder", tmp_path)


def test_each_workload_has_a_version_of_its_own():
    suites = [one for name, one in vars(compile_time).items() if hasattr(one, "workload")]
    assert len({suite().version for suite in suites}) == len(suites) > 1


@pytest.mark.parametrize(("chain", "inputs"), [(chains.line, chains.line_inputs), (chains.braid, chains.braid_inputs)])
@pytest.mark.parametrize("missing", [2, 4])
def test_the_check_sees_a_step_missing_from_a_long_chain(chain, inputs, missing):
    torch.manual_seed(0)
    arguments = inputs("cpu")
    expected = Expectation.of(lambda *both: chain(*both, 2000), arguments)
    expected.check(Outcome.of(chain(*arguments, 2000), arguments))
    with pytest.raises(WrongResult):
        expected.check(Outcome.of(chain(*arguments, 2000 - missing), arguments))


def test_the_graph_of_many_kernels_has_many():
    assert len(solder.explain(host_time.track_many_kernels.function, *host_time.tiny("meta")).kernels) >= 16


def test_host_time_counts_only_a_right_result(monkeypatch):
    host_time.track_one_op.setup("solder")
    assert min(host_time.track_one_op("solder")["samples"]) > 0
    monkeypatch.setitem(host_time.COMPILERS, "solder", lambda _: torch.neg)
    with pytest.raises(WrongResult):
        host_time.track_one_op.setup("solder")
