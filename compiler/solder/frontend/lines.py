"""Where in the user's code an operation comes from."""

import re
from pathlib import Path

import torch
from torch import fx

from solder.errors import Origin

_FRAME = re.compile(r'File "([^"\n]*)", line (\d+)')
_TORCH = f"{Path(torch.__file__).parent}/"


def origin_of(node: fx.Node) -> Origin:
    """The innermost line that is not torch's own. For a backward operation it is the forward one's."""
    op = getattr(node.target, "overloadpacket", node.target)
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    lines = [":".join(frame) for frame in frames if not frame[0].startswith(_TORCH)]
    origin = Origin(getattr(op, "__name__", str(op)))
    if lines:
        origin.line = lines[-1]
    return origin
