"""Joins the recordings of a run that was split with `--shard`."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from msgspec.structs import replace

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.recording import Recording


def merge_shards(parts: Mapping[Path, Recording]) -> Recording:
    """Refuses unless the parts are all the shards of one run. A lone recording that is no shard comes back as it is."""
    first, *others = parts.values()
    if not others and first.context.shard is None:
        return first
    shards = _in_order(parts)
    contexts = [shard.context for shard in shards]
    notes = [note for context in contexts for note in context.notes or []]
    # One with nothing to time has not looked at its GPU.
    machines = sorted({_hardware(shard.context.machine) for shard in shards if shard.records})
    if len(machines) > 1:
        notes.append(f"The shards ran on different hardware: {', '.join(machines)}.")
    merged = replace(
        contexts[0],
        shard=None,
        elsewhere=None,
        notes=list(dict.fromkeys(notes)),
        skipped={name: reason for context in contexts for name, reason in context.skipped.items()},
        strict=any(context.strict for context in contexts),
        seconds=max(context.seconds or 0 for context in contexts),
    )
    # Each shard numbers its replicates from zero, but they are different processes.
    tables = [
        shard.samples.assign(replicate=shard.samples["replicate"] * len(shards) + index)
        for index, shard in enumerate(shards)
    ]
    samples = pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
    return Recording(samples, {name: record for shard in shards for name, record in shard.records.items()}, merged)


def _in_order(parts: Mapping[Path, Recording]) -> list[Recording]:
    shards = {path: part.context.shard for path, part in parts.items() if part.context.shard}
    if whole := [path for path in parts if path not in shards]:
        raise KernelwatchError(f"{whole[0]} is not a shard, so it cannot be judged together with others")
    first_path, first = next(iter(shards.items()))
    paths: dict[int, Path] = {}
    for path, shard in shards.items():
        if (shard.count, shard.plan) != (first.count, first.plan):
            differ = "their code (untracked files count), suite, environments, settings or number of shards differ"
            raise KernelwatchError(f"{first_path} and {path} are not shards of one run: {differ}")
        if shard.index in paths:
            raise KernelwatchError(f"{paths[shard.index]} and {path} are both shard {shard.index}/{shard.count}")
        paths[shard.index] = path
    if missing := [f"{index}/{first.count}" for index in range(1, first.count + 1) if index not in paths]:
        raise KernelwatchError(f"shard {', '.join(missing)} is missing; a verdict needs every shard")
    return [parts[paths[index]] for index in sorted(paths)]


def _hardware(machine: Mapping[str, str]) -> str:
    return str(machine.get("cpu")) if machine.get("gpu", "none") == "none" else machine["gpu"]
