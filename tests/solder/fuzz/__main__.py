"""Compares seeded random programs, compiled by solder, with eager. The exit status is 1 on any mismatch."""

import argparse
import gc
import math
import os
import sys
import tempfile
import time

import torch
import torch._inductor.compile_fx  # Slow to import, so the workers inherit it.

from tests.solder.fuzz import campaign
from tests.solder.fuzz.compare import RUNGS
from tests.solder.fuzz.generate import generate
from tests.solder.fuzz.reproduction import reproduction
from tests.solder.fuzz.workers import Lost, Workers, quieten


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.solder.fuzz", description=__doc__)
    parser.add_argument("--rung", choices=RUNGS, default="cpp")
    parser.add_argument("--count", type=positive, default=100, help="programs to compare")
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--jobs", type=positive, default=1)
    parser.add_argument("--seconds", type=positive, default=math.inf, help="start no program after this long")
    parser.add_argument("--hang-seconds", type=positive, default=120, help="the most that one program may take")
    parser.add_argument("--shrink-seconds", type=positive, default=60, help="the most to spend on each failure")
    parser.add_argument("--no-shrink", action="store_true", help="report failures by their seeds alone")
    alone = parser.add_mutually_exclusive_group()
    alone.add_argument("--seed", type=int, help="print this seed's program and run only it")
    alone.add_argument("--script", type=int, metavar="SEED", help="print this seed as a script and run nothing")
    return parser.parse_args()


def fuzz(workers, args):
    if args.rung == "gpu" and workers.call(torch.cuda.is_available) is not True:
        sys.exit("the rung gpu needs a GPU, and torch finds none")
    if args.seed is None:
        tally = campaign.run(workers, args.rung, args.first, args.count, args.jobs, args.seconds)
    else:
        # Not in this process: a backward pass starts threads and looks for GPUs, after which it cannot fork.
        program, tally, start = workers.call(generate, args.seed), campaign.Tally(), time.monotonic()
        if isinstance(program, Lost):
            sys.exit(f"seed {args.seed} cannot be generated: {program.detail}")
        print(program.source, flush=True)
        outcome = campaign.judge_in(workers, args.rung)(program)
        tally.add(args.seed, outcome)
        tally.seconds = time.monotonic() - start
        print(outcome.verdict.value, outcome.detail, flush=True)
    for seed, outcome in [] if args.no_shrink else sorted(tally.mismatches.items()):
        program = workers.call(generate, seed)
        if isinstance(program, Lost):
            print(f"\n# Seed {seed} cannot be generated: {program.detail}", flush=True)
            continue
        program, outcome = campaign.shrunk(program, outcome, campaign.judge_in(workers, args.rung), args.shrink_seconds)
        print(f"\n# Seed {seed}, shrunk: {outcome.detail}\n{reproduction(program, args.rung)}", flush=True)
    print(f"{args.rung}: {tally.summary}")
    return 1 if tally.mismatches else 0


def main():
    args = parse_arguments()
    quieten()
    if args.script is not None:
        print(reproduction(generate(args.script), args.rung))
        return 0
    gc.freeze()  # Spares each worker from scanning, and so copying, all that was imported.
    with (
        tempfile.TemporaryDirectory(prefix="solder-fuzz-") as cache,
        Workers(args.hang_seconds, on_gpu=args.rung == "gpu") as workers,
    ):
        os.environ.update(SOLDER_CACHE_DIR=cache, TRITON_CACHE_DIR=f"{cache}/triton")
        return fuzz(workers, args)


if __name__ == "__main__":
    sys.exit(main())
