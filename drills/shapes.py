"""Series with one large, lasting step, and something else that may hide it. Values are logarithms until the end."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from kernelwatch.analysis.ragged import Floats

Noise = Callable[[Generator, int], Floats]


class Planted(NamedTuple):
    logs: Floats
    point: int
    """The first result on the new level."""
    size: float


Shape = Callable[[Generator, Planted], None]


def gaussian(random: Generator, length: int) -> Floats:
    return random.normal(0, random.uniform(0.002, 0.01), length)


def _spell(random: Generator, planted: Planted) -> slice:
    """A stretch on the longer side of the step, which leaves 5 results beside the step and 3 at the end alone."""
    before, after = planted.point, len(planted.logs) - planted.point
    first, stop = (0, planted.point - 5) if before > after else (planted.point + 5, len(planted.logs) - 3)
    length = random.integers(1, stop - first + 1)
    start = random.integers(first, stop - length + 1)
    return slice(start, start + length)


def noisy_era(random: Generator, planted: Planted) -> None:
    spell = planted.logs[_spell(random, planted)]
    spell += random.normal(0, planted.size * random.uniform(0.2, 1), len(spell))


def noisier_level(random: Generator, planted: Planted) -> None:
    side = planted.logs[planted.point :] if random.random() < 0.5 else planted.logs[: planted.point]
    side += random.normal(0, planted.size * random.uniform(0.05, 0.15), len(side))


def two_modes(random: Generator, planted: Planted) -> None:
    """In streaks, and from some result on."""
    affected = planted.logs[random.integers(0, len(planted.logs)) * random.integers(2) :]
    switches = random.random(len(affected)) < random.uniform(0.1, 0.5)
    affected += np.cumsum(switches) % 2 * planted.size * random.uniform(0.1, 0.45)


def smaller_steps(random: Generator, planted: Planted) -> None:
    start = planted.point + random.integers(3, 12)
    while start < len(planted.logs):
        stop = start + random.integers(1, 15)
        planted.logs[start:stop] += planted.size * random.uniform(-0.25, 0.25)
        start = stop


def result_between(random: Generator, planted: Planted) -> None:
    at = planted.point + random.integers(-5, 5)
    planted.logs[at] += planted.size * random.uniform(0.3, 0.7) * (1 if at < planted.point else -1)


def zeros(random: Generator, planted: Planted) -> None:
    planted.logs[_spell(random, planted)] = -np.inf


def outliers(random: Generator, planted: Planted) -> None:
    at = np.r_[random.integers(0, len(planted.logs), len(planted.logs) // 15), planted.point + random.choice([-3, 3])]
    planted.logs[at] += planted.size * random.uniform(-1.5, 4, len(at))


def larger_step(random: Generator, planted: Planted) -> None:
    planted.logs[_spell(random, planted).start :] += planted.size * random.uniform(3, 20) * random.choice([-1, 1])


SHAPES: dict[str, Sequence[Shape]] = {
    "Nothing else": [],
    "A noisy era": [noisy_era],
    "One level is far noisier": [noisier_level],
    "Two modes": [two_modes],
    "Smaller steps after it": [smaller_steps],
    "One result between the levels": [result_between],
    "A spell of zeros": [zeros],
    "Outliers": [outliers],
    "A far larger step": [larger_step],
}
SHAPES["Any two of these"] = [shape for shapes in SHAPES.values() for shape in shapes]


def plant(random: Generator, shapes: Sequence[Shape], noise: Noise = gaussian) -> tuple[Floats, int]:
    """18 to 200 values with a step of 10% to 10 times and up to two of `shapes`, and the step's point."""
    length = round(np.exp(random.uniform(np.log(18), np.log(200))))
    point = int(random.integers(6, length - 5))
    size = np.exp(random.uniform(np.log(np.log(1.1)), np.log(np.log(10))))
    planted = Planted(noise(random, length) + size * (np.arange(length) >= point), point, size)
    for at in random.permutation(len(shapes))[:2]:
        shapes[at](random, planted)
    return np.exp(planted.logs), point
