"""Why a series moved: the code, or something around it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from kernelwatch.analysis.cause import describe_change, proves_identical, same_launches
from kernelwatch.analysis.controls import Controls
from kernelwatch.analysis.ragged import Flags, Floats, Ints
from kernelwatch.analysis.records import Records
from kernelwatch.analysis.tracks import Tracks

_MACHINE = ("arch", "cpu", "num_cpu", "ram", "os", "gpu", "gpu_ram")
_MOST_FACTS = 3
_NEAR = 5


def find_sources(
    moves: pd.DataFrame, values: Floats, tracks: Tracks, records: Records, controls: Controls
) -> pd.DataFrame:
    """Each move's `source` and `reason`."""
    before, after = moves["before"].to_numpy(), moves["cut"].to_numpy()
    redefined, recorded = records.new_version(before, after), records.new_setup(before, after)
    for at in np.flatnonzero((moves["kind"] == "drift").to_numpy() & (redefined | recorded)).tolist():
        drift = values, before[at], after[at], moves["shift"].iat[at]
        redefined[at] &= _comes_with(records.new_version, *drift)
        recorded[at] &= _comes_with(records.new_setup, *drift)
    table = moves.assign(redefined=redefined, recorded=recorded, run=tracks.run[after])
    # Run by run, so that each side file is read once.
    table = table.sort_values("run", kind="stable")
    found = [_explain(move, records, controls) for move in table.itertuples()]
    return pd.DataFrame(found, table.index, ["source", "reason"], dtype=str).sort_index()


def _comes_with(changes: Callable[[Ints, Ints], Flags], values: Floats, before: int, after: int, shift: float) -> bool:
    """Whether most of a drift lies where the record changes. What happens at one commit explains no slope."""
    points = np.arange(before + 1, after + 1)
    jumps = [
        np.median(values[at : min(at + _NEAR, after + 1)]) - np.median(values[max(at - _NEAR, before) : at])
        for at in points[changes(points - 1, points)]
    ]
    return bool(sum(jumps) / shift > 0.5)


def _explain(move: Any, records: Records, controls: Controls) -> tuple[str, str]:
    if move.redefined:
        return "benchmark", "the benchmark's version changed, so its values are not comparable"
    facts = records.changed_facts(move.before, move.cut) if move.recorded else {}
    pair = records.fingerprints(move.before, move.cut)
    control, own_name = controls.beside(move), controls.name_of(move.row)
    recompiled = pair is not None and not same_launches(*pair)
    said = [_describe_facts(facts), describe_change(*pair) if pair else ""]
    if move.handover:
        said.insert(0, "a new environment took over")
    if control:
        said.append(f"{control.name} {control.finding}")
    if own_name:
        said.append(f"{own_name} runs none of the project's code")

    if move.handover or facts.keys() - {*_MACHINE, "driver"}:
        source = "toolchain"
    elif recompiled and not (control and control.explains):
        # Neither a machine nor a driver generates code. Nor does the project, for a control.
        source = "toolchain" if own_name else "code"
    elif facts:
        source = "driver" if "driver" in facts and "gpu" not in facts else "machine"
    elif own_name or (control and control.explains) or (pair and proves_identical(*pair) and _on_device(move, records)):
        source = "machine"
    else:
        source = "code"
    return source, "; ".join(filter(None, said))


def _on_device(move: Any, records: Records) -> bool:
    """Equal kernels clear the code only if the host's time does not count."""
    return all(details and details.timer == "graph" for details in map(records.details, (move.before, move.cut)))


def _describe_facts(facts: dict[str, tuple[str, str]]) -> str:
    names = sorted(facts, key=lambda name: name in _MACHINE)
    told = [f"{name} {' → '.join(value or 'unset' for value in facts[name])}" for name in names[:_MOST_FACTS]]
    return ", ".join(told + [f"{len(names) - _MOST_FACTS} more"] * (len(names) > _MOST_FACTS))
