"""Joins the recordings of a run that was split with `--shard`."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.recording import Recording


def merge_shards(parts: Mapping[Path, Recording]) -> Recording:
    """Refuses unless the parts are all the shards of one run. One that is not a shard comes back as it is."""
    (first_path, first), *others = parts.items()
    if not others and "shard" not in first.context:
        return first
    paths: dict[int, Path] = {}
    for path, part in parts.items():
        shard = part.context.get("shard")
        if shard is None:
            raise KernelwatchError(f"{path} is not a shard, so it cannot be judged together with others")
        if any(shard[key] != first.context["shard"][key] for key in ("count", "plan")):
            differ = "their code (untracked files count), suite, environments, settings or number of shards differ"
            raise KernelwatchError(f"{first_path} and {path} are not shards of one run: {differ}")
        if (other := paths.setdefault(shard["index"], path)) != path:
            raise KernelwatchError(f"{other} and {path} are both shard {shard['index']}/{shard['count']}")
    count = first.context["shard"]["count"]
    if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in paths]:
        raise KernelwatchError(f"shard {', '.join(missing)} is missing; a verdict needs every shard")

    ordered = [parts[paths[index]] for index in sorted(paths)]
    context = {key: value for key, value in ordered[0].context.items() if key not in ("shard", "elsewhere")}
    notes = [note for part in ordered for note in part.context.get("notes", [])]
    machines = sorted({_hardware(part) for part in ordered})
    notes += [f"The shards ran on different hardware: {', '.join(machines)}."] * (len(machines) > 1)
    context |= {
        "notes": list(dict.fromkeys(notes)),
        "skipped": {name: why for part in ordered for name, why in part.context.get("skipped", {}).items()},
        "strict": any(part.context.get("strict") for part in ordered),
        "seconds": max(part.context.get("seconds", 0) for part in ordered),
    }
    # Each shard numbers its replicates from zero, but they are other processes.
    tables = [part.samples.assign(replicate=part.samples["replicate"] * count + at) for at, part in enumerate(ordered)]
    samples = pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
    return Recording(samples, {name: record for part in ordered for name, record in part.records.items()}, context)


def _hardware(recording: Recording) -> str:
    machine = recording.context.get("machine", {})
    return str(machine.get("cpu") if machine.get("gpu", "none") == "none" else machine["gpu"])
