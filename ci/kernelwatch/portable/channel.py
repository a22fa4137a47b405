"""Messages between the gate and its processes: JSON, as the two ends may be different Pythons."""

from __future__ import annotations

import json
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

STACK_SIGNAL = signal.SIGUSR2
"""Makes a worker that does not answer print where it is."""


@contextmanager
def short_address(path: str) -> Iterator[str]:
    """The path of a socket may have only 107 bytes."""
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def send(connection: Connection, *message: Any) -> None:
    """A dataclass goes as an object of its fields."""
    connection.send_bytes(json.dumps(message, default=vars).encode())


def receive(connection: Connection) -> list[Any]:
    return list(json.loads(connection.recv_bytes()))
