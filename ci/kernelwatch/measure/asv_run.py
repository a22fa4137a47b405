"""Measures a kernel benchmark for `asv run`, and stores its details beside asv's result."""

import statistics
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.measure import sweep
from kernelwatch.measure.case import Case
from kernelwatch.measure.machine import active_device
from kernelwatch.measure.measured import Measured, leave
from kernelwatch.measure.prepare import Prepared, prepare
from kernelwatch.measure.roofline import measure_ceilings
from kernelwatch.measure.version import series_workload
from kernelwatch.series import Series
from kernelwatch.suite import Skipped

_WARM_UP_SAMPLES = 5
_SAMPLES = 20


def measure_for_asv(case: Case, values: Sequence[Any], details_file: str | None) -> dict[str, Any] | float:
    """One combination's samples in the form from which asv draws statistics, or its NaN for a skip."""
    device, chosen = active_device(), sweep.combination(case, values)
    try:
        chosen.require(device)
        # A history has no other side to cancel an interrupt, so an interrupt must spoil only its own call.
        prepared = prepare(chosen.case, chosen.contender, device, average=statistics.median)
    except Skipped:
        return float("nan")
    samples = [prepared.timer.sample() for _ in range(_WARM_UP_SAMPLES + _SAMPLES)][_WARM_UP_SAMPLES:]
    series = Series(case.name, tuple(map(sweep.label, values)))
    if reason := prepared.details.unchecked:
        print(f"kernelwatch: {series.name} is not checked: {reason}", file=sys.stderr)
    workload = series_workload(case.function, case.inputs, case.params, chosen.values, prepared.details.inputs)
    leave(Measured(list(series.params), workload, prepared.details.memory))
    if details_file:
        try:
            _store_details(prepared, series.name, Path(details_file))
        except KernelwatchError as error:
            print(f"kernelwatch: no details for {series.name}: {error}", file=sys.stderr)
    return {"samples": samples, "number": prepared.timer.calls}


def _store_details(prepared: Prepared, name: str, path: Path) -> None:
    """The timing is worth keeping without a fingerprint or a roofline."""
    # Only under the plugin. An environment that asv builds may lack msgspec.
    from kernelwatch.results.details import Details, read_details, record_details

    sampling = prepared.details
    details = Details(prepared.timer.kind, sampling.cached, sampling.bytes, sampling.flops, sampling.dtype)
    try:
        details = replace(details, fingerprint=prepared.fingerprint())
    except Exception as error:
        print(f"kernelwatch: no fingerprint for {name}: {one_line(error)}", file=sys.stderr)

    # The roofline is measured once for each dtype of a run.
    earlier = [one for one in read_details(path).values() if one.dtype == details.dtype and one.peak_flops]
    if earlier:
        details = replace(details, peak_bytes=earlier[0].peak_bytes, peak_flops=earlier[0].peak_flops)
    else:
        try:
            ceilings = measure_ceilings([details.dtype])
            details = replace(details, peak_bytes=ceilings["bytes"], peak_flops=ceilings[details.dtype])
        except RuntimeError as error:
            print(f"kernelwatch: no roofline for {name}: {one_line(error)}", file=sys.stderr)
    record_details(path, name, details)
