"""`kernelwatch changes`: sources, events and states in asv results, and saved tables."""

import json

import numpy as np
import pandas as pd
import pytest

from kernelwatch.analysis.findings import find_changes
from kernelwatch.fingerprint import Fingerprint, Kernel, Launch
from kernelwatch.results.accepted import Acceptance
from kernelwatch.results.details import Details, record_details
from kernelwatch.results.history import read_history
from kernelwatch.settings import Settings, parse_settings

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
COUNT = 36
SOLDER = "s.track_k('solder')"


def commit(index):
    return f"{index + 1:02x}" * 20


def level(*steps, noise=0.002, seed=0):
    """Each step is a commit's index and a ratio."""
    values = np.exp(np.random.default_rng(seed).normal(0, noise, COUNT))
    for index, ratio in steps:
        values[index:] *= ratio
    return values


def switch(index, old, new):
    return [old] * index + [new] * (COUNT - index)


def write(folder, series, facts=None, versions=None, loads=None, unit="seconds", machine="rig", hashes=None, envs=None):
    """A series is a list of values, or a dict of them by parameter. Facts, versions and loads are lists by commit."""
    grids = {name: values if isinstance(values, dict) else {None: values} for name, values in series.items()}
    axes = {name: [] if None in grid else [list(map(repr, grid))] for name, grid in grids.items()}
    (folder / machine).mkdir(parents=True, exist_ok=True)
    listing = {name: {"unit": unit, "params": axes[name], "type": "track"} for name in series}
    (folder / "benchmarks.json").write_text(json.dumps(listing))
    for index, name in enumerate(hashes or map(commit, range(COUNT))):
        version = versions[index] if versions else "1"
        document = {
            "version": 2,
            "commit_hash": name,
            "env_name": envs[index] if envs else "py",
            "date": 10**12 + index * 10**8,
            "params": {"machine": machine} | {fact: values[index] for fact, values in (facts or {}).items()},
            "result_columns": ["result", "params", "version"],
            "results": {one: [[row[index] for row in grids[one].values()], axes[one], version] for one in series},
        }
        path = folder / machine / f"{name[:8]}-py.json"
        path.write_text(json.dumps(document))
        if loads:
            kernel = Kernel("k", "triton", code=str(loads[index]), loads=(32,) * loads[index])
            details = Details("graph", False, 1, 1, fingerprint=Fingerprint((Launch(kernel, arguments=()),)))
            record_details(path.with_suffix(".details"), SOLDER, details)
    return folder


@pytest.fixture
def find(tmp_path):
    def invoke(series, settings=None, accepted=(), **options):
        return find_changes(read_history(write(tmp_path, series, **options), pytest.fail), settings, accepted)

    return invoke


def cells(table, *columns):
    return list(table[list(columns)].itertuples(index=False, name=None))


def test_a_step_has_its_size_interval_commits_and_segments(find):
    values = level((20, 1.1))
    values[18:20] = np.nan
    found = find({"s.a": values})
    (change,) = found.changes.itertuples()
    assert (change.before, change.earliest, change.commit_index, change.latest, change.position) == (17, 18, 20, 20, 18)
    assert 1.09 < change.low < 1.1 < change.high < 1.11
    assert (change.kind, change.direction, change.source, change.state) == ("step", "slower", "code", "open")
    assert cells(found.segments, "first", "last") == [(0, 17), (20, 35)]
    assert found.segments["level"].tolist() == pytest.approx([1, 1.1], abs=0.003)


MOVED, STEADY = level((20, 1.2)), level(seed=1)


