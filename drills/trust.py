"""`make trust`, or `python -m drills.trust [PART...]`: how often the gate is right on a GPU, and how long it takes."""

import os
import re
import sys
import tempfile
from collections.abc import Callable

from drills.changes import COMMENT, DOZEN, EVERY_KERNEL, THREE_PERCENT
from drills.scratch import BASE, OUT, Outcome, Scratch, has_gpu, open_scratch

_CATCH_RUNS = int(os.environ.get("DRILLS_RUNS", 10))
_QUIET_RUNS = int(os.environ.get("DRILLS_RUNS", 20))
_LONG_RUN_REPLICATES = 64
_MOST_SECONDS = {"every kernel changed, cold": 100, "every kernel changed": 60, "a comment": 60}
_MOST_SECONDS_BARE = 180
_KERNEL_SUITES = "--bench", r"^(matmul_templates|masked_loads|index0_loads|reductions)\.(?!\w*sizes)"
_CACHES = ("SOLDER_CACHE_DIR", "TRITON_CACHE_DIR", "KERNELWATCH_CACHE_DIR")


def size(scratch: Scratch) -> bool:
    """The true size of the 3% drill, from a long run."""
    drill = THREE_PERCENT
    options = "--bench", re.escape(drill.target), "--replicates", str(_LONG_RUN_REPLICATES)
    row = scratch.gate(scratch.commit(drill.name, drill.edits), "size", *options).rows[drill.target]
    print(f"the 3% drill is {row['ratio'] - 1:+.2%} ({row['low'] - 1:+.2%} to {row['high'] - 1:+.2%})")
    return bool(1.025 <= row["ratio"] <= 1.035)


def catch(scratch: Scratch) -> bool:
    head, target = scratch.commit(THREE_PERCENT.name, THREE_PERCENT.edits), THREE_PERCENT.target
    outcomes = [_timed_dozen(scratch, head, f"catch{run}") for run in range(_CATCH_RUNS)]
    caught = sum(target in outcome.named("slower") for outcome in outcomes)
    others = sum(name != target for outcome in outcomes for name in outcome.named("slower"))
    print(f"the 3% drill was caught in {caught} of {_CATCH_RUNS} runs, with {others} other alarms")
    return caught == _CATCH_RUNS and not others


def quiet(scratch: Scratch) -> bool:
    alarms = sum(_timed_dozen(scratch, BASE, f"quiet{run}").status != 0 for run in range(_QUIET_RUNS))
    print(f"{alarms} of {_QUIET_RUNS} runs of a commit against itself did not pass")
    return alarms == 0


def speed(scratch: Scratch) -> bool:
    changed, same = scratch.commit("every-kernel", EVERY_KERNEL), scratch.commit(COMMENT.name, COMMENT.edits)
    # The hand-written kernels are the suite's own and cannot change, so they are timed by request.
    runs = {
        "every kernel changed, cold": (changed, "--always-time"),
        "every kernel changed": (changed, "--always-time"),
        "a comment, head cold": (same,),
        "a comment": (same,),
    }
    seconds, is_fair = {}, True
    with tempfile.TemporaryDirectory() as empty:
        caches = {name: f"{empty}/{name}" for name in _CACHES}
        for place, (title, (head, *options)) in enumerate(runs.items()):
            outcome = scratch.gate(head, f"speed{place}", *_KERNEL_SUITES, *options, variables=caches)
            proved, seconds[title] = sum(row["identical"] for row in outcome.rows.values()), outcome.seconds
            print(f"{title}: {_took(outcome)}, {proved} identical", flush=True)
            is_fair &= head == same or _changed_every_kernel(outcome)
    return is_fair and all(seconds[title] <= most for title, most in _MOST_SECONDS.items())


def bare(scratch: Scratch) -> bool:
    """Every suite, with compile and host time, and with the caches that the user has."""
    outcome = scratch.gate(scratch.commit("every-kernel", EVERY_KERNEL), "bare")
    print(f"a bare gate, every kernel changed: {_took(outcome)}")
    return _changed_every_kernel(outcome) and outcome.seconds <= _MOST_SECONDS_BARE


def peer(scratch: Scratch) -> bool:
    """Stock asv beside the gate, on the same commits. A first gate fills the caches for both."""
    head = scratch.commit("every-kernel", EVERY_KERNEL)
    _, outcome = (scratch.gate(head, out, *_KERNEL_SUITES, "--always-time") for out in ("peer0", "peer1"))
    done, seconds = scratch.run("asv", "continuous", BASE, head, *_KERNEL_SUITES)
    (OUT / "continuous.log").write_text(done.stdout + done.stderr)
    print(f"asv continuous took {seconds / outcome.seconds:.1f} times as long as the gate's {_took(outcome)}")
    # It exits with 1 for a regression, and with 2 for a benchmark that failed.
    return done.returncode in (0, 1) and "SIGNIFICANTLY" in done.stdout


def _changed_every_kernel(outcome: Outcome) -> bool:
    """Of those that solder generates. One that stayed the same would make the gate look faster than it is."""
    same = [name for name, row in outcome.rows.items() if row["cause"] == "the same machine code"]
    generated = [name for name in same if ".track_triton_" not in name]
    if generated:
        print(f"the change did not reach {', '.join(generated)}")
    return not generated


def _took(outcome: Outcome) -> str:
    return (
        f"{outcome.to_verdict:.0f} s to the verdict and {outcome.seconds:.0f} s in all, for {len(outcome.rows)} series"
    )


def _timed_dozen(scratch: Scratch, head: str, out: str) -> Outcome:
    outcome = scratch.gate(head, out, "--bench", DOZEN, "--always-time")
    unsettled = {
        verdict: names for verdict in ("slower", "faster", "inconclusive") if (names := outcome.named(verdict))
    }
    print(f"  {out}: exit status {outcome.status} after {outcome.seconds:.0f} s {unsettled or ''}", flush=True)
    return outcome


def main(names: list[str]) -> int:
    parts: dict[str, Callable[[Scratch], bool]] = {
        part.__name__: part for part in (size, catch, quiet, speed, bare, peer)
    }
    if unknown := [name for name in names if name not in parts]:
        raise SystemExit(f"there is no part {unknown[0]!r}; the parts are {', '.join(parts)}")
    if not has_gpu():
        raise SystemExit("these figures are of GPU kernels, and there is no GPU here")
    with open_scratch() as scratch:
        missed = [name for name in names or parts if not parts[name](scratch)]
    print(f"Missed: {', '.join(missed) or 'nothing'}. The reports are in {OUT}.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
