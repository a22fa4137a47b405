"""The drills take minutes and a GPU, so this only keeps them from falling behind the code that they edit."""

import ast

import pytest

from drills.changes import DRILLS, EVERY_KERNEL
from drills.scratch import ROOT, edited


@pytest.mark.parametrize("edit", [*EVERY_KERNEL, *(edit for drill in DRILLS for edit in drill.edits)])
def test_an_edit_still_applies(edit):
    before = (ROOT / "compiler/solder" / edit.file).read_text()
    assert ast.dump(ast.parse(edited(before, edit))) != ast.dump(ast.parse(before))