@pytest.mark.parametrize(
    ("eager", "options", "source", "reason"),
    [
        (STEADY, {}, "code", "eager did not move alike"),
        (MOVED, {}, "machine", "eager moved alike"),
        (level((20, 1.05)), {}, "code", "eager did not move alike"),
        (level(noise=0.5), {}, "code", "eager is too noisy to tell"),
        (STEADY, {"loads": switch(20, 1, 8)}, "code", "global loads 1 → 8"),
        (STEADY, {"loads": switch(20, 1, 1)}, "machine", "the same machine code"),
        (STEADY, {"facts": {"triton": switch(20, "3.6", "3.7")}}, "code+toolchain", "triton 3.6 → 3.7"),
        (MOVED, {"facts": {"triton": switch(20, "3.6", "3.7")}}, "toolchain", "triton 3.6 → 3.7; eager moved alike"),
        (
            STEADY,
            {"facts": {"torch": switch(20, "1", "2")}, "loads": switch(20, 1, 8)},
            "code+toolchain",
            "loads 1 → 8",
        ),
        (
            STEADY,
            {"facts": {"torch": switch(20, "1", "2")}, "loads": switch(20, 1, 1)},
            "toolchain",
            "the same machine",
        ),
        (STEADY, {"facts": {"driver": switch(20, "570", "580")}}, "code+driver", "driver 570 → 580"),
        (STEADY, {"facts": {"cpu": switch(20, "A", "B")}}, "code+machine", "cpu A → B"),
        (STEADY, {"facts": {"triton": switch(10, "3.6", "3.7")}}, "code", "eager did not move alike"),
        (MOVED, {"facts": {"driver": switch(20, "570", "580")}}, "driver", "driver 570 → 580"),
        (MOVED, {"facts": {"cpu": switch(20, "A", "B")}}, "machine", "cpu A → B"),
        (STEADY, {"facts": {"cpu": ["A", "B"] * 18}}, "code", "eager did not move alike"),
        (STEADY, {"facts": {"os": switch(20, "5", "6")}, "loads": switch(20, 1, 8)}, "code", "os 5 → 6; global loads"),
        (MOVED, {"versions": switch(20, "1", "2")}, "benchmark", "version changed"),
        (STEADY, {"versions": switch(20, None, "2")}, "code", "eager did not move alike"),
        (MOVED, {"settings": Settings(controls=())}, "code", ""),
    ],
)
def test_the_source_follows_from_the_metadata(find, eager, options, source, reason):
    change = find({"s.track_k": {"solder": MOVED, "eager": eager}}, **options).changes.iloc[0]
    assert (change["series"], change["source"]) == (0, source)
    assert change["state"] == ("redefined" if source == "benchmark" else "open")
    assert reason in change["reason"]


def test_a_noisy_control_that_moved_is_not_said_to_have_stood_still(find):
    series = {
        f"s.track_{at}": {"solder": level((20, 1.05)), "eager": level((20, 1.05), noise=0.03, seed=at)}
        for at in range(60)
    }
    reasons = find(series).changes["reason"].value_counts()
    assert reasons["eager moved alike"] > 50 and reasons.get("eager did not move alike", 0) <= 1


@pytest.mark.parametrize("metadata", [{"versions": switch(18, "1", "2")}, {"facts": {"ram": switch(18, "1", "2")}}])
def test_a_change_of_metadata_does_not_explain_a_slope_through_it(find, metadata):
    changes = find({"s.a": level() * np.linspace(1, 1.1, COUNT)}, **metadata).changes
    assert cells(changes, "kind", "source", "state") == [("drift", "code", "open")]


def test_a_step_from_one_environment_to_the_next_blames_both_it_and_the_code(find):
    series = {"s.a": level((20, 1.5)), "s.b": level(noise=0.03), "s.c": level((10, 1.2))}
    found = find(series, envs=switch(20, "numpy1", "numpy2"), facts={"numpy": switch(20, "1", "2")})
    assert cells(found.changes, "before", "earliest", "commit_index", "source", "state", "reason") == [
        (9, 10, 10, "code", "open", ""),
        (19, 20, 20, "code+toolchain", "open", "a new environment took over; numpy 1 → 2"),
    ]
    assert found.changes["ratio"].tolist() == pytest.approx([1.2, 1.5], rel=0.005)


def test_what_remains_of_a_slowdown_is_reported(find):
    reasons = find({"s.a": level((10, 2), (20, 0.6), noise=0)}).changes["reason"]
    assert reasons[0] == f"partly recovered at {commit(20)[:8]}, 20.0% remains"


@pytest.mark.parametrize(("unit", "declared"), [("GFlops", {}), ("Gbps", {}), ("percent", {"higher_is_better": True})])
def test_a_fall_of_what_should_rise_is_a_slowdown(tmp_path, unit, declared):
    write(tmp_path, {"s.a": level((20, 0.8))})
    (tmp_path / "benchmarks.json").write_text(json.dumps({"s.a": {"unit": unit} | declared}))
    assert find_changes(read_history(tmp_path, pytest.fail)).changes["direction"].tolist() == ["slower"]


