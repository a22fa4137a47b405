"""A graph that was compiled before is loaded without tracing, and only if it would be compiled the same way."""

import copy
import functools
import gc
import operator
import shutil
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock, patch

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import flex_attention
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

import solder
from solder.frontend import capture, tangents
from solder.runtime import cache
from tests.solder.fuzz.compare import Verdict, compare_seed
from tests.solder.rungs import DEVICES, assert_same, duplicate, needs_gpu


@pytest.fixture(autouse=True)
def traces(isolated, tmp_path, monkeypatch):
    """Counts the graphs that are traced. The cache is empty but for machine code."""
    for kind in ("cpp", "machine-code"):
        (tmp_path / kind).symlink_to(cache.directory() / kind)
    monkeypatch.setenv("SOLDER_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(capture, "aot_autograd", spy := Mock(wraps=capture.aot_autograd))
    return spy


def start(fn, **settings):
    """As in a new process."""
    torch.compiler.reset()
    return torch.compile(fn, backend="solder", fullgraph=True, **settings)


def outcome(fn, args):
    """The results, their layouts, the gradients and the inputs afterwards."""
    results = fn(*args)
    results = list(results) if isinstance(results, tuple) else [results]
    gradients = []
    if losses := [(one * one).sum() for one in results if one.requires_grad]:
        gradients = torch.autograd.grad(sum(losses), [x for x in args if getattr(x, "requires_grad", False)])
    return [results, [(one.stride(), one.requires_grad) for one in results], gradients, args]


def check(fn, *args, **settings):
    assert_same(outcome(start(fn, **settings), duplicate(args)), outcome(fn, duplicate(args)), "the outcome")


def stored():
    return list(cache.directory().glob("traced/*"))


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 3

    @staticmethod
    def backward(context, gradient):
        return gradient * 3


def update(x, y):
    with torch.no_grad():
        y.mul_(2)
    return x * y


def with_autocast(x, y):
    with torch.autocast(x.device.type, torch.bfloat16):
        return x @ y.t()


PROGRAMS = {
    "plain": lambda x, y: functional.gelu(x @ y.t()).softmax(-1),
    "constant": lambda x, y: x * torch.tensor([1.0, 2, 3, 4], device=x.device),
    "views": lambda x, y: (x[1:], (z := x.exp()), z.t(), y.t()),
    "update": update,
    "checkpoint": lambda x, y: checkpoint(torch.sin, x * y, use_reentrant=False),
    "autograd function": lambda x, y: Triple.apply(x) + y,
    "autocast": with_autocast,
    "enlarged": lambda x, y: functional.interpolate(x[None, None], scale_factor=8, mode="bilinear"),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_warm_start_traces_nothing(name, trains, device, traces):
    for _ in range(2):
        x, y = (torch.randint(-2, 3, (3, 4), device=device).float() for _ in range(2))
        args = x.requires_grad_(trains), y
        got, want = (outcome(fn, duplicate(args, device)) for fn in (start(PROGRAMS[name]), PROGRAMS[name]))
        assert_same(got, want, name)
    assert traces.call_count == 1


def test_random_programs_are_as_right_when_they_are_loaded(traces, caplog):
    caplog.set_level("INFO", "solder.cache")
    counts = []
    for _ in range(2):
        traces.reset_mock()
        assert [compare_seed(seed, "cpp").verdict for seed in range(9, 12)] == [Verdict.MATCH] * 3
        counts.append(traces.call_count)
    assert counts[1] < counts[0]  # Some call a custom operator, and are traced again.
    assert "compiled again" not in caplog.text


def test_a_new_process_imports_no_pass_and_knows_every_operator():
    script = """
import sys, torch
x = torch.ones(4, requires_grad=True)
torch.compile(lambda x: x * x, backend="solder")(x).sum().backward()
print(x.grad.tolist(), "solder.pipeline" in sys.modules, "torch._inductor.lowering" in sys.modules)
operators = lambda: {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("solder::")}
known = operators()
import solder.pipeline
assert known == operators(), "import their modules in solder.runtime.graphs"
"""
    outputs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert outputs == [f"{[2.0] * 4} {is_cold} False\n" for is_cold in (True, False)]


@pytest.mark.parametrize("device", DEVICES)
def test_a_stored_optimizer_updates_the_new_parameters(device, traces):
    counts = []
    for _ in range(2):
        ours = torch.nn.Linear(3, 2, device=device)
        eagers = copy.deepcopy(ours)
        for model, wrap in ((ours, functools.partial(torch.compile, backend="solder")), (eagers, lambda step: step)):
            torch.compiler.reset()
            model(torch.ones(3, device=device)).sum().backward()
            wrap(torch.optim.SGD(model.parameters(), lr=0.5, weight_decay=0.1).step)()
        assert_same(list(ours.parameters()), list(eagers.parameters()), "the parameters")
        counts.append(traces.call_count)
    assert counts == [1, 1]


def test_stored_dropout_draws_anew(traces):
    def draw(seed):
        torch.manual_seed(seed)
        return start(lambda x: functional.dropout(x, 0.5))(torch.ones(256)).tolist()

    assert draw(0) == draw(0) != draw(1) and traces.call_count == 1


@needs_gpu
def test_a_stored_graph_is_replayed_as_a_cuda_graph(traces, monkeypatch):
    def chain(x):
        for _ in range(20):
            x = (x @ x).tanh()
        return x

    x, replays, replay = torch.randn(64, 64, device="cuda") / 8, [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda self: replays.append(self) or replay(self))
    start(chain, mode="reduce-overhead")(x)
    warm = start(chain, mode="reduce-overhead")
    assert_same([warm(x) for _ in range(3)], [chain(x)] * 3, "the results")
    assert replays and traces.call_count == 1


def flex(scale):
    return lambda x: flex_attention(*[x.expand(1, 1, 4, 4)] * 3, score_mod=lambda score, *_: score * scale)


RELATIVES = {
    "numbers": [lambda x, n=n: (x.int() * n).double().reciprocal() for n in (0, 0.0, -0.0, 1, 1.0, 1 + 2**-20)],
    "constants": [lambda x, n=n: x + torch.tensor([1, 2, 3, n]) for n in (4, 5)],
    "keywords": [lambda x, dim=dim: torch.cumsum(x, dim=dim) for dim in (0, 1)],
    "slices": [lambda x: x[:2] + 1, lambda x: x[2:] + 1, lambda x: x[[0, 1]] + 1, lambda x: x[0, 1] + 1],
    "wiring": [lambda x: x.sin() - x, lambda x: x - x.sin()],
    "functions": [operator.neg, torch.abs, lambda x: x.exp(), lambda x: torch.ops.aten.sin.default(x)],
    "subgraphs": [lambda x, f=f: checkpoint(f, x, use_reentrant=False) for f in (torch.sin, torch.cos)],
    "score_mod": [flex(1), flex(2)],
}


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("kind", RELATIVES)
def test_graphs_that_differ_do_not_share_an_entry(kind):
    x = torch.arange(1.0, 17).view(4, 4) / 8 + 1
    for fn in RELATIVES[kind]:
        assert_same(start(fn)(x), fn(x), kind, tolerance=1e-4 if kind == "score_mod" else 5e-7)
    assert len(stored()) == len(RELATIVES[kind])


def test_an_edit_to_a_backward_function_is_seen(monkeypatch):
    check(lambda x: Triple.apply(x), torch.ones(2, requires_grad=True))
    monkeypatch.setattr(Triple, "backward", staticmethod(lambda context, gradient: gradient * 5))
    check(lambda x: Triple.apply(x), torch.ones(2, requires_grad=True))


def test_inputs_that_differ_do_not_share_an_entry():
    x = torch.randn(4, 4, dtype=torch.float64)
    relatives = [x, x.t(), x.float(), x[:3], x[1:], x.clone().requires_grad_(), x._neg_view(), x.to(torch.complex128)]
    for one in relatives:
        assert_same(start(lambda x: x * 2)(one), one * 2, "the result")
    assert len(stored()) == len(relatives) - 1  # One backward pass has not been compiled.


def test_inputs_that_share_memory_differently_do_not_share_an_entry():
    def bump(x, y):
        x.add_(1)
        return y * 2

    memory = torch.arange(8.0)
    for _ in range(2):
        for x, y in [(memory[:4], memory.clone()[:4]), (memory[:4], memory[:4]), (memory[:4], memory[2:6])]:
            check(bump, x, y)


def test_a_stored_graph_still_notices_that_its_inputs_come_to_overlap(traces):
    def bump(x, y):
        x.add_(1)
        return y * 2

    for _ in range(2):
        (warm := start(bump))(torch.zeros(4), torch.zeros(4))
    memory = torch.zeros(6)
    assert warm(memory[:4], memory[2:]).tolist() == [2, 2, 0, 0] and traces.call_count == 1


@contextmanager
def switched(setter, value, back):
    setter(value)
    try:
        yield
    finally:
        setter(back)


SETTINGS = {
    "grad mode": torch.no_grad,
    "inference mode": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "default dtype": lambda: switched(torch.set_default_dtype, torch.float64, torch.float32),
    "determinism": lambda: switched(torch.use_deterministic_algorithms, True, False),
    "tf32": lambda: switched(torch.set_float32_matmul_precision, "high", "highest"),
    "cudnn": lambda: switched(functools.partial(setattr, torch.backends.cudnn, "enabled"), False, True),
    "attention": lambda: sdpa_kernel(SDPBackend.MATH),
    "memory budget": lambda: torch._functorch.config.patch(activation_memory_budget=0.5),
    "torch's version": lambda: patch.object(torch.version, "git_version", "another"),
    "solder's source": lambda: patch.object(cache, "compiler_version", lambda: "another"),
}


@pytest.mark.parametrize("setting", SETTINGS)
def test_each_global_setting_has_its_own_entry(setting, traces):
    x = torch.ones(4)
    for context in (nullcontext, SETTINGS[setting]) * 2:
        with context():
            start(torch.neg)(x)
    assert traces.call_count == 2


def test_each_option_has_its_own_entry(traces):
    for options in [{}, {"target": "triton"}, {"matmul": "aten"}, {"dropout": "aten"}, {"cudagraphs": True}] * 2:
        start(torch.neg, options=options or None)(torch.ones(4))
    assert traces.call_count == 5


def test_a_backward_pass_follows_the_settings_of_its_first_run(traces):
    def step(context):
        x = torch.ones(4, requires_grad=True)
        loss = start(lambda x: (x * x).sum())(x)
        with context():
            loss.backward()
        assert x.grad.tolist() == [2] * 4
        return len(stored())

    assert [step(context) for context in (SETTINGS["tf32"], nullcontext, SETTINGS["tf32"])] == [0, 1, 0]
    assert traces.call_count == 2


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_backward_pass_under_new_settings_does_without_an_unused_gradient(dynamic, traces, monkeypatch):
    def loss_and_logits(x, weight):
        logits = (x @ weight)[1:]
        return logits.logsumexp(-1).sum(), logits

    monkeypatch.setattr(tangents, "MIN_BYTES", 1)
    weight = torch.randn(3, 4, requires_grad=True)
    for context, lengths in ((nullcontext, [6]), (SETTINGS["tf32"], [6, 9] if dynamic else [6])):
        compiled = start(loss_and_logits, dynamic=dynamic)
        for x in (torch.randn(length, 3) for length in lengths):
            losses = [fn(x, weight)[0] for fn in (compiled, loss_and_logits)]
            with context():
                assert_same(*(torch.autograd.grad(loss, weight) for loss in losses), "the gradient")
    assert traces.call_count == 1 and stored() == []


def test_the_guards_that_compiling_added_are_stored(traces):
    def fill(x, n):
        return x.masked_fill(x > 0, n)

    x = torch.ones(4, dtype=torch.int8)
    for _ in range(2):
        (warm := start(fill, dynamic=True))(x, 5)
    assert warm(x, 7).tolist() == [7] * 4 and traces.call_count == 1
    with pytest.raises(Exception, match="without overflow"):
        warm(x, 300)


def test_a_stored_graph_serves_all_sizes(traces):
    def scaled(x):
        return x.softmax(-1) * len(x)

    check(scaled, torch.randn(5, 6, requires_grad=True), dynamic=True)
    warm = start(scaled, dynamic=True)
    for shape in ((5, 6), (9, 40)):
        x = torch.randn(shape, requires_grad=True)
        assert_same(outcome(warm, [x]), outcome(scaled, [x]), "the outcome")
    assert traces.call_count == 1


def test_what_dynamo_learnt_of_a_size_is_in_the_key():
    def head(x, most):
        return x[:8] * 2 if len(x) < most else x

    start(lambda x: head(x, 8), dynamic=True)(torch.ones(6))
    unbounded = start(lambda x: head(x, 80), dynamic=True)
    assert [len(unbounded(torch.ones(n))) for n in (6, 20)] == [6, 8]
    assert len(stored()) == 3


def test_a_stored_backward_pass_can_be_retained_and_inlined(traces):
    x = torch.randn(4, requires_grad=True)
    (want,) = torch.autograd.grad(x.exp().sin().cumsum(0).exp().sum(), x)
    for is_warm in (False, True):
        loss = start(lambda x: x.exp().sin().cumsum(0).exp().sum())(x)
        assert_same(torch.autograd.grad(loss, x, retain_graph=is_warm)[0], want, "the gradient")
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    assert_same(x.grad, want, "the gradient")
    assert traces.call_count == 1


def test_a_stored_backward_pass_is_inlined_with_its_constants(traces):
    def scaled(x):
        return (x * torch.tensor([1.0, 2, 3])).sin()

    x = torch.randn(3, requires_grad=True)
    check(scaled, x)
    loss = start(scaled)(x).sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    assert_same([x.grad], torch.autograd.grad(scaled(x).sum(), x), "the gradient")
    assert traces.call_count == 1


@pytest.mark.parametrize(
    ("owner", "name", "program"),
    [
        (torch, "layer_norm", lambda x: functional.layer_norm(x, (3,))),
        (torch.Tensor, "softmax", lambda x: functional.softmin(x, 0)),
        (torch.Tensor, "__matmul__", lambda x: x @ x),
    ],
)
def test_a_replacement_for_what_torch_calls_is_seen(owner, name, program, monkeypatch):
    original, x = getattr(owner, name), torch.randn(3, 3)
    check(program, x)
    for factor in (2, 3):
        monkeypatch.setattr(owner, name, lambda *args, factor=factor: original(*args) * factor)
        check(program, x)
    check(torch.neg, x)
    assert len(stored()) == (1 if name == "__matmul__" else 2)


def allowed(factor):
    return torch.compiler.allow_in_graph(lambda x: x * factor)


def disguised(factor):
    return torch.compiler.allow_in_graph(functools.wraps(functional.relu)(lambda x: x * factor))


def decomposed(factor, libraries=[]):  # noqa: B006
    while libraries:
        libraries.pop()._destroy()
    libraries.append(library := torch.library.Library("solder_edited", "FRAGMENT"))
    library.define("scale(Tensor x) -> Tensor")
    library.impl("scale", lambda x: x * factor, "CompositeImplicitAutograd")
    return torch.ops.solder_edited.scale.default


def opaque_autograd_function(factor):
    class Scale(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * factor)

    return torch.compiler.allow_in_graph(Scale).apply


@pytest.mark.parametrize("define", [allowed, disguised, decomposed, opaque_autograd_function])
def test_code_that_dynamo_did_not_read_is_never_stored(define):
    for factor in (2, 3):
        scale = define(factor)
        assert start(lambda x, scale=scale: scale(x))(torch.ones(2)).tolist() == [factor] * 2
    assert stored() == []


def test_nor_are_subclasses_policies_heuristics_and_debugged_graphs(registry, tmp_path):
    x = torch.ones(2, 2)
    assert start(lambda x: x + 1)(TwoTensor(x, x * 2)).b.tolist() == [[3, 3]] * 2
    policy = functools.partial(create_selective_checkpoint_contexts, lambda *_, **__: CheckpointPolicy.MUST_SAVE)
    check(lambda x: checkpoint(torch.sin, x, use_reentrant=False, context_fn=policy), x.clone().requires_grad_())
    check(torch.neg, x, options={"debug": tmp_path / "debug"})
    with torch.compiler.config.patch(force_disable_caches=True):
        check(torch.neg, x)
    solder.matmul_heuristic("tiled", op="mm")(lambda problem, dtype: [])
    check(torch.neg, x)
    assert stored() == []


def test_a_heuristic_that_is_registered_before_any_compilation_is_kept():
    script = """
import solder
mine = solder.matmul_heuristic("tiled", device="cuda")(lambda problem, dtype: [])
import solder.pipeline
assert solder.matmul.registry.REGISTRY.lookup("tiled", "cuda", "mm") is mine
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("lost", ["cut short", "unreadable", "module"])
def test_a_damaged_entry_is_compiled_and_stored_again(lost, traces):
    check(torch.neg, x := torch.ones(4))
    (path,) = stored()
    if lost == "cut short":
        path.write_bytes(path.read_bytes()[:-100])
    elif lost == "unreadable":
        path.unlink()
        cache.text_entry("traced", path.name, lambda: "no pickle")
    else:
        shutil.rmtree(cache.directory() / "graph")
    for _ in range(2):
        check(torch.neg, x)
    assert traces.call_count == 2


@pytest.mark.parametrize("enabled", [True, False])
def test_garbage_collection_is_left_as_it_was(enabled, monkeypatch):
    monkeypatch.setattr("solder.pipeline.schedule", None)
    with switched(lambda on: gc.enable() if on else gc.disable(), enabled, True):
        with pytest.raises(Exception, match="not callable"):
            start(torch.neg)(torch.ones(4))
        assert gc.isenabled() == enabled
