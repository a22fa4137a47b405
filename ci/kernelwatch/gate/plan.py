"""Which benchmarks a run takes, and what is known of each before it starts."""

import hashlib
from dataclasses import dataclass

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.checkout import digest
from kernelwatch.gate.listing import Entry, Listing, lies_in
from kernelwatch.gate.stage import Stage
from kernelwatch.gate.trial import Trial
from kernelwatch.results.recording import SIDES, Record


@dataclass(frozen=True)
class Plan:
    trials: list[Trial]
    """This shard's."""
    elsewhere: int
    digest: str
    """Equal for the shards of one run."""


def plan_run(stage: Stage) -> Plan:
    entries = select_entries(stage)
    index, count = stage.request.shard
    trials = [_trial(stage, name, entry) for name, entry in entries.items()]
    terms = [
        (one.name, one.record.slowdown, one.record.higher_is_better, stage.accepted.get(one.name)) for one in trials
    ]
    code = [(stage.installations[side].content, stage.request.environments.get(side)) for side in SIDES]
    code.append((digest(stage.request.project.benchmark_dir, "*.py"), None))
    mine = trials[index - 1 :: count]
    return Plan(mine, len(trials) - len(mine), hashlib.sha256(repr((terms, code)).encode()).hexdigest()[:16])


def select_entries(stage: Stage) -> dict[str, Entry]:
    """In order of name. A module that no side can import stands for its benchmarks, lest they vanish in silence."""
    request, listings = stage.request, stage.listings
    known = {
        name: entry
        for side in ("unedited", *SIDES)
        if side in listings
        for name, entry in listings[side].entries.items()
    }
    errors = listings["head"].import_errors
    unknown = [module for module in errors if module and not any(lies_in(name, module) for name in known)]
    entries = known | dict.fromkeys(unknown, Entry())
    selected = {name: entries[name] for name in sorted(entries) if request.selects(name)}
    for module in unknown:
        if module not in selected:
            stage.notes.append(
                f"Nothing in {module} could be selected, as it does not import: {errors[module].message}"
            )
    if selected:
        return selected
    wanted = " or ".join(repr(pattern.pattern) for pattern in request.patterns)
    problem = f"no benchmark matches {wanted}" if known else f"found no benchmark in {request.project.benchmark_dir}"
    causes = (f"; cannot import {module or 'the suite'}: {seen.message}" for module, seen in errors.items())
    raise KernelwatchError(problem + next(causes, ""))


def _trial(stage: Stage, name: str, entry: Entry) -> Trial:
    request = stage.request
    terms = stage.settings.of(name)
    record = Record(
        unit=entry.unit,
        slowdown=request.slowdown or terms["slowdown"],
        higher_is_better=terms.get("higher_is_better", entry.higher_is_better),
    )
    base = _base_for(stage, name)
    if base != "base":
        record.note("base cannot import the edited suite, so it ran this from its own")
    for side, listing in zip(SIDES, (base, "head"), strict=True):
        if absence := stage.listings[listing].absence(name):
            record.sides[side] = absence
    may_skip = not (request.always_time or request.compares_environments)
    return Trial(name, entry, entry.timeout or request.project.timeout, record, may_skip, base)


def _base_for(stage: Stage, name: str) -> str:
    """A change that imports a new kernel in a module must not keep the module's other benchmarks from the gate."""
    head, unedited = (stage.listings.get(side, Listing()).entries.get(name) for side in ("head", "unedited"))
    absence = stage.listings["base"].absence(name)
    return "unedited" if absence and absence.broken and head and head == unedited else "base"
