"""From a recording to the verdict: gathers each series' facts, lets `rules` decide, and has `rows` explain that."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import pandas as pd

from kernelwatch.analysis.estimate import mean_cost
from kernelwatch.analysis.excuse import Excuses
from kernelwatch.analysis.judge import Judgement, judge_samples, table_fates
from kernelwatch.analysis.rows import Evidence, explained_row
from kernelwatch.analysis.rules import Comparison, Decision, Facts, Fate, decide_series
from kernelwatch.results.recording import SIDES, Observation, Record, Recording, former_key
from kernelwatch.results.verdict import Row, SuiteMean, Verdict, worst_first
from kernelwatch.series import benchmark_of

_LEAST_SHIFT = 0.005
"""A suite that moves by less is not called better or worse, however sure the move is."""
_ALL = "all"
_FIGURES = ("ratio", "low", "high", "base", "head", "replicates", "detectable")


def judge_recording(recording: Recording) -> Judgement:
    records = recording.comparisons()
    slowdowns = {name: record.slowdown for name, record in records.items()}
    rising = [name for name, record in records.items() if record.higher_is_better]
    # The gate's own values may be counts, and so zero or less. In a bare table that is more likely a mistake.
    return judge_samples(recording.samples, slowdowns, rising, _observed(records), recording.context.elsewhere or 0)


def decide(recording: Recording) -> Verdict:
    judgement, context = judge_recording(recording), recording.context
    excuses, strict = Excuses(context.accepted, context.broken), bool(context.strict)
    judged = judgement.table.set_index("benchmark").join(judgement.estimates[["suspect", "stalls"]]).to_dict("index")
    comparisons = recording.comparisons()
    records = recording.records | {str(name): Record() for name in judged if name not in comparisons}

    # A bare table has no observations, so what happened on each side is read off its samples.
    bare = table_fates(recording.samples[~recording.samples["benchmark"].isin(_observed(comparisons))])

    rows, skipped, keys = [], dict(context.skipped), {}
    for name, record in records.items():
        current = _evidence(name, name, record, judged.get(name), excuses, bare.get(name))
        key = former_key(name)
        former = _evidence(name, key, record.former, judged.get(key), excuses, None) if record.former else None
        facts = Facts(
            current.comparison,
            former=former.comparison if former else None,
            known_broken=excuses.known_broken(current.row),
            strict=strict,
            is_new=record.is_new,
        )
        decision = decide_series(facts)
        if bare.get(name) == ("measured", "absent"):
            decision = Decision("removed")  # A table does not tell why.
        if decision.verdict == "skipped":
            skipped[name] = record.sides["head"].message if record.sides else "it has no value"
            continue
        shown = former if former and (decision.by_former or decision.verdict == "removed") else current
        rows.append(explained_row(decision, shown, current, excuses))
        keys[name] = shown.key

    rows.sort(key=worst_first)
    notes = list(context.notes)
    if context.shard is None:  # Another shard may hold what an entry is for.
        notes += excuses.needless(rows, skipped)
    compared = sum(row.identical or row.detectable is not None for row in rows)
    suites = list(_suites(rows, judgement.costs, keys))
    kept = msgspec.structs.replace(context, notes=[], skipped={}, accepted={}, broken={})
    return Verdict(rows, compared, suites, notes, kept, skipped)


def _observed(records: Mapping[str, Record]) -> list[str]:
    """The series that the gate observed. The others come from a bare table."""
    return [name for name, record in records.items() if record.sides]


def _evidence(
    name: str,
    key: str,
    record: Record,
    judged: Mapping[Any, Any] | None,
    excuses: Excuses,
    fates: tuple[Fate, Fate] | None,
) -> Evidence:
    figures: dict[str, Any] = {field: judged[field] for field in _FIGURES if judged and pd.notna(judged[field])}
    row = Row(
        name,
        verdict="",
        unit=record.unit,
        higher_is_better=record.higher_is_better,
        slowdown=record.slowdown,
        identical=record.identical,
        environment=record.environment,
        **figures,
    )
    timing: Any = "unchanged" if record.identical else None
    if judged and row.replicates:
        timing = "suspect" if judged["suspect"] else judged["verdict"]
    base, head = fates or (_fate(record.sides[side]) for side in SIDES)
    stalls = bool(judged and row.replicates and judged["stalls"])
    return Evidence(key, record, row, Comparison(base, head, timing, excuses.covers(row)), stalls)


def _fate(seen: Observation) -> Fate:
    match seen.status:
        case "ok":
            return "measured"
        case "skipped":
            return "nan" if seen.symptom == "nan" else "skipped"
        case "failed":
            return "raised" if seen.symptom in ("", "origin") else "crashed"
        case status:
            return status


def _suites(rows: Sequence[Row], costs: pd.DataFrame, keys: Mapping[str, str]) -> Iterator[SuiteMean]:
    """A suite is a module or package at the top of the benchmark folder."""
    counted = [row for row in rows if row.identical or row.high is not None]
    suites: dict[str, list[Row]] = {}
    for row in sorted(counted, key=lambda row: row.benchmark):
        module, dot, _ = benchmark_of(row.series).partition(".")
        if dot:
            suites.setdefault(module, []).append(row)
    whole = [] if any(len(members) == len(counted) for members in suites.values()) else [(_ALL, counted)]
    for name, members in [*whole, *suites.items()]:
        if len(members) > 1:
            timed = [keys[row.benchmark] for row in members if not row.identical]
            mean, margin = mean_cost(costs.loc[timed], identical=len(members) - len(timed))
            ratio, low, high = (math.exp(mean + sign * margin) for sign in (0, -1, 1))
            yield SuiteMean(name, len(members), ratio, low, high, shifted=abs(mean) > max(margin, _LEAST_SHIFT))
