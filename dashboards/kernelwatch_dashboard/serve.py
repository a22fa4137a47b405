"""Serves a built site to this machine only."""

from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from kernelwatch.errors import KernelwatchError

LOOPBACK = "127.0.0.1"


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self) -> BytesIO | BinaryIO | None:
        # Guards against DNS rebinding, by which a page on the web could read the results.
        if self.headers.get("Host", LOOPBACK).partition(":")[0].lower() not in (LOOPBACK, "localhost"):
            self.send_error(HTTPStatus.FORBIDDEN, f"The preview answers only as {LOOPBACK} or localhost")
            return None
        return super().send_head()

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-cache")
        super().end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing."""


def open_server(folder: Path, port: int) -> ThreadingHTTPServer:
    try:
        return ThreadingHTTPServer((LOOPBACK, port), partial(_Handler, directory=folder))
    except OSError as error:
        raise KernelwatchError(f"cannot serve on port {port}: {error.strerror}; choose another with --port") from error
