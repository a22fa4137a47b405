"""The decorator that makes an ordinary asv benchmark of a function."""

import os
import statistics
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from kernelwatch.errors import one_line
from kernelwatch.measure.case import Case, Contender, Function, Inputs, Preview, Tolerance
from kernelwatch.measure.machine import active_device
from kernelwatch.measure.version import workload_version
from kernelwatch.results.details import Details, read_details, record_details

if TYPE_CHECKING:
    from kernelwatch.measure.prepare import Prepared
    from kernelwatch.measure.timers import Average

DETAILS_VARIABLE = "KERNELWATCH_DETAILS_FILE"
_WARM_UP_SAMPLES = 5
_SAMPLES = 20


class Benchmark(Protocol):
    """An asv `track_` function that carries its case."""

    case: Case

    def __call__(self, contender: str | None = None) -> dict[str, Any] | float: ...


@dataclass(frozen=True)
class Series:
    """A case under one of its contenders: the thing that is timed."""

    case: Case
    contender: str | None

    @property
    def name(self) -> str:
        """The name that asv's `--bench` matches."""
        return self.case.name if self.contender is None else f"{self.case.name}({self.contender!r})"

    def prepare(self, average: "Average") -> "Prepared | None":
        """Compile, check and make ready to time; None if the case is not for this machine's device."""
        from kernelwatch.measure.prepare import prepare

        device = active_device()
        return prepare(self.case, self.contender, device, average) if device in self.case.devices else None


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
            return _track(Series(case, contender))

        track.__name__, track.__doc__ = function.__name__, function.__doc__
        version, source = workload_version(function, inputs)
        vars(track).update(case=case, unit="seconds", version=version, pretty_source=source)
        vars(track).update(params=list(case.contenders), param_names=["contender"] if contenders else [])
        return cast(Benchmark, track)

    return declare


def _track(series: Series) -> dict[str, Any] | float:
    """Samples in the form from which asv draws statistics, or its NaN for a skip."""
    # A history has no other side to cancel an interrupt, so one must spoil only its own call.
    prepared = series.prepare(statistics.median)
    if prepared is None:
        return float("nan")
    samples = [prepared.timer.sample() for _ in range(_WARM_UP_SAMPLES + _SAMPLES)][_WARM_UP_SAMPLES:]
    if path := os.environ.get(DETAILS_VARIABLE):
        details = prepared.details
        try:
            details = replace(details, fingerprint=prepared.fingerprint())
        except Exception as error:  # The timing is worth keeping without it.
            print(f"kernelwatch: no fingerprint for {series.name}: {one_line(error)}", file=sys.stderr)
        try:
            details = _with_roofline(details, read_details(Path(path)).values())
        except RuntimeError as error:
            print(f"kernelwatch: no roofline for {series.name}: {one_line(error)}", file=sys.stderr)
        record_details(Path(path), series.name, details)
    return {"samples": samples, "number": prepared.timer.calls}


def _with_roofline(details: Details, earlier: Iterable[Details]) -> Details:
    """The ceilings are measured once for each dtype of a run."""
    from kernelwatch.measure.roofline import measure_ceilings

    if known := next((one for one in earlier if one.dtype == details.dtype and one.peak_flops), None):
        return replace(details, peak_bytes=known.peak_bytes, peak_flops=known.peak_flops)
    ceilings = measure_ceilings([details.dtype])
    return replace(details, peak_bytes=ceilings["bytes"], peak_flops=ceilings[details.dtype])
