"""`samples.parquet`, which stores a recording."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kernelwatch.errors import KernelwatchError
from kernelwatch.results.atomic import replacing
from kernelwatch.results.context import Context
from kernelwatch.results.recording import COLUMNS, SIDES, Record, Recording
from kernelwatch.results.stored import Format
from kernelwatch.results.tables import TableFile

_KEY = b"kernelwatch"


@dataclass(frozen=True)
class _Header:
    context: Context = field(default_factory=Context)
    benchmarks: dict[str, Record] = field(default_factory=dict)


def _migrate(header: Any) -> None:
    """Version 1 ran base's suite on base alone, and stored that as a third side."""
    for record in header.get("benchmarks", {}).values():
        if unedited := record["sides"].pop("unedited", None):
            record["former"] = record | {"sides": {"base": unedited, "head": {"status": "skipped"}}}


# One benchmark's broken clock must not cost the whole run its samples.
_FORMAT = Format("a gate's samples", 2, _Header, _migrate, allow_nan=True)


def recording_version(path: Path) -> int | None:
    """None unless the gate wrote the file."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        header = json.loads(pq.read_schema(path).metadata[_KEY])
        return int(header["version"]) if "benchmarks" in header else None
    return None


def write_recording(recording: Recording, path: Path) -> None:
    header = _FORMAT.dumps(_Header(recording.context, recording.records))
    table = pa.Table.from_pandas(recording.samples[COLUMNS], preserve_index=False)
    with replacing(path) as draft:
        pq.write_table(table.replace_schema_metadata({_KEY: header}), draft)


def read_recording(path: Path) -> Recording:
    """Read the gate's own file, or any table of samples."""
    file = TableFile(path)
    header = _FORMAT.loads(file.metadata[_KEY], path) if _KEY in file.metadata else _Header()
    samples = file.read(COLUMNS, numbers=["value"], optional=["unit"])
    samples["side"] = samples["side"].str.lower()
    for counter in ("replicate", "round"):
        # As numbers, 1 and 1.0 are the same. But any label will do.
        with suppress(ValueError):
            samples[counter] = pd.to_numeric(samples[counter])
    recording = Recording(samples, header.benchmarks, header.context)
    for name, record in recording.comparisons().items():
        if record.sides.keys() != set(SIDES):
            raise KernelwatchError(f"{path} is not {_FORMAT.title}: the sides of {name} must be base and head")
    return recording
