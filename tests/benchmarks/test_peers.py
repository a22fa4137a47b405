import pytest

from benchmarks.peers.__main__ import PARTS, Table, main, render
from benchmarks.peers.gpt2 import NAMES
from benchmarks.peers.process import CASES

TUNED = ":max-autotune-no-cudagraphs"
LABELS = ["solder", "eager", "inductor", f"solder{TUNED}", f"inductor{TUNED}"]


def cells(table):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in render("part", table).splitlines()]
    return {row[0]: row[1:] for row in rows if row}


def test_every_case_is_in_one_part():
    listed = [name for part in ("workloads", "others", "templates", "models") for name in PARTS[part]]
    assert sorted(listed) == sorted([*CASES, *NAMES]) and len(PARTS["workloads"]) == 17


def test_a_mode_is_measured_against_the_better_of_inductors_two():
    seconds = {"a": [2e-6, 9e-6, 4e-6, 1e-6, 8e-6], "b": [4e-4, 9e-4, 2e-4, 2e-4, 1e-4]}
    rows = {name: dict(zip(LABELS, times, strict=True)) for name, times in seconds.items()}
    shown = cells(Table(LABELS, rows, {"a": 5e-7}, dict(zip(LABELS, [1, 0, 3, 2, 50], strict=True))))
    assert shown["a"][5:] == ["2.00", "4.00", "50%"] and shown["b"][5:] == ["0.50", "0.50", ""]
    assert shown["Geometric mean"][5:7] == ["1.00", "1.41"]
    assert shown["Cold compile of all, seconds"][5:7] == ["3.00", "25.00"]


def test_a_wrong_result_of_solders_leaves_no_mean_and_a_peers_is_left_out():
    rows = {"a": {"eager": 1, "inductor": 1}, "b": {"solder": 1, "eager": 1, "inductor": 2}}
    table = Table(LABELS[:3], rows, faults=["a, solder: WrongResult"])
    assert cells(table)["a"][0] == "failed" and cells(table)["Geometric mean"][3] == ""
    assert "Failed: a, solder: WrongResult" in render("part", table)
    rows["a"] = {"solder": 1, "eager": 1}
    assert cells(table)["Geometric mean"][3] == "2.00" and not table.has_own_faults


@pytest.mark.parametrize(("arguments", "cause"), [(["kernels"], "no part 'kernels'"), (["--only", "zz"], "no case")])
def test_a_bad_selection_is_refused(arguments, cause, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert cause in capsys.readouterr().err
