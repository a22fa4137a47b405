"""Which series a run takes, and what is known of each before it starts."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.checkout import digest
from kernelwatch.gate.deployment import Deployment
from kernelwatch.gate.faults import Faults
from kernelwatch.gate.request import Request
from kernelwatch.gate.side import Side
from kernelwatch.gate.sides import Sides
from kernelwatch.gate.source import lies_in
from kernelwatch.gate.trial import Trial
from kernelwatch.results.recording import SIDES, Observation, Record, former_key
from kernelwatch.results.verdict import in_environment
from kernelwatch.series import Series, memory_name
from kernelwatch.suite import Entry


class Selected(NamedTuple):
    """A series in one environment."""

    name: str
    """As the suite has it."""
    row: str
    """With its environment, if the run has several."""
    sides: Sides


@dataclass(frozen=True)
class Plan:
    series: list[Selected]
    """Of all shards."""
    records: dict[str, Record]
    """This shard's, by row."""
    trials: list[Trial]
    digest: str
    """Equal for the shards of one run."""

    @property
    def elsewhere(self) -> int:
        return len(self.series) - len(self.records)


def plan_run(deployment: Deployment) -> Plan:
    series = select_series(deployment)
    records = {one.row: _record(deployment, one) for one in series}
    index, count = deployment.request.shard
    in_shard = series[index - 1 :: count]
    trials: list[Trial] = []
    for sides in deployment.matrix:
        deployment.make_room(sides)
        for one in in_shard:
            if one.sides is sides:
                trials += _trials(deployment, one, records[one.row])
    return Plan(series, {one.row: records[one.row] for one in in_shard}, trials, _digest(deployment, records))


def _digest(deployment: Deployment, records: dict[str, Record]) -> str:
    """Of all that the shards of one run must agree on."""
    settings = [(row, one.slowdown, one.memory_growth, one.higher_is_better) for row, one in records.items()]
    code = [
        (sides.installations[side].content, sides.environments[side].name)
        for sides in deployment.matrix
        for side in SIDES
    ]
    has_suite = any(sides.command is None for sides in deployment.matrix)
    suite = digest(deployment.request.project.benchmark_dir, pattern="*.py") if has_suite else ""
    return hashlib.sha256(repr((settings, code, suite, deployment.accepted)).encode()).hexdigest()[:16]


def select_series(deployment: Deployment) -> list[Selected]:
    """In order of name. A module that head cannot import stands for its benchmarks, or they would vanish unseen."""
    request, found, is_any_known = deployment.request, [], False
    errors: dict[str, Observation] = {}
    environments = [sides for sides in deployment.matrix if sides.command is None]
    for sides in environments:
        known = {name: entry for side in _listed(sides) for name, entry in side.listing.entries.items()}
        broken = sides.current["head"].listing.import_errors if sides.current else {}
        unknown = [module for module in broken if not any(not module or lies_in(name, module) for name in known)]
        names = [name for name, entry in known.items() if _is_selected(request, name, entry)]
        for module in filter(None, unknown):
            if request.selects(module) or any(module in deployment.source.matching(one) for one in request.patterns):
                names.append(module)
            else:
                deployment.notes.append(
                    f"Nothing in {module} was selected, as it does not import: {broken[module].message}"
                )
        if "" in unknown and len(deployment.matrix) > 1:
            raise KernelwatchError(f"cannot import the suite in {sides.name}: {broken[''].message}")
        several = len(environments) > 1
        found += [Selected(name, in_environment(name, sides.name) if several else name, sides) for name in names]
        errors, is_any_known = errors | broken, is_any_known or bool(known)
    found += _of_commands(deployment, taken={one.row for one in found})
    is_any_known |= len(environments) < len(deployment.matrix)
    if found:
        return sorted(found, key=lambda one: one.row)
    wanted = " or ".join(repr(pattern.pattern) for pattern in request.patterns)
    is_unmatched = wanted and (is_any_known or not errors)
    problem = (
        f"no benchmark matches {wanted}" if is_unmatched else f"found no benchmark in {request.project.benchmark_dir}"
    )
    causes = (f"; cannot import {module or 'the suite'}: {seen.message}" for module, seen in errors.items())
    raise KernelwatchError(problem + next(causes, ""))


