"""What a node has, and which nodes a run uses: those with one model of GPU, so that its results are comparable."""

import hashlib
import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

import kernelwatch
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.gpu import find_gpu
from kernelwatch.measure.machine import describe_host, machine_name

NO_GPU = "none"


@dataclass(frozen=True)
class Hardware:
    host: str
    """The machine name that its results get without a GPU."""
    gpus: Sequence[str]
    """The machine name of each. It is the host's for one that NVML does not see."""
    code: str
    """Stands for the kernelwatch that it has."""
    packages: str


def describe_hardware(devices: Sequence[str]) -> Hardware:
    """`devices` are entries of CUDA_VISIBLE_DEVICES."""
    host = describe_host()
    gpus = [machine_name(host | (gpu.describe() if gpu else {})) for gpu in map(find_gpu, devices)]
    return Hardware(machine_name(host), gpus, code_digest(), _packages_digest())


@cache
def code_digest() -> str:
    """A version number is not enough, as kernelwatch is often installed from git."""
    folder, total = Path(kernelwatch.__file__).parent, hashlib.sha256()
    for path in sorted(folder.rglob("*.py")):
        total.update(os.fsencode(path.relative_to(folder)) + path.read_bytes())
    return total.hexdigest()[:16]


@cache
def _packages_digest() -> str:
    versions = sorted({f"{one.name} {one.version}" for one in metadata.distributions()})
    return hashlib.sha256(repr((sys.version, versions)).encode()).hexdigest()[:16]


def choose_model(counts: Mapping[str, int], wanted: str | None, machine: str | None) -> str:
    """Of the models in `counts`: the one that `--gpu` names, or else the most common."""
    models = sorted(counts, key=lambda model: (-counts[model], model))
    if wanted is None:
        if machine and len(models) > 1:
            raise KernelwatchError(f"--machine names one kind of machine, but there are {listed(counts)}; add --gpu")
        return models[0]
    part = machine_name({"gpu": wanted.lower()})
    exact = [model for model in models if model.lower() == part]
    # By whole words, as an A10 is no A100.
    matching = exact or [model for model in models if f"-{part}-" in f"-{model.lower()}-"]
    if len(matching) != 1:
        problem = "matches several models" if matching else "matches no GPU"
        raise KernelwatchError(f"--gpu {wanted} {problem}; there are {listed(counts)}")
    return matching[0]


def listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} × {model}" for model, count in Counter(counts).most_common())
