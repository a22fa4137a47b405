"""Blames each change on the code, or on something around it."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd

from kernelwatch.analysis.cause import describe_change, proves_identical, same_launches
from kernelwatch.analysis.controls import ControlResult, Controls
from kernelwatch.analysis.metadata import Metadata
from kernelwatch.analysis.observations import Observations
from kernelwatch.analysis.ragged import Flags, Floats, Ints

Source = Literal["code", "toolchain", "driver", "machine", "benchmark"]
_MACHINE_FACTS = ("arch", "cpu", "num_cpu", "ram", "os", "gpu", "gpu_ram")
_MOST_FACTS_SHOWN = 3
_POINTS_AROUND = 5


def find_sources(
    detected: pd.DataFrame, values: Floats, observations: Observations, metadata: Metadata, controls: Controls
) -> pd.DataFrame:
    """Each change's `source` and `reason`."""
    table = detected.assign(
        new_version=_explained_by(observations.new_version, detected, values),
        new_facts=_explained_by(metadata.new_facts, detected, values),
        run=observations.run[detected["point"]],
    )
    # Run by run, so that each details file is read once.
    table = table.sort_values("run", kind="stable")
    found = [_explain(change, metadata, controls) for change in table.itertuples()]
    return pd.DataFrame(found, table.index, ["source", "reason"], dtype=str).sort_index()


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
    facts = metadata.changed_facts(change.before, change.point) if change.new_facts else {}
    fingerprints = metadata.fingerprints(change.before, change.point)
    control, control_result = controls.compare(change.row, change.before, change.point, change.delta) or ("", None)
    own_control_name = controls.name_of(change.row)
    reasons = ["a new environment took over"] if change.new_env else []
    if facts:
        reasons.append(_describe_facts(facts))
    if fingerprints:
        reasons.append(describe_change(*fingerprints))
    if control:
        reasons.append(f"{control} {control_result}")
    if own_control_name:
        reasons.append(f"{own_control_name} runs none of the project's code")
    reason = "; ".join(filter(None, reasons))

    control_moved = control_result is ControlResult.MOVED
    if change.new_env or facts.keys() - {*_MACHINE_FACTS, "driver"}:
        return "toolchain", reason
    if fingerprints and not same_launches(*fingerprints) and not control_moved:
        # A machine or a driver generates no kernels, and a control's kernels are not the project's.
        return "toolchain" if own_control_name else "code", reason
    if facts:
        return "driver" if "driver" in facts and "gpu" not in facts else "machine", reason
    is_identical = fingerprints and proves_identical(*fingerprints) and _timed_on_device(change, metadata)
    return "machine" if own_control_name or control_moved or is_identical else "code", reason


def _timed_on_device(change: Any, metadata: Metadata) -> bool:
    """Identical kernels clear the code only if the host's time does not count."""
    return all(details and details.timer == "graph" for details in map(metadata.details, (change.before, change.point)))


def _describe_facts(facts: dict[str, tuple[str, str]]) -> str:
    software_first = sorted(facts.items(), key=lambda fact: fact[0] in _MACHINE_FACTS)
    parts = [f"{name} {old or 'unset'} → {new or 'unset'}" for name, (old, new) in software_first[:_MOST_FACTS_SHOWN]]
    if len(facts) > len(parts):
        parts.append(f"{len(facts) - len(parts)} more")
    return ", ".join(parts)
