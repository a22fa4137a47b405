"""Changes that edit what a command measures, as well as or in place of the code."""

from textwrap import dedent

import pytest

from kernelwatch.command import Command
from kernelwatch.gate.commands.pairing import named_like, still_made
from kernelwatch.gate.commands.renames import find_renames
from kernelwatch.gate.listing import Listing
from kernelwatch.harnesses.names import series_of
from kernelwatch.results.command_workload import Workloads
from kernelwatch.suite import Contents, Entry
from tests.kernelwatch.test_commands import HEADER, RUN

NORM = "def {}(x):\n    mean = sum(x) / len(x)\n    return [one - mean for one in x]\n"
SOFTMAX = "def {}(x, scale=1):\n    top = max(x)\n    return exp(scale * (x - top)).normalised()\n"
# A script may have a parameter named `order` too.
ORDERS = [
    ({"order": "'1 of 2'"}, True),
    ({"order": "'C'", "order'": "'10 of 12'"}, True),
    ({"order": "'C'"}, False),
    ({"order": "2"}, False),
    ({"shard": "'1 of 2'"}, False),
]


@pytest.mark.parametrize(
    ("before", "after", "renames"),
    [
        (NORM.format("a") + SOFTMAX.format("b"), SOFTMAX.format("c") + NORM.format("d"), {"a": "d", "b": "c"}),
        (NORM.format("a"), "def b(): raise NotImplementedError('later')", {}),
        (NORM.format("a"), NORM.format("a") + NORM.format("b"), {}),
        (NORM.format("a"), NORM.format("b") + NORM.format("c"), {}),
        (NORM.format("a") + NORM.format("b"), NORM.format("c"), {}),
        (NORM.format("a"), "def b(:", {}),
    ],
    ids=["two swapped", "replaced", "copied", "split", "merged", "broken"],
)
def test_a_rename_is_found_only_where_it_is_plain(tmp_path, before, after, renames):
    (tmp_path / "old.py").write_text(before)
    (tmp_path / "head").mkdir()
    (tmp_path / "head/new.py").write_text(after)
    assert find_renames(tmp_path, tmp_path / "head", ["old.py", "new.py"], set("abcd")) == renames


@pytest.mark.slow
@pytest.mark.parametrize("file", ["src/toy/__init__.py", "benchmarks/bench.py"])
def test_a_rename_hides_no_slowdown(bare_toy, file):
    def write(name, cost):
        function = f"def {name}(size):\n    spend(size * {cost})\n"
        if file.startswith("src"):
            bare_toy.define(function)
        start = "from toy import *\n" + ("" if file.startswith("src") else function)
        bare_toy.write("benchmarks/bench.py", f"{HEADER}{start}do_bench(lambda: {name}(100))")

    write("norm", 1e-6)
    bare_toy.commit()
    write("rms_norm", 2e-6)
    done = bare_toy.gate(*RUN)
    assert (done.returncode, done.verdicts) == (1, {"bench.rms_norm": "slower"})
    assert "renames norm to rms_norm" in done.stdout


@pytest.mark.slow
def test_a_larger_input_is_no_slowdown_and_hides_none(bare_toy):
    script = """
        size, items = {0}, list(range({0}))
        do_bench(lambda: toy.work(size))
        do_bench(lambda: toy.each(items))
        do_bench(lambda: toy.fixed())
    """
    code = "def work(n): spend(n * {})\ndef each(x): spend(len(x) * 1e-6)\ndef fixed(): spend(1e-4)"
    bare_toy.write("benchmarks/bench.py", HEADER + dedent(script).format(100))
    bare_toy.define(code.format(1e-6))
    bare_toy.commit()
    bare_toy.write("benchmarks/bench.py", HEADER + dedent(script).format(200))
    done = bare_toy.gate(*RUN)
    assert (done.returncode, "the edit changes size from 100 to 200" in done.stdout) == (0, True)

    bare_toy.define(code.format(2e-6))
    done = bare_toy.gate(*RUN)
    assert (done.returncode, [name for name, one in done.verdicts.items() if one == "slower"]) == (1, ["bench.work"])
    assert done.rows["bench.work"]["ratio"] == pytest.approx(2)


