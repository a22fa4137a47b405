"""Measures, fits and scores the cost model of matmuls with a prologue. Only `measure` needs a GPU."""

import argparse
import statistics
from pathlib import Path

import torch

from . import times
from .fit import fit, regret
from .measure import measure

FITTED, HELD_OUT = (Path(__file__).with_name(name) for name in ("fitted.csv", "held_out.csv"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m drills.prologue_cost", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("score", help="the chosen candidate's time over the fastest one's")
    commands.add_parser("fit", help=f"print constants that fit {FITTED.name}").add_argument(
        "--turns", type=int, default=2500
    )
    measuring = commands.add_parser("measure", help="time the problems of one table again, into another")
    measuring.add_argument("problems", type=Path)
    measuring.add_argument("out", type=Path)
    settings = parser.parse_args()

    if settings.command == "score":
        for path in (FITTED, HELD_OUT):
            regrets = {problem: regret(problem, seconds) for problem, seconds in times.read(path).items()}
            mean, worst = statistics.geometric_mean(regrets.values()), max(regrets, key=regrets.__getitem__)
            print(f"{path.name}: {mean:.2f} over {len(regrets)} problems, at worst {regrets[worst]:.2f} for {worst}")
    elif settings.command == "fit":
        for name, number in fit(times.read(FITTED), settings.turns).items():
            print(f"{name} = {number:.2g}")
    elif not torch.cuda.is_available():
        parser.error("measure needs a GPU")
    else:
        table = {}
        for problem in times.read(settings.problems):
            table[problem] = measure(problem)
            times.write(settings.out, table)


if __name__ == "__main__":
    main()
