"""One answer to which way a series gets better, wherever it is asked."""

import json

import pytest

from kernelwatch.series import Series

RATES = [
    "GFLOP/s",
    "GFLOPS",
    "TFLOPS",
    "tflops",
    "GFLOPs/s",
    "GB/s",
    "ops/sec",
    "tokens per second",
    "Hz",
    "fps",
    "TOPS",
]
OTHERS = ["GFLOPs", "FLOPs", "GFLOP", "ops", "seconds", "s/step", "ms/sample", "bytes", "unit", "loops", ""]


def test_a_rate_is_better_higher_and_a_count_is_not():
    assert [unit for unit in RATES + OTHERS if Series("b", unit=unit).higher_is_better()] == RATES


def test_the_settings_come_before_the_attribute_and_that_before_the_unit():
    assert not Series("b", (), "GB/s", declared_higher_is_better=False).higher_is_better()
    assert Series("b", (), "seconds", declared_higher_is_better=True).higher_is_better()
    assert not Series("b", (), "GB/s", declared_higher_is_better=True).higher_is_better(setting=False)


@pytest.mark.parametrize("declared_by", ["settings", "attribute", "unit", None])
def test_tables_get_the_direction_that_the_gate_would_give(toy, cli, declared_by):
    if declared_by == "settings":
        toy.write("pyproject.toml", "[tool.kernelwatch.benchmarks]\n'score' = { higher_is_better = true }")
    if declared_by == "attribute":
        toy.write(".asv/results/benchmarks.json", json.dumps({"b.track_score": {"higher_is_better": True}}))
    unit = "GFLOP/s" if declared_by == "unit" else "GFLOPs"
    values = {"base": 0.9, "head": 0.5}
    pairs = [f"b.track_score(1),{at},{side},0,{value},{unit}" for at in range(8) for side, value in values.items()]
    toy.write("pairs.csv", "\n".join(["benchmark,replicate,side,round,value,unit", *pairs]))
    points = [f"b.track_score(1),{at},{0.9 if at < 8 else 0.5},{unit}" for at in range(16)]
    toy.write("history.csv", "\n".join(["series,position,value,unit", *points]))
    assert cli("judge", "pairs.csv").returncode == (1 if declared_by else 0)
    assert ("Open" in cli("changes", "history.csv").stdout) == bool(declared_by)
