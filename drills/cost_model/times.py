"""Measured times of problems' candidates, and the CSV file that holds them."""

import csv
from pathlib import Path
from types import ModuleType
from typing import Any

from solder.matmul.registry import Config

from .problem import Problem

_COLUMNS = "spelling m n k tile_m tile_n tile_k warps stages splits tma persistent prologue microseconds"

Times = dict[Config | None, float]
"""Seconds by config. None is the rival, as in `ranked`."""
Table = dict[Problem, Times]


def read(path: Path, spellings: ModuleType) -> Table:
    table: Table = {}
    with path.open(encoding="utf-8", newline="") as file:
        for spelling, m, n, k, *tile, microseconds in list(csv.reader(file))[1:]:
            fields: Any = tile[0] and [*map(int, tile[:6]), *(flag == "1" for flag in tile[6:])]
            problem = Problem(getattr(spellings, spelling), int(m), int(n), int(k))
            table.setdefault(problem, {})[Config(*fields) if fields else None] = float(microseconds) / 1e6
    return table


def write(path: Path, table: Table) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_COLUMNS.split())
        for (spelling, *sizes), times in table.items():
            for config, seconds in times.items():
                tile = map(int, vars(config).values()) if config else [None] * len(vars(Config()))
                writer.writerow([spelling.__name__, *sizes, *tile, f"{seconds * 1e6:.2f}"])
