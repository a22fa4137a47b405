import csv
import json
import math

import numpy as np
import pandas as pd
import pytest

from kernelwatch.results import export
from kernelwatch.results.atomic import replacing
from kernelwatch.results.export import export_table

COLUMNS = ["machine", "env", "benchmark", "params", "version", "commit", "date", "value", "unit", "status"]


def save(folder, name, version, results, **more):
    document = {"version": version, "commit_hash": name * 8, "env_name": "py", "date": 86_400_000 * version}
    document |= {"params": {"machine": "rig"}, "result_columns": ["result", "params", "version"], "results": results}
    (folder / "folder").mkdir(parents=True, exist_ok=True)
    (folder / "folder" / f"{name * 8}-py.json").write_text(json.dumps(document | more))
    (folder / "benchmarks.json").write_text(json.dumps({"grid": {"unit": "seconds"}, "version": 2}))


def test_both_asv_formats_give_one_table(cli, tmp_path):
    grid = [["1", "2"], ["'a'", "'b'"]]
    save(
        tmp_path, "a", 2, {"grid": [[1.5, None, math.nan, 4], grid, "v2"], "lost": [None, [["1", "2"]]], "odd": [["x"]]}
    )
    old = {"bare": 3, "lost": None, "grid": {"result": [7, math.nan], "params": grid[:1]}}
    save(tmp_path, "b", 1, old, benchmark_version={"grid": "v1"})

    assert cli("export", tmp_path, "--out", tmp_path / "all.parquet").returncode == 0
    table = pd.read_parquet(tmp_path / "all.parquet")
    assert list(table) == COLUMNS
    assert (table["date"].dt.unit, list(table.select_dtypes("category"))) == ("us", [])
    assert set(table["machine"]) == {"rig"}
    assert list(table["date"].dt.day.unique()) == [2, 3]
    assert table[["benchmark", "params", "version", "value", "unit", "status"]].fillna(0).to_numpy().tolist() == [
        ["bare", "", "", 3, "", "ok"],
        ["lost", "", "", 0, "", "failed"],
        ["grid", "1", "v1", 7, "seconds", "ok"],
        ["grid", "2", "v1", 0, "seconds", "skipped"],
        ["grid", "1, 'a'", "v2", 1.5, "seconds", "ok"],
        ["grid", "1, 'b'", "v2", 0, "seconds", "failed"],
        ["grid", "2, 'a'", "v2", 0, "seconds", "skipped"],
        ["grid", "2, 'b'", "v2", 4, "seconds", "ok"],
        ["lost", "1", "", 0, "", "failed"],
        ["lost", "2", "", 0, "", "failed"],
        ["odd", "", "", 0, "", "invalid"],
    ]


def test_a_spreadsheet_finds_no_formula_in_the_csv(cli, tmp_path):
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r=1", " =1", "-1+2"]
    harmless = ["-1", "-2.5e-3", "'a'", 'a,"b"', "a\r=1", "a=b"]
    save(tmp_path, "a", 2, {"=name": [[-1.0] * 14, [formulas + harmless]]})
    assert cli("export", tmp_path, "--out", tmp_path / "all.csv").returncode == 0
    with (tmp_path / "all.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["params"] for row in rows] == [f"'{text}" for text in formulas] + harmless
    assert {(row["benchmark"], row["value"], row["date"]) for row in rows} == {
        ("'=name", "-1.0", "1970-01-03T00:00:00Z")
    }


def test_the_csv_is_what_pandas_would_write(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_ROWS_AT_ONCE", 300)
    random = np.random.default_rng(0)
    floats = random.normal(size=2000) * 10.0 ** random.integers(-12, 20, 2000)
    floats[:8] = [0, -0.0, 1e-4, 1e9, 1e16, 3, math.nan, math.inf]
    names = pd.Categorical(random.choice(["a", "", 'é,"b"', "c\nd", None], 2000))
    table = pd.DataFrame({"name": names, "count": random.integers(-3, 3, 2000), "large": floats > 1, "value": floats})
    export_table(table, tmp_path / "all.csv")
    assert (tmp_path / "all.csv").read_bytes().decode() == table.to_csv(index=False, lineterminator="\r\n")


@pytest.mark.parametrize("text", ["{", "[]", '{"version": 2}', pytest.param("[" * 100_000, id="deep")])
def test_a_broken_file_is_named_and_the_rest_are_read(cli, tmp_path, text):
    save(tmp_path, "a", 2, {"grid": [[1.0]]})
    (tmp_path / "folder/broken.json").write_text(text)
    done = cli("export", tmp_path, "--out", tmp_path / "all.csv")
    assert done.returncode == 0
    assert "broken.json" in done.stderr
    assert len(pd.read_csv(tmp_path / "all.csv")) == 1


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("ne")
        raise KeyboardInterrupt
    assert {file: file.read_text() for file in tmp_path.iterdir()} == {path: "old"}
