"""The program fuzzer itself: what it refuses to compare, what it notices, how it shrinks and what it survives."""

import os
import signal
import time

import pytest
import torch

from tests.solder.fuzz import campaign
from tests.solder.fuzz.compare import Outcome, Verdict, compare, compare_if_exact
from tests.solder.fuzz.exactness import is_exact
from tests.solder.fuzz.program import Input, Layout, Line, Program
from tests.solder.fuzz.reproduction import reproduction
from tests.solder.fuzz.workers import Workers
from tests.solder.rungs import needs_gpu

MATRIX = Input("x0", (4, 6), torch.float32, seed=0)


def program_of(*codes, inputs=(MATRIX,), outputs=None, **settings):
    lines = tuple(Line((f"v{number}",), code) for number, code in enumerate(codes, 1))
    return Program(inputs, lines, outputs or lines[-1].targets, **settings)


@pytest.mark.parametrize(
    ("exact", "loose"),
    [
        ("x0.sum()", "(x0 / 3).sum()"),
        ("x0.bfloat16().cumsum(0)", "(x0 * 50).bfloat16().sum(1).sum()"),
        ("x0.abs().to(torch.uint8)", "x0.to(torch.uint8)"),
        ("x0.scatter(0, x0.argsort(dim=0, stable=True), x0)", "x0.scatter(0, x0.long() % 2, x0)"),
        ("x0.index_put([x0[:, 0].long() % 2], x0, True)", "x0.index_put([x0[:, 0].long() % 2], x0)"),
        ("x0[1:].copy_(x0[:-1].clone())", "x0[1:, ::2].copy_(x0[:-1, ::2])"),
        ("F.adaptive_avg_pool2d(x0[None], (2, 3))", "F.adaptive_avg_pool2d(x0[None], (2, 2))"),
    ],
)
def test_only_programs_with_one_right_answer_are_compared(exact, loose):
    assert is_exact(program_of(exact), [MATRIX])
    assert not is_exact(program_of(loose), [MATRIX])


@pytest.mark.parametrize(
    ("kind", "wrong"),
    [
        ("values", lambda x: x.double()),
        ("strides", lambda x: x.mT.contiguous().mT),
        ("aliases", lambda x: x),
        ("storage of input", lambda x: x.neg_().neg()),
        ("IndexError", lambda x: x[9]),
    ],
)
def test_each_kind_of_difference_is_a_mismatch(kind, wrong):
    outcome = compare(program_of("x0.clone()"), "cpp", backend=lambda graph, _: lambda x: [wrong(x)])
    assert (outcome.verdict, outcome.kind) == (Verdict.MISMATCH, kind)


def test_a_wrong_gradient_is_a_mismatch():
    program = program_of("x0.clone()", inputs=(Input("x0", (4,), torch.float32, seed=0, requires_grad=True),))
    outcome = compare(program, "cpp", backend=lambda graph, _: lambda x: [2 * x - x.detach()])
    assert (outcome.verdict, outcome.kind) == (Verdict.MISMATCH, "gradient")


def test_what_is_not_solders_fault_is_neither_a_match_nor_a_mismatch():
    assert compare(program_of("x0 + torch.compiler.is_compiling()"), "evaluator").verdict is Verdict.TORCH_FAULT
    assert compare(program_of("x0 @ x0"), "evaluator").verdict is Verdict.NOT_RUN


def forgets_to_flip(graph, _):
    for node in graph.graph.find_nodes(op="call_method", target="flip"):
        node.target, node.args = "clone", node.args[:1]
    graph.recompile()
    return graph


def test_a_wrong_backend_is_shrunk_to_one_line_and_its_script_fails_alike(monkeypatch):
    inputs = (Input("x0", (4, 6), torch.float16, seed=0, layout=Layout(order=(0, 1), offset=1)),)
    codes = ["x0 + 1", "v1.cumsum(0)", "v2.flip(1)", "v3 * v1", "x0.sum()"]
    program = program_of(*codes, inputs=inputs, outputs=("v4", "v5"), matmul="template")

    def judge(candidate):
        return compare_if_exact(candidate, "cpp", backend=forgets_to_flip)

    least, outcome = campaign.shrunk(program, judge(program), judge, seconds=600)
    (spec,), (line,) = least.inputs, least.lines
    assert (outcome.kind, line.code, least.outputs, least.matmul) == ("values", f"{spec.name}.flip(1)", ("v3",), "auto")
    assert (spec.shape, spec.dtype, spec.layout) == ((1, 2), torch.float32, Layout())

    script, compile = reproduction(least, "cpp"), torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    exec(script, {})
    monkeypatch.setattr(torch, "compile", lambda function, **_: compile(function, backend=forgets_to_flip))
    with pytest.raises(AssertionError, match="values"):
        exec(script, {})


def troubled(seed, _rung):
    if seed == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if seed == 2:
        time.sleep(600)
    return Outcome({3: Verdict.NOT_RUN, 4: Verdict.TORCH_FAULT}.get(seed, Verdict.MATCH), fallbacks=(f"op{seed}",))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_crash_or_a_hang_costs_one_program_and_only_compared_programs_count():
    with Workers(patience=1.5) as workers:
        tally = campaign.run(workers, "cpp", first=0, count=5, jobs=2, seconds=600, task=troubled)
    assert {seed: outcome.kind for seed, outcome in tally.mismatches.items()} == {1: "crash", 2: "hang"}
    assert tally.compared == 5 and sorted(tally.fallbacks) == ["op0", "op3", "op4", "op5", "op6"]


def one_of_two_on_gpu(index):
    try:
        return torch.ones(2, device="cuda")[torch.tensor([index], device="cuda")].item()
    except RuntimeError:
        return "refused"


@needs_gpu
def test_a_device_assertion_costs_one_gpu_task():
    with Workers(patience=120, on_gpu=True) as workers:
        assert [workers.call(one_of_two_on_gpu, index) for index in (0, 2, 1)] == [1, "refused", 1]
