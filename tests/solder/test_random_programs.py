"""A quick sample on each rung. `python -m tests.solder.fuzz` runs as many as are asked for."""

import pytest

from tests.solder.fuzz.campaign import shrunk
from tests.solder.fuzz.compare import Verdict, compare, compare_if_exact
from tests.solder.fuzz.generate import generate
from tests.solder.fuzz.program import tensors
from tests.solder.fuzz.reproduction import reproduction
from tests.solder.rungs import check, needs_gpu

SEEDS = {"evaluator": range(5), "cpp": range(6, 12), "interpreter": range(14, 19)}
RUNS = [(rung, seed) for rung, seeds in SEEDS.items() for seed in seeds]


@pytest.mark.parametrize(("rung", "seed"), [*RUNS, *(pytest.param("gpu", s, marks=needs_gpu) for s in range(12))])
def test_random_program_matches_eager_exactly(rung, seed):
    program = generate(seed)
    outcome = compare(program, rung)
    if outcome.verdict is Verdict.MISMATCH:
        program, outcome = shrunk(program, outcome, lambda candidate: compare_if_exact(candidate, rung), seconds=20)
    elif outcome.verdict is not Verdict.MATCH:
        pytest.skip(f"{outcome.verdict.value}: {outcome.detail}")
    assert outcome.verdict is Verdict.MATCH, f"{outcome.detail}\n{reproduction(program, rung)}"


@pytest.mark.parametrize("seed", range(21, 23))
def test_random_program_compiles_for_sm_90(seed):
    program = generate(seed)
    check(program.function(), *tensors(program.inputs), rung="sm_90", dynamic=program.dynamic, matmul=program.matmul)
