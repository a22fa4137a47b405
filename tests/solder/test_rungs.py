"""The first rung, the evaluator, must name the pass that changes a result."""

from dataclasses import replace

import pytest
import torch

from solder import pipeline
from tests.solder.rungs import check


@pytest.mark.parametrize(
    ("name", "function"), [("inline", "inline"), ("cse", "eliminate_duplicates"), ("memory", "plan_memory")]
)
def test_the_evaluator_names_a_broken_pass(name, function, monkeypatch):
    sound = getattr(pipeline, function)

    def swapping_outputs(program, **settings):
        program = sound(program, **settings)
        return replace(program, outputs=program.outputs[::-1])

    monkeypatch.setattr(pipeline, function, swapping_outputs)
    with pytest.raises(AssertionError, match=f"after the pass {name}"):
        check(lambda x: (x.sin(), x.cos()), torch.randn(4, 6), rung="evaluator")
