"""Measured times of a problem's candidates, and the table that holds them."""

import csv
from pathlib import Path
from typing import Any, NamedTuple

import torch

from solder.frontend.capture import trace
from solder.matmul.choose import find_matmuls
from solder.matmul.registry import Config
from solder.options import Options
from solder.pipeline import lower_graph, stages
from solder.target import named_target

from .spellings import SPELLINGS

_COLUMNS = "spelling m n k tile_m tile_n tile_k warps stages splits tma microseconds"


class Problem(NamedTuple):
    spelling: str
    m: int
    n: int
    k: int

    def occurrence(self) -> Any:
        """The matmul as the compiler sees it on an H100. Needs no GPU."""
        function, arguments = SPELLINGS[self.spelling]("meta", self.m, self.n, self.k)
        (graph,) = trace(function, arguments, lambda _: None)
        target, options = named_target("sm_90", torch.device("meta")), Options()
        passes = stages(lower_graph(graph, target, options)[0], target, options)
        (found,) = find_matmuls(next(program for name, program in passes if name == "split"), target, options)
        return found


Times = dict[Config | None, float]
"""Seconds by config. With None, the operand is stored."""


def read(path: Path) -> dict[Problem, Times]:
    table: dict[Problem, Times] = {}
    with path.open(encoding="utf-8", newline="") as file:
        for spelling, m, n, k, *tile, tma, microseconds in list(csv.reader(file))[1:]:
            sides: Any = map(int, tile)
            config = Config(*sides, tma=tma == "1", prologue=True) if tma else None  # type: ignore[misc]
            table.setdefault(Problem(spelling, int(m), int(n), int(k)), {})[config] = float(microseconds) / 1e6
    return table


def write(path: Path, table: dict[Problem, Times]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_COLUMNS.split())
        for problem, times in table.items():
            for one, seconds in times.items():
                tile = [one.m, one.n, one.k, one.warps, one.stages, one.splits, int(one.tma)] if one else [None] * 7
                writer.writerow([*problem, *tile, f"{seconds * 1e6:.2f}"])
