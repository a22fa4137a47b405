"""`samples.parquet`: everything that a gate run observed, from which its verdict can be drawn again."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.results.atomic import replacing
from kernelwatch.results.fields import from_fields
from kernelwatch.results.fingerprint import Fingerprint
from kernelwatch.results.tables import TableFile
from kernelwatch.settings import SLOWDOWN

VERSION = 2
SIDES = ("base", "head")
COLUMNS = ["benchmark", "replicate", "side", "round", "value"]
_KEY = b"kernelwatch"

Status = Literal["ok", "skipped", "absent", "wrong", "failed"]
Symptom = Literal["", "nan", "value", "timeout", "crash", "memory", "origin"]
Profile = Mapping[str, Sequence[float]]
"""By function, its calls, own seconds and cumulative seconds in one call of the benchmark."""


@dataclass(frozen=True)
class Observation:
    """How one benchmark fared on one side."""

    status: Status
    message: str = ""
    trace: str = ""
    """What the process printed as it failed."""
    details: dict[str, Any] = field(default_factory=dict)
    fingerprint: Fingerprint | None = None
    symptom: Symptom = ""
    """What kind of skip or failure it was, if not an ordinary one or an exception."""
    profile: Profile | None = None

    @property
    def broken(self) -> bool:
        return self.status in ("wrong", "failed")


@dataclass
class Record:
    """All that is known of one benchmark besides its samples."""

    sides: dict[str, Observation] = field(default_factory=dict)
    """`base` and `head`. Empty for a bare table of samples."""
    unit: str = "seconds"
    slowdown: float = SLOWDOWN
    higher_is_better: bool = False
    identical: bool = False
    """Whether the timing was skipped, as the two sides were proved to do the same."""
    floor: float | None = None
    """The seconds that the roofline allows."""
    notes: list[str] = field(default_factory=list)
    environment: str = ""
    is_new: bool = False
    """Whether base's suite lacks it."""
    former: "Record | None" = None
    """The same from base's suite on both sides, if the change edits or deletes the benchmark."""

    def note(self, *notes: str) -> None:
        self.notes = list(dict.fromkeys([*self.notes, *notes]))


@dataclass(frozen=True)
class Recording:
    samples: pd.DataFrame
    records: dict[str, Record] = field(default_factory=dict)
    context: dict[str, Any] = field(default_factory=dict)
    """What was compared, where and how; docs/formats.md lists the keys."""

    def comparisons(self) -> dict[str, Record]:
        """The records, by the name that their samples have."""
        return self.records | {former_key(name): one.former for name, one in self.records.items() if one.former}


def former_key(name: str) -> str:
    return f"{name} (base's suite)"


def recording_version(path: Path) -> int | None:
    """None unless the gate wrote the file."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        header = json.loads(pq.read_schema(path).metadata[_KEY])
        return int(header["version"]) if "benchmarks" in header else None
    return None


def write_recording(recording: Recording, path: Path) -> None:
    records = {name: _record_to_json(record) for name, record in recording.records.items()}
    header = {"version": VERSION, "context": recording.context, "benchmarks": records}
    table = pa.Table.from_pandas(recording.samples[COLUMNS], preserve_index=False)
    with replacing(path) as draft:
        pq.write_table(table.replace_schema_metadata({_KEY: json.dumps(header)}), draft)


def read_recording(path: Path) -> Recording:
    """Read the gate's own file, or any table of samples."""
    file = TableFile(path)
    try:
        header = json.loads(file.metadata.get(_KEY, "{}"))
        if header.get("version", VERSION) > VERSION:
            raise KernelwatchError(f"{path} has format version {header['version']}; upgrade kernelwatch to read it")
        records = {name: _record_from_json(entry) for name, entry in header.get("benchmarks", {}).items()}
        context = dict(header.get("context", {}))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise KernelwatchError(f"cannot read {path}: {one_line(error)}") from error
    samples = file.read(COLUMNS, numbers=["value"], optional=["unit"])
    samples["side"] = samples["side"].str.lower()
    for counter in ("replicate", "round"):
        # As numbers, 1 and 1.0 are the same. But any label will do.
        with suppress(ValueError):
            samples[counter] = pd.to_numeric(samples[counter])
    return Recording(samples, records, context)


def _record_to_json(record: Record) -> dict[str, Any]:
    sides = {
        side: vars(seen) | {"fingerprint": seen.fingerprint and seen.fingerprint.to_json()}
        for side, seen in record.sides.items()
    }
    return vars(record) | {"sides": sides, "former": record.former and _record_to_json(record.former)}


def _record_from_json(entry: Mapping[str, Any]) -> Record:
    stored = entry["sides"]
    sides = {side: _observation_from_json(stored[side]) for side in SIDES}
    record = from_fields(Record, {**entry, "sides": sides, "former": None})
    if entry.get("former"):
        record.former = _record_from_json(entry["former"])
    elif "unedited" in stored:
        # Version 1 ran base's suite on base alone.
        untried = Observation("skipped")
        record.former = replace(record, sides={"base": _observation_from_json(stored["unedited"]), "head": untried})
    return record


def _observation_from_json(seen: Mapping[str, Any]) -> Observation:
    stored = seen.get("fingerprint")
    return from_fields(Observation, {**seen, "fingerprint": stored and Fingerprint.from_json(stored)})