@pytest.mark.slow
def test_a_size_is_seen_wherever_the_script_writes_it(bare_toy):
    script = """
        from torch.utils.benchmark import Timer

        N, text = {size}, "word " * {size}

        def run():
            toy.work(N)

        def written():
            toy.work({size})

        do_bench(lambda: toy.work({size}))
        do_bench(written)
        for label, statement, setup in [
            ("statement", "toy.work({size})", "pass"),
            ("setup", "toy.work(n)", "import os; n = {size}"),
            ("global of the setup", "toy.work(n)", "n = N"),
            ("dtype", "toy.work(100)", "import torch; x = torch.ones(1, dtype=torch.{dtype})"),
            ("body", "run()", "pass"),
            ("text", "toy.work(len(text))", "pass"),
            ("same", "toy.work(100)", "{imports}"),
        ]:
            Timer(statement, setup, globals=globals(), label=label, sub_label="x").timeit(5)
    """
    bare_toy.write("benchmarks/bench.py", HEADER + dedent(script).format(size=100, dtype="float16", imports="pass"))
    bare_toy.commit()
    edited = dedent(script).format(size=200, dtype="float32", imports="import os")
    bare_toy.write("benchmarks/bench.py", HEADER + edited)
    done = bare_toy.gate(*RUN)
    assert (done.returncode, done.verdicts.pop("bench.same('x')")) == (0, "unchanged")
    assert list(done.verdicts.values()) == ["added"] * 8


@pytest.mark.slow
def test_a_kernel_in_the_script_is_compared_when_its_constants_change(bare_toy):
    script = "PASSES = {}\ndef kernel(size):\n    toy.work(size * PASSES)\ndo_bench(lambda: kernel(100))"
    bare_toy.write("benchmarks/bench.py", HEADER + script.format(1))
    bare_toy.commit()
    bare_toy.write("benchmarks/bench.py", HEADER + script.format(2))
    assert bare_toy.gate(*RUN).verdicts == {"bench.kernel": "slower"}


@pytest.mark.slow
@pytest.mark.parametrize("labels", ['label="a", sub_label="x"', 'label="a"'])
def test_a_new_version_in_a_timers_env_keeps_its_series(bare_toy, labels):
    script = f"""
        from torch.utils.benchmark import Timer

        for env, statement in (f"toy {{toy.VERSION}}", "toy.ours()"), ("reference", "toy.work(100)"):
            Timer(statement, globals={{"toy": toy}}, env=env, {labels}).timeit(5)
    """
    bare_toy.write("benchmarks/bench.py", HEADER + dedent(script))
    code = "VERSION = {!r}\ndef work(n): spend(n * 1e-6)\ndef ours(): spend({})"
    bare_toy.define(code.format("1.0", 1e-4))
    bare_toy.commit()
    bare_toy.define(code.format("1.1.0rc1+3f2a9c1", 2e-4))
    verdicts = bare_toy.gate(*RUN).verdicts
    assert sorted(verdicts.values()) == ["slower", "unchanged"]
    assert "'toy *'" in min(verdicts, key=verdicts.get)


