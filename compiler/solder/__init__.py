"""solder: a `torch.compile` backend that fuses a graph into Triton kernels on a GPU and C++ on a CPU."""

from solder.attention.registry import Config as AttentionConfig
from solder.attention.registry import Problem as AttentionProblem
from solder.attention.registry import attention_heuristic
from solder.entry import backend
from solder.errors import CompileError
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
