"""What the command line says of the cluster. It is checked before any work starts."""

import importlib.util
import re
from dataclasses import dataclass

from kernelwatch.errors import KernelwatchError

LOCAL = "local"
ADDRESS = re.compile(r"(?P<client>ray://)?(?P<host>[\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>[0-9]{1,5})")


@dataclass(frozen=True)
class ClusterOptions:
    address: str
    gpu: str | None = None
    """Part of a model's name, or `none`."""
    tasks: int | None = None
    """The most to run at once."""

    def __post_init__(self) -> None:
        match = ADDRESS.fullmatch(self.address)
        if self.address not in (LOCAL, "auto") and not (match and 0 < int(match["port"]) < 1 << 16):
            raise KernelwatchError(f"--ray is local, auto, HOST:PORT or ray://HOST:PORT, not {self.address!r}")
        if importlib.util.find_spec("ray") is None:
            raise KernelwatchError("--ray needs Ray: pip install 'kernelwatch[ray]'")
