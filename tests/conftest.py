import itertools
import os
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from kernelwatch.cli.app import run

SLOW_RUNGS = ["interpreter", "sm_90", "evaluator"]


def pytest_addoption(parser):
    parser.addoption("--every-rung", action="store_true", help="run every case of the compiler's tests on every rung")


def pytest_collection_modifyitems(config, items):
    """Keeps `make test` short: a test with several cases runs each through C++, and on one slow rung in turn."""
    if config.getoption("--every-rung"):
        return
    tests = defaultdict(lambda: defaultdict(list))
    for item in items:
        if (rung := getattr(item, "callspec", None) and item.callspec.params.get("rung")) in SLOW_RUNGS:
            tests[item.path, item.originalname][rung].append(item)
    kept, left_out = set(), set()
    for by_rung in tests.values():
        cases = [by_rung[rung] for rung in SLOW_RUNGS]
        if len(set(map(len, cases))) == 1:
            left_out.update(itertools.chain(*cases))
            # Every rung keeps a case, and every case a rung.
            turns = range(max(len(cases), len(cases[0])))
            kept.update(cases[turn % len(cases)][turn % len(cases[0])] for turn in turns)
    left_out -= kept
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture
def cli(capsys):
    def invoke(*arguments):
        status = run([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return invoke


@pytest.fixture(scope="session")
def formats():
    """Files in every format version that has been released. They are never rewritten."""
    return Path(__file__).parent / "kernelwatch/formats"


@pytest.fixture(scope="session")
def program():
    """Finds one that pip does not install. Without it a test is skipped, but fails in CI."""

    def find(name):
        found = shutil.which(name, path=Path(__file__).parents[1] / ".tools/bin") or shutil.which(name)
        return found or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed; see .ci/run")

    return find
