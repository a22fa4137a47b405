"""solder: a `torch.compile` backend that fuses a graph into Triton kernels on a GPU and C++ on a CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from solder.entry import backend
from solder.errors import CompileError

if TYPE_CHECKING:
    from solder.attention.registry import Config as AttentionConfig
    from solder.attention.registry import Problem as AttentionProblem
    from solder.attention.registry import attention_heuristic
    from solder.explanation import explain
    from solder.matmul.registry import Config as MatmulConfig
    from solder.matmul.registry import Problem as MatmulProblem
    from solder.matmul.registry import matmul_heuristic

__all__ = [
    "AttentionConfig",
    "AttentionProblem",
    "CompileError",
    "MatmulConfig",
    "MatmulProblem",
    "attention_heuristic",
    "backend",
    "explain",
    "matmul_heuristic",
]

# Imported on first use, so that a warm start does not load the passes.
_LAZY = {
    "AttentionConfig": ("attention.registry", "Config"),
    "AttentionProblem": ("attention.registry", "Problem"),
    "attention_heuristic": ("attention.registry", "attention_heuristic"),
    "explain": ("explanation", "explain"),
    "MatmulConfig": ("matmul.registry", "Config"),
    "MatmulProblem": ("matmul.registry", "Problem"),
    "matmul_heuristic": ("matmul.registry", "matmul_heuristic"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'solder' has no attribute {name!r}")
    module, attribute = _LAZY[name]
    return getattr(import_module(f"solder.{module}"), attribute)
