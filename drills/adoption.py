"""`make adoption`: installs HEAD as a newcomer would, from a wheel and from a git URL, and uses it in a new repository.

python -m drills.adoption
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
_COMMIT = "git add --all && git -c user.name=drill -c user.email=drill@example.invalid commit --quiet --message Drill"
_SUITE = "import work\n\n\ndef time_pause():\n    work.pause()\n"
_COMPILE = """
import torch

def softmax(x):
    return torch.softmax(2 * x, -1)

x = torch.randn(8, 64)
torch.testing.assert_close(torch.compile(softmax, backend="solder")(x), softmax(x))
"""


class Newcomer:
    """A new environment and an empty repository, which see nothing of this checkout."""

    def __init__(self, home: Path, requirement: str) -> None:
        self.repo = home / "project"
        self.repo.mkdir(parents=True)
        self._variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        self._variables["PATH"] = os.pathsep.join([str(home / "venv/bin"), os.environ["PATH"]])
        self._variables["KERNELWATCH_CACHE_DIR"] = str(home / "cache")
        self.run('"$1" -m venv ../venv && git init --quiet', sys.executable)
        self.install(requirement)

    def install(self, requirement: str) -> None:
        self.run('pip install --quiet --constraint "$1" "$2"', str(ROOT / "constraints.txt"), requirement)

    def run(self, script: str, *arguments: str, status: int = 0, says: str = "") -> None:
        command = "bash", "-c", script, "drill", *arguments
        done = subprocess.run(command, cwd=self.repo, env=self._variables, capture_output=True, text=True)
        if done.returncode != status or says not in done.stdout + done.stderr:
            sys.exit(
                f"FAIL  {script}: status {done.returncode}, wanted {status} and {says!r}\n{done.stdout}{done.stderr}"
            )
        print(f"pass  {script}", flush=True)

    def pause_for(self, seconds: float) -> None:
        (self.repo / "work.py").write_text(f"import time\n\n\ndef pause():\n    time.sleep({seconds})\n")


def adopt(home: Path, url: str) -> None:
    print(f"from {url}", flush=True)
    user = Newcomer(home, url)
    user.run("kernelwatch --version", says="kernelwatch ")
    user.run("python -c 'import torch'", status=1, says="No module named")
    user.run("kernelwatch init", says="wrote benchmarks/example.py")
    (user.repo / "benchmarks/pauses.py").write_text(_SUITE)
    user.pause_for(0.01)
    user.run(f"{_COMMIT} && asv run", says="example.time_sort")
    user.pause_for(0.02)
    user.run("kernelwatch gate HEAD --bench pause", status=1, says="1 slower")
    user.run("kernelwatch comment .kernelwatch/gate --dry-run", says="`pauses.time_pause`")
    user.run(f"{_COMMIT} && asv run && kernelwatch changes", says="2 series over 2 commits")
    user.run("kernelwatch dashboard && ls .kernelwatch/dashboard/assets", says="plotly")
    user.run("kernelwatch plot --bench pause --out ../pause.png && kernelwatch export --out ../results.csv")

    # An extra needs a named requirement, in which pip 23.2 refuses a git URL without a host.
    user.install(f"kernelwatch[compiler] @ {url.replace('git+file://', 'git+file://localhost')}")
    user.run('python -c "$1"', _COMPILE)
    user.run("rm benchmarks/*.py && kernelwatch init", says="wrote benchmarks/example.py")
    user.run(f"{_COMMIT} && asv run --bench softmax && kernelwatch show", says="example.track_softmax")
    user.run("kernelwatch gate HEAD --bench softmax --slowdown 100% --budget 0", says="PASS")
    user.run("kernelwatch dashboard")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        subprocess.run(["git", "clone", "--quiet", ROOT, scratch / "clone"], check=True)
        build = sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", scratch, scratch / "clone"
        subprocess.run(build, check=True)
        adopt(scratch / "wheel", next(scratch.glob("*.whl")).as_uri())
        adopt(scratch / "git", f"git+{(scratch / 'clone').as_uri()}")


if __name__ == "__main__":
    main()
