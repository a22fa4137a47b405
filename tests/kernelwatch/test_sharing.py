"""Kernel benchmarks share a process, but not the settings that one of them changes."""

# name: what one benchmark does, and how the next would see it
SETTINGS = {
    "variable": ("os.environ['FAST'] = '1'", "'FAST' in os.environ"),
    "precision": ("torch.set_float32_matmul_precision('high')", "torch.backends.cuda.matmul.allow_tf32"),
    "gradients": ("torch.set_grad_enabled(False)", "not torch.is_grad_enabled()"),
    "cudnn": ("torch.backends.cudnn.benchmark = True", "torch.backends.cudnn.benchmark"),
}


def test_a_setting_left_by_one_benchmark_hides_no_loss_in_the_next(toy, gate):
    def implement(loss):
        bodies = {}
        for name, (change, is_seen) in SETTINGS.items():
            bodies[f"{name}_1"] = f"import torch; {change}; spend(1e-3)"
            bodies[f"{name}_2"] = f"import torch; spend(1e-3 if {is_seen} else {loss}e-3)"
        toy.implement(**bodies)
        return bodies

    toy.declare(*implement(loss=1))
    toy.commit()
    implement(loss=5)
    verdicts = {1: "unchanged", 2: "slower"}
    assert gate().verdicts == {f"track_{name}_{turn}": verdicts[turn] for name in SETTINGS for turn in verdicts}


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
