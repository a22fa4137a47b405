"""From `torch.compile` to the first result, with empty caches and with caches that another process filled."""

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

    def fill_caches(self) -> Path:
        """In a folder that lasts for one run of one commit.

        asv tells one `setup_cache` from another by its place in the source, so each class has its own.
        """
        for contender in self.params:
            first_call_seconds(self.workload, contender, Path.cwd() / contender)
        return Path.cwd()

    def track_cold(self, folder: Path, contender: str) -> float:
        with tempfile.TemporaryDirectory(dir=folder) as caches:
            return 1e3 * first_call_seconds(self.workload, contender, Path(caches))

    def track_warm(self, folder: Path, contender: str) -> float:
        return 1e3 * first_call_seconds(self.workload, contender, folder / contender)


class LayerNorm(_FirstCall):
    workload = Workload.of(reductions.track_layernorm.case)

    def setup_cache(self) -> Path:
        return self.fill_caches()


class BiasGelu(_FirstCall):
    workload = Workload.of(matmul_templates.track_bias_gelu.case)

    def setup_cache(self) -> Path:
        return self.fill_caches()


class TransformerTraining(_FirstCall):
    workload = Workload.of(models.track_transformer_training.case)

    def setup_cache(self) -> Path:
        return self.fill_caches()


class Braid200(_FirstCall):
    workload = Workload(lambda a, b: braid(a, b, 200), braid_inputs)

    def setup_cache(self) -> Path:
        return self.fill_caches()
