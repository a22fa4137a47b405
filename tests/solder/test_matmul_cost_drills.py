"""The scripts that measure, fit and score the cost models."""

import statistics
from unittest.mock import patch

import pytest

from drills.cost_model import times
from drills.cost_model.fit import fit, regret
from drills.cost_model.measure import Sample, measure
from drills.cost_model.problem import Problem, ranked
from drills.matmul_cost import problems, spellings
from drills.matmul_cost.__main__ import MODEL, tables
from drills.prologue_cost import spellings as prologues
from drills.prologue_cost.__main__ import HELD_OUT
from solder.matmul import cost
from tests.solder.rungs import needs_gpu


def test_a_table_is_written_as_it_was_read(tmp_path):
    times.write(tmp_path / "again.csv", times.read(HELD_OUT, prologues))
    assert (tmp_path / "again.csv").read_text() == HELD_OUT.read_text()


def test_a_model_is_scored_by_the_time_of_its_choice():
    problem, seconds = next(iter(times.read(HELD_OUT, prologues).items()))
    chosen = [fast for fast in seconds if regret(problem, {one: 1 + (one != fast) for one in seconds}) == 1]
    assert len(chosen) == 1 and chosen[0].prologue
    assert regret(problem, seconds) == seconds[chosen[0]] / min(seconds.values())


def test_no_held_out_problem_is_also_fitted():
    assert len(set(problems.PROBLEMS)) == len(problems.PROBLEMS) > len(problems.HELD_OUT) > 0


def test_the_stored_times_favour_the_models_choices():
    table = tables()["h100, held-out shapes"]
    assert statistics.geometric_mean(regret(problem, seconds) for problem, seconds in table.items()) < 1.05


def test_a_fit_finds_the_constant_that_made_the_times():
    slow = cost._LIBRARY_LAUNCH * 3
    table = {}
    with patch.object(cost, "_LIBRARY_LAUNCH", slow):
        for rows in (1, 64, 1024):
            problem = Problem(spellings.linear, rows, 4096, 4096)
            occurrence = problem.occurrence()
            table[problem] = {config: occurrence.cost(one) for config, one in ranked(occurrence).items()}
    model = MODEL._replace(not_fitted="(?!_LIBRARY_LAUNCH).*", without_margins={}, pull=0)
    assert fit(model, table, turns=300) == {"_LIBRARY_LAUNCH": pytest.approx(slow, rel=0.1)}


@needs_gpu
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_library_and_the_sampled_configs_are_timed():
    ((_, seconds),) = measure([Problem(spellings.gelu_saved, 512, 512, 512)], Sample(1, 1, 4), seconds=100)
    assert len(seconds) == 3 and None in seconds
