"""The custom operators that programs call. Importing this registers them."""

import torch
from torch import Tensor

import solder.frontend.randomness  # noqa: F401


@torch.library.custom_op("solder_fuzz::accumulate", mutates_args=["total"])
def accumulate(total: Tensor, term: Tensor) -> None:
    total += 1
    total += term.clone()