def test_a_machine_that_skips_commits_does_not_widen_an_acceptance(toy, cli):
    values = level((18, 1.3))
    write(toy.root / ".asv/results", {"s.a": values})
    write(
        toy.root / ".asv/results", {"s.a": values[::5]}, machine="sparse", hashes=list(map(commit, range(0, COUNT, 5)))
    )
    for path in toy.root.glob(".asv/results/sparse/*"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"date": None}))
    assert "s.a may still fail" in cli("accept", commit(18), "--reason", "why", "--up-to", "5%").stderr
    assert f'after = "{commit(17)}"\ncommit = "{commit(18)}"' in (toy.root / "kernelwatch-accepted.toml").read_text()


def test_a_tables_commits_may_be_any_names_but_its_units_must_agree(cli, tmp_path):
    rows = [
        (name, at + start, 1 + (at >= 10), f"release-{at // 10}.{at % 10}" if at >= 10 else at or "release-1.0rc", "s")
        for name, start in (("a", 0), ("b", 100))
        for at in range(20)
    ]
    table = pd.DataFrame(rows, columns=["series", "position", "value", "commit", "unit"])
    table.to_csv(tmp_path / "t.csv")
    assert cli("changes", tmp_path / "t.csv", "--commit", "release-1.0").stdout.count("  release-1.0\n") == 2
    table.assign(unit=["s"] * 39 + ["ms"]).to_csv(tmp_path / "t.csv")
    assert "the series 'b' is in both 's' and 'ms'" in cli("changes", tmp_path / "t.csv").stderr


def test_a_control_is_never_the_codes_fault(find):
    assert cells(find({"s.k": {"solder": STEADY, "eager": MOVED}}).changes, "series", "source") == [(1, "machine")]


@pytest.mark.parametrize("ratio", [1.05, 1.2])
@pytest.mark.parametrize(("loads", "state"), [(switch(35, 1, 8), "open"), (switch(35, 1, 1), "unconfirmed")])
def test_the_newest_result_is_enough_only_if_its_kernel_changed(find, ratio, loads, state):
    changes = find({"s.track_k": {"solder": level((35, ratio))}}, loads=loads).changes
    assert cells(changes, "commit_index", "points", "state") == [(35, 1, state)]


def test_a_broken_details_file_is_named_and_left_out(tmp_path):
    write(tmp_path, {"s.track_k": {"solder": MOVED}}, loads=switch(20, 1, 1))
    (tmp_path / "rig" / f"{commit(20)[:8]}-py.details").write_text("{")
    warnings = []
    found = find_changes(read_history(tmp_path, pytest.fail), warn=warnings.append)
    assert cells(found.changes, "commit_index", "source") == [(20, "code")]
    assert len(warnings) == 1 and f"{commit(20)[:8]}-py.details" in warnings[0]


def test_one_commit_is_one_event_across_series_gaps_and_machines(find, tmp_path):
    unsure, sparse = level((20, 1.1), noise=0.01), level((20, 1.2))
    unsure[20], sparse[1::2] = 1.045, np.nan
    assert find({"s.c": unsure}).changes["commit_index"].tolist() == [21]
    write(tmp_path, {"s.a": sparse}, machine="other")
    found = find({"s.a": MOVED, "s.b": level((20, 1.5), (28, 0.5)), "s.c": unsure})
    events = cells(found.events, "before", "commit_index", "direction", "state", "count")
    assert events == [(19, 20, "slower", "open", 4), (27, 28, "faster", "improved", 1)]
    assert found.changes["ratio"][found.events["worst"][0]] == pytest.approx(1.2, abs=0.01)