@pytest.mark.slow
def test_a_size_may_be_dropped_from_a_file_that_the_script_reads(bare_toy):
    loop = "import json\nfor size in json.load(open('configs/sizes.json')):\n    do_bench(lambda: toy.work(size))"
    bare_toy.write("benchmarks/bench.py", HEADER + loop)
    bare_toy.write("configs/sizes.json", "[100, 200]")
    bare_toy.commit()
    bare_toy.write("configs/sizes.json", "[100]")
    done = bare_toy.gate(*RUN)
    assert (done.returncode, done.verdicts) == (0, {"bench.work(100)": "unchanged", "bench.work(200)": "removed"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "compared"),
    [("lambda: toy.work({})", 3), ("lambda: [toy.work(n) for n in [{}]]", 3), ("closure({})", 3), ("Opaque({})", 1)],
    ids=["lambdas", "comprehensions", "closures", "nothing tells them apart"],
)
def test_reordered_functions_are_not_paired_by_their_place(bare_toy, case, compared):
    tests = """
        import pytest, toy

        def closure(size):
            def run():
                toy.work(size)
            return run

        class Opaque:
            def __init__(self, size):
                self._size = size
            def __call__(self):
                toy.work(self._size)

        @pytest.mark.parametrize("run", [
            {},
            {},
        ])
        def test_it(benchmark, run):
            benchmark(run)

        def test_other(benchmark):
            benchmark(toy.work, 1)
    """
    cases = case.format(100), case.format(200)
    bare_toy.write("benchmarks/test_a.py", tests.format(*cases))
    bare_toy.commit()
    bare_toy.write("benchmarks/test_a.py", tests.format(*reversed(cases)))
    done = bare_toy.gate("--", "pytest", "benchmarks")
    assert (done.returncode, list(done.verdicts.values()).count("unchanged")) == (0, compared)


@pytest.mark.slow
def test_a_path_that_a_file_spells_out_leads_into_its_copy(bare_toy):
    root = bare_toy.root
    script = f"""
        open("{root}/results.csv", "w").write("new")
        open(f"{root}/{{toy.__name__}}.log", "w").close()
        open(open("paths.cfg").read(), "w").write("new")
        open(toy.OUT, "w").write("new")
        size = int(open('{root}/data/size').read())
        do_bench(lambda: toy.work(size))
    """
    bare_toy.write("benchmarks/bench.py", HEADER + dedent(script))
    bare_toy.write("paths.cfg", f"{root}/results.csv")
    bare_toy.define(f"OUT = '{root}/results.csv'\ndef work(n): spend(n * 1e-6)")
    bare_toy.write("results.csv", "old")
    bare_toy.write(".gitignore", "data/")
    bare_toy.write("data/size", "100")
    bare_toy.commit()
    assert bare_toy.gate(*RUN).verdicts == {"bench.work": "unchanged"}
    assert ((root / "results.csv").read_text(), (root / "toy.log").exists()) == ("old", False)


@pytest.mark.parametrize(("params", "numbered"), ORDERS)
def test_an_edit_gives_numbered_calls_a_new_workload(tmp_path, params, numbered):
    def workload(script):
        (tmp_path / "bench.py").write_text(script)
        workloads = Workloads(Command(("python", "bench.py")), tmp_path, tmp_path, ["bench.py"], ["bench.py"])
        return workloads.of(series_of("bench.f", params), {"n": "100"})

    assert workload("a; b").continues(workload("a; b"))
    assert workload("b; a").continues(workload("a; b")) != numbered


@pytest.mark.parametrize(("params", "numbered"), ORDERS)
def test_an_edit_leaves_only_numbered_calls_unpaired(params, numbered):
    def listing(**more):
        return Listing.of(Contents([Entry(series_of("bench.f", params | more))]))

    assert bool(still_made(listing(), listing()).entries) != numbered
    wider = listing(dtype="'half'")
    assert (named_like(listing(), wider, {}).entries.keys() == wider.entries.keys()) != numbered


@pytest.mark.parametrize(
    ("words", "advice"),
    [(["--", "THREADS=1", "python", "a.py"], "env THREADS=1 python a.py"), (["python", "a.py"], "after `--`")],
)
def test_a_command_that_is_given_wrongly_gets_advice(bare_toy, cli, words, advice):
    bare_toy.commit()
    done = cli("gate", "HEAD", *words)
    assert (done.returncode, advice in " ".join(done.stderr.split())) == (2, True)
