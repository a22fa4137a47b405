"""A change that replaces what its runner is set up with cannot be timed there, and so does not pass by itself."""

import shlex

import pytest

from kernelwatch.gate.git import Revision, resolve
from kernelwatch.gate.packages.edited import SETUP_ACTION
from kernelwatch.gate.packages.toolchain import replaced_toolchain
from kernelwatch.project import find_project
from kernelwatch.report.commands import accept_command
from kernelwatch.results.verdict import read_verdict
from tests.kernelwatch.test_packages import action

WORKFLOW = ".github/workflows/a.yml"


def job(*steps, container=None, runs="kernelwatch gate main"):
    image = f"container: '{container}', " if container else ""
    return {WORKFLOW: f"jobs: {{a: {{{image}steps: [{', '.join([*steps, f'{{run: {runs}}}'])}]}}}}"}


def setup(*lines, **inputs):
    return job() | {SETUP_ACTION: action(*lines, **inputs)}


def over(matrix, container):
    return {WORKFLOW: job(container=container)[WORKFLOW].replace("steps:", f"strategy: {{matrix: {matrix}}}, steps:")}


def versions(make, replaced):
    return make("12.4"), make("13.0"), replaced and " with ".join(replaced.format(one) for one in ("12.4", "13.0"))


@pytest.mark.parametrize(
    ("before", "after", "replaced"),
    [
        (job(container="ngc:25.01"), job(container="ngc:25.06"), "container ngc:25.01 with container ngc:25.06"),
        (job(), job(container="ngc:25.06"), "the runner's own with container ngc:25.06"),
        (setup(), setup(python="3.13"), "python 3.12 with python 3.13"),
        (setup("conda install -y pytorch=2.5"), setup("conda install pytorch=2.6"), "pytorch=2.5 with pytorch=2.6"),
        (setup("module load cuda/12.4"), setup("module load cuda/13.0"), "cuda/12.4 with cuda/13.0"),
        (job("{run: sudo apt install g++-12}"), job("{run: sudo apt install g++-14}"), "g++-12 with g++-14"),
        (job("{run: apt install libcudnn9}"), job(), "libcudnn9 with the runner's own"),
        (setup(), setup(python="3.11 3.12"), ""),
        (setup("apt install ninja"), setup("apt install git-lfs", "python3 check.py"), ""),
        (setup("pip install torch==2.5"), setup("pip install torch==2.6"), ""),
        (job(container="a:1", runs="kernelwatch ci report"), job(container="a:2", runs="kernelwatch ci report"), ""),
        ({}, job(container="ngc:25.06"), ""),
        versions(lambda one: over(f"{{image: ['a:{one}', b]}}", "${{ matrix.image }}"), "container a:{}"),
        versions(lambda one: over(f"{{include: [{{on: {{v: {one}}}}}]}}", "a:${{ matrix.on.v }}"), "container a:{}"),
        versions(lambda one: job(f"{{uses: a/cuda-toolkit@v1, with: {{cuda: {one}}}}}"), "cuda {}"),
        versions(lambda one: job(f"{{run: echo /cuda-{one}/bin >> $GITHUB_PATH}}"), "/cuda-{}/bin"),
        versions(lambda one: job(f"{{run: export CUDA_HOME=/cuda-{one}}}"), "/cuda-{}"),
        versions(lambda one: job(f"{{run: make, env: {{CXX: clang-{one}}}}}"), "clang-{}"),
        versions(
            lambda one: job("{with: {python-version-file: .python-version}}") | {".python-version": one}, "python {}"
        ),
        versions(lambda one: job(f"{{uses: actions/cache@v4, with: {{key: torch-{one}}}}}"), ""),
        versions(lambda one: job(runs=f"kernelwatch gate main --bench cuda{one}"), ""),
    ],
)
def test_only_a_replaced_container_or_version_of_the_toolchain_counts(toy, before, after, replaced):
    for files in before, after:
        toy.commit()
        for name, text in files.items():
            toy.write(name, text)
    project = find_project(toy.root)
    revisions = {"base": resolve(project, "HEAD"), "head": Revision("working tree", None)}
    assert replaced_toolchain(project, revisions) == replaced


def test_in_a_workflow_it_is_undecided_until_the_change_accepts_it(toy, gate, cli, monkeypatch):
    def use(image):
        toy.write(WORKFLOW, job(container=image)[WORKFLOW])

    toy.declare_plain("def track_cost(): return 1")
    use("ngc:1")
    toy.commit()
    use("ngc:2")
    assert gate().returncode == 0

    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    toy.env["GITHUB_ACTIONS"] = "true"
    done = gate()
    assert done.returncode == 2 and done.rows["(setup)"]["undecided"]
    assert "replaces container ngc:1 with container ngc:2" in done.stderr

    verdict = read_verdict(toy.root / ".kernelwatch/gate/verdict.json")
    offered = shlex.split(accept_command(verdict, verdict.rows[:1]).command)
    assert cli(*offered[1:-1], "Timed by hand").returncode == 0
    done = gate("--bench", "cost")
    assert done.returncode == 0 and "Timed by hand" in done.rows["(setup)"]["note"]
    assert "no longer needed" not in done.notes

    toy.commit()
    use("ngc:3")
    assert gate().returncode == 2
    assert cli("accept", "--reason", "This one too").returncode == 0
    assert gate().returncode == 0
