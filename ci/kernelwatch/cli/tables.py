"""What the project at hand says of the series in a saved table, which holds little but their names and values."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernelwatch.analysis.declared import with_declared_directions
from kernelwatch.analysis.series_table import read_series_table
from kernelwatch.project import NoProject, find_project
from kernelwatch.results.asv_file import Unreadable
from kernelwatch.results.described import Benchmark, read_benchmarks
from kernelwatch.results.folder import LISTING
from kernelwatch.results.history import History
from kernelwatch.results.register import read_register, with_registered
from kernelwatch.series import benchmark_of
from kernelwatch.settings import Settings, nearest_settings, read_settings


def open_table(path: Path) -> tuple[History, Settings]:
    """A table of `series, position, value`. A series without a unit takes the one that the project knows."""
    history = read_series_table(path)
    series = history.series
    settings, listed = terms_at_hand(series["name"])
    units = [
        unit or (listed[name].unit if name in listed else "") for name, unit in series[["name", "unit"]].to_numpy()
    ]
    return replace(history, series=series.assign(unit=units), benchmarks=listed), settings


def terms_at_hand(names: Iterable[str]) -> tuple[Settings, dict[str, Benchmark]]:
    """The settings of the current folder's project, and by series the benchmark that its results list for it."""
    try:
        project = find_project(Path.cwd())
    except NoProject:
        return nearest_settings(Path.cwd()), {}
    listed: dict[str, Benchmark] = {}
    with suppress(Unreadable):
        listed = read_benchmarks(project.results_dir / LISTING)
    listed = with_registered(listed, read_register(project.results_dir))
    names = set(names)
    listed = with_declared_directions(set(map(benchmark_of, names)), listed, project.benchmark_dir)
    benchmarks = {name: listed[benchmark_of(name)] for name in names if benchmark_of(name) in listed}
    return read_settings(project.root), benchmarks
