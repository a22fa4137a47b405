"""The figures that the site offers as files."""

import pickle
import re
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from kernelwatch_dashboard.data import DashboardData
from kernelwatch_dashboard.figures import HistoryFigure, RooflineFigure, history_figure, roofline_figure
from kernelwatch_dashboard.folder import Site, digest

_MOST_HISTORIES = 3
_FORMATS = ("svg", "png")


class FigurePaths(NamedTuple):
    """Without a suffix: by series, and by the label of a machine and environment."""

    histories: dict[int, str]
    rooflines: dict[str, str]


def add_figures(site: Site, data: DashboardData) -> FigurePaths:
    """Drawing is slow, so only the rooflines and the most urgent events get a figure."""
    paths, events = FigurePaths({}, {}), data.findings.events
    worst = events.loc[events["source"] != "benchmark", "worst"][:_MOST_HISTORIES]
    for series in data.findings.changes["series"].to_numpy()[worst].tolist():
        name = "-".join(data.history.series.loc[series, ["name", "machine", "env"]])
        paths.histories[series] = _add(site, "history", name, history_figure(data, [series, *_controls(data, series)]))
    for one in data.machine_envs:
        if figure := roofline_figure(data, one.series, one):
            paths.rooflines[one.label] = _add(site, "roofline", one.label, figure)
    return paths


def _controls(data: DashboardData, series: int) -> list[int]:
    """Those with a value that differ from the series only in the contender."""
    table, own = data.series, data.series.iloc[series]
    axis = data.benchmarks["contenderAxis"].iloc[own["benchmark"]]
    is_beside = (table["benchmark"] == own["benchmark"]) & (table["machineEnv"] == own["machineEnv"])
    controls = table.loc[is_beside & table["isControl"] & table["value"].notna() & (table.index != series), "reprs"]
    case = own["reprs"][:axis], own["reprs"][axis + 1 :]
    return [other for other in controls.index if (controls[other][:axis], controls[other][axis + 1 :]) == case]


def _add(site: Site, kind: str, name: str, figure: HistoryFigure | RooflineFigure) -> str:
    # The same path in every build, so that a figure can be linked to.
    slug = re.sub(r"[^A-Za-z0-9_]+", "-", name)[:60].strip("-")
    path = f"figures/{kind}-{slug}-{digest(ascii(name).encode())[:6]}"
    key = digest(Path(__file__).with_name("drawing.py").read_bytes() + pickle.dumps(figure))

    @cache
    def files() -> dict[str, bytes]:
        # matplotlib is slow to import, and a rebuild often draws nothing.
        from kernelwatch_dashboard.drawing import render

        return render(figure, _FORMATS)

    def content(suffix: str) -> bytes:
        return files()[suffix]

    for suffix in _FORMATS:
        site.add(f"{path}.{suffix}", key, partial(content, suffix))
    return path
