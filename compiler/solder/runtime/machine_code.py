"""Compiles a Triton kernel's source to machine code, and keeps that in solder's cache.

`triton.compile` runs the same stages. But to find even a cached kernel it hashes its whole library and parses the
source, and it writes out every stage.
"""

import hashlib
import os
import pickle
import re
from collections import namedtuple
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache as memoize
from functools import cached_property
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton._C import libtriton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler import ASTSource, CompiledKernel, make_backend
from triton.language.extra import libdevice

from solder.runtime import cache, modules

ALIGNMENT = 16
_SAMPLED_BYTES = 1 << 20


@dataclass(frozen=True)
class Request:
    """With the toolchain, all that decides the machine code."""

    name: str
    source: str
    signature: Mapping[str, str]
    aligned: tuple[bool, ...]
    options: Mapping[str, Any]
    capability: int
    stages: int
    shared_memory: int
    constants: Mapping[str, int] = field(default_factory=dict)
    array_bytes: int = 0
    """Unless this is 0, the first parameter is an array that is passed by value."""

    @cached_property
    def parsed(self) -> Any:
        function = modules.execute(modules.save(self.source), triton=triton, tl=tl, libdevice=libdevice)[self.name]
        facts = {(position,): [["tt.divisibility", ALIGNMENT]] for position, known in enumerate(self.aligned) if known}
        return ASTSource(function, self.signature, dict(self.constants), facts)


class MachineCode(CompiledKernel):  # type: ignore[misc]
    """What tools read of Triton's own result. Only solder can launch it."""

    def __init__(self, request: Request, metadata: dict[str, Any], ptx: str, cubin: bytes) -> None:
        self.metadata = _record_type(tuple(metadata))(**metadata)
        self.name, self.kernel, self.asm = metadata["name"], cubin, {"ptx": ptx, "cubin": cubin}
        self.module = None
        self.function = self.n_regs = 0
        self._request = request

    @property
    def src(self) -> Any:
        return self._request.parsed


@memoize
def _record_type(fields: tuple[str, ...]) -> Any:
    return namedtuple("Metadata", fields)


def machine_code(request: Request) -> MachineCode:
    variables = libtriton.get_cache_invalidating_env_vars()
    defaults = vars(_backend(request).parse_options({}))  # The environment sets some.
    libraries = [_digest(Path(path)) for _, path in defaults["extern_libs"]]
    assembler = get_ptxas(request.capability)
    toolchain = _triton_version(), assembler.version, _digest(Path(assembler.path)), libraries
    key = cache.key(request, toolchain, sorted(variables.items()), defaults | {"extern_libs": None})
    path = cache.entry("machine-code", key, lambda path: path.write_bytes(pickle.dumps(_compile(request))))
    return MachineCode(request, *pickle.loads(cache.read_bytes(path)))


def _backend(request: Request) -> Any:
    return make_backend(GPUTarget("cuda", request.capability, 32))


def _compile(request: Request) -> tuple[dict[str, Any], str, bytes]:
    backend = _backend(request)
    # The epilogue's shared memory is known only after lowering, and Triton does not check that it all fits.
    for pipeline_stages in range(request.stages, 0, -1):
        options = backend.parse_options({**request.options, "num_stages": pipeline_stages})
        metadata = {"target": backend.target, **vars(options)}
        stages: dict[str, Any] = {}
        backend.add_stages(stages, options, request.parsed.language)
        context = libtriton.ir.context()
        libtriton.ir.load_dialects(context)
        backend.load_dialects(context)
        implementation = backend.get_codegen_implementation(options), backend.get_module_map()
        code = request.parsed.make_ir(backend.target, options, *implementation, context)
        for stage in ("ttir", "ttgir", "llir"):
            code = stages[stage](code, metadata)
        if metadata["shared"] <= request.shared_memory:
            break
    ptx = stages["ptx"](code, metadata)
    if request.array_bytes:
        ptx = _with_array_parameter(ptx, request)
    return metadata, ptx, stages["cubin"](ptx, metadata)


def _with_array_parameter(ptx: str, request: Request) -> str:
    """Triton cannot declare one."""
    name = f"{request.name}_param_0"
    changed, found = re.subn(rf"\.param .* {name},", f".param .align 8 .b8 {name}[{request.array_bytes}],", ptx)
    if found != 1:
        raise RuntimeError("Triton's PTX does not declare the first parameter as expected")
    return changed


@memoize
def _triton_version() -> str:
    package = Path(triton.__file__).parent
    folders = ("compiler", "language", "backends/nvidia")
    sources = sorted(path for folder in folders for path in (package / folder).rglob("*.py"))
    return cache.key(triton.__version__, *map(_digest, (Path(libtriton.__file__), *sources)))


@memoize
def _digest(path: Path) -> str:
    """Of a large binary only the size and the ends count. They hold its build id and its tables of symbols."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        digest = hashlib.sha256(file.read(_SAMPLED_BYTES))
        file.seek(max(size - _SAMPLED_BYTES, file.tell()))
        digest.update(file.read())
    return f"{size} {digest.hexdigest()}"
