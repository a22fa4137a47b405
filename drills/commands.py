"""`make commands`, or `python -m drills.commands [PART[=RUNS]...]`: the gate on unedited scripts, on a GPU.

The scripts in `drills/scripts/` time the RMS norm of an installed `liger-kernel`, in the styles of three libraries.
"""

import importlib.util
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from drills.changes import Edit
from drills.scratch import BASE, Outcome, Scratch, edited, has_gpu

_SCRIPTS = ["bench_tutorial.py", "bench_helper.py", "bench_timer.py"]
_KERNEL = "src/liger_kernel/ops/rms_norm.py"
_SLOWER, _WHOLE, _WHOLE_SLOWER = "slower", "whole", "whole-slower"
"""Tags. The last two have the package with all its imports."""
_DISTRIBUTED = re.compile(r"^    (import|from) torch\.distributed\.tensor.*", re.MULTILINE)
_NEEDED = ("utils.py", "ops/utils.py", "ops/rms_norm.py")
_ROWS = 16384
# A 64-bit remainder that changes no result costs the forward kernel 3%, at every size.
_PLANT = [
    Edit(_KERNEL, "(0).to(tl.int64)\n    col_offsets", "(0).to(tl.int64) % N_ROWS\n    col_offsets"),
    Edit(_KERNEL, "def _rms_norm_forward_kernel(\n", "def _rms_norm_forward_kernel(\n    N_ROWS,\n"),
    Edit(_KERNEL, " _rms_norm_forward_kernel[(n_rows,)](\n", " _rms_norm_forward_kernel[(n_rows,)](n_rows,\n"),
]
_TARGET = re.compile(rf"rms-norm\({_ROWS}, 'liger'|'forward', 'liger', {_ROWS}|\(4, 4096, 'liger_norm'")
_CAUSE = re.compile(r"instructions \d+ → \d+")
_AT_ONCE = 2
"""The second gate waits for the GPU, and so starts as the first writes its report. Its seconds include the wait."""
_MOST_SECONDS = 60
_CUT_OFF = 1.015
_PRINTED = re.compile(r"^time of (.+): (\S+)$", re.MULTILINE)
# The runs import together, and then have the GPU to themselves in turn.
_IN_TURN = """
import runpy, sys, liger_kernel.ops.rms_norm
print(flush=True)
sys.stdin.readline()
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def catch(scratch: Scratch, runs: int = 10) -> bool:
    outcomes = _repeat(scratch, _SLOWER, "catch", runs)
    # A `Timer`'s call has a second series, for its GPU time.
    caught = sum(
        any(_TARGET.search(name) and _CAUSE.search(outcome.rows[name]["cause"]) for name in outcome.named("slower"))
        for outcome in outcomes
    )
    print(f"the planted 3% was caught with its cause in {caught} of {runs} runs")
    return caught == runs


def quiet(scratch: Scratch, runs: int = 20) -> bool:
    alarms = sum(outcome.status != 0 for outcome in _repeat(scratch, BASE, "quiet", runs))
    print(f"{alarms} of {runs} runs of a commit against itself did not pass")
    return alarms == 0


def speed(scratch: Scratch, runs: int = 1) -> bool:
    heads = (_WHOLE, _WHOLE_SLOWER) * runs
    outcomes = [_gate(scratch, head, f"speed-{head}", "bench_helper.py --long", base=_WHOLE) for head in heads]
    return all(outcome.seconds <= _MOST_SECONDS for outcome in outcomes)


def own(scratch: Scratch, runs: int = 4) -> bool:
    """Compares each two separate runs of a script by its own numbers, with the gate's cut-off and at 3%."""
    with tempfile.TemporaryDirectory() as slower:
        shutil.copytree(scratch.folder / "src", slower, dirs_exist_ok=True)
        _plant(Path(slower, _KERNEL.removeprefix("src/")))
        for script in _SCRIPTS:
            times = _run_plainly(scratch, script, [scratch.folder / "src", Path(slower)] * runs)
            print(script)
            base, head = times[::2], times[1::2]
            same = [max(b[name] / a[name] for name in a) for a, b in itertools.permutations(base, 2)]
            planted = [b[f"liger forward {_ROWS}"] / a[f"liger forward {_ROWS}"] for a in base for b in head]
            for cut_off in (_CUT_OFF, 1.03):
                alarms, caught = (sum(ratio >= cut_off for ratio in ratios) for ratios in (same, planted))
                print(f"at {cut_off - 1:.1%}: caught {caught} of {len(planted)}, alarms {alarms} of {len(same)}")
            print(f"  planted {min(planted) - 1:+.1%} to {max(planted) - 1:+.1%}; unchanged up to {max(same) - 1:+.1%}")
    return True


