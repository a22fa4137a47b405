"""Messages between the gate and its processes: JSON, as the two ends may be different Pythons."""

from __future__ import annotations

import json
import signal
from multiprocessing.connection import Connection
from typing import Any

STACK_SIGNAL = signal.SIGUSR2
"""Makes a worker that does not answer print where it is."""


def send(connection: Connection, *message: Any) -> None:
    """A dataclass goes as an object of its fields."""
    connection.send_bytes(json.dumps(message, default=vars).encode())


def receive(connection: Connection) -> list[Any]:
    return list(json.loads(connection.recv_bytes()))
