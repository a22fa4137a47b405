"""Files that earlier releases wrote must still open, and what is written now must hold all that they held."""

import json
import shutil
from dataclasses import fields
from types import SimpleNamespace

import pandas as pd
import pyarrow.parquet as pq
import pytest

import kernelwatch
from kernelwatch.measure import Generated
from kernelwatch.measure.fingerprint.previewed import previewed_fingerprint
from kernelwatch.results.details import read_details
from kernelwatch.results.samples_file import read_recording, write_recording
from kernelwatch.results.verdict import Row, read_verdict, write_verdict
from kernelwatch.results.versions import workloads_in


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_stored_samples_give_the_verdict_that_was_stored_with_them(cli, formats, tmp_path, version):
    assert cli("judge", formats / version / "samples.parquet", "--out", tmp_path).returncode == 1
    old, new = (json.loads((folder / "verdict.json").read_text()) for folder in (formats / version, tmp_path))
    for was, now in zip(old.pop("benchmarks"), new["benchmarks"], strict=True):
        assert {key: now[key] for key in was} == pytest.approx(was)
    assert {key: new[key] for key in old} == old


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_samples_survive_being_written_again(formats, tmp_path, version):
    old = read_recording(formats / version / "samples.parquet")
    write_recording(old, tmp_path / "samples.parquet")
    new = read_recording(tmp_path / "samples.parquet")
    pd.testing.assert_frame_equal(new.samples, old.samples)
    assert (new.records, new.context) == (old.records, old.context)


def test_results_with_peak_memory_and_workloads_open(formats):
    table = kernelwatch.load(formats / "v2/results").query("status == 'ok' and unit == 'bytes'")
    assert list(table["value"]) == [90177536, 0, 90177536]
    (path,) = formats.glob("v2/results/*/*-*.json")
    assert list(workloads_in(json.loads(path.read_text()))["ops.track_swiglu"]) == list(table["params"])


def test_version_1_results_show_with_their_details(cli, formats):
    done = cli("show", formats / "v1/results")
    assert done.returncode == 0
    # 64 bytes and 8 operations in 4 ms.
    assert ["suite.track_work", "4.00", "ms", "0.0000160", "0.00000200"] in map(str.split, done.stdout.splitlines())


def test_version_2_details_hold_a_scripts_timer_and_kernels(cli, formats):
    (path,) = formats.glob("v2/recorded/*/*.details")
    details = read_details(path)["bench.relu(1048576)"]
    assert (details.timer, len(details.fingerprint.launches)) == ("queued", 1)
    assert "6.22 µs" in cli("show", formats / "v2/recorded").stdout


@pytest.mark.parametrize(("name", "read"), [("export.csv", pd.read_csv), ("export.parquet", pd.read_parquet)])
def test_an_export_keeps_its_version_1_columns(cli, formats, tmp_path, name, read):
    assert cli("export", formats / "v1/results", "--out", tmp_path / name).returncode == 0
    old = read(formats / "v1" / name)
    pd.testing.assert_frame_equal(read(tmp_path / name)[list(old)], old, check_dtype=False)


def test_a_newer_version_is_refused_not_misread(cli, formats, tmp_path):
    table = pq.read_table(formats / "v1/samples.parquet")
    pq.write_table(table.replace_schema_metadata({"kernelwatch": '{"version": 9}'}), tmp_path / "samples.parquet")
    shutil.copytree(formats / "v1/results", tmp_path / "results")
    next(tmp_path.glob("results/*/*.details")).write_text('{"version": 9}')
    for done in (cli("judge", tmp_path / "samples.parquet"), cli("show", tmp_path / "results")):
        assert done.returncode == 2
        assert "format version 9; upgrade kernelwatch" in done.stderr


def test_a_clock_that_gives_nan_costs_only_its_own_benchmark(toy, gate):
    toy.declare_plain("""
        def time_it(): spend(1e-3)
        time_it.timer, time_it.number = toy.clock, 1
        def track_other(): return 1
    """)
    toy.define("from toy.clock import read as clock")
    toy.commit()
    toy.define("def clock(): return float('nan')")
    assert gate().verdicts == {"time_it": "failed", "track_other": "unchanged"}
    header = json.loads(pq.read_schema(".kernelwatch/gate/samples.parquet").metadata[b"kernelwatch"])
    assert header["context"]["notes"] == []
    assert list(read_recording(toy.root / ".kernelwatch/gate/samples.parquet").records) == [
        "suite.time_it",
        "suite.track_other",
    ]


def test_a_grid_that_a_preview_gave_in_floats_opens(tmp_path):
    fingerprint = {"kernels": [{"name": "k", "kind": "cpp"}], "launches": [{"kernel": 0, "grid": [4.0]}]}
    entry = {"timer": "wall", "cached": True, "bytes": 1, "flops": 1, "fingerprint": fingerprint}
    (tmp_path / "a.details").write_text(json.dumps({"version": 1, "benchmarks": {"a": entry}}))
    case = SimpleNamespace(preview=lambda *_: [Generated("k", "source", grid=(1024 / 256,))])
    for found in (read_details(tmp_path / "a.details")["a"].fingerprint, previewed_fingerprint(case, None, "cpu")):
        assert repr(found.launches[0].grid) == "(4,)"


def test_an_old_verdict_is_written_again_with_every_field(formats, tmp_path):
    write_verdict(read_verdict(formats / "v1/verdict.json"), tmp_path / "verdict.json")
    rows = json.loads((tmp_path / "verdict.json").read_text())["benchmarks"]
    assert set(rows[0]) == {field.name for field in fields(Row)}
