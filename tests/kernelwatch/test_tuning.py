"""`triton.autotune` in the gate's workers. Its launches and its clock are stand-ins; its choice is its own."""

import os
import subprocess
import sys

from kernelwatch.portable.cache import TUNING_VARIABLE

HELPERS = """
from kernelwatch.worker.tuning import share_tuning
share_tuning()
import triton, triton.language as tl

def choice(function, size, fastest, programs=1):
    launched = []
    function.run = lambda *args, BLOCK, **meta: launched.append(BLOCK)

    def clock(call, quantiles):
        call()
        return [1.0 - 0.01 * (launched[-1] == fastest)] * 3

    configs = [triton.Config({"BLOCK": block}) for block in (64, 128)]
    triton.autotune(configs, key=["size"], do_bench=clock)(function)[lambda meta: (programs,)](size)
    return launched[-1]

def define(text, name):
    with open(name + ".py", "w") as file:
        file.write("import triton, triton.language as tl\\n" + text)
    scope = {"__name__": name}
    exec(compile(open(name + ".py").read(), name + ".py", "exec"), scope)
    return scope["kernel"]

KERNEL = "STEP = tl.constexpr(1)\\n@triton.jit\\ndef kernel(size, BLOCK: tl.constexpr):\\n    x = size + STEP\\n"
"""
SHARED = """
print(choice(define(KERNEL, "base"), 8, fastest=64))
print(choice(define("\\n" + KERNEL + "    # a comment\\n", "commented"), 8, fastest=128))
print(choice(define(KERNEL, "larger"), 16, fastest=128))
print(choice(define(KERNEL.replace("+", "*"), "edited"), 8, fastest=128))
print(choice(define(KERNEL.replace("(1)", "(2)"), "constant"), 8, fastest=128))
print(choice(define(KERNEL, "wider"), 8, fastest=128, programs=2))
"""
FORGOTTEN = """
from kernelwatch.worker.tuning import forget_tuning

launched, function = [], define(KERNEL, "keyless")
function.run = lambda size, BLOCK, **meta: launched.append((size, BLOCK))

def clock(call, quantiles):
    call()
    size, block = launched[-1]
    return [abs(size - block)] * 3

tuner = triton.autotune([triton.Config({"BLOCK": block}) for block in (64, 128)], key=[], do_bench=clock)(function)
for size in (64, 128):
    forget_tuning()
    tuner[(1,)](size)
    print(launched[-1][1])
"""


def choices(tmp_path, script):
    (tmp_path / "timings").mkdir()
    variables = os.environ | {TUNING_VARIABLE: str(tmp_path / "timings")}
    command = [sys.executable, "-c", HELPERS + script]
    return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True).split()


def test_equal_candidates_get_one_choice_and_others_their_own(tmp_path):
    assert choices(tmp_path, SHARED) == ["64", "64", "128", "128", "128", "128"]


def test_a_key_without_the_size_does_not_pass_one_benchmarks_choice_to_the_next(tmp_path):
    assert choices(tmp_path, FORGOTTEN) == ["64", "128"]
