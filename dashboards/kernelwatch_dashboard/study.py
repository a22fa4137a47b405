"""All that is worked out from a history before any of it is shown."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from kernelwatch.analysis.findings import Findings, find_changes
from kernelwatch.analysis.tracks import Tracks
from kernelwatch.project import Project
from kernelwatch.results.accepted import read_accepted
from kernelwatch.results.history import History
from kernelwatch.settings import Settings, read_settings
from kernelwatch_dashboard.kernels import Kernels
from kernelwatch_dashboard.summary import find_peers, summarise_benchmarks, summarise_series
from kernelwatch_dashboard.testbeds import Testbeds


@dataclass(frozen=True, eq=False)
class Study:
    name: str
    commit_url: str
    history: History
    findings: Findings
    testbeds: Testbeds
    kernels: Kernels
    benchmarks: pd.DataFrame
    series: pd.DataFrame
    """The summary of each of the history's series. `benchmark` is a row of `benchmarks`."""

    @property
    def tracks(self) -> Tracks:
        return self.findings.tracks

    @cached_property
    def work(self) -> pd.DataFrame:
        return self.kernels.work()


def study_history(history: History, project: Project | None, warn: Callable[[str], None]) -> Study:
    settings = read_settings(project.root) if project else Settings()
    findings = find_changes(history, settings, read_accepted(project), warn)
    tracks, testbeds = findings.tracks, Testbeds(history)
    benchmarks = summarise_benchmarks(history, settings.controls)
    series = summarise_series(history, testbeds, tracks, findings.levels).assign(
        benchmark=pd.Index(benchmarks["name"]).get_indexer(pd.Index(history.series["benchmark"])),
        peer=find_peers(history, benchmarks, settings.controls),
        reprs=history.series["param_values"],
    )
    name, commit_url = (project.name, project.commit_url) if project else (_name_of(history), "")
    kernels = Kernels(history, tracks, findings.side_files)
    return Study(name, commit_url, history, findings, testbeds, kernels, benchmarks, series)


def _name_of(history: History) -> str:
    """The nearest folder whose name says something."""
    names = reversed(history.folder.resolve().parts[1:])
    return next((name for name in names if name.lower() not in ("results", ".asv", "asv")), "Benchmarks")
