"""Replaces each address among a kernel's arguments by its role, such as `input0+16`, which all processes agree on."""

from collections.abc import Callable, Sequence

ALLOCATOR_ALIGNMENT = 512


class Roles:
    def __init__(
        self,
        inputs: Sequence[range],
        scratch: Sequence[range],
        is_memory: Callable[[int], bool],
        numbered: bool = True,
    ) -> None:
        """The addresses of the inputs, and of the segments that the calls allocate from.

        Buffers cannot be `numbered` in a timed graph, where padding of random sizes decides which one is reused.
        """
        self._inputs, self._scratch, self._is_memory, self._numbered = inputs, scratch, is_memory, numbered
        self._buffers: dict[tuple[int, int], int] = {}
        self._segments: dict[range, int] = {}

    @property
    def buffers(self) -> tuple[str, ...]:
        """Where each buffer met so far lies, which shows how far apart two are and whether they overlap."""
        return tuple(f"segment{segment}+{offset}" for segment, offset in self._buffers)

    def of(self, arguments: Sequence[bytes]) -> tuple[str, ...] | None:
        """None if any is unknown, or points to memory whose content the two sides may not share."""
        roles = tuple(self._role(argument) for argument in arguments)
        return roles if roles and all(roles) else None

    def _role(self, argument: bytes) -> str:
        if len(argument) > 8:  # A structure, such as a tensor map, may hold addresses.
            words = [self._role(argument[start : start + 8]) for start in range(0, len(argument), 8)]
            return ",".join(words) if all(words) else ""
        if len(argument) != 8:
            return argument.hex()
        address = int.from_bytes(argument, "little")
        for place, span in enumerate(self._inputs):
            if address in span:
                return f"input{place}+{address - span.start}"
        for span in self._scratch:
            if address in span:
                return self._buffer(span, address)
        return "" if self._is_memory(address) else argument.hex()

    def _buffer(self, span: range, address: int) -> str:
        offset = address % ALLOCATOR_ALIGNMENT
        if not self._numbered:
            return f"buffer+{offset}"
        # Numbered as they appear, so that reusing a buffer differs from taking a new one.
        place = self._segments.setdefault(span, len(self._segments)), address - offset - span.start
        return f"buffer{self._buffers.setdefault(place, len(self._buffers))}+{offset}"
