"""The commands `measure`, `fit` and `score`."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from . import times
from .fit import Model, fit, score
from .measure import Sample, measure
from .problem import Problem


def main(
    package: str, model: Model, sample: Sample, problems: Sequence[Problem], tables: Mapping[str, times.Table]
) -> None:
    """`problems` are those to measure. The constants are fitted to the first of the `tables`, and scored on all."""
    parser = argparse.ArgumentParser(prog=f"python -m {package}", description="Only `measure` needs a GPU.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("score", help="the chosen candidate's time over the fastest one's")
    commands.add_parser("fit", help="print fitted constants").add_argument("--turns", type=int, default=2500)
    measuring = commands.add_parser("measure", help="time the problems on a Hopper GPU")
    measuring.add_argument("out", type=Path, help="the CSV file to write")
    measuring.add_argument("--seconds", type=float, default=45, help="stop after this long, start-up aside")
    measuring.add_argument("--skip", type=int, default=0, help="leave out this many problems at the start")
    settings = parser.parse_args()

    if settings.command == "score":
        for name, table in tables.items():
            print(f"{name}: {score(table)}")
    elif settings.command == "fit":
        for name, number in fit(model, next(iter(tables.values())), settings.turns).items():
            print(f"{name} = {number:.3g}")
    elif not 0 <= settings.skip < len(problems):
        parser.error(f"--skip must be from 0 to {len(problems) - 1}")
    else:
        table = {}
        for problem, seconds in measure(problems[settings.skip :], sample, settings.seconds):
            table[problem] = seconds
            times.write(settings.out, table)
        print(f"{len(table)} of {len(problems)} problems timed on an {torch.cuda.get_device_name()}")
