"""The corpus: what it cuts out of a model, what it refuses as wrong, and what it reports."""

import json

import pytest
import torch
from torch import nn

from benchmarks.corpus import command, operators, report, zoo
from benchmarks.corpus.case import Operand
from benchmarks.corpus.harvest import harvest
from benchmarks.corpus.result import INDUCTOR, OURS, TUNED, Result, require_close


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(16, 16) for _ in range(3))

    def forward(self, x):
        for layer in self.layers[:2]:
            x = layer(x).relu() * 2
        return self.layers[2](x).softmax(-1)


def subgraphs_of(module, trains=False):
    x = torch.randn(8, 16)
    return harvest("blocks", zoo.Step(module, lambda run: run(x), module, trains), "cpu")


def test_a_model_is_cut_at_its_library_calls_and_repeats_are_counted():
    activation, softmax = subgraphs_of(Blocks())
    assert [(one.name, one.count) for one in (activation, softmax)] == [("blocks/0", 2), ("blocks/1", 1)]
    (x,) = activation.inputs("cpu")
    assert torch.equal(activation.function("cpu")(x)[0], x.relu() * 2)
    assert torch.equal(softmax.function("cpu")(x)[0], x.softmax(-1))
    assert activation.moved == 2 * x.nbytes


def test_a_training_step_keeps_its_backward_pass():
    activation, _ = subgraphs_of(Blocks(), trains=True)
    (x,) = activation.inputs("cpu")
    assert x.requires_grad and activation.moved == 4 * x.nbytes


def test_operands_keep_their_layout_and_what_cannot_be_drawn():
    mask = torch.full((4, 5), -torch.inf).triu(1).t()
    for tensor in (mask, torch.randint(100, (3, 1)).expand(3, 6)):
        made = Operand.of(tensor).make("cpu")
        assert torch.equal(made, tensor) and made.stride() == tensor.stride()


def test_no_model_or_operator_is_both_tuned_and_scored_on():
    tune, score = (
        {name.split("/")[0] for name in zoo.PARTS[part]} | {one.name for one in operators.PARTS[part]}
        for part in ("tune", "score")
    )
    assert tune and score and tune.isdisjoint(score)


@pytest.mark.parametrize("spoil", [lambda x: x * 1.1, lambda x: x.flip(0), lambda x: x[1:], lambda x: x / 0])
def test_a_wrong_result_is_refused(spoil):
    x = torch.randn(100)
    require_close([x.bfloat16()], [x], is_random=False)
    with pytest.raises(ValueError, match="eager's"):
        require_close([spoil(x)], [x], is_random=False)


def test_cases_are_ranked_by_the_time_that_a_step_loses():
    def result(name, count, ours):
        return Result(name, {"eager": 9e-6, INDUCTOR: 4e-6, TUNED: 2e-6, OURS: ours}, count=count)

    failed = Result("broken", faults={OURS: "it raised"})
    text = report.subgraphs([result("won", 1, 0.5e-6), result("rare", 1, 8e-6), result("often", 5, 4e-6), failed])
    assert [line.split()[1] for line in text.splitlines()[2:5]] == ["often", "rare", "won"]
    assert "better mode: **0.79** over 3; worst 0.25, rare; 2 under 0.95" in text
    assert "Failed: broken, solder: it raised" in text


@pytest.mark.slow
def test_the_command_measures_an_operator(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")  # The command sets it.
    arguments = ["tune", "--only", "layer_norm", "--contenders", "eager,solder", "--out", str(tmp_path)]
    assert command.main(arguments) == 0
    (found,) = json.loads(next(tmp_path.glob("*-tune-subgraphs.json")).read_text())
    assert found["has_backward"] and set(found["seconds"]) == {"eager", OURS}
    assert "Against eager: **" in capsys.readouterr().out


def test_a_pattern_that_matches_nothing_is_refused(capsys):
    with pytest.raises(SystemExit):
        command.main(["tune", "--only", "nothing"])
    assert "no model or operator matches 'nothing'" in capsys.readouterr().err
