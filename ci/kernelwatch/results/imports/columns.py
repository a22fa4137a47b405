"""Which column of a long table holds what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kernelwatch.errors import KernelwatchError
from kernelwatch.harnesses.units import known_unit, split_title
from kernelwatch.results.delimited import column_name
from kernelwatch.results.imports.found import Options

ROLES = {
    "benchmark": ("series", "name", "benchmark_name", "test", "test_name", "kernel", "kernel_name"),
    "value": ("time", "median", "mean", "result", "duration", "latency", "runtime", "real_time", "throughput"),
    "commit": (
        "sha",
        "hash",
        "revision",
        "commit_hash",
        "commit_sha",
        "commit_id",
        "git_commit",
        "git_sha",
        "git_hash",
    ),
    "date": ("timestamp", "datetime", "commit_date"),
    "unit": ("units", "time_unit"),
    "machine": ("host", "hostname", "host_name", "gpu", "gpu_name"),
    "env": ("environment",),
    "params": ("parameters",),
    "status": (),
    "higher_is_better": (),
}
"""The other titles that each may have. A column with the role's own name comes before them."""
LIKELY_TITLES = [title for role, others in ROLES.items() for title in (role, *others)]
REPETITIONS = ("run", "run_id", "repeat", "repetition", "round", "replicate", "iteration", "sample", "trial")


@dataclass(frozen=True)
class Columns:
    """By their names in lower case."""

    benchmark: list[str]
    """Several are joined with dots."""
    roles: dict[str, str]
    params: dict[str, str]
    """Each one's title."""
    others: list[str]
    """Those that have no part in a series' name."""
    unit: str
    """That in the title of the values, as in `time (ms)`."""
    quantity: str
    """The rest of that title."""


def is_long(titles: Sequence[str], options: Options) -> bool:
    """Whether it has a row for each value, rather than a column for each line."""
    roles = ("benchmark", "commit", "date", "machine", "unit")
    is_likely = "value" in map(column_name, titles) or any(_candidates(role, titles) for role in roles)
    return not options.is_perf_report and (is_likely or bool(options.columns))


def has_commits(titles: Sequence[str], options: Options) -> bool:
    return "commit" in options.columns or bool(_candidates("commit", titles))


def find_columns(titles: Sequence[str], options: Options) -> Columns:
    by_name = {column_name(title): title.strip() for title in titles if column_name(title)}
    named = [*options.params, *(title for own in options.columns.values() for title in own)]
    if lacking := [title for title in named if column_name(title) not in by_name]:
        raise KernelwatchError(f"it has no column {lacking[0]!r}, only {', '.join(by_name.values()):.600}")
    taken = set(map(column_name, [*named, *options.ignored]))
    free = [name for name in by_name if name not in taken]
    chosen = {role: list(map(column_name, options.columns.get(role, ()))) or _candidates(role, free) for role in ROLES}
    for role, names in chosen.items():
        if len(names) > 1 and not (role == "benchmark" and role in options.columns):
            both = " or ".join(repr(by_name[name]) for name in names)
            raise KernelwatchError(f"its {role} may be in the column {both}; choose with --column {role}=TITLE")
    for role in ("benchmark", "value"):
        if not chosen[role]:
            found = f"{', '.join(by_name.values()):.600}"
            raise KernelwatchError(f"none of its columns ({found}) is known as the {role}; add --column {role}=TITLE")
    used = {name for names in chosen.values() for name in names}
    return Columns(
        benchmark=chosen.pop("benchmark"),
        roles={role: names[0] for role, names in chosen.items() if names},
        params={column_name(title): by_name[column_name(title)] for title in options.params},
        others=[name for name in free if name not in used],
        unit=_split_unit(by_name[chosen["value"][0]])[1],
        quantity=_split_unit(chosen["value"][0])[0],
    )


def _candidates(role: str, titles: Sequence[str]) -> list[str]:
    names = list(map(column_name, titles))
    if role in names:
        return [role]
    stems = (_split_unit(name)[0] if role == "value" else name for name in names)
    plain = (re.sub(r"[ -]", "_", stem) for stem in stems)
    return [name for name, stem in zip(names, plain, strict=True) if stem in (role, *ROLES[role])]


def _split_unit(title: str) -> tuple[str, str]:
    """`time (ms)` and `time_ms` both give `time` and `ms`."""
    stem, label = split_title(title)
    if label:
        return stem, known_unit(label)
    match = re.fullmatch(r"(.+)[ _]([^ _]{1,20})", title)
    return (match[1], match[2]) if match and known_unit(match[2]) else (title, "")
