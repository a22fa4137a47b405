import gc
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.tiers import mark_slow_tests, share_out_rungs

ROOT = Path(__file__).parents[1]
KEPT_CACHES = ROOT / ".test_cache"


def pytest_configure():
    """Sets what torch, NumPy and typer read as they are imported."""
    # Idle threads would spin on the cores of other tests.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # On a GitHub runner, these would colour the output and point commands at the real repository.
    for name in [name for name in os.environ if name.startswith("GITHUB_")]:
        del os.environ[name]


def pytest_addoption(parser):
    parser.addoption("--every-rung", action="store_true", help="run every case of the compiler's tests on every rung")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imports make a million objects that never die, and each full garbage collection would visit them all."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by the marks.
def pytest_collection_modifyitems(config, items):
    mark_slow_tests(items)
    left_out = share_out_rungs(items)
    if not config.getoption("--every-rung"):
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session", autouse=True)
def compiler_caches(tmp_path_factory):
    """Machine code is kept from run to run, as its key is its source and its toolchain.

    solder's cache of whole graphs starts empty: a hit would skip the passes under test.
    """
    fresh = tmp_path_factory.mktemp("solder-cache")
    for kind in ("cpp", "machine-code"):
        (KEPT_CACHES / kind).mkdir(parents=True, exist_ok=True)
        (fresh / kind).symlink_to(KEPT_CACHES / kind)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SOLDER_CACHE_DIR", str(fresh))
        patch.setenv("TRITON_CACHE_DIR", str(KEPT_CACHES / "triton"))
        yield


@pytest.fixture
def cli(capsys):
    from kernelwatch.cli.app import run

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
    """Finds one that pip does not install. Without it a test is skipped, but fails in CI. Such tests are slow."""

    def find(name):
        found = shutil.which(name, path=ROOT / ".tools/bin") or shutil.which(name)
        return found or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed; see .ci/run")

    return find
