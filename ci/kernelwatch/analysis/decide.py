"""From a recording to the verdict: gathers each series' facts, lets `rules` decide, and explains that in a row."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import pandas as pd

from kernelwatch.analysis.cause import describe_change, source_diff
from kernelwatch.analysis.estimate import mean_cost
from kernelwatch.analysis.excuse import Excuses, percent
from kernelwatch.analysis.hotspots import describe_extra_time
from kernelwatch.analysis.judge import Judgement, judge_samples, table_fates
from kernelwatch.analysis.rules import Comparison, Decision, Facts, Fate, decide_series
from kernelwatch.results.recording import SIDES, Observation, Record, Recording, former_key
from kernelwatch.results.verdict import Row, SuiteMean, Verdict, worst_first
from kernelwatch.series import benchmark_of

_LEAST_SHIFT = 0.005
_ALL = "all"
_FIGURES = ("ratio", "low", "high", "base", "head", "replicates", "detectable")


class _Evidence(NamedTuple):
    """One comparison of a series."""

    key: str
    """Its name among the samples."""
    record: Record
    row: Row
    """With its figures, and nothing decided."""
    comparison: Comparison
    stalls: bool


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
        rows.append(_row(decision, shown, current, excuses))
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
    """Those that come from the gate, as against a bare table."""
    return [name for name, record in records.items() if record.sides]


def _evidence(
    name: str,
    key: str,
    record: Record,
    judged: Mapping[Any, Any] | None,
    excuses: Excuses,
    fates: tuple[Fate, Fate] | None,
) -> _Evidence:
    figures: dict[str, Any] = {field: judged[field] for field in _FIGURES if judged and pd.notna(judged[field])}
    terms: dict[str, Any] = {field: getattr(record, field) for field in ("unit", "higher_is_better", "slowdown")}
    row = Row(name, "", **figures, **terms, identical=record.identical, environment=record.environment)
    timing: Any = "unchanged" if record.identical else None
    if judged and row.replicates:
        timing = "suspect" if judged["suspect"] else judged["verdict"]
    base, head = fates or (_fate(record.sides[side]) for side in SIDES)
    stalls = bool(judged and row.replicates and judged["stalls"])
    return _Evidence(key, record, row, Comparison(base, head, timing, excuses.covers(row)), stalls)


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


def _row(decision: Decision, shown: _Evidence, current: _Evidence, excuses: Excuses) -> Row:
    record, row = shown.record, shown.row
    notes = [*_explanation(decision, shown, current), *record.notes]
    if row.replicates and (events := [side for side in SIDES if _timer(record, side) == "events"]):
        notes.append(f"timed with events on {' and '.join(events)}, so host time counts")
    if shown is current and record.former:
        notes += _former_faults(record.former)
    if shown.stalls and shown.comparison.timing in ("slower", "suspect", "faster"):
        notes.append("the change is in calls that come now and then, so whole runs of calls were compared")

    is_broken = decision.verdict in ("wrong", "failed")
    if is_broken and (reason := excuses.reason_if_broken(row)):
        said = (
            "known to be broken" if decision.is_excused else "base is not broken this way, so this entry does not apply"
        )
        notes.append(f"{said}: {reason}")
        row = replace(row, known_broken=reason if decision.is_excused else "")
    elif (allowance := excuses.allowance(row)) and (decision.is_excused or decision.verdict == "slower"):
        said = "accepted up to" if decision.is_excused else "more than the accepted"
        notes.insert(0, f"{said} {percent(allowance.up_to)}: {allowance.reason}")
        row = replace(row, accepted=allowance.reason if decision.is_excused and decision.verdict == "slower" else "")

    row = replace(
        row,
        verdict=decision.verdict,
        blocks=decision.outcome != "pass",
        undecided=decision.outcome == "undecided",
        broken_on_base=decision.is_broken_on_base,
        note="; ".join(notes),
        roofline=record.floor / row.head if record.floor and row.head else None,
    )
    if record.sides and not row.replicates:
        row = replace(row, trace=record.sides["base" if decision.verdict == "added" else "head"].trace)
    return _with_cause(row, record)


def _explanation(decision: Decision, shown: _Evidence, current: _Evidence) -> Iterator[str]:
    """What became of a series that was not simply timed."""
    if not shown.record.sides:
        if decision.verdict == "failed":
            is_nan = shown.comparison.head == "nan"
            yield "head lacks values that base has" if is_nan else "no round has a value on both sides"
        return
    base, head = (shown.record.sides[side] for side in SIDES)
    if shown is not current:
        now = current.record.sides["head"]
        if head.status == "skipped" and not head.message:  # Version 1 did not try it there.
            yield f"{now.status} on head: {now.message}"
            return
        edit = {"absent": "deletes", "skipped": "skips"}.get(now.status, "edits")
        yield f"the change {edit} this benchmark, so it was run from base's suite"
    if decision.verdict == "removed":
        if not base.broken and head.status == "ok":
            yield "it is no worse on head"
        else:
            yield f"it cannot run on {'base' if base.broken else 'head'}: {(base if base.broken else head).message}"
    elif decision.verdict == "added":
        yield f"{base.status} on base: {base.message}"
    elif head.broken:
        inherited = f" ({'wrong' if head.status == 'wrong' else 'broken'} on base too)"
        yield head.message + (inherited if decision.is_broken_on_base else "")
    elif head.status != "ok":
        yield f"no value on head, though base {'fails' if base.broken else 'has one'}: {head.message}"
    elif shown.comparison.timing is None and base.status == "ok":
        yield "it was set up but never timed"
    elif shown.comparison.timing is None:
        yield f"the two suites measure it in different ways, and neither runs on both sides: {base.message}"


def _former_faults(former: Record) -> Iterator[str]:
    """Where base's version gave nothing to compare, a reader must not take it to have agreed."""
    for side, seen in former.sides.items():
        if seen.broken:
            yield f"base's version of it does not run on {side}: {seen.message}"
            return


def _with_cause(row: Row, record: Record) -> Row:
    seen = [record.sides.get(side, Observation("absent")) for side in SIDES]
    (base, head), causes = seen, []
    looks_slower = row.verdict == "slower" or (row.undecided and row.replicates > 0)
    if base.fingerprint and head.fingerprint:
        causes.append(describe_change(base.fingerprint, head.fingerprint))
        if row.verdict != "unchanged":
            row = replace(row, diff=source_diff(base.fingerprint, head.fingerprint))
    if looks_slower and (base.profile or head.profile or not causes):
        causes.append(
            describe_extra_time(row, base.profile, head.profile) if record.sides else "unknown from samples alone"
        )
    return replace(row, cause="; ".join(causes))


def _timer(record: Record, side: str) -> str | None:
    return record.sides[side].details.timer if side in record.sides else None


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