@pytest.mark.parametrize(
    ("steps", "options", "states"),
    [
        ([(10, 1.2), (20, 1 / 1.2)], {}, ["recovered", "improved"]),
        ([(10, 1.2), (20, 1 / 1.1)], {}, ["open", "improved"]),
        ([(10, 1.2), (20, 1 / 1.1), (28, 1.1 / 1.2)], {}, ["recovered", "improved", "improved"]),
        ([(10, 1.2), (20, 1.3), (28, 1 / 1.3)], {}, ["open", "recovered", "improved"]),
        ([(10, 1.2), (20, 1 / 1.2), (28, 1.2)], {}, ["recovered", "improved", "open"]),
        ([(10, 1.2), (20, 1 / 1.2)], {"facts": {"gpu": switch(20, "A", "B")}}, ["open", "improved"]),
        ([(10, 1.2), (20, 1 / 1.2)], {"versions": switch(20, "1", "2")}, ["open", "redefined"]),
        ([(10, 1.5), (20, 1.1), (28, 1 / 1.5)], {}, ["recovered", "open", "improved"]),
        ([(10, 1.2), (20, 1 / 1.2)], {"facts": {"torch": switch(10, "1", "2")}}, ["recovered", "improved"]),
        (
            [(10, 1.2), (20, 1 / 1.2)],
            {"facts": {"torch": switch(10, "1", "2"), "gpu": switch(20, "A", "B")}},
            ["open", "improved"],
        ),
        ([(10, 1.2), (28, 1 / 1.2)], {"envs": switch(20, "old", "new")}, ["improved", "recovered"]),
    ],
)
def test_a_slowdown_is_recovered_only_when_it_is_undone(find, steps, options, states):
    assert find({"s.a": level(*steps)}, **options).changes["state"].tolist() == states


@pytest.mark.parametrize(
    ("steps", "states"),
    [
        ([(10, 1.1)], ["accepted"]),
        ([(10, 1.2)], ["open"]),
        ([(20, 1.05)], ["open"]),
        ([(10, 1.05), (20, 1.05)], ["accepted", "open"]),
    ],
)
def test_an_acceptance_excuses_nothing_larger_later_or_else(find, steps, states):
    accepted = [Acceptance("s.a", 0.12, "safer", commit(9), commit(10))]
    changes = find({"s.a": level(*steps), "s.ab": level(*steps)}, accepted=accepted).changes
    assert changes["state"].tolist() == states + ["open"] * len(steps)
    assert (changes["accepted_reason"] == "safer").equals(changes["state"] == "accepted")


def test_higher_may_be_better_by_unit_or_by_setting(find):
    settings = parse_settings("[tool.kernelwatch.benchmarks]\n'b$' = { higher_is_better = false }", "here")
    changes = find({"s.a": level((20, 0.8)), "s.b": level((20, 0.8))}, settings, unit="GB/s").changes
    assert changes["direction"].tolist() == ["slower", "faster"]
    assert changes[["ratio", "cost"]].to_numpy().ravel() == pytest.approx([0.8, 1.25, 0.8, 0.8], abs=0.005)


def test_the_slowdown_to_catch_sets_the_least_change(find):
    assert find({"s.a": level((20, 1.05))}, Settings(slowdown=0.1)).changes.empty
    assert len(find({"s.a": level((20, 1.01), noise=0.0005)}, Settings(slowdown=0.01)).changes) == 1


def test_a_history_of_failures_says_so(cli, tmp_path):
    done = cli("changes", write(tmp_path, {"s.a": [None] * COUNT}), "--out", tmp_path / "out.csv")
    assert (done.returncode, done.stdout) == (0, "1 series failed in every run\n")
    assert list(pd.read_csv(tmp_path / "out.csv"))[:5] == ["series", "position", "commit", "ratio", "direction"]


def test_the_report_shows_names_as_text_and_can_be_narrowed(cli, tmp_path):
    write(tmp_path, {"=[red]a\x1b": level((10, 1.1), noise=0), "s.b": level((20, 1.2), (28, 1 / 1.2), noise=0)})
    done = cli("changes", tmp_path, "--out", tmp_path / "out.csv")
    assert "+10.0%  =[red]a\\x1b  (1.00 s → 1.10 s" in done.stdout
    assert done.stdout.endswith("1 open, 1 recovered, 1 improved in 2 series over 36 commits\n")
    assert cells(pd.read_csv(tmp_path / "out.csv"), "series", "commit")[0] == ("'=[red]a\x1b", commit(10))
    assert "0 open, 1 recovered, 1 improved" in cli("changes", tmp_path, "-b", "b$").stdout
    assert "0 open, 1 recovered in" in cli("changes", tmp_path, "--commit", commit(20)[:8]).stdout
    assert "no results for 'abcdef1'" in cli("changes", tmp_path, "--commit", "abcdef1").stderr
    assert "matches 'nothing'" in cli("changes", tmp_path, "-b", "nothing").stderr
    assert "--confirm needs the project" in cli("changes", tmp_path, "--confirm").stderr


