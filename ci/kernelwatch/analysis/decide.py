"""From a recording to the verdict, in three steps for each series.

1. `judge` computes the statistics of its samples.
2. `rules` decides whether it passes, from those and from what happened on each side.
3. `rows` puts that into words.

If the change edits or deletes a benchmark, base's version of it has been run too. That is the *former* comparison,
beside the *current* one. A *saved table* is samples from elsewhere, with no record of how they were taken.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import pandas as pd

from kernelwatch.analysis.estimate import mean_cost
from kernelwatch.analysis.excuse import AcceptedChanges
from kernelwatch.analysis.judge import Statistics, judge_samples, table_statuses
from kernelwatch.analysis.memory import memory_row
from kernelwatch.analysis.rows import Evidence, explained_row
from kernelwatch.analysis.rules import Comparison, Decision, Facts, SideStatus, decide_series
from kernelwatch.results.recording import SIDES, Observation, Record, Recording, former_key
from kernelwatch.results.verdict import SETUP, Row, SuiteMean, Verdict, worst_first
from kernelwatch.series import benchmark_of
from kernelwatch.suite import Sampling

_LEAST_SHIFT = 0.005
"""A suite that moves by less is not called better or worse, however sure the move is."""
_FIGURES = ("ratio", "low", "high", "base", "head", "replicates", "detectable")


def judge_recording(recording: Recording) -> Statistics:
    records = recording.comparisons()
    slowdowns = {name: record.slowdown for name, record in records.items()}
    return judge_samples(
        recording.samples,
        slowdowns,
        higher_is_better=[name for name, record in records.items() if record.higher_is_better],
        # The gate's own values may be counts. In a saved table, zero or less is more likely a mistake.
        may_be_negative=_observed(records),
        in_other_shards=recording.context.elsewhere or 0,
    )


def decide(recording: Recording) -> Verdict:
    statistics, context = judge_recording(recording), recording.context
    accepted, strict = AcceptedChanges(context.accepted, context.broken), bool(context.strict)
    table = statistics.table.set_index("benchmark").join(statistics.estimates[["suspect", "spikes"]])
    by_key = table.to_dict("index")
    comparisons = recording.comparisons()
    records = recording.records | {str(name): Record() for name in by_key if name not in comparisons}

    # A saved table has no observations, so what happened on each side is read off its samples.
    from_table = table_statuses(recording.samples[~recording.samples["benchmark"].isin(_observed(comparisons))])

    rows, skipped, keys = [], dict(context.skipped), {}
    for name, record in records.items():
        current = _evidence(name, name, record, by_key.get(name), accepted, from_table.get(name))
        key = former_key(name)
        former = _evidence(name, key, record.former, by_key.get(key), accepted, None) if record.former else None
        facts = Facts(
            current.comparison,
            former=former.comparison if former else None,
            known_broken=accepted.known_broken(current.row),
            strict=strict,
            is_new=record.is_new,
        )
        decision = decide_series(facts)
        if from_table.get(name) == ("measured", "absent"):
            decision = Decision("removed")  # A table does not tell why.
        if decision.verdict == "skipped":
            skipped[name] = record.sides["head"].message if record.sides else "it has no value"
            continue
        shown = former if former and (decision.by_former or decision.verdict == "removed") else current
        rows.append(explained_row(decision, shown, current, accepted))
        keys[name] = shown.key

    notes = list(context.notes or [])
    if context.shard is None:  # Another shard may hold what an entry is for.
        notes += accepted.needless(rows, [*skipped, SETUP] if context.replaced else skipped)
    if context.replaced:
        rows.append(_setup_row(context.replaced, accepted))
    compared = sum(row.identical or row.detectable is not None for row in rows)
    suites = list(_suites(rows, statistics.costs, keys))
    rows += filter(None, (memory_row(name, record, accepted) for name, record in recording.records.items()))
    rows.sort(key=worst_first)
    # The verdict's own notes and rows now tell these.
    context = msgspec.structs.replace(context, notes=None, skipped={}, accepted={}, broken={}, replaced="")
    return Verdict(rows, compared, suites, notes, context, skipped)


def _setup_row(replaced: str, accepted: AcceptedChanges) -> Row:
    row = Row(SETUP, "inconclusive", note=f"the change replaces {replaced}, and both sides ran with the latter")
    if accepted.known_broken(row) == "by this change":
        return replace(row, note=f"{row.note}; accepted unmeasured: {accepted.reason_if_broken(row)}")
    return replace(row, note=f"{row.note}, so its effect was not measured", blocks=True, undecided=True)


def _observed(records: Mapping[str, Record]) -> list[str]:
    """The series that the gate observed. The others come from a saved table."""
    return [name for name, record in records.items() if record.sides]


def _evidence(
    name: str,
    key: str,
    record: Record,
    judged: Mapping[Any, Any] | None,
    accepted: AcceptedChanges,
    statuses: tuple[SideStatus, SideStatus] | None,
) -> Evidence:
    figures: dict[str, Any] = {field: judged[field] for field in _FIGURES if judged and pd.notna(judged[field])}
    if record.identical:
        figures |= record.glimpse
    sampling = record.sides["head"].details if record.sides else Sampling()
    row = Row(
        name,
        verdict="",
        unit=record.unit,
        higher_is_better=record.higher_is_better,
        slowdown=record.slowdown,
        identical=record.identical,
        environment=record.environment,
        params=record.params,
        bytes=sampling.bytes,
        flops=sampling.flops,
        unchecked=sampling.unchecked,
        **figures,
    )
    timing: Any = "unchanged" if record.identical else None
    if judged and row.replicates:
        timing = "suspect" if judged["suspect"] else judged["verdict"]
    base, head = statuses or (_side_status(record.sides[side]) for side in SIDES)
    spikes = bool(judged and row.replicates and judged["spikes"])
    return Evidence(key, record, row, Comparison(base, head, timing, accepted.covers(row)), spikes)


def _side_status(seen: Observation) -> SideStatus:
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
    one_suite_has_all = any(len(members) == len(counted) for members in suites.values())
    whole = [] if one_suite_has_all else [("all", counted)]
    for name, members in [*whole, *suites.items()]:
        if len(members) > 1:
            timed = [keys[row.benchmark] for row in members if not row.identical]
            mean, margin = mean_cost(costs.loc[timed], identical=len(members) - len(timed))
            ratio, low, high = (math.exp(mean + sign * margin) for sign in (0, -1, 1))
            yield SuiteMean(name, len(members), ratio, low, high, shifted=abs(mean) > max(margin, _LEAST_SHIFT))
