"""Without arguments, scores the rule on the stored times. With the path of a CSV file, measures on a Hopper GPU."""

import argparse
import random
from pathlib import Path

import torch

from drills.cost_model import times
from drills.cost_model.fit import score
from drills.cost_model.measure import Sample, measure
from drills.cost_model.problem import Problem
from solder.matmul import registry
from solder.matmul.registry import REGISTRY, Config
from solder.template.registry import TILED

from . import spellings

# Experts, the model's width, an expert's width, and the mean numbers of rows that an expert gets.
_MODELS = (
    (32, 2048, 1024, (0.25, 1, 4, 16, 64, 256, 1024)),
    (128, 2048, 768, (0.25, 2, 8, 32, 128)),
    (16, 2048, 768, (1024,)),
    (8, 3072, 4096, (1, 24, 96, 512)),
    (64, 1280, 448, (3, 48, 400)),
)
_SHORT = (
    Config(16, 64, 128, 4, 4),
    Config(16, 128, 128, 4, 4),
    Config(16, 32, 256, 2, 4),
    Config(16, 64, 128, 4, 4, tma=True),
    Config(16, 128, 128, 4, 5, tma=True, persistent=True),
    Config(32, 128, 128, 4, 4, tma=True),
)
_MIDDLE = (Config(64, 64, 128, 4, 3, tma=True), Config(64, 128, 64, 4, 4, tma=True), Config(64, 128, 64, 4, 4))
_TALL = (
    Config(128, 128, 64, 8, 3, tma=True),
    Config(128, 128, 64, 4, 3, tma=True),
    Config(128, 256, 64, 8, 4, tma=True),
    Config(128, 256, 64, 8, 4),
    Config(128, 256, 64, 8, 4, tma=True, persistent=True),
)


def problems() -> list[Problem]:
    found = []
    for groups, hidden, inner, loads in _MODELS:
        for rows in loads:
            kinds = {"gated": (2 * inner, hidden), "down": (hidden, inner)}
            if rows >= 400:
                kinds |= {"saved": (2 * inner, hidden), "gradient": (inner, hidden)}
            for kind, sizes in kinds.items():
                found.append(Problem(getattr(spellings, f"{kind}_{groups}"), int(rows * groups), *sizes))
    return random.Random(0).sample(found, len(found))


def _all_tiles(problem: registry.Problem, out_dtype: torch.dtype) -> list[Config]:
    rows = problem.m / problem.batch
    return [*(_SHORT if rows <= 24 else ()), *(_MIDDLE if rows <= 128 else ()), *(_TALL if rows > 24 else ())]


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("out", type=Path, nargs="?")
    parser.add_argument("--seconds", type=float, default=24, help="stop after this long, start-up aside")
    settings = parser.parse_args()
    if not settings.out:
        for path in sorted(Path(__file__).parent.glob("*.csv")):
            print(f"{path.stem}: {score(times.read(path, spellings))}")
        return
    REGISTRY.register(TILED, "cuda", "grouped_mm")(_all_tiles)
    table = {}
    for problem, seconds in measure(problems(), Sample(len(_SHORT + _MIDDLE), 0, 0), settings.seconds):
        table[problem] = seconds
        times.write(settings.out, table)
    print(f"{len(table)} of {len(problems())} problems timed on an {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    main()