def _of_commands(deployment: Deployment, taken: set[str]) -> list[Selected]:
    """A command that fails on head has a row of its own, as it may have failed after its last timing."""
    found, owners = [], dict.fromkeys(taken, "the asv suite")
    for sides in deployment.matrix:
        if sides.command is None:
            continue
        known = {name: entry for side in _listed(sides) for name, entry in side.listing.entries.items()}
        names = [name for name, entry in known.items() if _is_selected(deployment.request, name, entry)]
        if sides.current and sides.current["head"].listing.import_errors:
            names.append(sides.command.key)
        for name in names:
            if name not in owners:
                owners[name] = f"`{sides.command.text}`"
                found.append(Selected(name, name, sides))
            elif sides.current:
                raise KernelwatchError(sides.command.clash(owners[name], name))
    return found


def _is_selected(request: Request, name: str, entry: Entry) -> bool:
    """A call's time and its peak memory are measured together, so either name selects both."""
    return request.selects(name) or ("device" in entry.capabilities and request.selects(memory_name(name)))


def _listed(sides: Sides) -> list[Side]:
    """Base under its own suite comes first, so that a change cannot redefine its own benchmarks."""
    return [side for side in (sides.former.get("base"), *sides.current.values()) if side]


def _may_hold(side: Side, name: str) -> bool:
    absence = side.listing.absence(name)
    return absence is None or absence.broken


def _record(deployment: Deployment, series: Selected) -> Record:
    name, sides, terms = series.name, series.sides, deployment.settings.of(series.name)
    listed = [side.listing.entries[name].series for side in _listed(sides) if name in side.listing.entries]
    on_base, on_head = (listed[0], listed[-1]) if listed else (Series(name), Series(name))
    if sides.command:
        is_new = not _may_hold((sides.former or sides.current)["base"], name)
    else:
        is_new = deployment.edit is not None and not (sides.former and _may_hold(sides.former["base"], name))
    if is_new:
        terms = deployment.head_settings.of(name) | terms
    setting = terms.get("higher_is_better")
    record = Record(
        unit=on_head.unit,
        slowdown=deployment.request.slowdown or terms["slowdown"],
        higher_is_better=on_base.higher_is_better(setting),
        memory_growth=deployment.settings.of(memory_name(name))["slowdown"],
        params=dict(zip(on_head.param_names, on_head.params, strict=False)),
        environment=sides.name,
        is_new=is_new,
    )
    if record.higher_is_better != on_head.higher_is_better(setting):
        record.note("the change turns its direction round, and base's was used")
    if not sides.current:
        dropped = "its command" if sides.command else "its environment from the matrix"
        record.sides = dict.fromkeys(SIDES, Observation("absent", f"the change drops {dropped}"))
    return record


def _trials(deployment: Deployment, series: Selected, record: Record) -> Iterator[Trial]:
    """Under the working tree's suite; and under base's, if the change edits or deletes the benchmark."""
    request = deployment.request
    name, row, sides = series
    accepts_proof = not (request.always_time or request.compares_environments or sides.differ_in_packages)
    own = sides.former["base"].listing.entries.get(name) if sides.former else None
    if own and (not sides.current or _is_edited(deployment, series, own)):
        record.former = replace(record, sides={}, unit=own.series.unit, notes=list(record.notes))
    if sides.current:
        # A new benchmark often needs what base lacks, and is not worth many tries there.
        faults = Faults(base_retries=1) if record.is_new else Faults()
        fallback = sides.former["base"] if own and not sides.command else None
        yield Trial(name, row, dict(sides.current), record, accepts_proof, faults, fallback)
    if record.former:
        yield Trial(name, former_key(row), dict(sides.former), record.former, accepts_proof)


def _is_edited(deployment: Deployment, series: Selected, own: Entry) -> bool:
    if series.sides.command:
        return series.sides.repeats_all or series.name not in series.sides.current["base"].listing.entries
    now = series.sides.current["head"].listing.entries.get(series.name)
    if deployment.edit is None or now is None or deployment.edit.reaches_all:
        return True
    is_forked = any(side.launch_method != "spawn" for side in series.sides.current.values())
    before = deployment.edit.source.code_behind(series.name, own.module, is_forked)
    return before is None or before != deployment.source.code_behind(series.name, now.module, is_forked)
