"""What keeps a verdict honest: whose code is timed, and whose settings apply."""

import shutil
import venv

import pytest

ONE = "def track_one(): return toy.COST"


@pytest.fixture
def toy(toy):
    toy.declare_plain(ONE)
    toy.define("COST = 100")
    return toy


def test_two_commits_are_compared_whatever_the_working_tree_holds(toy, gate):
    toy.declare_plain(f"{ONE}\ndef track_other(): 1 / 0")
    toy.commit()
    toy.define("COST = 101")
    toy.commit()
    toy.define("1 / 0")
    done = gate("HEAD", "--bench", "one$", base="HEAD~")
    assert (done.returncode, done.outcome) == (0, "pass")
    assert done.stdout.endswith("PASS: 1 unchanged\n")
    assert toy.git("status", "--short") == "M src/toy/__init__.py"


def test_code_from_outside_the_commit_is_never_timed(toy, gate):
    toy.configure(source_dirs=["benchmarks"])
    toy.commit()
    done = gate()
    assert (done.returncode, done.outcome) == (1, "fail")
    assert "not from the commit being measured" in done.stdout


def test_an_installed_copy_is_never_timed(toy, gate, tmp_path, monkeypatch):
    shutil.copytree(toy.root / "src", tmp_path / "site-packages")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    toy.configure(source_dirs=["."])
    toy.commit()
    assert "not from the commit being measured" in gate().rows["track_one"]["note"]


def test_a_suite_may_have_helpers_but_not_reach_into_the_working_tree(toy, gate):
    for name in ("benchmarks/common", "tests/fixtures", "loose"):
        toy.write(f"{name}.py", "")
    toy.declare_plain("""
        import sys
        HERE = os.path.dirname(__file__)
        sys.path += [HERE, f"{HERE}/..", f"{HERE}/../tests"]

        def track_imports(name):
            return len(__import__(name).__name__)
        track_imports.params = ["common", "fixtures", "loose"]

        def timeraw_reaches():
            return f"import sys; sys.path.insert(0, {HERE + '/../src'!r}); import toy"
    """)
    toy.commit()
    done = gate()
    refused = [name for name, row in done.rows.items() if "not from the commit being measured" in row["note"]]
    assert (refused, done.compared) == (["timeraw_reaches", "track_imports('loose')"], 2)


def test_each_side_has_its_own_caches_of_compiled_code(toy, gate):
    toy.write("pyproject.toml", "[tool.kernelwatch]\nprivate_caches = ['TOY_CACHE']")
    toy.declare_plain("""
        def track_built(variable):
            assert os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] == "0"
            path = os.path.join(os.environ[variable], "kernel")
            if not os.path.exists(path):
                print(toy.COST, file=open(path, "w"), flush=True)
            return int(open(path).read())
        track_built.params = ["TOY_CACHE", "TORCH_EXTENSIONS_DIR"]
    """)
    toy.commit()
    toy.define("COST = 200")
    assert [row["ratio"] for row in gate().rows.values()] == pytest.approx([2, 2])


def test_code_that_does_not_import_fails_whatever_base_does(toy, gate):
    toy.commit()
    toy.define("def (")
    done = gate()
    assert done.returncode == 1
    assert "suite.track_one: SyntaxError" in done.stdout

    toy.commit()
    done = gate()
    assert (done.returncode, done.verdicts) == (1, {"suite": "failed"})


def test_a_pattern_that_matches_nothing_leaves_no_verdict_to_be_mistaken_for_its_own(toy, gate):
    toy.commit()
    assert gate().outcome == "pass"
    done = toy.compare("gate", "HEAD", "--bench", "absent")
    assert done.returncode == 2
    assert done.stderr.endswith("no benchmark matches 'absent'\n")
    assert sorted(path.name for path in toy.root.glob(".kernelwatch/gate/[!.]*")) == ["base.log", "head.log"]


def test_a_change_cannot_loosen_its_own_threshold(toy, gate, cli):
    toy.declare_plain(f"{ONE}\ndef track_rough(): return toy.COST")
    toy.write("pyproject.toml", "[tool.kernelwatch.benchmarks]\n'rough$' = { slowdown = '20%' }")
    toy.commit()
    toy.define("COST = 104")
    toy.write("pyproject.toml", "[tool.kernelwatch]\nslowdown = '50%'")
    done = gate()
    assert done.verdicts == {"track_one": "slower", "track_rough": "unchanged"}
    assert "Base's settings were used" in done.stdout
    assert cli("judge", ".kernelwatch/gate", "--slowdown", "10%").returncode == 0
    assert gate("--slowdown", "10%").returncode == 0

    toy.write("pyproject.toml", "[tool.kernelwatch]\nslowdwon = '5%'")
    done = cli("gate", "HEAD")
    assert done.returncode == 2
    assert "unknown key 'slowdwon'" in done.stderr
    toy.commit()
    toy.write("pyproject.toml", "[tool.kernelwatch]\nslowdown = 'some'")
    toy.commit()
    toy.write("pyproject.toml", "")
    assert "The default settings apply" in gate().stdout


