"""The decorator that makes an ordinary asv benchmark of a function."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Protocol, cast

from kernelwatch.measure.case import Case, Contender, Function, Inputs, Preview, Tolerance
from kernelwatch.measure.version import workload_version

DETAILS_VARIABLE = "KERNELWATCH_DETAILS_FILE"
"""The asv plugin sets it, to tell a benchmark's process where its details go."""


class Benchmark(Protocol):
    """An asv `track_` function that carries its case."""

    case: Case

    def __call__(self, contender: str | None = None) -> dict[str, Any] | float: ...


def benchmark(
    *,
    inputs: Inputs,
    flops: Callable[..., int],
    bytes: Callable[..., int] | None = None,
    reference: Function | None = None,
    contenders: Mapping[str, Contender] | None = None,
    tolerance: Tolerance = None,
    devices: tuple[str, ...] = ("cuda", "cpu"),
    capture: bool = True,
    preview: Preview | None = None,
) -> Callable[[Function], Benchmark]:
    """Declare the decorated function, whose name starts with `track_`, as a kernel benchmark.

    Args:
        inputs: makes the function's arguments on a device; torch's generator is seeded first.
        flops: the floating-point operations of one call, from its arguments.
        bytes: the bytes that one call must move, from its arguments. Default: each input and output once.
        reference: what the result is checked against. Default: the function itself, if there are contenders.
        contenders: ways to run the function, by name, each a series of its own. Default: the function as it is.
        tolerance: the norm-relative error allowed, or a mapping from some dtypes to it. Default: by dtype.
        devices: the benchmark is skipped on any other.
        capture: false for a callable that a CUDA graph cannot capture.
        preview: tells what a call would launch on an architecture, such as `sm_90` or `cpu`, without running there.
    """

    def declare(function: Function) -> Benchmark:
        if not function.__name__.startswith("track_"):
            raise ValueError(f"asv will not find {function.__name__}: its name must start with track_")
        if reference is None and not contenders:
            raise ValueError(f"{function.__name__} would be checked against itself: give a reference or contenders")
        case = Case(
            # asv leaves the suite's own package out of a name.
            name=".".join([*function.__module__.split(".")[1:], function.__name__]),
            function=function,
            inputs=inputs,
            reference=reference or function,
            flops=flops,
            bytes=bytes,
            contenders=dict(contenders or {}),
            tolerance=tolerance,
            devices=devices,
            capture=capture,
            preview=preview,
        )

        def track(contender: str | None = None) -> dict[str, Any] | float:
            from kernelwatch.measure.asv_run import measure_for_asv  # It imports torch.

            return measure_for_asv(case, contender, os.environ.get(DETAILS_VARIABLE))

        track.__name__, track.__doc__ = function.__name__, function.__doc__
        version, source = workload_version(function, inputs)
        vars(track).update(case=case, unit="seconds", version=version, pretty_source=source)
        vars(track).update(params=list(case.contenders), param_names=["contender"] if contenders else [])
        return cast(Benchmark, track)

    return declare
