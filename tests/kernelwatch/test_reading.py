"""Reading asv results: what is kept, in which order, what is refused, and the cache."""

import json
import math
import os
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

import kernelwatch
from drills.synthetic import Size, Synthetic
from kernelwatch.cli.histories import open_history
from kernelwatch.results import asv_file, folder, gather, parse_cache
from kernelwatch.results.history import read_history

COLUMNS = ["result", "params", "version", "started_at", "stats_ci_99_a", "stats_ci_99_b"]
DAY = 86_400_000


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "results").mkdir()
    (tmp_path / "results/benchmarks.json").write_text('{"version": 2}')
    return tmp_path / "results"


def save(top, commit, rows, day=1, file=None, encoding="utf-8", **more):
    document = {"version": 2, "commit_hash": commit, "env_name": "py", "date": day * DAY, "params": {"machine": "rig"}}
    path = top / (file or f"rig/{commit[:8]}-py.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(document | {"result_columns": COLUMNS, "results": rows} | more, indent=1)
    path.write_text(text, encoding=encoding, newline="\r\n")
    return path


def read(top, repo=None):
    warnings = []
    history = read_history(top, warnings.append, repo)
    assert len(warnings) == len(history.problems)
    return history


def values(history):
    groups = history.points.fillna({"value": 0}).groupby("series")["value"]
    return {history.series["name"][number]: list(group) for number, group in groups}


def test_a_series_goes_on_through_new_versions_and_grids(results):
    save(results, "c", {"s.time_a": [[5, 6], [["3", "2"]], "new"]}, day=3)
    save(results, "a", {"s.time_a": [[1, 2], [["1", "2"]], "old"], "s.peakmem_gone": [[9]]}, day=1)
    save(results, "b", {"s.time_a": [[3], [["2"], ["'x'"]], "old"]}, day=2)
    described = {"type": "track", "unit": "ms", "version": "new", "params": [["2", "3"]], "param_names": ["n"]}
    (results / "benchmarks.json").write_text(json.dumps({"s.time_a": described, "version": 2}))

    history = read(results)
    assert history.series[["name", "param_values", "kind", "unit", "current"]].to_numpy().tolist() == [
        ["s.peakmem_gone", (), "peakmemory", "bytes", False],
        ["s.time_a(1)", ("1",), "track", "ms", False],
        ["s.time_a(2)", ("2",), "track", "ms", True],
        ["s.time_a(2, 'x')", ("2", "'x'"), "track", "ms", False],
        ["s.time_a(3)", ("3",), "track", "ms", True],
    ]
    assert list(values(history).values()) == [[9], [1], [2, 6], [3], [5]]
    assert list(history.points["version"]) == ["", "old", "old", "new", "old", "new"]
    assert history.benchmarks["s.time_a"].param_names == ("n",)


def test_both_formats_give_intervals_times_and_the_toolchain(results):
    old = {"result": [1, 2], "params": [["1", "2"]], "stats": [None, {"ci_99": [1.5, 2.5]}]}
    save(results, "a", {"f": old}, version=1, started_at={"f": 5 * DAY}, requirements={"numpy": None})
    new = [[3, 4], [["1", "2"]], "v", 6 * DAY, [-math.inf, 3.5], [math.inf, 4.5]]
    save(results, "b", {"f": new}, day=2, python="3.12", params={"machine": "rig", "ram": 8}, env_vars={"OMP": "1"})

    history = read(results)
    assert history.points[["low", "high"]].fillna(0).to_numpy().tolist() == [[0, 0], [0, 0], [1.5, 2.5], [3.5, 4.5]]
    assert list(history.runs["measured"]) == [datetime(1970, 1, day, tzinfo=UTC) for day in (6, 7)]
    assert list(history.runs["toolchain"]) == [{"numpy": ""}, {"python": "3.12", "OMP": "1", "ram": "8"}]


def test_a_repeated_measurement_is_kept_and_the_later_comes_last(results):
    save(results, "a", {"f": [[2], [], "v", 9 * DAY]}, file="another name/a.json")
    save(results, "a", {"f": [[1], [], "v", 8 * DAY]})
    assert values(read(results)) == {"f": [1, 2]}


def test_combinations_that_print_alike_stay_apart(results):
    save(results, "a", {"f": [[1, 2], [["<lambda>", "<lambda>"]]], "g": [[3], [[1]]]})
    save(results, "b", {"f": [[4, 5], [["<lambda>", "<lambda>"]]], "g": [[6], [[True]]]}, day=2)
    assert values(read(results)) == {"f(<lambda>)": [1, 4], "f(<lambda>) #2": [2, 5], "g(1)": [3], "g(True)": [6]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_odd_names_and_windows_files_are_read(results, cli, encoding):
    files = ["rig/a+b@c#d [e].json", "rig/B.JSON", "pool/rig/c.json", os.fsdecode(b"rig\xff/d-env\xfe.json")]
    for day, file in enumerate(files):
        save(
            results,
            str(day),
            {"f": [[day], [["\ud800"]]]},
            day,
            file,
            encoding,
            **{"params": {}, "env_name": None} if day == 3 else {},
        )
    for other in ("pool/rig/machine.json", "rig/._B.JSON", ".git/x.json", "rig/profiles/x.json"):
        (results / other).parent.mkdir(exist_ok=True)
        (results / other).write_text("{}")

    assert cli("export", results, "--out", results / "all.csv").stderr.count("kernelwatch:") == 1
    table = pd.read_csv(results / "all.csv")
    assert list(table["value"]) == [0, 1, 2, 3]
    assert list(table.loc[3, ["machine", "env", "params"]]) == ["rig\\udcff", "env\\udcfe", "\\ud800"]


def test_without_a_listing_the_names_give_the_units(results):
    save(results, "a", {name: [[1]] for name in ("a.time_x", "b.MemX", "c.track_time_x", "d.timeraw_x")})
    (results / "benchmarks.json").unlink()
    with pytest.warns(UserWarning, match="benchmarks.json cannot be read"):
        table = kernelwatch.load(str(results))
    assert list(table["unit"]) == ["seconds", "bytes", "", "seconds"]
    assert read(results).series["current"].all()


def test_a_machines_folder_or_the_one_above_the_results_will_do(results):
    save(results, "a", {"f": [[1]]})
    (results / "rig/machine.json").write_text("{}")
    (results / "benchmarks.json").write_text('{"f": {"unit": "joules"}}')
    for top in (results / "rig", results.parent):
        assert list(kernelwatch.load(top)["unit"]) == ["joules"]


def test_one_bad_benchmark_costs_only_itself(results):
    odd = [["1.5", math.inf, 10**400, {}, None, math.nan, 2**60], [list("abcdefg")]]
    rows = {"short": [[1], [["1", "2"]]], "bare": 1, "grid": [[1], "abc"], "\ud800": [[1]], "odd": odd}
    save(results, "a", rows, date="today")
    history = read(results)
    assert list(history.table()["status"]) == ["invalid"] * 6 + ["failed", "skipped", "ok"]
    assert list(history.points["value"].dropna()) == [2**60]
    assert [problem.reason.split()[0] for problem in history.problems] == ["short", "bare", "grid", "\\ud800", "the"]
    assert history.commits["date"].isna().all()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:50]), "not JSON"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_bytes(b'{"caf\xe9": 1}'), "not UTF-8"),
        (lambda path: path.write_text('{"a":' * 100_000), "nested too deeply"),
        (lambda path: os.truncate(path, 2**40), "limit of 128 MiB"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "not a regular file"),
        (lambda path: (path.unlink(), path.symlink_to("absent")), "No such file"),
        ({"version": 3}, "format version is 3"),
        ({"commit_hash": None}, "no commit_hash"),
        ({"result_columns": None}, "no result_columns"),
        ({"results": {"f": [None, [list("0123456789")] * 30]}}, "limit of 1,000,000"),
        ({"results": {"f": [None, [["x" * 10_000], *[list("0123456789")] * 5]]}}, "names of its parameter"),
    ],
)
def test_a_broken_file_is_named_with_its_fault(results, cli, damage, reason):
    save(results, "a", {"good": [[1]]})
    path = save(results, "b", {"f": [[2]]}, **damage if isinstance(damage, dict) else {})
    if callable(damage):
        damage(path)
    history = read(results)
    ((named, why),) = history.problems
    assert (named, values(history)) == (path, {"good": [1]})
    assert reason in why
    assert "good" in cli("show", results).stdout
    path.unlink()


