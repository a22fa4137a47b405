"""A library's kernel, of which only the name is known."""

import ctypes

from kernelwatch.fingerprint import Kernel


def library_kernel(name: str) -> Kernel:
    return Kernel(_demangled(name).removeprefix("void "), "library")


def _demangled(name: str) -> str:
    if not name.startswith("_Z"):
        return name
    try:
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return name
    demangle.restype = ctypes.c_char_p
    return str((demangle(name.encode(), None, None, None) or name.encode()).decode())
