"""What one call launches: the exact facts that stand beside a timing, and explain a change in it."""

import math
from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["triton", "cuda", "cpp", "library"]
"""`cuda` is a kernel of a compiled extension. Of a `library`'s, only the name is known."""
Attributes = tuple[tuple[str, str], ...]
"""CUDA's settings, each a title and a value."""


@dataclass(frozen=True)
class Kernel:
    name: str
    kind: Kind
    code: str = ""
    """A hash of a GPU kernel's machine code, or of C++ source."""
    source: str = ""
    registers: int = 0
    spilled: int = 0
    """Bytes of stack per thread."""
    instructions: int = 0
    loads: tuple[int, ...] = ()
    """The width in bits of each instruction that loads from global memory; 0 for a TMA copy."""
    stores: tuple[int, ...] = ()
    variables: bool = False
    """Whether it has variables of its own in global memory, whose values no argument shows."""
    shared: int = 0
    """Bytes of static shared memory that its launches do not count."""


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    shared: int = 0
    arguments: tuple[str, ...] | None = None
    """Each scalar's bytes and each pointer's role. None unless they are all known."""
    after: tuple[int, ...] = ()
    """The indices of the launches that this one waits for."""
    attributes: Attributes | None = None
    """Those of the launch, its function and its edges that are not at their default. None if they are not known."""


@dataclass(frozen=True)
class Fingerprint:
    """A field that is None was not recorded, and so is no evidence of a change."""

    launches: tuple[Launch, ...]
    inputs: str = ""
    """A checksum of the call's input tensors."""
    layout: str | None = None
    """A hash of their dtypes, shapes, strides, alignment and aliasing."""
    buffers: tuple[str, ...] | None = None
    """Where in the call's scratch memory each buffer that its arguments name lies."""
    context: Attributes | None = None
    """The settings that hold for every launch."""
    period: int | None = None
    """After how many calls their work repeats: 1 if all do the same, 0 if it was not seen to repeat."""
    sample: str | None = None
    """A hash of all the launches of the timed graph."""
    is_serial: bool | None = None
    """Whether each launch waits for the one before, as in a single stream."""


def share_kernels(fingerprint: Fingerprint) -> dict[str, Any]:
    """The form that is stored and sent. A model launches one kernel many times, so launches refer to it by number."""
    kernels = dict.fromkeys(launch.kernel for launch in fingerprint.launches)
    numbers = {kernel: number for number, kernel in enumerate(kernels)}
    launches = [vars(launch) | {"kernel": numbers[launch.kernel]} for launch in fingerprint.launches]
    return vars(fingerprint) | {"kernels": list(kernels), "launches": launches}


def inline_kernels(fields: dict[str, Any]) -> dict[str, Any]:
    """Undo `share_kernels`. Any other JSON object comes back as it is."""
    match fields:
        case {"kernels": list(kernels), "launches": list(launches)}:
            for launch in launches:
                launch["kernel"] = kernels[launch["kernel"]]
                # Older releases stored a preview's grid as it came, which may be in floats.
                launch["grid"] = [math.ceil(size) for size in launch.get("grid", ())]
    return fields
