import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from kernelwatch.adoption.addresses import for_runners
from kernelwatch.adoption.workflows import workflow_files
from tests.kernelwatch.conftest import ROOT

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
    assert len(writers) == 6
    for events, job in writers:
        assert (
            set(events) <= {"push", "schedule", "workflow_dispatch", "workflow_run"}
            and job["runs-on"] == "ubuntu-latest"
        )
        assert not any("ref" in step.get("with", {}) or "${{" in step.get("run", "") for step in job["steps"])


def test_github_can_turn_off_nothing_but_the_daily_start_and_can_drop_no_report():
    assert {job["name"] for events, job in jobs() if "schedule" in events} == {"Start the history"}
    assert all(list(events) == ["schedule"] for events, _ in jobs() if "schedule" in events)
    report = yaml.safe_load(OURS[".github/workflows/kernelwatch-report.yml"])
    assert report["concurrency"] == {"group": "kernelwatch-report-${{ github.event.workflow_run.id }}"}


def test_only_the_steps_that_install_or_fetch_get_a_login():
    tool, suite = ([for_runners(f"https://{host}.invalid/a.whl")] for host in ("tool", "suite"))
    own, both = (
        {"KERNELWATCH_LOGIN_TOOL_INVALID"},
        {"KERNELWATCH_LOGIN_TOOL_INVALID", "KERNELWATCH_LOGIN_SUITE_INVALID"},
    )
    texts = [text for name, text in workflow_files("main", tool, suite).items() if "/workflows/" in name]
    steps = [step for text in texts for job in yaml.safe_load(text)["jobs"].values() for step in job["steps"]]
    given = 0
    for step in steps:
        installs = step.get("uses") == "./.github/actions/kernelwatch"
        measures = re.search(r"kernelwatch (gate|diff|ci measure|ci confirm) ", step.get("run", ""))
        wanted = both if measures or (installs and "with" in step) else own if installs else set()
        secrets = {name: value for name, value in step.get("env", {}).items() if "secrets." in value}
        assert secrets == {name: f"${{{{ secrets.{name} }}}}" for name in wanted}
        given += len(secrets)
    assert "".join(texts).count("secrets.") == given > 0


@pytest.mark.parametrize(
    ("workflow", "folder", "ending"),
    [("gate", "shards/1.1", "verdict.json"), ("gate", "shards/2.1", "error.txt"), ("diff", "report", "diff.json")],
)
def test_only_the_logs_of_a_run_that_lived_to_mask_them_are_uploaded(tmp_path, workflow, folder, ending):
    steps = yaml.safe_load(OURS[f".github/workflows/kernelwatch-{workflow}.yml"])["jobs"][workflow]["steps"]
    withhold, upload = steps[-2:]
    assert withhold["if"] == "failure()" and "upload-artifact" in upload["uses"]

    def printed():
        variables = {"RUNNER_TEMP": str(tmp_path), "PATH": os.environ["PATH"]}
        return subprocess.check_output(["bash", "-eo", "pipefail", "-c", withhold["run"]], env=variables, text=True)

    assert printed() == ""
    log, end = tmp_path / folder / "head.log", tmp_path / folder / ending
    log.parent.mkdir(parents=True)
    log.write_text("the last words")
    end.touch()
    assert printed() == "" and log.exists()
    end.unlink()
    assert "the last words" in printed() and not log.exists()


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


def test_a_shallow_clone_is_named_as_the_reason_for_no_base(toy, cli, monkeypatch):
    toy.commit()
    toy.commit()
    toy.git("clone", "--quiet", "--depth=1", toy.root.as_uri(), "../shallow")
    monkeypatch.chdir("../shallow")
    for command in ["gate", "HEAD", "--merge-base"], ["ci", "measure"]:
        done = cli(*command)
        assert done.returncode == 2 and "fetch-depth: 0" in done.stderr


@pytest.mark.slow
def test_the_examples_kernel_agrees_with_its_reference(toy):
    pytest.importorskip("triton")
    check = (
        "import torch, swiglu; gate, up = torch.randn(2, 3, 1001).half();"
        "torch.testing.assert_close(swiglu.swiglu(gate, up), torch.nn.functional.silu(gate) * up, rtol=2e-3, atol=1e-4)"
    )
    variables = toy.env | {"TRITON_INTERPRET": "1", "PYTHONPATH": str(ROOT / "examples/swiglu/src")}
    subprocess.run([sys.executable, "-c", check], env=variables, check=True)
