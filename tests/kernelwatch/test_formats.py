"""Files that earlier releases wrote must still open, and what is written now must hold all that they held."""

import json
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest

from kernelwatch.results.recording import read_recording, write_recording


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


def test_version_1_results_show_with_their_details(cli, formats):
    done = cli("show", formats / "v1/results")
    assert done.returncode == 0
    # 64 bytes and 8 operations in 4 ms.
    assert ["suite.track_work", "4.00", "ms", "0.0000160", "0.00000200"] in map(str.split, done.stdout.splitlines())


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
