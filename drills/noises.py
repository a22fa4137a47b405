"""Kinds of simulated noise, on the log scale. Each makes a matrix with a series in each row."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from kernelwatch.analysis.ragged import Floats


def correlated(random: Generator, shape: tuple[int, int], correlation: float, size: float) -> Floats:
    shocks = random.normal(0, size * np.sqrt(1 - correlation**2), (shape[0], shape[1] + 50))
    return np.asarray(lfilter([1], [1, -correlation], shocks)[:, 50:], float)


NOISES: dict[str, Callable[[Generator, tuple[int, int]], Floats]] = {
    "Gaussian, 1%": lambda random, shape: random.normal(0, 0.01, shape),
    "Gaussian, 3%": lambda random, shape: random.normal(0, 0.03, shape),
    "Student's with 2 degrees, 1%": lambda random, shape: 0.01 * random.standard_t(2, shape),
    "1%, and a tenth are outliers": lambda random, shape: (
        random.normal(0, 0.01, shape) + (random.random(shape) < 0.1) * random.uniform(0.1, 1, shape)
    ),
    "Two modes 15% apart": lambda random, shape: random.normal(0, 0.005, shape) + 0.15 * (random.random(shape) < 0.4),
    "The same in streaks": lambda random, shape: (
        random.normal(0, 0.005, shape) + 0.15 * (correlated(random, shape, 0.6, 1) > 0.3)
    ),
    "Modes of 0.1% in longer streaks": lambda random, shape: (
        random.normal(0, 0.001, shape) + 0.15 * (correlated(random, shape, 0.8, 1) > 0.3)
    ),
    "1.5%, correlated at 0.5": lambda random, shape: correlated(random, shape, 0.5, 0.015),
    "1.5%, correlated at 0.8": lambda random, shape: correlated(random, shape, 0.8, 0.015),
    "Rounded to multiples of 4%": lambda random, shape: np.log(
        np.round(25 * np.exp(random.normal(0.02, 0.015, shape)))
    ),
}
