"""The shards of a workflow's run. A re-run keeps the files of the jobs that it does not repeat."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kernelwatch.errors import KernelwatchError
from kernelwatch.report.error_file import read_error
from kernelwatch.report.files import VERDICT
from kernelwatch.results.verdict import Verdict, read_verdict
from kernelwatch.series import memory_name


class ShardFiles(NamedTuple):
    number: int
    attempt: int
    folder: Path


def find_shards(folder: Path) -> list[ShardFiles]:
    """The latest of each, from the subfolders `SHARD.ATTEMPT`. Raises the error of one that could not run."""
    names = (re.fullmatch(r"(\d+)\.(\d+)", path.name) for path in folder.glob("*"))
    found = sorted(ShardFiles(int(name[1]), int(name[2]), folder / name[0]) for name in names if name)
    shards = list({one.number: one for one in found}.values())
    for shard in shards:
        if not (shard.folder / VERDICT).exists():
            stopped = f"shard {shard.number} was stopped before its end; it may have run out of time or memory"
            raise read_error(shard.folder) or KernelwatchError(stopped)
    return shards


def are_all_there(shards: Sequence[ShardFiles]) -> bool:
    """One leaves nothing if its job fails before the gate."""
    if not shards:
        return False
    share = read_verdict(shards[0].folder / VERDICT).context.shard
    return len(shards) >= (share.count if share else 1)


def needs_another_try(folder: Path) -> bool:
    """Whether a shard keeps the gate from passing. One that was given no benchmark does not."""
    return not (folder / VERDICT).exists() or any(row.blocks for row in read_verdict(folder / VERDICT).rows)


def check_is_fresh(verdict: Verdict, shards: Sequence[ShardFiles], attempt: int) -> None:
    """The same samples must not fail a second time, or a false alarm would look reproduced."""
    blocking = {row.benchmark for row in verdict.rows if row.blocks}
    for shard in shards:
        if shard.attempt < attempt and blocking & {row.benchmark for row in read_verdict(shard.folder / VERDICT).rows}:
            raise KernelwatchError(
                f'shard {shard.number} was not timed again since attempt {shard.attempt}; choose "Re-run all jobs"'
            )


def check_is_covered(verdict: Verdict, patterns: Sequence[str]) -> None:
    """After a benchmark is renamed, the paths that selected it would pass untimed."""
    names = [*(row.series for row in verdict.rows), *verdict.skipped]
    names += [memory_name(name) for name in names]
    for pattern in patterns:
        if not any(re.search(pattern, name) for name in names):
            raise KernelwatchError(f"no benchmark matches {pattern!r}, which the setting paths selects; correct it")
