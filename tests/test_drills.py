"""The drills take minutes and a GPU, so this only keeps them from falling behind the code that they edit."""

import ast

import pytest

from drills.changes import DRILLS, EVERY_KERNEL
from drills.prologue_cost import times
from drills.prologue_cost.__main__ import HELD_OUT
from drills.prologue_cost.fit import regret
from drills.scratch import ROOT, edited


@pytest.mark.parametrize("edit", [*EVERY_KERNEL, *(edit for drill in DRILLS for edit in drill.edits)])
def test_an_edit_still_applies(edit):
    before = (ROOT / "compiler/solder" / edit.file).read_text()
    assert ast.dump(ast.parse(edited(before, edit))) != ast.dump(ast.parse(before))


def test_the_table_of_prologue_times_is_written_as_it_was_read(tmp_path):
    times.write(tmp_path / "again.csv", times.read(HELD_OUT))
    assert (tmp_path / "again.csv").read_text() == HELD_OUT.read_text()


def test_the_cost_model_of_prologues_is_scored_by_the_time_of_its_choice():
    problem, seconds = next(iter(times.read(HELD_OUT).items()))
    chosen = [fast for fast in seconds if regret(problem, {one: 1 + (one != fast) for one in seconds}) == 1]
    assert len(chosen) == 1 and chosen[0].prologue
    assert regret(problem, seconds) == seconds[chosen[0]] / min(seconds.values())