def _run_plainly(scratch: Scratch, script: str, sources: list[Path]) -> list[dict[str, float]]:
    command = [sys.executable, "-c", _IN_TURN, str(scratch.folder / "benchmarks" / script)]
    pipe = subprocess.PIPE
    runs = [subprocess.Popen(command, cwd=source, stdin=pipe, stdout=pipe, text=True) for source in sources]
    for run in runs:
        assert run.stdout is not None
        run.stdout.readline()
    return [{name: float(value) for name, value in _PRINTED.findall(run.communicate("\n")[0])} for run in runs]


def _repeat(scratch: Scratch, head: str, title: str, runs: int) -> list[Outcome]:
    def gate(run: int) -> Outcome:
        return _gate(scratch, head, f"{title}{run}", _SCRIPTS[run % len(_SCRIPTS)], "--counter-budget", "0")

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(gate, range(runs)))


def _gate(scratch: Scratch, head: str, out: str, script: str, *options: str, base: str = BASE) -> Outcome:
    outcome = scratch.gate(head, out, *options, "--", "python", *f"benchmarks/{script}".split(), base=base)
    lines = [f"  {out}: {script}, {len(outcome.rows)} series, status {outcome.status} after {outcome.seconds:.0f} s"]
    for name, row in outcome.rows.items():
        if row["verdict"] != "unchanged":
            lines.append(f"    {row['verdict']} {name} {(row['ratio'] or 1) - 1:+.2%} {row['cause']}")
    print("\n".join(lines), flush=True)
    return outcome


def _plant(kernel: Path) -> None:
    text = kernel.read_text()
    for edit in _PLANT:
        text = edited(text, edit)
    kernel.write_text(text)


def _start(scratch: Scratch) -> None:
    spec = importlib.util.find_spec("liger_kernel")
    if spec is None or spec.origin is None:
        raise SystemExit("this needs liger-kernel 0.8")
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(spec.origin).parent, scratch.folder / "src/liger_kernel", ignore=ignored)
    shutil.copytree(Path(__file__).with_name("scripts"), scratch.folder / "benchmarks", ignore=ignored)
    scratch.git("init", "--quiet")
    _tag_with_plant(scratch, _WHOLE, _WHOLE_SLOWER)
    # Thirty runs would otherwise spend most of their time importing Dynamo, which the kernel does not need.
    package = scratch.folder / "src/liger_kernel"
    for file in [one for one in package.rglob("*") if one.is_file() and str(one.relative_to(package)) not in _NEEDED]:
        file.unlink()
    for name in ("__init__.py", "ops/__init__.py"):
        (package / name).touch()
    kernel = scratch.folder / _KERNEL
    kernel.write_text(_DISTRIBUTED.sub("    raise ImportError", kernel.read_text()))
    _tag_with_plant(scratch, BASE, _SLOWER)


def _tag_with_plant(scratch: Scratch, base: str, slower: str) -> None:
    scratch.tag(base)
    _plant(scratch.folder / _KERNEL)
    scratch.tag(slower)
    scratch.git("checkout", "--quiet", "--detach", base)


def main(names: list[str]) -> int:
    parts: dict[str, Callable[..., bool]] = {part.__name__: part for part in (speed, catch, quiet, own)}
    wanted = [name.split("=") for name in names or parts]
    if unknown := [name for name, *_ in wanted if name not in parts]:
        raise SystemExit(f"there is no part {unknown[0]!r}; the parts are {', '.join(parts)}")
    if not has_gpu():
        raise SystemExit("this needs a GPU")
    with tempfile.TemporaryDirectory(prefix="drills-") as folder:
        scratch = Scratch(Path(folder))
        _start(scratch)
        passed = [parts[name](scratch, *map(int, runs)) for name, *runs in wanted]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