CHILDREN = """
    import runpy, subprocess, sys
    SOURCE = os.path.dirname(__file__) + "/../src"
    CODE = "import toy; print(toy.COST)"

    def ask(*command, **options):
        return int(subprocess.check_output([sys.executable, *command], **options))

    def track_inherits():
        return ask("-c", CODE)

    def track_own_environment():
        return ask("-c", CODE, env={"LANG": "C"})

    def track_grandchild():
        return ask("-c", f"import subprocess, sys; subprocess.call([sys.executable, '-c', {CODE!r}], env={{}})", env={})

    def track_shell():
        return int(subprocess.check_output(f"{sys.executable} -c '{CODE}'", shell=True, env={"LANG": "C"}))

    def track_isolated():
        return ask("-I", "-c", CODE)

    def track_by_path():
        return ask("-c", f"import sys; sys.path.insert(0, {SOURCE!r}); {CODE}")

    def track_killed():
        command = [sys.executable, "-c", f"{CODE}; input()"]
        with subprocess.Popen(command, cwd=SOURCE, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            cost = int(server.stdout.readline())
            server.kill()
        return cost

    def track_script():
        return ask("-S", f"{SOURCE}/tool.py")

    def track_in_process():
        return runpy.run_path(f"{SOURCE}/toy/__init__.py")["COST"]
"""


def test_a_child_process_runs_its_sides_code_or_the_series_fails(toy, gate, tmp_path):
    venv.create(tmp_path, symlinks=True)
    # As an editable install leaves it.
    (next(tmp_path.glob("lib/*/site-packages")) / "toy.pth").write_text(str(toy.root / "src"))
    toy.declare_plain(CHILDREN)
    toy.write("src/tool.py", "print(1)")
    toy.commit()
    toy.define("COST = 200")
    done = gate("--env", tmp_path)
    refused = [name for name, row in done.rows.items() if "not from the commit being measured" in row["note"]]
    assert refused == ["track_by_path", "track_in_process", "track_isolated", "track_killed", "track_script"]
    assert [row["ratio"] for name, row in done.rows.items() if name not in refused] == pytest.approx([2] * 4)


def test_a_flake_neither_excuses_head_nor_passes_if_it_comes_again(toy, gate, tmp_path):
    count = f"""
        def count(name):
            with open(os.path.join({str(tmp_path)!r}, name), "a") as file:
                file.write(".")
                return file.tell()
    """
    toy.configure(source_dirs=["src"], launch_method="spawn")
    toy.declare_plain(f"{ONE}\ndef track_work(): return toy.work()")
    toy.define(f"{count}\n        COST, work = 1, lambda: 1\n        assert count('imports') > 1")
    toy.commit()
    toy.define(f"{count}\n        COST, work = 2, lambda: 1 / bool(count('calls') % 5 - 2)")
    assert gate().verdicts == {"track_work": "failed", "track_one": "slower"}


def test_a_value_that_the_code_takes_away_fails(toy, gate):
    toy.declare_plain("""
        from asv_runner.benchmarks.mark import SkipNotImplemented

        def track_nan(): return toy.ERROR
        def track_raises(): return toy.run()
        def track_skips():
            if toy.ERROR != 1:
                raise SkipNotImplemented("no such kernel")
            return 1

        class Prepared:
            def setup(self): toy.run()
            def track_it(self): return 1

        def track_each(kind): return 1
        track_each.params = toy.KINDS
    """)
    toy.define("ERROR, KINDS = 1, [1, 2]\ndef run(): return 1")
    toy.commit()
    toy.define("ERROR, KINDS = float('nan'), [1]\ndef run(): raise NotImplementedError('only on Mondays')")
    done = gate()
    told = {
        "track_nan": "it returned NaN",
        "track_raises": "only on Mondays",
        "track_skips": "no such kernel",
        "Prepared.track_it": "only on Mondays",
        "track_each(2)": "not in the suite",
    }
    assert (done.returncode, done.verdicts) == (1, dict.fromkeys(told, "failed") | {"track_each(1)": "unchanged"})
    assert [name for name, text in told.items() if text not in done.rows[name]["note"]] == []
