"""One suite of all asv's features gives the same values under `asv run` and under the gate."""

import pandas as pd
import pytest

from tests.kernelwatch.test_plain import PACKAGE, SUITE

MORE = """
    import sys, timeit
    from pathlib import Path
    from asv_runner.benchmarks.mark import parameterize, skip_benchmark, skip_benchmark_if, skip_params_if
    from asv_runner.benchmarks.mark import timeout_class_at

    Path("made at import").write_text("3")

    def setup(*params):
        toy.order = ["module"]

    def track_reads_what_the_import_wrote():
        return int(Path("made at import").read_text())

    def track_fresh_folder(n):
        found = [path for path in Path().iterdir() if path.name != "made at import"]
        Path("memo").touch()
        return 1 + len(found)
    track_fresh_folder.params = [1, 2]

    def track_variable(name):
        return len(os.environ[name])
    track_variable.params = ["ASV", "ASV_PROJECT", "ASV_ENV_NAME", "ASV_ENV_TYPE", "ASV_CONF_DIR", "ASV_COMMIT", "MODE"]

    def track_build_dir():
        build = Path(os.environ["ASV_BUILD_DIR"])
        assert build == Path(os.environ["ASV_ENV_DIR"], "project")
        return len((build / "data.txt").read_text())

    class SlowCache:
        def setup_cache(self):
            time.sleep(1.5)
            return 4

        def track_hasty(self, cache):
            return cache
        track_hasty.timeout = 1.4

        def track_patient(self, cache):
            return cache

    class Parent:
        unit, params, param_names = "steps", ([1, 2], [None]), ["n", "nothing"]

        def setUp(self, n, nothing):
            toy.order.append("class")

        def track_order(self, n, nothing):
            return n * 10 + toy.order.index("class")

    @timeout_class_at(30)
    class Heir(Parent):
        params = ([3], [range(2)])

    class _Hidden:
        def track_never(self):
            return 1

    def TrackCamelCase():
        return 5

    @parameterize({"a": [1, 2], "b": ["x"]})
    def track_decorated(a, b):
        return a

    @skip_params_if([(1,)], True)
    def track_partly(n):
        return n
    track_partly.params = [1, 2]

    @skip_benchmark
    def track_off():
        return 1

    @skip_benchmark_if(False)
    def track_on():
        return 6

    def time_fixed_number():
        spend(0.25)
    time_fixed_number.number, time_fixed_number.repeat, time_fixed_number.rounds = 3, (1, 2, 1.0), 1

    def timeraw_with_setup():
        return "assert x", "x = 1"

    def track_raises():
        raise ValueError
"""
ON_THE_REAL_MACHINE = "timeraw_", "peakmem_"


@pytest.mark.slow
def test_a_suite_of_all_features_gives_the_same_values(toy, gate, cli, monkeypatch, tmp_path):
    toy.start_real_pythons()
    variables = {name: str(tmp_path / name) for name in ("PORT", "CALLS")}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    toy.configure(source_dirs=["src"], launch_method=None, matrix={"env_nobuild": {"MODE": ["fast"]}})
    toy.declare_plain(SUITE.replace("a-b", "ab"))  # asv itself cannot run a name with a dash.
    toy.write("benchmarks/inner/__init__.py", "")
    toy.declare_plain(MORE, module="inner/more")
    toy.define(PACKAGE.format(scale=1.0))
    toy.write("data.txt", "twelve bytes")
    toy.commit()

    done = toy.run("asv", "run", "--attribute", "rounds=1", "HEAD^!", **variables)
    assert cli("export", "--out", tmp_path / "asv.csv").returncode == 0, done.stdout
    by_asv = pd.read_csv(tmp_path / "asv.csv")
    by_asv.index = by_asv["benchmark"] + ("(" + by_asv["params"] + ")").fillna("")
    gated = gate()
    rows = {row["benchmark"]: row for row in gated.benchmarks}

    statuses = {name: {"failed": "failed"}.get(row["verdict"], "ok") for name, row in rows.items()}
    assert statuses | dict.fromkeys(gated.skipped, "skipped") == by_asv["status"].to_dict()
    exact = [name for name in rows if statuses[name] == "ok" and not any(kind in name for kind in ON_THE_REAL_MACHINE)]
    assert len(exact) == 37
    assert {name: rows[name]["head"] for name in exact} == pytest.approx(by_asv["value"][exact].to_dict())
    assert {name: rows[name]["unit"] for name in exact} == by_asv["unit"][exact].to_dict()


def test_a_file_that_one_process_leaves_does_not_spare_the_next_its_work(toy, gate):
    toy.declare_plain("""
        def once():
            if os.path.exists("done"):
                return 1
            open("done", "w").close()
            return toy.COST

        def track_plain():
            return once()

        class Cached:
            def setup_cache(self):
                pass

            def track_it(self):
                return once()
    """)
    toy.define("COST = 10")
    toy.commit()
    toy.define("COST = 50")
    assert [row["ratio"] for row in gate().rows.values()] == pytest.approx([5, 5])


@pytest.mark.slow
def test_asv_measures_each_entry_of_a_matrix_and_a_step_is_confirmed_in_its_own(toy, cli):
    toy.configure(source_dirs=["src"], matrix={"env_nobuild": {"MODE": ["a", "b"]}})
    toy.write(".gitignore", ".asv/\n")
    toy.declare_plain("""
        class Score:
            higher_is_better = True

            def track_it(self):
                return toy.SCORE if os.environ["MODE"] == "b" else 90
    """)
    for score in (90, 90, 90, 50, 50, 50):
        toy.define(f"SCORE = {score}")
        toy.commit()
    assert toy.run("asv", "run", "ALL").returncode == 0
    assert len(list(toy.root.glob(".asv/results/*/*-host-*.json"))) == 12
    done = cli("changes", "--confirm", "--replicates", 3, "--budget", 0)
    assert done.returncode == 1 and "Confirmed: 1 of 1 slower" in done.stdout
    assert "MODEb" in done.stderr and "MODEa" not in done.stderr
