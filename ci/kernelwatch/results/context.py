"""What a gate run compared, where and how. Both `samples.parquet` and `verdict.json` hold it."""

from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0, le=10**9)]


class ComparedSide(Struct, frozen=True, omit_defaults=True):
    name: str
    commit: str | None
    """None for the working tree."""
    checkout: str | None = None
    """The commit that the working tree had checked out."""
    environment: str | None = None
    versions: dict[str, str] | None = None


class Shard(Struct, frozen=True):
    index: Count
    count: Count
    plan: str
    """A hash that is equal for the shards of one run."""


class GitChanges(Struct, frozen=True):
    """The first few commits and changed files between base and head, and how many there are in all."""

    commits: list[str]
    files: list[str]
    commit_count: Count
    file_count: Count


class Allowance(Struct, frozen=True):
    """An accepted slowdown."""

    up_to: float
    reason: str


class Breakage(Struct, frozen=True):
    """An accepted failure or wrong result."""

    reason: str
    by_this_change: bool


class Context(Struct, frozen=True, omit_defaults=True):
    """A saved table of samples has none of it."""

    base: ComparedSide | None = None
    head: ComparedSide | None = None
    shard: Shard | None = None
    strict: bool | None = None
    command: list[str] = []
    """The words that run the comparison again, without `--bench`."""
    machine: dict[str, str] = {}
    """The fields of an asv result."""
    seconds: float | None = None
    changes: GitChanges | None = None
    elsewhere: Count | None = None
    """How many series the other shards hold."""
    measured_in: str | None = None
    """If the run confirms a step in the history: the environment that showed the step."""

    # The rest is only in the samples. A verdict has it in its own notes and rows.
    notes: list[str] | None = None
    skipped: dict[str, str] = {}
    accepted: dict[str, Allowance] = {}
    broken: dict[str, Breakage] = {}
    replaced: str = ""
    """What the change replaces on its runner, and with what."""

    def commit_of(self, side: str) -> str | None:
        compared = self.base if side == "base" else self.head
        return compared.commit if compared else None
