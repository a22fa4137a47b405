"""The debug folder, and errors that name the operation and the user's line."""

import inspect
import subprocess
import sys

import pytest
import torch

import solder
from solder.ir.ops import OPS
from solder.lower.rule import RULES


@pytest.mark.slow
def test_one_switch_writes_each_stage_the_refusals_and_a_module_that_runs(tmp_path, monkeypatch):
    def program(x, rows):
        return (x[rows] * torch.tensor([1.0, 2.0, 3.0])).sum(0), x.sum(0) + x.sum(1).digamma().sum()

    monkeypatch.setenv("SOLDER_DEBUG", str(tmp_path))
    for _ in range(2):  # The second is found in the cache.
        torch.compiler.reset()
        torch.compile(program, backend="solder", dynamic=True)(torch.randn(20, 3), torch.tensor([1, 5, 5, 2]))
    folder = tmp_path / "graph1"
    stages = "0-aten 1-lower 2-attention 3-inline 4-privatise 5-partial_sums 6-split 7-matmul 8-cse 9-fuse 10-tile"
    stages += " 11-reverse_grid 12-size_variants 13-overwrite 14-combine 15-donate 16-streaming 17-memory"
    assert {path.stem for path in folder.glob("[0-9]*")} == set(stages.split())
    assert "their loops do not line up" in (folder / "refusals.txt").read_text()
    assert (folder / "fallbacks.txt").read_text() == "aten.digamma.default\n"
    done = subprocess.run([sys.executable, folder / "module.py"], capture_output=True, text=True, check=False)
    assert done.stdout == "(torch.float32, (3,))\n" * 2, done.stderr


def test_a_debug_folder_that_cannot_be_written_is_named():
    with pytest.raises(Exception, match="cannot write to the debug folder"):
        torch.compile(torch.neg, backend="solder", options={"debug": f"{__file__}/folder"})(torch.ones(2))


def layer(x):
    return x.atan()


LINE = rf"atan at \S*test_debugging.py:{inspect.getsourcelines(layer)[1] + 1}"


def program(x):
    return layer(x.digamma())


def test_a_fault_in_lowering_names_the_operation_and_the_line(monkeypatch):
    monkeypatch.setitem(RULES, torch.ops.aten.atan.default, lambda site, x: [][0])
    with pytest.raises(Exception, match=f"CompileError: cannot compile {LINE}: IndexError: list index out of range"):
        torch.compile(program, backend="solder")(torch.ones(3))


def test_a_fault_in_the_generated_cpp_does_too(monkeypatch):
    monkeypatch.setitem(OPS, "atan", OPS["atan"]._replace(cpp="misspelt({})"))
    with pytest.raises(Exception, match=f"CompileError: cannot compile {LINE}: .*misspelt"):
        torch.compile(program, backend="solder")(torch.ones(4))


def test_a_fault_in_the_generated_triton_does_too(monkeypatch):
    monkeypatch.setitem(OPS, "atan", OPS["atan"]._replace(triton="misspelt({})"))
    # As on a GPU, the launch is what compiles.
    monkeypatch.setattr("solder.runtime.interpreter.InterpretedKernel.__call__", lambda self, *_: self.compile(()))
    with pytest.raises(solder.CompileError, match=f"^cannot compile {LINE}: .*misspelt"):
        torch.compile(program, backend="solder", options={"target": "triton"})(torch.ones(5))
