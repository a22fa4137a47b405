"""What a change does to the generated code, from the benchmarks' previews: no GPU, and no timing."""

from kernelwatch.analysis.cause import describe_change, same_launches, source_diff
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.deployment import deploy
from kernelwatch.gate.faults import Fault
from kernelwatch.gate.masking import masked_code_changes, masking_output
from kernelwatch.gate.plan import select_series
from kernelwatch.gate.request import Progress, Request
from kernelwatch.gate.worker import Worker
from kernelwatch.results.code_changes import WORST_FIRST, CodeChange, CodeChanges
from kernelwatch.results.recording import Observation


def diff_code(request: Request, arch: str, progress: Progress) -> CodeChanges:
    with masking_output(request.logs) as names:
        found = _compare(request, arch, progress)
        names.update(change.benchmark for change in found.changes)
    return masked_code_changes(found)


def _compare(request: Request, arch: str, progress: Progress) -> CodeChanges:
    with deploy(request, progress, {"CUDA_VISIBLE_DEVICES": ""}, with_commands=False) as deployment:
        series, unseen = select_series(deployment), 0
        changes: list[CodeChange] = []
        for sides in deployment.matrix:
            deployment.make_room(sides)
            workers = {name: Worker(side) for name, side in sides.current.items()}
            for one in (one for one in series if one.sides is sides):
                progress.step(one.row, len(changes) + unseen, len(series))
                seen = _preview(workers, one.name, arch)
                if change := seen and _change(one.row, seen["base"], seen["head"]):
                    changes.append(change)
                else:
                    unseen += 1
    if not changes:
        raise KernelwatchError(f"none of the {unseen} benchmarks has a preview for {arch}")
    notes = list(deployment.notes)
    if unseen:
        notes.append(f"No preview for {unseen} more.")
    changes.sort(key=lambda change: WORST_FIRST.index(change.status))
    return CodeChanges(arch, changes, notes)


def _preview(workers: dict[str, Worker], name: str, arch: str) -> dict[str, Observation]:
    """Empty if it offers no preview."""
    listings = {side: worker.side.listing for side, worker in workers.items()}
    entries = {side: listing.entries[name] for side, listing in listings.items() if name in listing.entries}
    if not all("preview" in entry.capabilities for entry in entries.values()):
        return {}
    seen = {side: absence for side, listing in listings.items() if (absence := listing.absence(name))}
    for side in entries:
        workers[side].preview(name, arch)
    for side in entries:
        try:
            fingerprint = workers[side].receive_fingerprint(workers[side].side.timeout_of(name))
            seen[side] = Observation("ok", fingerprint=fingerprint)
        except Fault as fault:
            seen[side] = fault.observation
    return seen


def _change(name: str, base: Observation, head: Observation) -> CodeChange | None:
    if head.broken:
        cause = f"{head.message} (broken on base too)" if base.broken else head.message
        return CodeChange(name, "failed", cause, blocks=not base.broken)
    if base.fingerprint and head.fingerprint:
        before, after = base.fingerprint, head.fingerprint
        if same_launches(before, after):
            return CodeChange(name, "same")
        return CodeChange(name, "changed", describe_change(before, after), source_diff(before, after))
    if base.fingerprint:
        return CodeChange(name, "removed", head.message or "head has no preview")
    return CodeChange(name, "added", base.message or "base has no preview") if head.fingerprint else None
