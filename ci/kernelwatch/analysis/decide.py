"""From a recording to the verdict: the statistics, the causes, and what became of benchmarks that were not timed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from kernelwatch.analysis.cause import describe_change, source_diff
from kernelwatch.analysis.estimate import mean_cost
from kernelwatch.analysis.excuse import excuse
from kernelwatch.analysis.judge import Judgement, weigh
from kernelwatch.results.recording import SIDES, Observation, Record, Recording
from kernelwatch.results.verdict import SKIPPED_NOTE, Row, Suite, Verdict, worst_first

_LEAST_SHIFT = 0.005
_ALL = "all"


def weigh_recording(recording: Recording) -> Judgement:
    records = recording.records
    slowdowns = {name: record.slowdown for name, record in records.items()}
    rising = [name for name, record in records.items() if record.higher_is_better]
    # The gate's own values may be counts, and so zero or less. In a bare table that is more likely a mistake.
    signed = [name for name, record in records.items() if record.sides]
    return weigh(recording.samples, slowdowns, rising, signed, recording.context.get("elsewhere", 0))


def decide(recording: Recording) -> Verdict:
    judgement, records = weigh_recording(recording), recording.records
    strict = recording.context.get("strict", False)
    rows = {judged["benchmark"]: _timed_row(judged, strict) for judged in judgement.table.to_dict("records")}
    for name, record in records.items():
        if row := rows.get(name) or _untimed_row(name, record, strict):
            rows[name] = _with_evidence(row, record)
    rows = {name: excuse(row, recording.context.get("accepted") or {}) for name, row in rows.items()}
    notes = list(recording.context.get("notes", []))
    if skipped := len(records.keys() - rows.keys()):
        notes.append(f"{skipped} benchmark{' is' if skipped == 1 else 's are'} {SKIPPED_NOTE}")
    ordered = sorted(rows.values(), key=worst_first)
    compared = sum(row.identical or row.detectable is not None for row in ordered)
    context = {key: value for key, value in recording.context.items() if key not in ("notes", "accepted")}
    return Verdict(ordered, compared, list(_suites(ordered, judgement.costs)), notes, context)


def _timed_row(judged: Mapping[Any, Any], strict: bool) -> Row:
    fields: dict[str, Any] = {key: None if pd.isna(value) else value for key, value in judged.items()}
    verdict = fields["verdict"]
    blocks = verdict in ("slower", "failed") or (strict and verdict == "inconclusive")
    return Row(**fields, blocks=blocks, note="no round has a value on both sides" if verdict == "failed" else "")


def _untimed_row(name: str, record: Record, strict: bool) -> Row | None:
    """None for a benchmark that never ran, before the change or after it."""
    base, head = (record.sides[side] for side in SIDES)
    # The change may be to the suite, which both sides share. Base's own suite tells how things stood before it.
    before = record.sides.get("unedited", base)
    if head.broken:
        inherited = all(_shares_fault(seen, head) for seen in (base, before))
        note = head.message + (f" ({'wrong' if head.status == 'wrong' else 'broken'} on base too)" if inherited else "")
        return Row(name, head.status, blocks=not inherited, note=note, trace=head.trace)
    if head.status != "ok":
        if head.status == base.status == "skipped" and before.status in ("skipped", "absent"):
            return None
        return Row(name, "removed", note=f"{head.status} on head: {head.message}")
    if base.status != "ok" and before.status == "ok":
        note = f"it ran before its edit, but base cannot run it now, so it was not compared: {base.message}"
        return Row(name, "inconclusive", blocks=strict, note=note)
    if base.status != "ok":
        return Row(name, "added", note=f"{base.status} on base: {base.message}", trace=base.trace)
    if record.identical:
        return Row(name, "unchanged", identical=True)
    return Row(name, "failed", blocks=True, note="it was set up but never timed")


def _shares_fault(earlier: Observation, head: Observation) -> bool:
    """A crash on base is no excuse for a wrong answer on head."""
    return earlier.status == "wrong" if head.status == "wrong" else earlier.broken


def _with_evidence(row: Row, record: Record) -> Row:
    notes = [row.note, *record.notes]
    if row.replicates and (events := [side for side in SIDES if _timer(record, side) == "events"]):
        notes.append(f"timed with events on {' and '.join(events)}, so host time counts")
    row = replace(
        row,
        note="; ".join(filter(None, notes)),
        unit=record.unit,
        higher_is_better=record.higher_is_better,
        slowdown=record.slowdown,
        roofline=record.floor / row.head if record.floor and row.head else None,
    )
    base, head = (record.sides[side].fingerprint if side in record.sides else None for side in SIDES)
    if base is None or head is None:
        return row
    return replace(row, cause=describe_change(base, head), diff=source_diff(base, head) * (row.verdict != "unchanged"))


def _timer(record: Record, side: str) -> str | None:
    return record.sides[side].details.get("timer") if side in record.sides else None


def _suites(rows: Sequence[Row], costs: pd.DataFrame) -> Iterator[Suite]:
    """A suite is a module or package at the top of the benchmark folder."""
    counted = [row for row in rows if row.identical or row.high is not None]
    suites: dict[str, list[Row]] = {}
    for row in sorted(counted, key=lambda row: row.benchmark):
        module, dot, _ = row.benchmark.partition("(")[0].partition(".")
        if dot:
            suites.setdefault(module, []).append(row)
    whole = [] if any(len(members) == len(counted) for members in suites.values()) else [(_ALL, counted)]
    for name, members in [*whole, *suites.items()]:
        if len(members) > 1:
            timed = [row.benchmark for row in members if not row.identical]
            mean, margin = mean_cost(costs.loc[timed], identical=len(members) - len(timed))
            ratio, low, high = (math.exp(mean + sign * margin) for sign in (0, -1, 1))
            yield Suite(name, len(members), ratio, low, high, shifted=abs(mean) > max(margin, _LEAST_SHIFT))
