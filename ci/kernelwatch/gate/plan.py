"""Which series a run takes, and what is known of each before it starts."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from kernelwatch.direction import higher_is_better
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.checkout import digest
from kernelwatch.gate.faults import Faults
from kernelwatch.gate.listing import Entry
from kernelwatch.gate.side import Side
from kernelwatch.gate.source import lies_in
from kernelwatch.gate.stage import Sides, Stage
from kernelwatch.gate.trial import Trial
from kernelwatch.results.recording import SIDES, Observation, Record, former_key
from kernelwatch.results.verdict import in_environment


class Series(NamedTuple):
    name: str
    """As the suite has it."""
    row: str
    """With its environment, if the run has several."""
    sides: Sides


@dataclass(frozen=True)
class Plan:
    series: list[Series]
    """Of all shards."""
    records: dict[str, Record]
    """This shard's, by row."""
    trials: list[Trial]
    digest: str
    """Equal for the shards of one run."""

    @property
    def elsewhere(self) -> int:
        return len(self.series) - len(self.records)


def plan_run(stage: Stage) -> Plan:
    series, (index, count) = select_series(stage), stage.request.shard
    records = {one.row: _record(stage, one) for one in series}
    terms = [(row, record.slowdown, record.higher_is_better) for row, record in records.items()]
    code = [
        [sides.installations[side].content, sides.environments[side].name] for sides in stage.matrix for side in SIDES
    ]
    suite = digest(stage.request.project.benchmark_dir, pattern="*.py")
    fingerprint = hashlib.sha256(repr((terms, code, suite, stage.accepted)).encode()).hexdigest()[:16]
    mine, trials = series[index - 1 :: count], []
    for sides in stage.matrix:
        stage.make_room(sides)
        trials += [trial for one in mine if one.sides is sides for trial in _trials(stage, one, records[one.row])]
    return Plan(series, {one.row: records[one.row] for one in mine}, trials, fingerprint)


def select_series(stage: Stage) -> list[Series]:
    """In order of name. A module that head cannot import stands for its benchmarks, lest they vanish in silence."""
    request, found, is_any_known = stage.request, [], False
    errors: dict[str, Observation] = {}
    for sides in stage.matrix:
        known = {name for side in _listed(sides) for name in side.listing.entries}
        broken = sides.current["head"].listing.import_errors if sides.current else {}
        unknown = [module for module in broken if not any(not module or lies_in(name, module) for name in known)]
        names = [name for name in known if request.selects(name)]
        for module in filter(None, unknown):
            if request.selects(module) or any(module in stage.source.matching(one) for one in request.patterns):
                names.append(module)
            else:
                stage.notes.append(f"Nothing in {module} was selected, as it does not import: {broken[module].message}")
        if "" in unknown and len(stage.matrix) > 1:
            raise KernelwatchError(f"cannot import the suite in {sides.name}: {broken[''].message}")
        several = len(stage.matrix) > 1
        found += [Series(name, in_environment(name, sides.name) if several else name, sides) for name in names]
        errors, is_any_known = errors | broken, is_any_known or bool(known)
    if found:
        return sorted(found, key=lambda one: one.row)
    wanted = " or ".join(repr(pattern.pattern) for pattern in request.patterns)
    is_unmatched = wanted and (is_any_known or not errors)
    problem = (
        f"no benchmark matches {wanted}" if is_unmatched else f"found no benchmark in {request.project.benchmark_dir}"
    )
    causes = (f"; cannot import {module or 'the suite'}: {seen.message}" for module, seen in errors.items())
    raise KernelwatchError(problem + next(causes, ""))


def _listed(sides: Sides) -> list[Side]:
    """Base's word comes first, so that a change cannot redefine its own benchmarks."""
    return [side for side in (sides.former.get("base"), *sides.current.values()) if side]


def _may_hold(side: Side, name: str) -> bool:
    absence = side.listing.absence(name)
    return absence is None or absence.broken


def _record(stage: Stage, series: Series) -> Record:
    name, sides, terms = series.name, series.sides, stage.settings.of(series.name)
    entries = [side.listing.entries[name] for side in _listed(sides) if name in side.listing.entries] or [Entry()]
    is_new = stage.edit is not None and not (sides.former and _may_hold(sides.former["base"], name))
    if is_new:
        terms = stage.head_settings.of(name) | terms
    on_base, on_head = (
        higher_is_better(terms.get("higher_is_better"), entry.higher_is_better, entry.unit)
        for entry in (entries[0], entries[-1])
    )
    slowdown = stage.request.slowdown or terms["slowdown"]
    record = Record(unit=entries[-1].unit, slowdown=slowdown, higher_is_better=on_base, environment=sides.name)
    record.is_new = is_new
    if on_base != on_head:
        record.note("the change turns its direction round, and base's was used")
    if not sides.current:
        record.sides = dict.fromkeys(SIDES, Observation("absent", "the change drops its environment from the matrix"))
    return record


def _trials(stage: Stage, series: Series, record: Record) -> Iterator[Trial]:
    """Under the working tree's suite; and under base's, if the change edits or deletes the benchmark."""
    request, (name, row, sides) = stage.request, series
    may_skip = not (request.always_time or request.compares_environments)
    own = sides.former["base"].listing.entries.get(name) if sides.former else None
    if own and (not sides.current or _is_edited(stage, series, own)):
        record.former = replace(record, sides={}, unit=own.unit, notes=list(record.notes))
    if sides.current:
        # A new benchmark often needs what base lacks, and is not worth many tries there.
        faults = Faults(base_retries=1) if record.is_new else Faults()
        fallback = sides.former["base"] if own else None
        yield Trial(name, row, dict(sides.current), record, may_skip, faults, fallback)
    if record.former:
        yield Trial(name, former_key(row), dict(sides.former), record.former, may_skip)


def _is_edited(stage: Stage, series: Series, own: Entry) -> bool:
    now = series.sides.current["head"].listing.entries.get(series.name)
    if stage.edit is None or now is None or stage.edit.reaches_all:
        return True
    is_forked = any(side.launch_method != "spawn" for side in series.sides.current.values())
    before = stage.edit.source.behind(series.name, own.module, is_forked)
    return before is None or before != stage.source.behind(series.name, now.module, is_forked)
