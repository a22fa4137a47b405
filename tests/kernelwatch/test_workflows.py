import shutil
import subprocess
import sys

import pytest
import yaml

from kernelwatch.adoption.workflows import workflow_files
from tests.kernelwatch.conftest import ROOT
from tests.kernelwatch.runner import Runner

PINNED = ["--constraint", "constraints.txt"]
OURS = workflow_files("main", [*PINNED, "."], [*PINNED, ".[compiler]"], 2, {"KERNELWATCH_PEERS": "eager,inductor"})


def jobs():
    for path in sorted(ROOT.glob(".github/workflows/*.yml")):
        workflow = yaml.safe_load(path.read_text())
        assert workflow["permissions"] == {}
        # YAML reads the key `on` as true.
        yield from ((workflow[True], job) for job in workflow["jobs"].values())


def test_our_workflows_are_those_that_init_writes():
    assert {name: (ROOT / name).read_text() for name in OURS} == OURS


def test_whatever_can_write_runs_neither_a_pull_requests_code_nor_on_its_machines():
    writers = [(events, job) for events, job in jobs() if "write" in job["permissions"].values()]
    assert len(writers) == 4
    for events, job in writers:
        assert set(events) <= {"push", "schedule", "workflow_run"} and job["runs-on"] == "ubuntu-latest"
        assert not any("ref" in step.get("with", {}) or "${{" in step.get("run", "") for step in job["steps"])


@pytest.mark.parametrize("whose", ["ours", "a newcomer's", "those for commands"])
def test_the_linters_pass(program, toy, cli, whose):
    if whose == "ours":
        shutil.copytree(ROOT / ".github", toy.root / ".github")
        shutil.copy(ROOT / "ci/action.yml", toy.root / ".github/action.yml")
    else:
        if whose == "those for commands":
            (toy.root / "asv.conf.json").unlink()
            toy.write("test_a.py", "def test_a(benchmark):\n    benchmark(print)\n")
        assert cli("init").returncode == 0
    for command in [program("actionlint")], [program("zizmor"), "--offline", "--pedantic", ".github"]:
        done = subprocess.run(command, cwd=toy.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_the_action_gates_against_the_fork_point_and_writes_the_summary(toy):
    toy.git("checkout", "--quiet", "-b", "main")
    toy.declare_plain("def time_work():\n    toy.work()\n\ndef time_other():\n    raise Exception\n")
    toy.define("def work():\n    spend(0.001)\n")
    toy.commit()
    toy.define("def work():\n    spend(0.002)\n")
    head = toy.commit()
    toy.git("branch", "change")
    toy.git("commit", "--quiet", "--amend", "--message", "Main has become as slow")

    _install, gate = yaml.safe_load((ROOT / "ci/action.yml").read_text())["runs"]["steps"]
    inputs = {"base": "origin/main", "bench": "time_work|no such", "config": "", "out": toy.root.parent / "out put"}
    steps = [{"uses": "actions/checkout", "with": {"ref": head}}, gate]
    done = Runner(toy, str(toy.root), {}).steps(steps, {f"inputs.{name}": value for name, value in inputs.items()})
    assert not done.passed and "FAIL** · 1 slower\n" in done.summary, done.log


def test_a_shallow_clone_is_named_as_the_reason_for_no_base(toy, cli, monkeypatch):
    toy.commit()
    toy.commit()
    toy.git("clone", "--quiet", "--depth=1", toy.root.as_uri(), "../shallow")
    monkeypatch.chdir("../shallow")
    for command in ["gate", "HEAD", "--merge-base"], ["ci", "measure"]:
        done = cli(*command)
        assert done.returncode == 2 and "fetch-depth: 0" in done.stderr


@pytest.mark.slow
def test_a_forks_diff_of_the_example_shows_its_bad_block_size(toy, cli):
    pytest.importorskip("triton")
    for name in "src", "benchmarks":
        shutil.rmtree(toy.root / name)
    shutil.copytree(ROOT / "examples/swiglu", toy.root, dirs_exist_ok=True)
    toy.git("checkout", "--quiet", "-b", "main")
    assert cli("init").returncode == 0
    toy.commit()
    toy.git("checkout", "--quiet", "-b", "fork")
    toy.write("src/swiglu.py", (toy.root / "src/swiglu.py").read_text().replace("BLOCK = 1024", "BLOCK = 32"))
    runner = Runner(toy, str(toy.root), {"GITHUB_BASE_REF": "main"})
    done = runner.job("diff", "diff", {"github.event.pull_request.head.sha": toy.commit()})
    assert done.passed, done.log
    assert "128-bit loads 2 → 0" in cli("comment", runner.artifacts["kernelwatch-report"], "--dry-run").stdout


@pytest.mark.slow
def test_the_examples_kernel_agrees_with_its_reference(toy):
    pytest.importorskip("triton")
    check = (
        "import torch, swiglu; gate, up = torch.randn(2, 3, 1001).half();"
        "torch.testing.assert_close(swiglu.swiglu(gate, up), torch.nn.functional.silu(gate) * up, rtol=2e-3, atol=1e-4)"
    )
    variables = toy.env | {"TRITON_INTERPRET": "1", "PYTHONPATH": str(ROOT / "examples/swiglu/src")}
    subprocess.run([sys.executable, "-c", check], env=variables, check=True)
