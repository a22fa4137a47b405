"""Kernel benchmarks share a process, but not what one of them leaves in it."""

import pytest
import torch

from kernelwatch.measure.state import ProcessState

# name: what one benchmark does, and how the next would see it
SETTINGS = {
    "variable": ("os.environ['FAST'] = '1'", "'FAST' in os.environ"),
    "precision": ("torch.set_float32_matmul_precision('high')", "torch.backends.cuda.matmul.allow_tf32"),
    "gradients": ("torch.set_grad_enabled(False)", "not torch.is_grad_enabled()"),
    "cudnn": ("torch.backends.cudnn.benchmark = True", "torch.backends.cudnn.benchmark"),
    "attention": ("torch.backends.cuda.enable_flash_sdp(False)", "not torch.backends.cuda.flash_sdp_enabled()"),
    "inductor": ("torch._inductor.config.max_autotune = True", "torch._inductor.config.max_autotune"),
    "global": ("toy.clock.FAST = True", "toy.clock.FAST"),
    "einsum": ("torch.backends.opt_einsum.enabled = None", "torch.backends.opt_einsum.enabled is None"),
    "denormals": ("torch.set_flush_denormal(True)", "torch.tensor(1e-40) * 2 == 0"),
    "entry": ("toy.clock.OPTIONS['fast'] = True", "'fast' in toy.clock.OPTIONS"),
    "import": ("import toy.late; toy.late.FAST = True", "__import__('toy.late').late.FAST"),
}
# One for each way in which a change is noticed. Every setting costs twelve processes.
OF_EACH_KIND = ["variable", "precision", "gradients", "global"]
THE_OTHERS = [name for name in SETTINGS if name not in OF_EACH_KIND]


@pytest.mark.parametrize(
    "names", [OF_EACH_KIND, pytest.param(THE_OTHERS, marks=pytest.mark.slow)], ids=["of each kind", "the others"]
)
def test_a_setting_left_by_one_benchmark_hides_no_loss_in_the_next(toy, gate, names):
    def implement(loss):
        bodies = {}
        for name in names:
            change, is_seen = SETTINGS[name]
            bodies[f"{name}_1"] = f"import torch, toy; {change}; spend(1e-3)"
            bodies[f"{name}_2"] = f"import torch, toy; spend(1e-3 if {is_seen} else {loss}e-3)"
        toy.implement(**bodies)
        return bodies

    toy.write("src/toy/late.py", "FAST = False")
    extra = "toy.clock.FAST = False\ntoy.clock.OPTIONS = {}"
    if "inductor" in names:
        extra += "\nimport torch._inductor.config"
    toy.declare(*implement(loss=1), extra=extra)
    toy.commit()
    implement(loss=5)
    verdicts = {1: "unchanged", 2: "slower"}
    done = gate("--jobs", 3)
    assert done.verdicts == {f"track_{name}_{turn}": verdicts[turn] for name in names for turn in verdicts}


def verdicts_after(toy, gate, first_module):
    """Of module `a`, which puts the toy in its fast mode, and of `b`, where head is slower."""
    package = "modes = set()\ndef work(x):\n    spend(1e-3 if modes else {}e-3)\n    return x * 2\n"
    toy.define(package.format(1))
    toy.declare("work", extra=first_module, module="a")
    toy.declare("work", module="b")
    toy.commit()
    toy.define(package.format(5))
    return gate().verdicts


def test_what_a_setup_did_hides_no_loss(toy, gate):
    verdicts = verdicts_after(toy, gate, "def setup(): toy.modes.add('fast')\ndef teardown(): toy.modes.clear()")
    assert verdicts == {"a.track_work": "unchanged", "b.track_work": "slower"}


def test_what_an_import_did_hides_no_loss_where_asv_would_not_import_it(toy, gate):
    toy.configure(source_dirs=["src"], launch_method="spawn")
    assert verdicts_after(toy, gate, "toy.modes.add('fast')") == {"a.track_work": "unchanged", "b.track_work": "slower"}


@pytest.mark.slow
def test_a_compiled_function_is_timed_with_static_shapes_at_its_second_size_too(toy, gate):
    package = """
        import torch

        def backend(graph, inputs):
            is_slow = all(map(torch.is_tensor, inputs)) and inputs[0].numel() > 8
            return lambda *arguments: (spend({}e-3 if is_slow else 1e-3), graph(*arguments))[1]

        first = torch.compile(lambda x: x * 2, backend=backend)
    """
    larger = """
        @benchmark(inputs=lambda device: (torch.randn(64),), flops=torch.numel, reference=lambda x: x * 2)
        def track_larger(x):
            return toy.first(x)
    """
    toy.define(package.format(1))
    toy.declare("first", extra=larger)
    toy.commit()
    toy.define(package.format(5))
    assert gate("--jobs", 3).verdicts == {"track_first": "unchanged", "track_larger": "slower"}


def test_a_setting_left_by_one_preview_hides_no_change_in_the_next(toy, cli):
    previews = """
        import os
        from kernelwatch.measure import Generated

        def preview(case, contender, arch):
            source = os.environ.get("SOURCE", toy.SOURCE)
            os.environ["SOURCE"] = "left behind"
            return [Generated("kernel", source)]

        previewed = benchmark(inputs=lambda device: (), flops=lambda: 0, reference=lambda: 1, preview=preview)

        @previewed
        def track_first():
            return 1

        @previewed
        def track_second():
            return 1
    """
    toy.define("SOURCE = 'one'")
    toy.declare(extra=previews)
    toy.commit()
    toy.define("SOURCE = 'two'")
    assert "2 changed" in cli("diff", "HEAD", "--arch", "cpu").stdout


@pytest.mark.slow
def test_compiled_benchmarks_that_change_no_setting_share_their_process(toy, gate, tmp_path):
    def noting(name):
        return f"open({str(tmp_path / name)!r}, 'a').write(f'{{os.getpid()}} '); spend(1e-3)"

    compiled = "import torch; torch.compile(torch.neg, backend='solder')(x)"
    toy.implement(first=f"{compiled}; {noting('first')}", second=noting("second"))
    toy.declare("first", "second")
    toy.commit()
    assert gate().returncode == 0
    first, second = (set((tmp_path / name).read_text().split()) for name in ("first", "second"))
    assert first == second


@pytest.mark.parametrize(
    ("order", "major", "changed"), [([3, 1, 2, 0], 9, False), ([3, 1, 2, 0], 8, True), ([0, 1, 2, 3], 9, True)]
)
def test_the_order_that_torch_itself_gives_attention_is_no_change(monkeypatch, order, major, changed):
    before, state = torch._C._get_sdp_priority_order(), ProcessState("no_suite")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (major, 0))
    torch._C._set_sdp_priority_order(order)
    try:
        assert state.has_changed() == changed
    finally:
        torch._C._set_sdp_priority_order(before)
