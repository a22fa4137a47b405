"""What keeps a verdict honest: whose code is timed, whose settings apply, and what a change to the suite can hide."""

import shutil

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
    assert (done.returncode, done.outcome) == (2, "fail")
    assert "not from the commit being measured" in done.stdout
    assert "no benchmark was timed" in done.stderr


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


def test_a_commit_is_not_blamed_for_a_later_suite(toy, gate):
    toy.commit()
    toy.declare_plain(f"{ONE}\ndef track_later(): return toy.LATER")
    done = gate("HEAD")
    assert (done.returncode, done.verdicts["track_later"]) == (0, "failed")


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


def test_code_that_does_not_import_fails_head_and_stops_a_run_of_two_such(toy, gate, cli):
    toy.commit()
    toy.define("def (")
    done = gate()
    assert done.returncode == 1
    assert "suite.track_one: SyntaxError" in done.stdout

    toy.commit()
    done = gate()
    assert (done.returncode, done.verdicts) == (2, {"suite": "failed"})


def test_a_pattern_that_matches_nothing_leaves_no_verdict_to_be_mistaken_for_its_own(toy, gate, cli):
    toy.commit()
    assert gate().outcome == "pass"
    done = cli("gate", "HEAD", "--bench", "absent")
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
    toy.write("pyproject.toml", "")
    assert "The default settings apply" in gate().stdout


def test_an_edit_to_the_suite_hides_nothing(toy, gate):
    names = ("deleted", "silenced", "sabotaged", "rewritten")
    toy.declare_plain(
        "\n".join([ONE, "def track_rotten(): 1 / 0", *(f"def track_{name}(): return 1" for name in names)])
    )
    toy.declare_plain("import absent_dependency", module="optional")
    toy.declare_plain(ONE, module="spoiled")
    toy.commit()
    toy.declare_plain(f"""
        {ONE}
        def track_rotten(): 1 / 0
        def track_silenced(): return float("nan")
        def track_sabotaged(): 1 / 0
        def track_stillborn(): 1 / 0
        def track_new_api(): return toy.NEW
        def track_rewritten(): return toy.NEW
    """)
    for module in ("spoiled", "fresh"):
        toy.declare_plain("def (", module=module)
    toy.define("COST = 100; NEW = 1")
    done = gate()
    assert {name: (row["verdict"], row["blocks"]) for name, row in done.rows.items()} == {
        **dict.fromkeys(["track_deleted", "track_silenced"], ("removed", False)),
        **dict.fromkeys(["track_sabotaged", "track_stillborn", "spoiled.track_one", "fresh"], ("failed", True)),
        **dict.fromkeys(["track_rotten", "optional"], ("failed", False)),
        "track_new_api": ("added", False),
        "track_rewritten": ("inconclusive", False),
        "track_one": ("unchanged", False),
    }
    assert "in benchmarks/fresh.py, benchmarks/spoiled.py, benchmarks/suite.py." in done.notes[0]


def test_importing_a_new_kernel_does_not_keep_a_module_from_the_gate(toy, gate):
    old = "def time_old():\n    toy.old()\n"
    toy.declare_plain(f"{old}def time_rewritten():\n    spend(1)\n")
    toy.declare_plain("def track_one(): return 1", module="other")
    toy.define("def old():\n    spend(0.001)\n")
    toy.commit()
    toy.declare_plain(f"from toy import new\n{old}def time_rewritten():\n    spend(2)\ndef time_new():\n    new()\n")
    toy.define("def old():\n    spend(0.003)\ndef new():\n    spend(0.001)\n")
    done = gate()
    expected = {"time_old": "slower", "time_rewritten": "inconclusive", "time_new": "added"}
    assert done.verdicts == expected | {"other.track_one": "unchanged"}
    assert done.rows["time_old"]["ratio"] == pytest.approx(3) and "from its own" in done.rows["time_old"]["note"]
