"""Reads the JSON of NVBench's `--json`, in format 1 and in the unversioned one before it."""

from typing import Any

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.documents import Owners, checked_times, typed
from kernelwatch.harnesses.names import native_name, series_of
from kernelwatch.harnesses.reading import Reading
from kernelwatch.series import Series

_TITLE = "NVBench's JSON"
# The mean, as only recent releases give a median, and an upgrade must not look like a change.
_TIMES = (
    "nv/cold/time/gpu/mean",
    "Average GPU Time (Cold)",
    "nv/cpu_only/time/cpu/mean",
    "nv/batch/time/gpu/mean",
    "Average GPU Time (Batch)",
)
_EXCEPTION = "Unexpected error"
"""NVBench reports a state that threw as skipped, with a reason that starts so."""


class _Value(msgspec.Struct):
    value: int | float | str
    type: str = "string"
    name: str = ""


class _Summary(msgspec.Struct):
    tag: str = ""
    data: list[_Value] | None = None
    value: _Value | None = None
    values: list[_Value] | None = None


class _State(msgspec.Struct):
    device: int | None = None
    axis_values: list[_Value] | dict[str, _Value] | None = None
    summaries: list[_Summary] | dict[str, _Summary] | None = None
    is_skipped: bool = False
    skip_reason: str = ""


class _Benchmark(msgspec.Struct):
    name: str
    states: list[_State] | dict[str, _State] | None


class _Document(msgspec.Struct):
    benchmarks: list[_Benchmark] | None


def readings(document: dict[str, Any]) -> list[Reading]:
    """If several GPUs ran, each one's number is a last parameter, `device`. The selector is for `--benchmark`."""
    by_device = readings_by_device(document)
    has_several = len(by_device.keys() - {None}) > 1
    found = []
    for device, own in by_device.items():
        found += [_on_device(one, device) for one in own] if has_several and device is not None else own
    return found


def readings_by_device(document: dict[str, Any]) -> dict[int | None, list[Reading]]:
    """A benchmark that needs no GPU is under None."""
    benchmarks = typed(document, _Document, _TITLE).benchmarks or []
    states: dict[int | None, dict[Series, list[_State]]] = {}
    owners, selectors = Owners(), {}
    for index, benchmark in enumerate(benchmarks):
        if not (name := native_name(benchmark.name)):
            raise KernelwatchError(f"benchmark {index} has no name")
        for state in benchmark.states.values() if isinstance(benchmark.states, dict) else benchmark.states or []:
            series = series_of(name, _axes(state, benchmark.name))
            owners.claim(series, index, benchmark.name)
            selectors[series] = benchmark.name
            device = state.device if state.device is not None and state.device >= 0 else None
            states.setdefault(device, {}).setdefault(series, []).append(state)
    return {
        device: [_reading(series, repeats, selectors[series]) for series, repeats in own.items()]
        for device, own in states.items()
    }


def _on_device(reading: Reading, device: int) -> Reading:
    params = dict(zip(reading.series.param_names, reading.series.params, strict=True))
    name = "device" if "device" not in params else "device_id"
    series = series_of(reading.series.benchmark, params | {name: str(device)})
    return Reading(series, reading.samples, reading.failure, reading.skipped, reading.selector)


def _axes(state: _State, benchmark: str) -> dict[str, str]:
    given = state.axis_values or []
    axes = given if isinstance(given, dict) else {axis.name: axis for axis in given}
    try:
        return {name: _repr(axis) for name, axis in axes.items()}
    except (ValueError, OverflowError) as error:
        raise KernelwatchError(f"an axis of {benchmark} has a value of the wrong type: {error}") from error


def _repr(axis: _Value) -> str:
    if axis.type == "int64":
        return str(int(axis.value))
    if axis.type == "float64":
        # A range is built by adding steps, which leaves 0.0003 as 0.00030000000000000003.
        return repr(float(f"{float(axis.value):.14g}"))
    return repr(str(axis.value))


def _reading(series: Series, states: list[_State], selector: str) -> Reading:
    for state in states:
        if state.is_skipped and state.skip_reason.startswith(_EXCEPTION):
            return Reading(series, failure=state.skip_reason, selector=selector)
    ran = [state for state in states if not state.is_skipped]
    if not ran:
        return Reading(series, skipped=states[0].skip_reason or "it was skipped", selector=selector)
    times = [time for state in ran if (time := _time(state, series.name)) is not None]
    if not times:
        return Reading(series, failure="NVBench measured no time for it", selector=selector)
    return Reading(series, checked_times(times, series.name), selector=selector)


def _time(state: _State, name: str) -> float | None:
    given = state.summaries or []
    summaries = given if isinstance(given, dict) else {summary.tag: summary for summary in given}
    summary = next((summaries[tag] for tag in _TIMES if tag in summaries), None)
    if summary is None:
        return None
    value = summary.value or next((one for one in summary.data or summary.values or [] if one.name == "value"), None)
    try:
        return float(value.value if value else "")
    except (ValueError, OverflowError) as error:
        raise KernelwatchError(f"the time of {name} is not a number") from error
