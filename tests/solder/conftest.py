import shutil

import pytest
import torch

from solder.matmul.registry import REGISTRY
from solder.runtime import cache


@pytest.fixture(autouse=True)
def isolated():
    torch.manual_seed(0)
    torch.compiler.reset()
    shutil.rmtree(cache.directory() / "traced", ignore_errors=True)  # A hit would skip what the test has patched.


@pytest.fixture(autouse=True)
def threads_only_for_cpp(request):
    """The other rungs do many tiny operations, and idle threads would spin on the cores of other tests."""
    threads = torch.get_num_threads()
    rung = getattr(request.node, "callspec", None) and request.node.callspec.params.get("rung")
    torch.set_num_threads(1 if rung in ("evaluator", "interpreter", "sm_90") else threads)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr(REGISTRY, "_entries", dict(REGISTRY._entries))
    return REGISTRY