def test_a_table_may_hold_any_numbers_in_any_order(cli, tmp_path):
    series = {
        "007": switch(20, 2.0, 2.1),
        "constant": [5] * COUNT,
        "zero": [0] * COUNT,
        "from zero": switch(20, 0, 3),
        "to zero": switch(20, 3, 0),
        "negative": switch(20, -10, -8),
        "across": switch(20, -1, 1),
        "about zero": np.random.default_rng(0).normal(0, 1, COUNT),
        "huge": switch(20, 1e-300, 1e300),
        "six": [1, 1, 1, 2, 2, 2],
        "two": [1, 2],
        "one": [1],
    }
    rows = [(name, 100 + 2 * at, value) for name, values in series.items() for at, value in enumerate(values)]
    table = pd.DataFrame(rows + rows[:5], columns=["series", "position", "value"]).sample(frac=1, random_state=0)
    table.to_csv(tmp_path / "in.csv", index=False)
    assert cli("changes", tmp_path / "in.csv", "--out", tmp_path / "out.csv").returncode == 0
    found = pd.read_csv(tmp_path / "out.csv", dtype={"series": str}, index_col="series")
    assert found["position"].to_dict() == {"six": 106} | {name: 140 for name in found.index if name != "six"}
    assert found["earliest"].equals(found["position"]) and (found["before"] == found["position"] - 2).all()
    assert found["ratio"].dropna().to_dict() == pytest.approx({"007": 1.05, "negative": 0.8, "six": 2}, abs=1e-3)
    assert set(found.index[found["direction"] == "faster"]) == {"to zero"}
    assert set(found.index[found["ratio"].isna()]) == {"from zero", "to zero", "across", "huge"}


@pytest.mark.parametrize(
    ("rows", "cause"), [("", "holds no values"), ("a,,1", "has no position"), (",1,1", "has no series")]
)
def test_a_bad_table_is_refused_with_the_cause(cli, tmp_path, rows, cause):
    (tmp_path / "in.csv").write_text(f"series,position,value\n{rows}\n")
    done = cli("changes", tmp_path / "in.csv")
    assert done.returncode == 2 and cause in done.stderr
    assert "would overwrite" in cli("changes", tmp_path / "in.csv", "--out", tmp_path / "in.csv").stderr


@pytest.mark.parametrize(("cost", "status", "said"), [(120, 1, "Confirmed: 1 of 1"), (100, 0, "Not confirmed")])
def test_an_event_is_confirmed_with_the_gate_and_accepted(toy, cli, cost, status, said):
    toy.configure(source_dirs=["src"], results_dir="../results")
    toy.declare_plain("def track_one(): return toy.COST")
    hashes = []
    for index in range(6):
        toy.define(f"COST = {100 if index < 3 else cost}")
        hashes.append(toy.commit())
    write(toy.root.parent / "results", {"suite.track_one": switch(3, 100, 120)}, hashes=hashes)
    done = cli("changes", "--confirm", "--replicates", 3, "--budget", 0)
    assert done.returncode == status and said in done.stdout
    assert toy.verdict(f".kernelwatch/confirm/{hashes[3][:8]}").context["base"]["commit"] == hashes[2]

    assert "no open slowdown at HEAD" in cli("accept", "HEAD", "--reason", "safer").stderr
    assert cli("accept", "HEAD~2", "--reason", "safer").stdout == "accepted suite.track_one up to 21.8%\n"
    done = cli("changes", "--confirm")
    assert done.returncode == 0 and "accepted: safer" in done.stdout and "0 open, 1 accepted" in done.stdout


def test_a_terminal_without_arrows_still_gets_the_report(toy, tmp_path):
    done = toy.run("kernelwatch", "changes", write(tmp_path, {"s.a": level((20, 1.2))}), PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stderr) == (0, "") and "1 open" in done.stdout
