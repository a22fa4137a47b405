"""A compiled graph, as data that can be stored and as a function."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

# These define operators that a module may call.
import solder.frontend.chunked_loss
import solder.frontend.routing
import solder.runtime.attention  # noqa: F401
from solder.errors import CompileError, CppError, TritonError
from solder.frontend.capture import Runner
from solder.frontend.torch_private import cudnn_version
from solder.options import Options
from solder.runtime import cache, modules
from solder.runtime.replay import Replayer
from solder.target import device_target

_TRACED = "traced"


class Replay(NamedTuple):
    """What replaying a module as a CUDA graph needs to know."""

    mutated_inputs: Collection[int]
    device: torch.device


class CompiledGraph:
    """A runner. Its pickle names its module's entry in the cache."""

    def __init__(
        self,
        path: Path,
        constants: Sequence[Any],
        replay: Replay | None,
        explain: Callable[[CppError | TritonError], CompileError] = lambda error: error,
    ) -> None:
        self._name, self._constants, self._replay, self._explain = path.name, constants, replay, explain
        try:
            module = modules.execute(path)
        except CppError as error:
            raise explain(error) from error
        self.has_failed = any(getattr(kernel, "has_failed", False) for kernel in module.values())
        self._call: Runner = Replayer(module["call"], module["launches"], *replay) if replay else module["call"]

    def __call__(self, args: list[Any]) -> Sequence[Any]:
        args.extend(self._constants)
        try:
            return self._call(args)
        except TritonError as error:  # A Triton kernel reports its errors at its first launch.
            raise self._explain(error) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, (self._name, self._constants, self._replay)


def _load(name: str, constants: Sequence[Any], replay: Replay | None) -> CompiledGraph:
    if (path := cache.find("graph", name)) is None:
        raise FileNotFoundError(f"the module {name} is missing or damaged")
    for operator in set(re.findall(r"torch\.ops\.solder\.(\w+)", cache.read_text(path))):
        getattr(torch.ops.solder, operator)  # One that only a pass defines must fail here, not in the first call.
    graph = CompiledGraph(path, constants, replay)
    if graph.has_failed:  # Only compiling can name the user's line.
        raise CompileError("a kernel cannot be built")
    return graph


class TracedGraphs:
    """The cache's entries for the graphs that are compiled with one set of options."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def key(self, description: object, devices: Sequence[torch.device]) -> str:
        machines = [self._machine(device) for device in (*devices, torch.device("cpu"))]
        return cache.key(cache.compiler_version(), description, machines, self._options, self._options.cudagraphs)

    def _machine(self, device: torch.device) -> object:
        if device.type == "cuda":  # torch chooses among its libraries by their versions.
            return device_target(device, None), torch.cuda.get_device_name(device), cudnn_version()
        return device_target(device, self._options.target) if device.type == "cpu" else device

    def read(self, key: str) -> bytes | None:
        path = cache.find(_TRACED, key)
        return cache.read_bytes(path) if path else None

    def write(self, key: str, content: bytes) -> None:
        with suppress(CompileError, OSError):  # A cache that is read-only or full may still hold the kernels.
            cache.entry(_TRACED, key, lambda path: path.write_bytes(content))

    def discard(self, key: str) -> None:
        cache.discard(_TRACED, key)
