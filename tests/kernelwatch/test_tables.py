"""Tables as people save them."""

import io
import math
import os
import zipfile
from decimal import Decimal

import pandas as pd
import pytest

from kernelwatch import KernelwatchError
from kernelwatch.results import tables
from kernelwatch.results.tables import TableFile

COLUMNS = ["series", "position", "value"]
HEADER = "series,position,value\n"
PLAIN = HEADER + "007,999,1234.5\nNA é,1000,-0.25\nNA é,1001,\n"
ROWS = {"series": ["007", "NA é", "NA é"], "position": [999.0, 1000.0, 1001.0], "value": [1234.5, -0.25, math.nan]}


def read(tmp_path, content, optional=()):
    path = tmp_path / "table.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return TableFile(path).read(COLUMNS, ["position", "value", "weight"], optional)


def workbook():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo("xl/worksheets/sheet1.xml"), PLAIN, zipfile.ZIP_DEFLATED)
    return content.getvalue()


SAVED = {
    "plain": PLAIN,
    "windows": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": PLAIN.replace("\n", "\r"),
    "unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "decimal commas": "sep=;\n" + PLAIN.replace(",", ";").replace(".", ","),
    "semicolons and points": PLAIN.replace(",", ";"),
    "german": "series;position;value\n007;999;1.234,5\nNA é;1.000;−2,5E-01\nNA é;1.001;#N/A",
    "french": 'series,position,value\n007,999,"1\u202f234,5"\nNA\u00a0é,1\u00a0000,"-0,25"\nNA é,1001,-',
    "american": 'series,position,value\n"007",999,"1,234.50"\nNA é,"1,000",-.25\nNA é,"1,001",nan',
    "titles": "Value by series, position\n\n,,\n" + PLAIN.replace(HEADER, " Series , POSITION,Value \n"),
    "empty rows": PLAIN.replace("\n", "\n\n,,\n \n"),
    "comments": "# " + PLAIN + "# made by hand, twice\n",
    "a long comment": PLAIN + "# " + "one, " * 20 + "\n",
    "joined": PLAIN.replace("NA é,1001,\n", "\ufeff" + HEADER + "NA é,1001\n"),
    "other columns": ",value,note,series,position,\n0,1234.5,a,007,999,\n1,-0.25,,NA é,1000,\n2,,c,NA é,1001,",
    "aligned": 'series  position  value\n007     999       1234.5\n"NA é"  1000      -0.25\n"NA é"  1001\n',
    "parquet": pd.DataFrame(ROWS)
    .astype({"series": "category", "position": int})
    .rename(columns=str.title)
    .to_parquet(),
    "parquet with an index": pd.DataFrame(ROWS).astype({"value": str}).set_index("series").to_parquet(),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_reads_the_same(tmp_path, form):
    pd.testing.assert_frame_equal(read(tmp_path, SAVED[form]), pd.DataFrame(ROWS))


@pytest.mark.parametrize(("separator", "text"), [(",", "1.234"), ("\t", "1.234"), (";", "1,234")])
def test_three_decimals_follow_the_separators_custom(tmp_path, separator, text):
    assert list(read(tmp_path, f"{HEADER}a,0,".replace(",", separator) + text)["value"]) == [1.234]


def test_every_digit_of_a_number_is_kept(tmp_path):
    values = [0.1 + 0.2, 1 / 3, 2.2250738585072014e-308, 1e22 / 7, math.inf]
    assert list(read(tmp_path, HEADER + "".join(f"a,0,{value:+}\n" for value in values))["value"]) == values


def test_a_header_alone_is_an_empty_table(tmp_path):
    for content in HEADER, HEADER + "\n", pd.DataFrame(ROWS)[:0].to_parquet():
        pd.testing.assert_frame_equal(read(tmp_path, content), pd.DataFrame(ROWS)[:0])


def test_a_parquet_file_may_hold_numbers_as_names_and_decimals_as_numbers(tmp_path):
    table = pd.DataFrame({"series": pd.Categorical([7]), "position": [Decimal("2")], "value": pd.Categorical(["0,5"])})
    assert read(tmp_path, table.to_parquet()).to_numpy().tolist() == [["7", 2, 0.5]]


def test_names_that_look_like_a_comment_or_a_total_are_kept(tmp_path):
    table = read(
        tmp_path,
        "series,position,value,Weight,commit\n#1,0,1,2,0123\nsum,0,1,,\nsum,1,1,,",
        ["commit", "weight", "unit"],
    )
    assert table[["series", "commit", "weight"]].fillna(0).to_numpy().tolist() == [
        ["#1", "0123", 2],
        ["sum", "", 0],
        ["sum", "", 0],
    ]
    assert "unit" not in table


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("name;position;value\n", "lack the column series; they need series, position, value, not 'name, position"),
        ("series,position,value,Value\n", "more than one column called value"),
        (HEADER + '"a\nb",0,1\n\na,1,3 ms\n', "line 5: the value '3 ms' is not a number"),
        (HEADER + 'a,0,998\na,1,"1,002"\n', "line 3: the value '1,002' may hold decimals or thousands"),
        ("series;position;value\na;0;998\na;1;1.002\n", "line 3: the value '1.002' may hold decimals or thousands"),
        ("series;position;value\na;0;0.5\na;1;0,5\n", "line 3: the value '0,5' has another decimal mark than '0.5'"),
        (HEADER + "a,0,1,5\n", "line 2 has more cells than the header, which has 3; a decimal comma needs quotes"),
        ("series,position,value,unit,note\na,0,5,1,5,,late\n", "line 2 has more cells than the header"),
        (HEADER + "a,0,1\n,1,2\n", "line 3 has no series"),
        (HEADER + "a,0,1\nExported today,,\n", "line 3 holds only 'Exported today'"),
        (HEADER + "a,1,1\na,2,1\nTotal,3,2\n", "line 4 is a total"),
        ('series,position,value,note\na,0,1,"open\na,1,2,\n', "line 2 has a quote that is not closed"),
        ('series,position,value,note\na,0,1,5" disk\na,1,2,"open\na,2,3,"shut"\n', "line 3 has a quote that is not"),
        (HEADER + "a,0,1\nseries,value,position\na,1,2\n", "line 3: the position 'value' is not a number"),
        (HEADER + '"a\nb",0,1\n"open,1,2\na,2,3\n', "line 4 has a quote that is not closed"),
        (PLAIN.encode("cp1252"), "line 3 is not UTF-8"),
        (HEADER + "a" * 200_000, "line 2 is longer than the limit"),
        (pd.DataFrame(ROWS).assign(series=pd.Categorical(["a" * 2**20] * 3)).loc[[0] * 3000].to_parquet(), "of 2 GiB"),
        (workbook(), "not UTF-8; save the table as CSV in UTF-8, not as a workbook"),
        (SAVED["parquet"][:-20], "Parquet"),
        (pd.DataFrame(ROWS).assign(value=[[1.0]] * 3).to_parquet(), "value holds lists"),
        (pd.DataFrame(ROWS).assign(series=["a", None, "a"]).to_parquet(), "row 2 has no series"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "bytes",
)
def test_a_refusal_names_the_cause(tmp_path, content, cause):
    with pytest.raises(KernelwatchError, match=f"cannot read .*table.txt: .*{cause}"):
        read(tmp_path, content)


def test_a_table_past_a_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MOST_ROWS", 2)
    for form in ("plain", "parquet"):
        with pytest.raises(KernelwatchError, match="limit of 2 rows"):
            read(tmp_path, SAVED[form])
    monkeypatch.setattr(tables, "MOST_BYTES", 2**20)
    os.truncate(tmp_path / "table.txt", 2**20 + 1)
    with pytest.raises(KernelwatchError, match="limit of 1 MiB"):
        TableFile(tmp_path / "table.txt")


def test_judge_reads_a_spreadsheets_samples(cli, tmp_path):
    sides = {"Base": "1,000", "HEAD": "1,2"}
    rows = [f"gemm;{number},0;{side};0;{value}" for number in range(4) for side, value in sides.items()]
    (tmp_path / "samples.tsv").write_text("\n".join(["Run 7", "Benchmark;Replicate;Side;Round;Value", *rows]))
    done = cli("judge", tmp_path / "samples.tsv")
    assert (done.returncode, "+20.0%" in done.stdout) == (1, True)