def test_no_change_to_one_field_ends_the_run(results):
    save(results, "a", {"good": [[1]]})
    row = [[1.0], [["1"]], "v", DAY, [0.5], [1.5]]
    old = {"result": [1.0], "params": [["1"]], "stats": [{"ci_99": [0.5, 1.5]}]}
    fields = ["version", "commit_hash", "env_name", "date", "params", "python", "results", "result_columns"]
    changes = []
    for junk in (None, True, -1e300, 10**30, "x", [], [None], [[]], [[{}]], {"a": []}):
        changes += [{field: junk} for field in fields]
        changes += [{"results": {"f": [*row[:at], junk, *row[at + 1 :]]}} for at in range(len(row))]
        changes += [{"version": 1, "results": {"f": old | {key: junk}}, "started_at": junk} for key in old]
    paths = {save(results, f"b{at}", {"f": row}, **change) for at, change in enumerate(changes)}
    history = read(results)
    assert paths <= {*history.runs["path"], *(problem.path for problem in history.problems)}
    assert (history.table()["status"] == "ok").sum() == np.isfinite(history.points["value"]).sum() > 1


@pytest.mark.parametrize(("module", "limit"), [(folder, "MOST_VALUES"), (gather, "MOST_SERIES")])
def test_a_history_past_a_limit_is_refused(results, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    save(results, "a", {"f": [[1, 2, 3], [list("abc")]]})
    with pytest.raises(kernelwatch.KernelwatchError, match="more than the limit of 2"):
        kernelwatch.load(results)


def test_git_orders_the_commits_that_it_holds_and_dates_the_rest(toy):
    toy.configure(results_dir="out", project="toy", show_commit_url="https://example.invalid/commit/")
    first, second, third = (toy.commit() for _ in range(3))
    # A rebase keeps the author's date, so the second commit looks the oldest.
    days = {first: 2, second[:10]: 1, "f" * 40: 3, "--all": 4, third: 5}
    for commit, day in days.items():
        save(toy.root / "out", commit, {"f": [[day]]}, day)
    (toy.root / "out/benchmarks.json").write_text("{}")

    for source in (None, toy.root / "out", toy.root):
        history, project = open_history(source)
        assert list(history.commits["commit"]) == list(days)
        assert (project.name, project.commit_url) == ("toy", "https://example.invalid/commit/")
    assert list(history.commits["subject"]) == ["Change the toy"] * 2 + ["", "", "Change the toy"]
    assert list(kernelwatch.load(toy.root / "out")["value"]) == [2, 1, 3, 4, 5]
    assert values(read(toy.root / "out")) == {"f": [1, 2, 3, 4, 5]}


def test_the_project_at_hand_counts_only_if_it_holds_the_commits(results, toy, capsys):
    toy.configure(show_commit_url="javascript:alert(1)//")
    commit = toy.commit()
    save(results, "f" * 40, {"f": [[1]]})
    assert open_history(results)[1] is None
    save(results, commit, {"f": [[1]]})
    history, project = open_history(results)
    assert (history.repo, project.repo, project.commit_url) == (toy.root, toy.root, "")
    toy.write("asv.conf.json", "{")
    assert open_history(results)[1] is None
    assert "cannot read" in capsys.readouterr().err


def test_a_partial_clone_fetches_nothing(results, toy, tmp_path):
    toy.commit()
    toy.git("config", "uploadpack.allowFilter", "true")
    toy.git("clone", "--quiet", "--no-checkout", "--filter=blob:none", toy.root.as_uri(), str(tmp_path / "clone"))
    save(results, toy.commit(), {"f": [[1]]})
    assert read(results, tmp_path / "clone").repo is None


def test_a_generated_history_reads_as_plain_json_does(results):
    made = Synthetic(Size(commits=12, machines=2, cases=300, seed=3))
    made.write(results)
    made.add_commit(results)
    documents = sorted(
        (json.loads(path.read_bytes()) for path in sorted(results.glob("*/*-*"))), key=lambda one: one["date"]
    )
    plain = [value for one in documents for row in one["results"].values() for value in row[0] or []]
    history = read(results)
    table = history.table()
    np.testing.assert_array_equal(table.loc[table["status"] != "failed", "value"], plain)
    assert list(history.commits["commit"]) == [made.commit(index) for index in range(13)]
    assert set(table["status"]) == {"ok", "skipped", "failed"}
    assert pd.MultiIndex.from_frame(history.points[["series", "run"]]).is_monotonic_increasing


@pytest.fixture
def parsed(monkeypatch):
    """The commit of each file that is parsed, with every history large enough to be cached."""
    commits, parse = [], asv_file.parse_result

    def counting(content, catalog):
        commits.append(json.loads(content)["commit_hash"])
        return parse(content, catalog)

    monkeypatch.setattr(parse_cache, "WORTH_KEEPING", 1)
    monkeypatch.setattr(asv_file, "parse_result", counting)
    return commits


def test_the_cache_parses_only_what_changed_and_changes_nothing(results, parsed, monkeypatch):
    save(results, "a", {"f": [[1, None], [["1", "2"]], "v", DAY, [0.5, None], [2, None]], "bad": 1})
    edited, gone = save(results, "b", {"g": [[2]]}, day=2), save(results, "c", {"h": [[3], [], "w"]}, day=3)
    read(results)
    before = edited.stat()
    save(results, "b", {"g": [[7]]}, day=2)
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    gone.unlink()
    cached = read(results)
    assert parsed == ["a", "b", "c", "b"]
    assert values(cached) == {"f(1)": [1], "f(2)": [0], "g": [7]}

    monkeypatch.setattr(parse_cache, "_version", lambda: b"a later parser")
    fresh = read(results)
    assert parsed[4:] == ["a", "b"]
    assert cached.problems == fresh.problems != []
    for name in ("commits", "runs", "series", "points"):
        pd.testing.assert_frame_equal(getattr(cached, name), getattr(fresh, name))


@pytest.mark.parametrize(("resolution", "read_again"), [(-1, "b"), (3600, "ab")])
def test_only_a_file_that_may_have_been_touched_is_read_again(results, parsed, monkeypatch, resolution, read_again):
    monkeypatch.setattr(parse_cache, "CLOCK_RESOLUTION", resolution)
    files = {name: save(results, name, {name: [[2]]}) for name in "ab"}
    read(results)
    before = files["b"].stat()
    while files["b"].stat().st_ctime_ns == before.st_ctime_ns:
        save(results, "b", {"b": [[7]]})
        os.utime(files["b"], ns=(before.st_atime_ns, before.st_mtime_ns))
    opened = []
    monkeypatch.setattr(asv_file, "read_bytes", lambda path: opened.append(path) or path.read_bytes())
    assert values(read(results)) == {"a": [2], "b": [7]}
    assert opened == [files[name] for name in read_again]


@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[:-40], lambda old: old.replace(*(np.float64(x).tobytes() for x in (1.5, 9)))],
)
def test_a_damaged_cache_is_rebuilt(results, parsed, damage):
    save(results, "a", {"f": [[1.5]]})
    read(results)
    (cache,) = results.parent.glob("cache/results/*")
    cache.write_bytes(damage(cache.read_bytes()))
    assert values(read(results)) == values(read(results)) == {"f": [1.5]}
    assert parsed == ["a", "a"]


@pytest.mark.parametrize("place", ["cache", "../file"])
def test_a_cache_is_neither_put_among_the_results_nor_needed(results, parsed, monkeypatch, place):
    monkeypatch.setenv("KERNELWATCH_CACHE_DIR", str(results / place))
    (results / "../file").touch()
    save(results, "a", {"f": [[1]]})
    before = sorted(results.rglob("*"))
    assert values(read(results)) == {"f": [1]}
    assert sorted(results.rglob("*")) == before


def test_only_the_last_few_folders_stay_cached(results, parsed, monkeypatch):
    monkeypatch.setattr(parse_cache, "FOLDERS_KEPT", 2)
    for name in "abc":
        save(results / name, name, {"f": [[1]]})
        read(results / name)
    assert len(list(results.parent.glob("cache/results/*"))) == 2


def test_importing_the_package_costs_no_pandas():
    check = "import sys, kernelwatch; sys.exit('pandas' in sys.modules or 'load' not in kernelwatch.__all__)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
