"""Masks the secrets in what a run's builds and benchmarks printed or raised, before any of it is stored."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.logins import logins
from kernelwatch.gate.logs import LOGS, rewrite
from kernelwatch.redaction import Mask, secret_mask
from kernelwatch.results.code_changes import CodeChanges
from kernelwatch.results.recording import Recording


@contextmanager
def masking_output(logs: Path) -> Iterator[set[str]]:
    """Masks the logs in a folder as the block ends, and its error. Yields a set for the names of series, which stay."""
    names: set[str] = set()
    try:
        yield names
    except KernelwatchError as error:
        mask = _mask(names)
        error.args, error.trace = (mask(str(error)),), mask(error.trace)
        raise
    finally:
        for log in filter(Path.is_file, (logs / name for name in LOGS)):
            rewrite(log, _mask(names))


def masked_recording(recording: Recording) -> Recording:
    mask, context = _mask(recording.records), recording.context
    recording.edit_texts(mask)
    context = msgspec.structs.replace(
        context,
        command=list(map(mask, context.command)),
        notes=context.notes and list(map(mask, context.notes)),
        replaced=mask(context.replaced),
        skipped={name: mask(reason) for name, reason in context.skipped.items()},
    )
    return replace(recording, context=context)


def masked_code_changes(found: CodeChanges) -> CodeChanges:
    mask = _mask([change.benchmark for change in found.changes])
    changes = [replace(change, cause=mask(change.cause), diff=mask(change.diff)) for change in found.changes]
    return replace(found, changes=changes, notes=list(map(mask, found.notes)))


def _mask(names: Collection[str]) -> Mask:
    return secret_mask(logins() | dict(os.environ), names)
