"""From `torch.compile` to the first result, with empty caches and with caches that another process filled."""

import fcntl
import tempfile
from pathlib import Path

from kernelwatch.measure.version import workload_version

from . import matmul_templates, models, reductions
from .chains import braid, braid_inputs
from .first_call import Workload, first_call_seconds


class _FirstCall:
    workload: Workload
    param_names = ("contender",)
    # `kernelwatch show` averages all that is in seconds into the speed of the generated code.
    unit = "ms"
    kernelwatch_cores = 1

    @property
    def params(self) -> list[str]:
        return list(self.workload.contenders)

    @property
    def version(self) -> str:
        return workload_version(self.workload.function, self.workload.inputs)[0]

    def setup_cache(self) -> Path:
        """A folder that lasts for one run of one commit."""
        return Path.cwd()

    def track_cold(self, folder: Path, contender: str) -> float:
        with tempfile.TemporaryDirectory(dir=folder) as caches:
            return 1e3 * first_call_seconds(self.workload, contender, Path(caches))

    def track_warm(self, folder: Path, contender: str) -> float:
        caches = folder / f"{type(self).__name__}-{contender}"
        filled = caches.with_suffix(".filled")
        # The gate runs several at once in this folder.
        with caches.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not filled.exists():
                first_call_seconds(self.workload, contender, caches)
                filled.touch()
        return 1e3 * first_call_seconds(self.workload, contender, caches)


class LayerNorm(_FirstCall):
    workload = Workload.of(reductions.track_layernorm.case)


class BiasGelu(_FirstCall):
    workload = Workload.of(matmul_templates.track_bias_gelu.case)


class TransformerTraining(_FirstCall):
    workload = Workload.of(models.track_transformer_training.case)


class Braid200(_FirstCall):
    workload = Workload(lambda a, b: braid(a, b, 200), braid_inputs)
