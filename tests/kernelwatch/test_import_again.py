"""`kernelwatch import`, on a file that it has seen before."""

import shutil
from pathlib import Path

import pytest

from kernelwatch.results.history import read_history
from tests.kernelwatch.test_import import RESULTS, column, commits, google, imported, refused, write  # noqa: F401
from tests.kernelwatch.test_store import contents

# ruff: noqa: F811
BOX = "--machine", "box"


@pytest.fixture
def table(commits):
    """Writes `norm` at the last commit."""

    def make(*values, name="t.csv", title="time_ms"):
        return write(name, f"name,commit,{title}\n" + "".join(f"norm,{commits[1]},{one}\n" for one in values))

    return make


@pytest.fixture
def as_if_fresh(imported):
    """Imports, and checks that the folder is as a first import would leave it."""

    def run(*arguments):
        found, after = imported(*arguments), contents(RESULTS)
        shutil.rmtree(RESULTS)
        imported(*arguments)
        assert after == contents(RESULTS)
        return found

    return run


@pytest.mark.parametrize("machine", [BOX, ()])
@pytest.mark.parametrize("grown", [(100, 10, 11), (10, 11, 100)], ids=["appended", "sorted"])
def test_a_table_that_has_grown_counts_each_row_once(table, imported, as_if_fresh, machine, grown):
    imported(table(100), *machine)
    assert as_if_fresh(table(*grown), *machine) == {"norm": 0.011}


def test_a_table_of_many_samples_grows_too(table, imported, as_if_fresh):
    imported(table(*range(5000, 7000)), *BOX)
    assert as_if_fresh(table(*range(5000, 7000), *range(2001)), *BOX) == {"norm": 2}


def test_a_grown_copy_counts_each_row_once_in_any_order(table, imported):
    files = [table(100, name="old.csv"), table(100, 10, 11, name="new.csv")]
    for order in (files, files[::-1]):
        shutil.rmtree(RESULTS, ignore_errors=True)
        imported(order[0], *BOX)
        assert imported(order[1], *BOX) == imported(*order, *BOX) == {"norm": 0.011}


def test_growth_leaves_the_other_commits_and_files_alone(commits, table, imported):
    imported(table(50, name="other.csv"), *BOX)
    path = write("t.csv", f"name,commit,time_ms\nnorm,{commits[0]},1\nnorm,{commits[1]},100\n")
    imported(path, *BOX)
    (first,) = RESULTS.glob(f"box/{commits[0][:8]}*")
    before = first.read_bytes()
    write(path, path.read_text() + f"norm,{commits[1]},10\n")
    assert imported(path, *BOX) == {"norm": 0.05}
    assert first.read_bytes() == before


@pytest.mark.parametrize("machine", [BOX, ()])
@pytest.mark.parametrize("values", [(100,), (100, 90, 110)], ids=["same", "grown"])
@pytest.mark.parametrize("in_title", [False, True])
def test_a_corrected_unit_is_never_pooled_with_the_wrong_one(
    table, imported, refused, as_if_fresh, machine, values, in_title
):
    def arguments(unit, *rows):
        return (table(*rows, title=f"time_{unit}"),) if in_title else (table(*rows, title="time"), "--unit", unit)

    imported(*arguments("ms", 100), *machine)
    message = refused(*arguments("us", *values), *machine)
    assert "--again" in message and "another file" not in message
    assert as_if_fresh(*arguments("us", *values), *machine, "--again") == {"norm": 0.0001}


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        (("--unit", "GB/s"), ("--unit", "TB/s")),
        (("--unit", "ms"), ("--unit", "GB/s")),
        (("--unit", "points", "--lower-is-better"), ("--unit", "points", "--higher-is-better")),
        (("--unit", "ms", "--name", "typo"), ("--unit", "ms", "--name", "ops")),
    ],
)
@pytest.mark.parametrize("text", ["name,value\nnorm,100\n", "N,Triton\n8,0.5\n"], ids=["long", "triton"])
def test_again_corrects_a_name_a_unit_or_a_direction(commits, imported, refused, as_if_fresh, text, wrong, right):
    given = write("t.csv", text), "--commit", "HEAD", *BOX
    imported(*given, *wrong)
    assert "--again" in refused(*given, *right)
    assert len(as_if_fresh(*given, *right, "--again")) == 1


def test_again_corrects_a_machine_and_spares_another_run_of_that_name(table, imported, as_if_fresh):
    imported(table(1))
    as_if_fresh(table(1), *BOX, "--again")
    imported(table(2), "--machine", "other", "--again")
    assert column("value") == {0.001, 0.002}


def test_a_unit_stays_while_another_file_has_values_in_it(commits, table, imported, refused):
    imported(write("a.csv", f"name,commit,value\nnorm,{commits[0]},1\n"), table(2, title="value"), "--unit", "GB/s")
    assert "in GB/s and in TB/s" in refused("t.csv", "--unit", "TB/s", "--again")
    imported("a.csv", "t.csv", "--unit", "TB/s", "--again")
    assert read_history(RESULTS, pytest.fail).benchmarks["norm"].unit == "TB/s"


@pytest.mark.parametrize(("edited", "median"), [((10, 12), 0.012), ((14, 10, 12), 0.013)], ids=["deleted", "edited"])
def test_an_edited_table_replaces_only_its_own_values(table, imported, refused, edited, median):
    imported(table(100, 10, 12), table(20, name="other.csv"), *BOX)
    assert "edited or deleted" in refused(table(*edited), *BOX)
    assert imported("t.csv", *BOX, "--again") == {"norm": pytest.approx(median)}


def test_an_edit_is_told_by_the_rows_at_other_commits(commits, imported, refused):
    text = f"name,commit,time_ms\nnorm,{commits[0]},1\nnorm,{commits[1]},{{}}\n"
    imported(write("t.csv", text.format(100)), *BOX)
    assert "edited or deleted" in refused(write("t.csv", text.format(2)), *BOX)


def test_another_column_of_the_same_table_is_no_repeated_run(commits, imported, refused):
    given = write("t.csv", "name,mean,median\nnorm,3,1\n"), "--commit", "HEAD", "--unit", "s", *BOX
    imported(*given, "--column", "value=mean")
    assert "other options" in refused(*given, "--column", "value=median")
    assert imported(*given, "--column", "value=median", "--name", "mid") == {"norm": 3, "mid.norm": 1}


@pytest.mark.parametrize("kind", ["json", "long", "triton"])
def test_a_name_that_is_reused_loses_no_run(commits, table, imported, kind):
    for time in (1, 9, 2, 2):
        triton = f"N,A (ms)\n1,{time}\n2,7\n3,{time}\n"
        path = {"json": google("r.json", time), "long": table(time), "triton": write("p.csv", triton)}[kind]
        found = imported(path, "--commit", "HEAD", *BOX)
    assert next(iter(found.values())) == 0.002


def test_without_a_machine_a_reused_name_is_not_called_another_file(table, imported, refused):
    imported(table(1))
    message = refused(table(2))
    assert "when it was last imported; add --again" in message and "another file" not in message


def test_runs_that_agree_by_chance_all_count_and_a_copy_does_not(commits, imported):
    files = [google(f"{day}.json", time, date=f"2025-01-0{day}") for day, time in enumerate([1, 1, 7], 1)]
    assert imported(*files, "--commit", "HEAD") == {"BM_f(8)": 0.001}
    before = contents(RESULTS)
    imported(write("copy.json", Path("3.json").read_text().replace(", ", ",\n")), "--commit", "HEAD")
    assert contents(RESULTS) == before
