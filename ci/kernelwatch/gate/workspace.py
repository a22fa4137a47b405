"""A run's scratch folder, and the environment of every process that it starts."""

import importlib.util
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate import cleanup
from kernelwatch.git_command import HOOK_VARIABLES
from kernelwatch.measure.machine import FORK_SAFE_ENVIRONMENT
from kernelwatch.portable.cache import BYTECODE_VARIABLE, TUNING_VARIABLE
from kernelwatch.portable.children import PATH_VARIABLE

_HARNESS = ("kernelwatch", "asv_runner", "pympler")
# These find an entry by a name or by a caller's file, whatever code went into it.
_PRIVATE_CACHES = ("TORCH_EXTENSIONS_DIR", "NUMBA_CACHE_DIR")
_DEFAULTS = {
    # Keyed by the graph, so a side could get code from the other's passes. Kernels are still cached by their source.
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
    # The order in which NVML counts, so that the GPU which is locked is the one that is used.
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
}


@dataclass(frozen=True)
class Workspace:
    folder: Path
    variables: Mapping[str, str]
    """The user's environment, with the mark by which the cleanup process knows this run's processes."""

    def measuring_variables(self, side: Path, installed: Mapping[str, str], private: Sequence[str]) -> dict[str, str]:
        """`side` is a folder for its caches, and `installed` the environment in which its code is found."""
        caches = {name: str(self.subfolder(str(side), "caches", name)) for name in (*_PRIVATE_CACHES, *private)}
        harness = [str(self.folder / "harness/kernelwatch/portable/startup"), str(self.folder / "harness")]
        paths = {
            "PYTHONPATH": [*harness, installed.get("PYTHONPATH"), installed.get("ASV_PYTHONPATH")],
            PATH_VARIABLE: [*harness, installed.get(PATH_VARIABLE)],
        }
        python = {name: os.pathsep.join(filter(None, folders)) for name, folders in paths.items()}
        # Bytecode would be written into the user's checkout.
        python |= {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
        python[BYTECODE_VARIABLE] = "" if installed.get("PYTHONDONTWRITEBYTECODE") else "1"
        tuning = {TUNING_VARIABLE: str(self.subfolder("tuning"))}
        return {**_DEFAULTS, **installed, **FORK_SAFE_ENVIRONMENT, **caches, **python, **tuning}

    def subfolder(self, *parts: str) -> Path:
        self.folder.joinpath(*parts).mkdir(parents=True, exist_ok=True)
        return self.folder.joinpath(*parts)


@contextmanager
def open_workspace() -> Iterator[Workspace]:
    if sys.platform != "linux":
        raise KernelwatchError("the gate runs only on Linux")
    folder = Path(tempfile.mkdtemp(prefix="kernelwatch-")).resolve()
    with cleaning_up(folder) as mark:
        variables = {name: value for name, value in os.environ.items() if name not in (*HOOK_VARIABLES, PATH_VARIABLE)}
        workspace = Workspace(folder, variables | {mark: "1"})
        # Links, so that any Python finds the harness and nothing else that is installed beside it.
        for package in _HARNESS:
            if (spec := importlib.util.find_spec(package)) and spec.origin:
                (workspace.subfolder("harness") / package).symlink_to(Path(spec.origin).parent)
        yield workspace


@contextmanager
def cleaning_up(folder: Path) -> Iterator[str]:
    """Yields a variable's name. When the block ends, so do the processes that have it set to 1, and `folder` goes."""
    mark = f"KERNELWATCH_RUN_{secrets.token_hex(8)}"
    command = [sys.executable, "-I", "-S", str(cleanup.__file__), f"{mark}=1", str(folder)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True):
        yield mark
