"""The thirty programs that fusing compilers tend to get wrong: values, strides, aliasing and gradients."""

from pathlib import Path

import pytest

from tests.solder.cases import runner
from tests.solder.rungs import needs_gpu

FILE = Path(runner.__file__).with_name("cases.py")
CASES = runner.load_cases(FILE)
SETTINGS = [
    pytest.param("cpu", {}, id="cpp"),
    pytest.param("cpu", {"target": "triton", "matmul": "template"}, id="interpreter"),
    pytest.param("cuda", {}, id="gpu", marks=needs_gpu),
    pytest.param("cuda", {"matmul": "template"}, id="gpu-template", marks=needs_gpu),
]


@pytest.mark.parametrize(("device", "options"), SETTINGS)
@pytest.mark.parametrize("name", CASES)
def test_case_matches_eager(name, device, options):
    assert runner.check(CASES[name], runner.Settings(FILE, "solder", device, options, timeout=0)) is None
