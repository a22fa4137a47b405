"""The table from which each program of a combo kernel learns its part, and that part's sizes and pointers.

The table is the kernel's parameter, so a launch copies nothing to the device and can be captured in a CUDA graph.
Its 64-bit words are the number of parts, an entry for each in the order of their programs, all sizes, and all pointers.
"""

from collections.abc import Sequence
from math import gcd

from torch import Tensor

MAX_WORDS = 4092
"""CUDA takes 32,764 bytes of parameters, and Triton adds two pointers."""
_MIN_WORDS = 32
FIRST_PROGRAM = 1 << 32
"""An entry is this times its part's first program, plus its `location`."""

# PTX can index a parameter, which lies in constant memory. Triton has no words for that.
# A part without programs shares its start with the next one, so the search takes the last.
SOURCE = """\
@triton.jit
def word(table, position):
    read: tl.constexpr = "{{ .reg .u64 a; mov.u64 a, {name}_param_0; mad.wide.u32 a, $2, 8, a; ld.param.u64 $0, [a]; }}"
    return tl.inline_asm_elementwise(read, "=l,l,r", [table, position], tl.int64, True, 1)


@triton.jit
def {name}(table, pointer_multiple: tl.constexpr, size_multiple: tl.constexpr):
    # The table has {words} words.
    program = tl.program_id(0)
    found = tl.full([], 1, tl.int32)
    count = word(table, found - 1).to(tl.int32)
    while count > 1:
        half = count >> 1
        found = tl.where((word(table, found + half) >> 32).to(tl.int32) <= program, found + half, found)
        count -= half
    entry = word(table, found)
    program -= (entry >> 32).to(tl.int32)
    location = entry.to(tl.int32)
    form, sizes, pointers = location >> 24, (location >> 12) & 0xFFF, location & 0xFFF
"""
"""The start of the kernel, which finds the program's part. It states the length, as Triton's cache goes by source."""


def location(form: int, sizes: int, pointers: int) -> int:
    """From a part's form, and the positions in the table of its first size and its first pointer."""
    return form << 24 | sizes << 12 | pointers


def padded_length(words: int) -> int:
    """There are few lengths, so that combos of the same forms share one compiled kernel."""
    return min(max(1 << (words - 1).bit_length(), _MIN_WORDS), MAX_WORDS)


def build(
    numbers: Sequence[int], tensors: Sequence[Tensor], round_sizes: Sequence[int]
) -> tuple[list[int], tuple[bool, bool]]:
    """The words, and whether all pointers, and all dynamic sizes that were so when traced, are multiples of 16."""
    addresses = list(map(Tensor.data_ptr, tensors))
    return [*numbers, *addresses], (gcd(16, *addresses) == 16, gcd(16, *round_sizes) == 16)


def multiples(aligned: Sequence[bool]) -> dict[str, int]:
    """The kernel's constant arguments."""
    return {"pointer_multiple": 16 if aligned[0] else 1, "size_multiple": 16 if aligned[1] else 1}
