"""Continuous benchmarking for GPU kernels."""

from typing import TYPE_CHECKING, Any

from kernelwatch.errors import KernelwatchError

if TYPE_CHECKING:
    from kernelwatch.analysis.judge import judge
    from kernelwatch.results.history import load

__all__ = ["KernelwatchError", "judge", "load"]


def __getattr__(name: str) -> Any:
    # Every benchmark process imports this package, and none of them should pay for pandas and SciPy.
    if name == "judge":
        from kernelwatch.analysis.judge import judge

        return judge
    if name == "load":
        from kernelwatch.results.history import load

        return load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
