"""Says of each imported series whether higher is better, where its unit does not."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.imports.found import Found
from kernelwatch.series import Series


def open_units(runs: Iterable[Found]) -> set[str]:
    """Those of the series whose direction the user may give."""
    return {reading.series.unit for found in runs for reading in found.readings if _is_open(reading.series)}


def directed(runs: Sequence[Found], higher_is_better: bool | None, units: set[str]) -> list[Found]:
    """Among several `units`, the option is for those that do not tell. It must not turn `MB` round with a score."""

    def with_direction(series: Series) -> Series:
        if higher_is_better is not None and (series.direction_in_doubt() or (_is_open(series) and len(units) == 1)):
            return replace(series, declared_higher_is_better=higher_is_better)
        return series

    if higher_is_better is None:
        _check_known(reading.series for found in runs if not found.is_export for reading in found.readings)
    return [
        replace(
            found,
            readings=[replace(reading, series=with_direction(reading.series)) for reading in found.readings],
            workloads={with_direction(series): workload for series, workload in found.workloads.items()},
        )
        for found in runs
    ]


def _is_open(series: Series) -> bool:
    return series.declared_higher_is_better is None and series.unit != "seconds"


def _check_known(all_series: Iterable[Series]) -> None:
    doubtful = {series.unit: series.benchmark for series in all_series if series.direction_in_doubt()}
    if doubtful:
        listed = ", ".join(f"{name} ({unit or 'no unit'})" for unit, name in doubtful.items())
        mixed = "; if they differ, import them apart or give a table the column higher_is_better"
        raise KernelwatchError(
            f"it does not say whether higher is better for {listed:.300}; "
            f"add --higher-is-better or --lower-is-better{mixed if len(doubtful) > 1 else ''}"
        )
