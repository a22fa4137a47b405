"""The random generators that a benchmark may draw from: torch's, Python's and NumPy's."""

import random
import sys

import torch

INPUTS, CALL, GRADIENTS, BACKWARD = range(4)
"""A seed for each purpose, or a kernel's noise would repeat its input, and a redrawn mask pass for the saved one."""


def reseed(seed: int) -> None:
    # `torch.manual_seed` formats a traceback for each kind of device that is not in use.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.device_count():
        torch.cuda.manual_seed_all(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def generator_state() -> object:
    """Changes with every draw."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    numpy = sys.modules.get("numpy")
    of_numpy = numpy and (numpy.random.get_state()[1].tobytes(), numpy.random.get_state()[2])
    return [state.tolist() for state in states], random.getstate(), of_numpy
