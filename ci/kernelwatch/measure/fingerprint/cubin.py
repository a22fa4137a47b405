"""What a cubin's machine code is, apart from the names and line numbers that come with it."""

import hashlib
import json
import re
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kernelwatch.fingerprint import Kernel
from kernelwatch.portable.cache import cache_folder
from kernelwatch.results.atomic import write_json

_LOADED_ONTO_THE_DEVICE = 0x2  # SHF_ALLOC
_WITHOUT_CONTENT = 8  # SHT_NOBITS
_VARIABLES = b"\0.nv.global\0"  # In the table of sections' names. Strings and tables go to `.nv.global.init`.
_INSTRUCTION = re.compile(r"^\s*/\*[0-9a-f]+\*/\s+(?:@!?\w+\s+)?([A-Z][\w.]*)", re.MULTILINE)
_WIDTHS = {"U8": 8, "S8": 8, "U16": 16, "S16": 16, "64": 64, "128": 128, "256": 256}
_LOADS, _STORES = ("LDG", "LDGSTS", "UTMALDG"), ("STG", "UTMASTG")


def describe_cubin(name: str, source: str, cubin: bytes) -> Kernel:
    code = hashlib.sha256(repr(list(_device_sections(cubin))).encode()).hexdigest()[:32]
    # The disassembler takes a second to start, whatever the kernel.
    cached = cache_folder("machine-code-1", f"{code}.json")
    try:
        counts = json.loads(cached.read_bytes())
    except (OSError, ValueError):
        counts = _count(cubin)
        with suppress(OSError):
            write_json(cached, counts)
    accesses = {kind: tuple(counts[kind]) for kind in ("loads", "stores")}
    return Kernel(name, "triton", code, source, **counts | accesses, variables=_VARIABLES in cubin)


def _device_sections(elf: bytes) -> Iterator[bytes | int]:
    """The content of each section that the device sees, or its size if it starts as zeros."""
    (table,), (entry_size, count) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<HH", elf, 0x3A)
    for place in range(count):
        _, kind, flags, _, offset, size = struct.unpack_from("<IIQQQQ", elf, table + place * entry_size)
        if flags & _LOADED_ONTO_THE_DEVICE:
            yield size if kind == _WITHOUT_CONTENT else elf[offset : offset + size]


def _count(cubin: bytes) -> dict[str, Any]:
    from triton import knobs

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        usage, listing = (
            subprocess.run([tool.path, option, file.name], capture_output=True, text=True, check=True).stdout
            for tool, option in ((knobs.nvidia.cuobjdump, "-res-usage"), (knobs.nvidia.nvdisasm, "-c"))
        )
    instructions = [opcode.split(".") for opcode in _INSTRUCTION.findall(listing) if opcode != "NOP"]
    return {
        "registers": max(map(int, re.findall(r"\bREG:(\d+)", usage))),
        "spilled": max(map(int, re.findall(r"\bSTACK:(\d+)", usage))),
        "instructions": len(instructions),
        "loads": [_width(parts) for parts in instructions if parts[0] in _LOADS],
        "stores": [_width(parts) for parts in instructions if parts[0] in _STORES],
    }


def _width(opcode: list[str]) -> int:
    return 0 if opcode[0].startswith("UTMA") else next((_WIDTHS[part] for part in opcode if part in _WIDTHS), 32)
