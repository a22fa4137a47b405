"""Shows one asv result file in the terminal."""

import statistics
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from rich.console import Console
from rich.table import Column, Table

from kernelwatch.report.text import duration, figure, literal
from kernelwatch.results.details import Details


def print_results(results: pd.DataFrame, details: Mapping[str, Details], console: Console) -> None:
    rows: list[dict[Any, Any]] = results.sort_values("benchmark", kind="stable").to_dict("records")
    numbers = (Column(title, justify="right", no_wrap=True) for title in ("value", "GB/s", "GFLOP/s"))
    table = Table(Column("benchmark", overflow="fold"), "", *numbers, "", box=None)
    previous = None
    for row in rows:
        name, params = row["benchmark"], row["params"]
        known = details.get(f"{name}({params})" if params else name)
        table.add_row(literal("" if name == previous else name), literal(_label(params)), *_cells(row, known))
        previous = name
    console.print(literal(f"{rows[0]['commit'][:8]} on {rows[0]['machine']} ({rows[0]['env']})", "bold"))
    console.print(table)
    for line in _comparisons(results):
        console.print(literal(line), soft_wrap=True)


def _cells(row: Mapping[str, Any], details: Details | None) -> list[Any]:
    value = row["value"]
    if row["status"] != "ok":
        return [literal(row["status"], "dim" if row["status"] == "skipped" else "red")]
    if row["unit"] != "seconds" or value <= 0:
        return [literal(f"{figure(value)} {row['unit']}")]
    if details is None:
        return [duration(value)]
    rates = (figure(amount / value / 1e9) if amount else "" for amount in (details.bytes, details.flops))
    marks = ["events"] if details.timer == "events" else []
    if details.cached and details.timer != "wall":
        marks.append("in L2")
    return [duration(value), *rates, ", ".join(marks)]


def _comparisons(results: pd.DataFrame) -> Iterator[str]:
    """The mean speedup of each benchmark's first combination of parameters over each other one, by their names."""
    speedups: dict[tuple[str, str], list[float]] = {}
    for _, group in results[results["unit"] == "seconds"].groupby("benchmark", observed=True):
        (first, seconds), *others = zip(group["params"], group["value"], strict=True)
        for other, other_seconds in others:
            if seconds > 0 and other_seconds > 0:
                speedups.setdefault((_label(first), _label(other)), []).append(other_seconds / seconds)
    for (first, other), ratios in speedups.items():
        mean = statistics.geometric_mean(ratios)
        yield f"{first} runs at {mean:.2f}× the speed of {other} (geometric mean of {len(ratios)})"


def _label(params: str) -> str:
    return params.replace("'", "")
