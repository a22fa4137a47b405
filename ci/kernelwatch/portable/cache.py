"""Where kernelwatch keeps what it can make again."""

import os
from pathlib import Path

TUNING_VARIABLE = "KERNELWATCH_TUNING_DIR"
"""Names the folder in which the processes of one run share their autotuner's timings."""
BYTECODE_VARIABLE = "KERNELWATCH_BYTECODE"
"""Set unless the user forbids writing bytecode. The gate forbids it in any case, for the sake of the checkout."""


def cache_folder(*parts: str) -> Path:
    user = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("KERNELWATCH_CACHE_DIR") or user / "kernelwatch", *parts).absolute()
