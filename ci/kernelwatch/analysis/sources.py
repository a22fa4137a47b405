"""Why a series moved: the code, or something around it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernelwatch.analysis.cause import describe_change, proves_identical, same_launches
from kernelwatch.analysis.records import Records
from kernelwatch.analysis.shifts import LEAST
from kernelwatch.analysis.tracks import Tracks
from kernelwatch.results.history import History

_MACHINE = ("arch", "cpu", "num_cpu", "ram", "os", "gpu", "gpu_ram")
_MOST_FACTS = 3


class _Control(NamedTuple):
    name: str
    explains: bool
    """Whether it moved at the same time, and by about as much."""


def find_sources(
    moves: pd.DataFrame, cuts: pd.DataFrame, history: History, tracks: Tracks, records: Records, names: Sequence[str]
) -> pd.DataFrame:
    """Each move's `source` and `reason`. `names` are those of the controls."""
    controls = _Controls(history, tracks, cuts, names)
    before, after = moves["before"].to_numpy(), moves["cut"].to_numpy()
    table = moves.assign(redefined=records.new_version(before, after), run=tracks.run[after])
    # Run by run, so that each side file is read once.
    table = table.sort_values("run", kind="stable")
    found = [_explain(move, records, controls) for move in table.itertuples()]
    return pd.DataFrame(found, table.index, ["source", "reason"], dtype=str).sort_index()


def _explain(move: Any, records: Records, controls: "_Controls") -> tuple[str, str]:
    if move.redefined:
        return "benchmark", "the benchmark's version changed, so its values are not comparable"
    facts = records.changed_facts(move.before, move.cut)
    pair = records.fingerprints(move.before, move.cut)
    control, own_name = controls.beside(move), controls.name_of(move.row)
    recompiled = pair is not None and not same_launches(*pair)
    said = [_describe_facts(facts), describe_change(*pair) if pair else ""]
    if control:
        said.append(f"{control.name} {'moved alike' if control.explains else 'did not move alike'}")
    if own_name:
        said.append(f"{own_name} runs none of the project's code")

    if facts.keys() - {*_MACHINE, "driver"}:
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


class _Controls:
    """A control is the same benchmark on the same machine, with one parameter that takes the project's code out."""

    def __init__(self, history: History, tracks: Tracks, cuts: pd.DataFrame, names: Sequence[str]) -> None:
        self._tracks, self._names = tracks, {repr(name): name for name in names}
        self._cuts, self._shifts = cuts["cut"].to_numpy(), cuts["shift"].to_numpy()
        columns = (
            history.series[name].to_numpy()[tracks.ids] for name in ("machine", "env", "benchmark", "param_values")
        )
        self._keys: list[tuple[Any, ...]] = list(zip(*columns, strict=True))
        self._rows = {key: row for row, key in enumerate(self._keys) if self.name_of(row)}

    def name_of(self, row: int) -> str:
        """Empty unless the row is itself a control."""
        return next((self._names[value] for value in self._keys[row][-1] if value in self._names), "")

    def beside(self, move: Any) -> _Control | None:
        """The first control that was measured on both sides of the move."""
        if not self._rows or self.name_of(move.row):
            return None
        tracks = self._tracks
        since, until = tracks.place[move.earliest - 1], tracks.place[move.latest]
        for row in self._candidates(move.row):
            start, stop = tracks.rows.starts[row], tracks.rows.stops[row]
            first, last = start + np.searchsorted(tracks.place[start:stop], [since + 1, until])
            if first > start and last < stop:
                shift = self._shifts[slice(*np.searchsorted(self._cuts, [first, last + 1]))].sum()
                slack = max(LEAST * tracks.slowdown[move.row], abs(move.shift) / 3)
                left = (move.shift - shift) * np.sign(move.shift)
                return _Control(self.name_of(row), bool(shift * move.shift > 0 and left < slack))
        return None

    def _candidates(self, row: int) -> Iterator[int]:
        *benchmark, values = self._keys[row]
        for name in self._names:
            for axis in range(len(values)):
                if (key := (*benchmark, (*values[:axis], name, *values[axis + 1 :]))) in self._rows:
                    yield self._rows[key]
