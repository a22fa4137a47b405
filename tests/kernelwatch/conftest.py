import json
import os
import subprocess
import sys
import threading
import time
from contextlib import closing, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

import matplotlib
import pytest

from kernelwatch.cli.app import run
from kernelwatch.forge import client
from tests.kernelwatch.fork_server import ForkServer, forking_popen
from tests.kernelwatch.mock_forge import TOKEN, MockForge

ROOT = Path(__file__).parents[2]

# The toy's work only advances a clock of its own, so every timing in these tests is exact.
CLOCK = """
    import array, time

    # The gate would take a change to a number or a list for a setting.
    now = array.array("d", [0])

    def spend(seconds):
        now[0] += seconds

    def read():
        return now[0]

    time.perf_counter = read
"""
SUITE_HEADER = """
import torch
import toy
from kernelwatch.measure import benchmark

doubles = benchmark(inputs=lambda device: (torch.randn(8),), flops=torch.numel, reference=lambda x: x * 2)
"""
PLAIN_HEADER = """
import os, time
import toy
from toy.clock import read as timer, spend

warmup_time = 0
"""


class Toy:
    """A git repository with a package `src/toy`, a suite, and this project's own asv configuration."""

    def __init__(self, root, fork_servers):
        self.root = root
        self._fork_servers, self._uses_torch = fork_servers, False
        # As an editable install would, offer the working tree's package to any process that finds no other.
        self.env = os.environ | {"HOME": str(root.parent), "PYTHONPATH": str(root / "src"), "CUDA_VISIBLE_DEVICES": ""}
        self.env["KERNELWATCH_CACHE_DIR"] = str(root.parent / "cache")
        # As in an activated environment, for a command that starts with `python`.
        self.env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        self.env["MPLCONFIGDIR"] = matplotlib.get_cachedir()
        root.mkdir()
        self.git("init", "--quiet")
        self.configure(source_dirs=["src"])
        self.write("src/toy/clock.py", CLOCK)
        self.write("benchmarks/__init__.py", "")

    def configure(self, **settings):
        self.write("asv.conf.json", json.dumps(json.loads((ROOT / "asv.conf.json").read_text()) | settings))

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(dedent(text))

    def implement(self, **bodies):
        """Write the package: for each name a function that runs the body, then doubles `x`."""
        functions = [f"def {name}(x):\n    {body}\n    return x * 2\n" for name, body in bodies.items()]
        self.write("src/toy/__init__.py", "\n".join(["import os, time", "from toy.clock import spend", *functions]))

    def declare(self, *names, extra="", module="suite"):
        self._uses_torch = True
        cases = [f"@doubles\ndef track_{name}(x):\n    return toy.{name}(x)\n" for name in names]
        self.write(f"benchmarks/{module}.py", "\n".join([SUITE_HEADER, *cases, dedent(extra)]))

    def declare_plain(self, text, module="suite"):
        """A suite that needs no torch, and whose timings are exact too."""
        self.write(f"benchmarks/{module}.py", PLAIN_HEADER + dedent(text))

    def define(self, text):
        self.write("src/toy/__init__.py", "import os, time\nfrom toy.clock import spend\n" + dedent(text))

    def verdict(self, folder=".kernelwatch/gate"):
        """The stored verdict, with its rows by name."""
        document = json.loads((self.root / folder / "verdict.json").read_text())
        rows = {row["benchmark"].removeprefix("suite."): row for row in document["benchmarks"]}
        return SimpleNamespace(**document, rows=rows, verdicts={name: row["verdict"] for name, row in rows.items()})

    def git(self, *arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments]
        return subprocess.check_output(command, cwd=self.root, env=self.env, text=True).strip()

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", "Change the toy")
        return self.git("rev-parse", "HEAD")

    def enter(self, monkeypatch):
        """Makes it the current folder, for commands that run in this process, and has their workers forked."""
        monkeypatch.chdir(self.root)
        for name in ("PATH", "PYTHONPATH", "CUDA_VISIBLE_DEVICES", "KERNELWATCH_CACHE_DIR"):
            monkeypatch.setenv(name, self.env[name])
        monkeypatch.setattr(subprocess, "Popen", forking_popen(self._fork_server))
        return self

    def start_real_pythons(self):
        """For a test of the gate from end to end, or of how its processes start."""
        self._fork_servers = {}

    def _fork_server(self):
        return self._fork_servers.get("torch" if self._uses_torch else "plain")

    def compare(self, *arguments):
        """Runs a command that times two sides, in this process and with no more replicates than it takes."""
        command, *others = map(str, arguments)
        with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
            status = run([command, "--replicates", "3", "--budget", "0", *others])
        return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())

    def gate(self, *arguments, base="HEAD"):
        """Gates the working tree, and returns the run and its verdict."""
        done = self.compare("gate", base, *arguments)
        assert (self.root / ".kernelwatch/gate/verdict.json").exists(), done.stderr
        return SimpleNamespace(**vars(self.verdict()), **vars(done))

    def start(self, module, *arguments, **env):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-m", module, *arguments]
        return subprocess.Popen(command, cwd=self.root, env=self.env | env, text=True, **pipes)

    def run(self, module, *arguments, **env):
        with self.start(module, *arguments, **env) as process:
            stdout, stderr = process.communicate()
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


@pytest.fixture(scope="session")
def new_toy(tmp_path_factory):
    with closing(ForkServer()) as plain, closing(ForkServer("torch", "kernelwatch.worker.kernel")) as torch:
        yield lambda: Toy(tmp_path_factory.mktemp("home") / "toy project", {"plain": plain, "torch": torch})


@pytest.fixture
def toy(new_toy, monkeypatch):
    """A toy that is also the current folder."""
    return new_toy().enter(monkeypatch)


@pytest.fixture
def gate(toy):
    return toy.gate


@pytest.fixture
def forge(monkeypatch):
    """A mock that the commands use by default. Their waits take no time, and are listed in `waits`."""
    with MockForge() as forge:
        threading.Thread(target=forge.serve_forever, args=(0.01,)).start()
        forge.waits = []
        monkeypatch.setattr(client, "time", SimpleNamespace(sleep=forge.waits.append, time=time.time))
        monkeypatch.setattr("kernelwatch.automation.origin.time", SimpleNamespace(sleep=forge.waits.append))
        variables = {"GITHUB_API_URL": forge.url, "GITHUB_REPOSITORY": "owner/name", "GITHUB_TOKEN": TOKEN}
        for name, value in (variables | {"no_proxy": "127.0.0.1"}).items():
            monkeypatch.setenv(name, value)
        yield forge
        forge.shutdown()


@pytest.fixture
def bare_toy(toy, monkeypatch):
    """A toy without asv, whose one function takes a microsecond for each unit of its size."""
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # It would turn the toy's pytest-benchmark off.
    (toy.root / "asv.conf.json").unlink()
    (toy.root / "benchmarks/__init__.py").unlink()
    toy.define("def work(size):\n    spend(size * 1e-6)\n    return size")
    return toy
