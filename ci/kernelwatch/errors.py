"""The error that the command line shows as one line, with exit status 2."""


class KernelwatchError(Exception):
    """The work could not be done; the message names the cause."""

    def __init__(self, message: str = "", trace: str = "") -> None:
        """`trace` is the end of what a failing program printed."""
        super().__init__(message)
        self.trace = trace


def one_line(error: BaseException) -> str:
    """The type of an exception and the first line of its message, or more if that only introduces the cause."""
    text = f"{type(error).__name__}:"
    for line in str(error).splitlines():
        if line.strip() and text.endswith(":"):
            text += f" {line.strip()}"
    return text.rstrip(":")
