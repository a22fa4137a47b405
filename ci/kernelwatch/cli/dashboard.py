"""Commands on the history of results."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., object], ...] = ()
