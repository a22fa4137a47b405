"""The tutorial, followed from its install line to the caught regression, on a CPU."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.tutorial import PAGE, follow, read_steps

ROOT = Path(__file__).parents[1]
BENCHMARK = "activations.track_swiglu"


@pytest.fixture
def variables(tmp_path):
    """A reader's shell, in which pip installs into a folder that comes first on the paths, and downloads nothing."""
    site = tmp_path / "site"
    (tmp_path / ".gitconfig").write_text("[user]\nname = reader\nemail = reader@example.invalid\n")
    return os.environ | {
        "HOME": str(tmp_path),
        "CUDA_VISIBLE_DEVICES": "",
        "PATH": os.pathsep.join([str(site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(site),
        "PIP_TARGET": str(site),
        "PIP_NO_DEPS": "1",
        "PIP_NO_INDEX": "1",
        # pip reads this one backwards: 0 builds with the setuptools that is installed.
        "PIP_NO_BUILD_ISOLATION": "0",
    }


@pytest.fixture
def clone(tmp_path, variables):
    """A repository of the working tree's source, as pip installs only what is committed."""
    clone = tmp_path / "clone"
    for folder in "ci", "compiler", "dashboards":
        shutil.copytree(ROOT / folder, clone / folder, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for file in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / file, clone)
    subprocess.run(
        "git init -q && git add . && git commit -qm Source", shell=True, cwd=clone, env=variables, check=True
    )
    return clone


def without_measurements(output):
    """The lines of an output, less what depends on the machine: commits, figures and the cause."""
    output = re.sub(r"\b[0-9a-f]{7,8}\b( on .*)?", "COMMIT", output)
    output = re.sub(rf"(?m)^{BENCHMARK}: .+", "CAUSE", output)
    output = re.sub(rf"(?<={BENCHMARK}) .*", lambda row: re.sub(r"[\d.]+( [µm]?s)?", "N", row[0]), output)
    return [line.split() for line in output.splitlines()]


@pytest.mark.slow
def test_the_tutorial_catches_its_regression_and_names_the_cause(tmp_path, variables, clone):
    steps = read_steps()
    steps[0].script = steps[0].script.replace("URL", clone.as_uri())
    results = follow(steps, tmp_path, variables)

    for step, result in zip(steps, results, strict=True):
        is_gate = step.script.startswith("kernelwatch gate")
        assert result.returncode == (1 if is_gate else 0), result
        if step.shown:
            assert without_measurements(result.stdout) == without_measurements(step.shown)
    assert (tmp_path / "site/bin/kernelwatch").exists()

    cause = re.search(r"`(called .* times)`", PAGE.read_text())[1]
    comment = results[-1].stdout
    report = (tmp_path / "swiglu/.kernelwatch/gate/report.html").read_text()
    assert "kernelwatch: FAIL" in comment
    assert cause in comment
    assert cause in report
