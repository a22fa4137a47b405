"""Which changes to a project's objects are seen."""

import sys
from types import ModuleType

import pytest

from kernelwatch.measure.reachable import Reachable

PROJECT = """
import argparse, collections, contextvars, dataclasses, enum, functools, logging, pathlib, threading, weakref
import torch, triton

@dataclasses.dataclass(slots=True)
class Slotted:
    block: int = 64

class Config:
    default = 1

    def __init__(self):
        self._fast = False

    @functools.cached_property
    def derived(self):
        return 2

class Unset:
    def __getattribute__(self, name):
        raise RuntimeError("not yet configured")

def make_switch():
    on = False
    def switch():
        nonlocal on
        on = True
    return switch

def remember(x, seen=[]):
    seen.append(x)

@functools.cache
def square(x):
    return x * x

class Tools:
    switch = staticmethod(torch.no_grad()(make_switch()))

SIZE = 1000
launch, configs = functools.partial(remember, block=64), [triton.Config({"BLOCK": 64})]
layer = torch.nn.Conv2d(2, 2, 2)
config, slotted, unset, switch = Config(), Slotted(), Unset(), make_switch()
nested = {"tiles": [(Config(), {64})]}
nested["itself"] = nested
by_name, recent = collections.defaultdict(list), collections.deque()
arguments, local = argparse.Namespace(fast=False), threading.local()
mode = contextvars.ContextVar("mode")
weights, model = torch.ones(4), torch.nn.Sequential(torch.nn.Dropout())
with torch.inference_mode():
    frozen = torch.ones(4)
log, here, interned = logging.getLogger(__name__), pathlib.Path("a", "b"), weakref.WeakValueDictionary()
add = torch.ops.aten.add
"""
CHANGES = [
    "SIZE = 1001",
    "SIZE = 1000.0",
    "NEW = True",
    "del SIZE",
    "square = abs",
    "config._fast = True",
    "config.added = 1",
    "Config.default = 2",
    "slotted.block = 128",
    "switch()",
    "remember(1)",
    "remember.fast = True",
    "nested['tiles'][0][0]._fast = True",
    "nested['tiles'][0][1].add(128)",
    "by_name['key']",
    "recent.append(1)",
    "arguments.fast = True",
    "local.fast = True",
    "mode.set('fast')",
    "weights.zero_()",
    "model[0].eval()",
    "layer.half()",
    "layer.to(memory_format=torch.channels_last)",
    "layer.requires_grad_(False)",
    "layer.weight.data = layer.weight.data * 0",
    "weights.is_packed = True",
    "configs[0].kwargs['BLOCK'] = 128",
    "configs[0].num_warps = 8",
    "launch.keywords['block'] = 128",
    "remember._tuned = True",
    "Tools.switch()",
]
USES = [
    "SIZE = int('1000')",
    "config._fast = True; config._fast = False",
    "config.derived",
    "square(3)",
    "log.debug('launching')",
    "str(here), hash(here)",
    "interned['key'] = config",
    "add.Scalar, model(weights + frozen)",
    "torch.compile(lambda x: x * SIZE, backend='eager')(weights)",
    "torch.compile(layer, backend='eager')(torch.ones(1, 2, 2, 2))",
]


@pytest.fixture
def project(monkeypatch):
    module = ModuleType("some_project")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(PROJECT, vars(module))
    return module


@pytest.mark.parametrize("statement", CHANGES + USES)
def test_a_change_is_told_from_a_use(project, statement):
    reachable = Reachable({project.__name__})
    exec(statement, vars(project))
    assert reachable.has_changed() == (statement in CHANGES)


@pytest.mark.parametrize(
    "value", ["torch.eye(2).to_sparse()", "torch.nn.LazyLinear(4)", "[[] for _ in range(200_000)]"]
)
def test_what_cannot_be_read_or_is_too_large_counts_as_changed(project, value):
    exec(f"held = {value}", vars(project))
    assert Reachable({project.__name__}).has_changed()


@pytest.mark.parametrize(("name", "counts"), [("some_project.late", True), ("some_library", False)])
def test_only_an_import_of_the_project_is_a_change(project, monkeypatch, name, counts):
    reachable = Reachable({project.__name__})
    monkeypatch.setitem(sys.modules, name, ModuleType(name))
    assert reachable.has_changed() == counts
