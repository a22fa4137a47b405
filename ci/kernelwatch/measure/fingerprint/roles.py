"""A kernel's arguments in terms that are the same in every process: roles in place of addresses."""

from collections.abc import Sequence

_ALLOCATOR_ALIGNMENT = 512


class Roles:
    def __init__(self, inputs: Sequence[range], scratch: Sequence[range], other: Sequence[range]) -> None:
        """The addresses of the call's inputs, of what it allocates, and of all other memory of the device."""
        self._inputs, self._scratch, self._other = inputs, scratch, other
        self._buffers: dict[int, int] = {}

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
        if any(address in span for span in self._scratch):
            # Numbered as they appear, so that reusing a buffer differs from taking a new one.
            start, offset = divmod(address, _ALLOCATOR_ALIGNMENT)
            return f"buffer{self._buffers.setdefault(start, len(self._buffers))}+{offset}"
        return "" if any(address in span for span in self._other) else argument.hex()
