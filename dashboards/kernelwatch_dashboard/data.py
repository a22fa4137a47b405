"""Everything that the site and the figures show, computed from a history."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from kernelwatch.analysis.findings import Findings, find_changes, find_project_changes
from kernelwatch.project import Project
from kernelwatch.results.history import History
from kernelwatch.settings import Settings, read_settings
from kernelwatch_dashboard.kernels import Kernels
from kernelwatch_dashboard.machine_envs import MachineEnvs
from kernelwatch_dashboard.roofline import Roofline, place_work
from kernelwatch_dashboard.summary import find_controls, summarise_benchmarks, summarise_series
from kernelwatch_dashboard.tables import presentable


@dataclass(frozen=True, eq=False)
class DashboardData:
    """Columns that the scripts read are named in camel case."""

    name: str
    commit_url: str
    history: History
    findings: Findings
    machine_envs: MachineEnvs
    kernels: Kernels
    benchmarks: pd.DataFrame
    series: pd.DataFrame
    """A summary of each of the history's series. `benchmark` is a row of `benchmarks`."""
    work: pd.DataFrame
    rooflines: dict[int, Roofline]

    @cached_property
    def bands(self) -> pd.DataFrame:
        """The segments of the series whose noise is known."""
        segments = self.findings.segments
        return segments.loc[~self.findings.too_few[segments["series"].to_numpy()]]


def prepare_data(history: History, project: Project | None, warn: Callable[[str], None]) -> DashboardData:
    settings = read_settings(project.root) if project else Settings()
    name, commit_url = (project.name, project.commit_url) if project else (_folder_name(history), "")
    return _prepare(name, commit_url, history, find_project_changes(history, project, warn), settings)


def prepare_table(table: History, settings: Settings) -> DashboardData:
    """The changes are found in the table as it is, so they are those that `changes` reports."""
    return _prepare(table.folder.stem, "", presentable(table), find_changes(table, settings), settings)


def _prepare(name: str, commit_url: str, history: History, findings: Findings, settings: Settings) -> DashboardData:
    machine_envs = MachineEnvs(history)
    benchmarks = summarise_benchmarks(history, settings.controls)
    series = summarise_series(history, machine_envs, findings).assign(
        benchmark=pd.Index(benchmarks["name"]).get_indexer(pd.Index(history.series["benchmark"])),
        isControl=find_controls(history, benchmarks, settings.controls),
        reprs=history.series["param_values"],
    )
    kernels = Kernels(history, findings)
    work, rooflines = place_work(kernels.work, series)
    return DashboardData(
        name, commit_url, history, findings, machine_envs, kernels, benchmarks, series, work, rooflines
    )


def _folder_name(history: History) -> str:
    """That of the results folder or its nearest parent, skipping the names that every project has."""
    names = reversed(history.folder.resolve().parts[1:])
    return next((name for name in names if name.lower() not in ("results", ".asv", "asv")), "Benchmarks")
