"""The figures that the site offers as files. Their paths are returned without a suffix."""

import pickle
from functools import partial
from pathlib import Path

import numpy as np

from kernelwatch_dashboard.branch_pages import BranchPage, slug
from kernelwatch_dashboard.data import DashboardData
from kernelwatch_dashboard.figures import HistoryFigure, RooflineFigure, history_figure, roofline_figure
from kernelwatch_dashboard.folder import Site, digest
from kernelwatch_dashboard.machine_envs import MachineEnv

_MOST_HISTORIES = 3
_FORMATS = ("svg", "png")


def add_history_figures(site: Site, data: DashboardData, page: BranchPage) -> dict[int, str]:
    """The paths by series. Drawing is slow, so only the most urgent events get a figure."""
    paths, events = {}, data.findings.events
    worst = events.loc[events["source"] != "benchmark", "worst"][:_MOST_HISTORIES]
    chosen = data.findings.changes["series"].to_numpy()[worst]
    # A series that has failed since its environment's first run has nothing to draw.
    for series in chosen[np.isin(chosen, data.findings.observations.series)].tolist():
        name = "-".join(data.history.series.loc[series, ["name", "machine", "env"]])
        paths[series] = _add(site, f"history{page.tag}", name, history_figure(data, [series, *_controls(data, series)]))
    return paths


def add_roofline_figure(site: Site, data: DashboardData, page: BranchPage, machine_env: MachineEnv) -> str | None:
    figure = roofline_figure(data, machine_env.series, machine_env)
    return _add(site, f"roofline{page.tag}", machine_env.label, figure) if figure else None


def _controls(data: DashboardData, series: int) -> list[int]:
    """Those with a value that differ from the series only in the contender."""
    table, own = data.series, data.series.iloc[series]
    axis = data.benchmarks["contenderAxis"].iloc[own["benchmark"]]
    is_beside = (table["benchmark"] == own["benchmark"]) & (table["machineEnv"] == own["machineEnv"])
    controls = table.loc[is_beside & table["isControl"] & table["lastValue"].notna() & (table.index != series), "reprs"]
    case = own["reprs"][:axis], own["reprs"][axis + 1 :]
    return [other for other in controls.index if (controls[other][:axis], controls[other][axis + 1 :]) == case]


def _add(site: Site, kind: str, name: str, figure: HistoryFigure | RooflineFigure) -> str:
    path = f"figures/{kind}-{slug(name)}"
    key = digest(Path(__file__).with_name("drawing.py").read_bytes() + pickle.dumps(figure))

    def content(suffix: str) -> bytes:
        # matplotlib is slow to import, and a rebuild often draws nothing.
        from kernelwatch_dashboard.drawing import render

        return render(figure, suffix)

    for suffix in _FORMATS:
        site.add(f"{path}.{suffix}", key, partial(content, suffix))
    return path
