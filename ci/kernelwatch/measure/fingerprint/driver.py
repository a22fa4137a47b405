"""The nodes of a CUDA graph, read through the driver's C interface. Needs a driver for CUDA 12.4 or later."""

import ctypes
import struct
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

from kernelwatch.fingerprint import Attributes
from kernelwatch.measure.fingerprint.attributes import OF_A_CONTEXT, OF_A_FUNCTION, OF_A_NODE, WINDOW, Setting

_KERNEL_NODE = 0
# By a node's type: its name, the call that gives its parameters, and where in them its extent lies.
_TRANSFERS = {
    1: ("memcpy", "cuGraphMemcpyNodeGetParams", slice(176, 200)),
    2: ("memset", "cuGraphMemsetNodeGetParams", slice(20, 40)),
}
_INVALID_VALUE = 1
_MEMORY_TYPE = 2  # CUpointer_attribute
_PREFER_SHARED, _PREFER_L1 = 1, 2  # CUfunc_cache
_WARP, _PROBE_BYTES = 32, 40_000
_Value = c_uint64 * 32
"""Room for any attribute, or for the parameters of a transfer."""


class DriverError(RuntimeError):
    """The driver is missing, refused a call, or is too old to have it."""


class _KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2"""

    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared", c_uint),
        ("arguments", POINTER(c_void_p)),
        ("extra", c_void_p),
        ("kernel", c_void_p),
        ("context", c_void_p),
    )


@dataclass(frozen=True)
class Node:
    name: str
    after: tuple[int, ...]
    function: int = 0
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    shared: int = 0
    arguments: tuple[bytes, ...] = ()
    """Empty if the driver does not tell them. A transfer has the words of its extent."""
    attributes: Attributes | None = ()
    """Those that are not at their default. None if any cannot be read, or the launch is in another context."""
    window: bytes = b""
    """The address at which its access policy window starts, if it has one."""


class Driver:
    def __init__(self, library: str = "libcuda.so.1") -> None:
        try:
            self._library = ctypes.CDLL(library)
        except OSError as error:
            raise DriverError(f"reading a CUDA graph needs NVIDIA's driver: {error}") from error
        self._of_functions: dict[int | None, Attributes] = {}
        self._context = self._read(c_void_p, "cuCtxGetCurrent")

    def nodes(self, graph: int) -> list[Node]:
        """In the order of capture."""
        handles = self._handles(graph)
        places = {handle: place for place, handle in enumerate(handles)}
        return [
            self._node(c_void_p(handle), sorted((places[one], data) for one, data in self._dependencies(handle)))
            for handle in handles
        ]

    def context(self) -> Attributes | None:
        """The settings that hold for every launch. None if any cannot be read."""
        try:
            limits = [(one.title, self._read(c_size_t, "cuCtxGetLimit", one.number)) for one in OF_A_CONTEXT]
            cache = self._read(c_int, "cuCtxGetCacheConfig")
        except DriverError:
            return None
        return tuple((title, str(value)) for title, value in [*limits, ("context's cache config", cache)])

    def is_memory(self, address: int) -> bool:
        """Whether a kernel can reach this address, whoever allocated it, on the device or on the host."""
        return not self._status("cuPointerGetAttribute", byref(c_uint()), _MEMORY_TYPE, c_uint64(address))

    def _node(self, handle: c_void_p, edges: list[tuple[int, int]]) -> Node:
        kind, node, after = c_int(), _KernelNode(), tuple(place for place, _ in edges)
        self._call("cuGraphNodeGetType", handle, byref(kind))
        if kind.value in _TRANSFERS:
            name, getter, extent = _TRANSFERS[kind.value]
            self._call(getter, handle, parameters := _Value())
            words = struct.iter_unpack("4s", bytes(parameters)[extent])
            return Node(name, after, arguments=tuple(word for (word,) in words))
        if kind.value != _KERNEL_NODE:
            return Node(f"graph node of type {kind.value}", after)
        self._call("cuGraphKernelNodeGetParams_v2", handle, byref(node))
        function = c_void_p(node.function or self._read(c_void_p, "cuKernelGetFunction", c_void_p(node.kernel)))
        name = (self._read(c_char_p, "cuFuncGetName", function) or b"").decode()
        arguments = self._arguments(function, node.arguments) if node.arguments else ()
        shape = tuple(node.grid), tuple(node.block), node.shared
        attributes: Attributes | None
        try:
            attributes = (*self._attributes(handle, function), *_edge_attributes(edges))
            window = self._node_attribute(handle, WINDOW)[:8] if WINDOW.title in dict(attributes) else b""
        except DriverError:
            attributes, window = None, b""
        if node.context and node.context != self._context:
            # Such as a green context, which has only some of the multiprocessors.
            attributes = None
        return Node(name, after, function.value or 0, *shape, arguments, attributes, window)

    def _attributes(self, node: c_void_p, function: c_void_p) -> Iterator[tuple[str, str]]:
        for setting in OF_A_NODE:
            status = self._status("cuGraphKernelNodeGetAttribute", node, setting.number, value := _Value())
            if not status:
                yield from _unless_default(setting, bytes(value))
            elif not (setting.is_optional and status == _INVALID_VALUE):
                raise DriverError(f"reading the {setting.title} failed with CUDA error {status}")
        if function.value not in self._of_functions:
            self._of_functions[function.value] = tuple(self._function_attributes(function))
        yield from self._of_functions[function.value]

    def _function_attributes(self, function: c_void_p) -> Iterator[tuple[str, str]]:
        for setting in OF_A_FUNCTION:
            self._call("cuFuncGetAttribute", value := _Value(), setting.number, function)
            yield from _unless_default(setting, bytes(value))
        yield from self._cache_config(function)

    def _cache_config(self, function: c_void_p) -> Attributes:
        """CUDA has no call to read it. But only a function without one has an occupancy that follows the context's."""
        original, blocks = self._read(c_int, "cuCtxGetCacheConfig"), set()
        try:
            for config in (_PREFER_SHARED, _PREFER_L1):
                self._call("cuCtxSetCacheConfig", config)
                occupancy = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
                blocks.add(self._read(c_int, occupancy, function, _WARP, c_size_t(_PROBE_BYTES)))
        finally:
            self._call("cuCtxSetCacheConfig", original)
        return () if len(blocks) > 1 else (("function's cache config", f"room for {blocks.pop()} × 40 kB"),)

    def _node_attribute(self, node: c_void_p, setting: Setting) -> bytes:
        self._call("cuGraphKernelNodeGetAttribute", node, setting.number, value := _Value())
        return bytes(value)

    def _arguments(self, function: c_void_p, pointers: Any) -> tuple[bytes, ...]:
        found: list[bytes] = []
        offset, size = c_size_t(), c_size_t()
        while not (
            status := self._status("cuFuncGetParamInfo", function, c_size_t(len(found)), byref(offset), byref(size))
        ):
            found.append(ctypes.string_at(pointers[len(found)], size.value))
        # The driver has no count of parameters: it refuses the index after the last.
        return tuple(found) if status == _INVALID_VALUE else ()

    def _dependencies(self, node: int) -> list[tuple[int, int]]:
        """Each node that this one waits for, and the edge's eight bytes of data."""
        count = c_size_t()
        self._call("cuGraphNodeGetDependencies_v2", c_void_p(node), None, None, byref(count))
        handles, edges = (c_void_p * count.value)(), (c_uint64 * count.value)()
        if count.value:
            self._call("cuGraphNodeGetDependencies_v2", c_void_p(node), handles, edges, byref(count))
        return list(zip(handles, edges, strict=True))

    def _handles(self, graph: int) -> list[int]:
        count = c_size_t()
        self._call("cuGraphGetNodes", c_void_p(graph), None, byref(count))
        handles = (c_void_p * count.value)()
        if count.value:
            self._call("cuGraphGetNodes", c_void_p(graph), handles, byref(count))
        return list(handles)

    def _read(self, kind: Any, function: str, *arguments: Any) -> Any:
        """What a call writes through its first argument."""
        self._call(function, byref(value := kind()), *arguments)
        return value.value

    def _call(self, function: str, *arguments: Any) -> None:
        if status := self._status(function, *arguments):
            raise DriverError(f"{function} failed with CUDA error {status}")

    def _status(self, function: str, *arguments: Any) -> int:
        if not hasattr(self._library, function):
            raise DriverError(f"the driver has no {function}; reading a CUDA graph needs one for CUDA 12.4")
        return int(getattr(self._library, function)(*arguments))


def _unless_default(setting: Setting, raw: bytes) -> Iterator[tuple[str, str]]:
    values = struct.unpack_from(f"<{setting.layout}", raw)
    if values != setting.default:
        yield setting.title, "/".join(f"{value:.9g}" if isinstance(value, float) else str(value) for value in values)


def _edge_attributes(edges: list[tuple[int, int]]) -> Iterator[tuple[str, str]]:
    """An ordinary edge has no data."""
    if any(data for _, data in edges):
        yield "programmatic dependency", "/".join(f"{data:#x}" for _, data in edges)
