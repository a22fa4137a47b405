"""Blames each change on the code, on something around it, or on both where nothing tells them apart."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd

from kernelwatch.analysis.cause import describe_change, proves_identical, same_launches
from kernelwatch.analysis.controls import ControlResult, Controls
from kernelwatch.analysis.metadata import Metadata
from kernelwatch.analysis.observations import Observations
from kernelwatch.analysis.ragged import Flags, Floats, Ints

Source = Literal["code", "code+toolchain", "code+driver", "code+machine", "toolchain", "driver", "machine", "benchmark"]
Facts = dict[str, tuple[str, str]]
_WITH_CODE: dict[Source, Source] = {"toolchain": "code+toolchain", "driver": "code+driver", "machine": "code+machine"}
_HOST_FACTS = ("arch", "cpu", "num_cpu", "ram", "os")
"""These do not change how much GPU memory a call asks for."""
_MACHINE_FACTS = (*_HOST_FACTS, "gpu", "gpu_ram")
_MOST_FACTS_SHOWN = 3
_POINTS_AROUND = 5
_FEWEST_WITNESSES, _BROAD_SHARE = 3, 1 / 4
"""Another machine moves many series. It takes a few that moved, or that did not, to tell."""


def blames_code(changes: pd.DataFrame) -> pd.Series:
    return changes["source"].str.startswith("code")


def find_sources(
    detected: pd.DataFrame, values: Floats, observations: Observations, metadata: Metadata, controls: Controls
) -> pd.DataFrame:
    """Each change's `source` and `reason`."""
    run = observations.run[detected["point"]]
    is_memory = observations.is_memory[detected["row"]]
    # Times are no witnesses of what happened to memory, nor the other way round.
    kind, kinds = 2 * run + is_memory, 2 * observations.run + observations.rows.repeat(observations.is_memory)
    table = detected.assign(
        is_memory=is_memory,
        new_version=_explained_by(observations.new_version, detected, values),
        new_facts=_explained_by(metadata.new_facts, detected, values),
        old_run=observations.run[detected["before"]],
        run=run,
        moved=np.bincount(kind)[kind],
        measured=np.bincount(kinds)[kind],
    )
    # Run by run, so that each details file is read once.
    table = table.sort_values("run", kind="stable")
    found = [_explain(change, metadata, controls) for change in table.itertuples()]
    return pd.DataFrame(found, table.index, ["source", "reason"], dtype=str).sort_index()


def source_of_failure(facts: Facts) -> Source:
    surroundings = _surroundings(facts)
    return "code" if surroundings is None else _WITH_CODE[surroundings]


def describe_facts(facts: Facts) -> str:
    software_first = sorted(facts.items(), key=lambda fact: fact[0] in _MACHINE_FACTS)
    parts = [f"{name} {old or 'unset'} → {new or 'unset'}" for name, (old, new) in software_first[:_MOST_FACTS_SHOWN]]
    if len(facts) > len(parts):
        parts.append(f"{len(facts) - len(parts)} more")
    return ", ".join(parts)


def _surroundings(facts: Facts) -> Source | None:
    if facts.keys() - {*_MACHINE_FACTS, "driver"}:
        return "toolchain"
    if "driver" in facts and "gpu" not in facts:
        return "driver"
    return "machine" if facts else None


def _explained_by(differs: Callable[[Ints, Ints], Flags], detected: pd.DataFrame, values: Floats) -> Flags:
    """Whether something `differs` across each change. It explains a drift only if most of the drift lies there."""
    befores, afters = detected["before"].to_numpy(), detected["point"].to_numpy()
    explained = differs(befores, afters)
    for drift in np.flatnonzero(explained & ~detected["is_step"].to_numpy()).tolist():
        points = np.arange(befores[drift], afters[drift] + 1)
        own, moved = values[points], 0.0
        for at in 1 + np.flatnonzero(differs(points[:-1], points[1:])):
            moved += np.median(own[at:][:_POINTS_AROUND]) - np.median(own[:at][-_POINTS_AROUND:])
        explained[drift] = moved / detected["delta"].to_numpy()[drift] > 0.5
    return explained


def _explain(change: Any, metadata: Metadata, controls: Controls) -> tuple[Source, str]:
    if change.new_version:
        return "benchmark", "the benchmark's version changed, so its values are not comparable"
    facts = metadata.changed_facts(change.old_run, change.run) if change.new_facts else {}
    if change.is_memory:
        facts = {name: values for name, values in facts.items() if name not in _HOST_FACTS}
    surroundings = "toolchain" if change.new_env else _surroundings(facts)
    fingerprints = metadata.fingerprints(change.before, change.point)
    control, control_result = controls.compare(change.row, change.before, change.point, change.delta) or ("", None)
    own_control_name = controls.name_of(change.row)
    reasons = [
        change.new_env and "a new environment took over",
        change.both_ran and "the old one shows no change at this commit",
        describe_facts(facts),
        fingerprints and describe_change(*fingerprints),
        control and f"{control} {control_result}",
        own_control_name and f"{own_control_name} runs none of the project's code",
    ]
    new_kernels = fingerprints and not same_launches(*fingerprints)
    is_identical = fingerprints and proves_identical(*fingerprints) and _timed_on_device(change, metadata)

    source: Source
    if own_control_name and new_kernels:
        source = "toolchain"
    elif own_control_name or control_result is ControlResult.MOVED or is_identical or change.both_ran:
        source = surroundings or "machine"
    elif surroundings is None or (new_kernels and surroundings != "toolchain"):
        # A machine or a driver generates no kernels.
        source = "code"
    elif surroundings != "machine":
        source = _WITH_CODE[surroundings]
    elif change.moved >= max(_FEWEST_WITNESSES, _BROAD_SHARE * change.measured):
        source = "code+machine" if control_result is ControlResult.STEADY else "machine"
        reasons.append(f"{change.moved} of {change.measured} series moved with it")
    elif change.measured - change.moved >= _FEWEST_WITNESSES:
        source = "code"
        reasons.append(f"but {change.measured - change.moved} of {change.measured} series did not move")
    else:
        source = "code+machine"
    return source, "; ".join(filter(None, reasons))


def _timed_on_device(change: Any, metadata: Metadata) -> bool:
    """Identical kernels clear the code only if the host's time does not count."""
    return all(
        details and details.timer in ("graph", "queued")
        for details in map(metadata.details, (change.before, change.point))
    )
