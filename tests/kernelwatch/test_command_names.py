"""What a script's timings are called, with the real timers."""

from textwrap import dedent

import pytest

import kernelwatch

HEADER = "import toy\nfrom functools import partial\nfrom triton.testing import *\n"


@pytest.fixture
def names(bare_toy, cli):
    def record(script, *command, file="benchmarks/bench.py"):
        bare_toy.write(file, HEADER + dedent(script))
        commit = bare_toy.commit()
        done = cli("record", "--replicates", "1", "--", *(command or ["python", file]))
        assert done.returncode == 0, done.stderr
        table = kernelwatch.load(bare_toy.root / ".asv/results")
        own = table[(table["commit"] == commit) & table["value"].notna()]
        return {f"{one.benchmark}({one.params})".removesuffix("()"): round(one.value * 1e6) for one in own.itertuples()}

    return record


def test_loops_and_arguments_name_a_bare_call(names):
    found = names("""
        def helper(fn, warmup=5):
            return do_bench(fn, warmup=warmup)

        def bench(n, provider, out_dir):
            return helper(lambda: toy.work(n))

        for index, size in enumerate([10, 20]):
            bench(size, "fast", "results")
        bench(30, "slow", "results")
        do_bench_cudagraph(partial(toy.work, 40))
        [do_bench(lambda: toy.work(k)) for k in (50,)]
        for config in [{"m": 6, "eps": 0.5}]:
            do_bench(lambda: toy.work(10 * config["m"]))
    """)
    assert found == {
        "bench.helper.work(10, 'fast')": 10,
        "bench.helper.work(20, 'fast')": 20,
        "bench.helper.work(30, 'slow')": 30,
        "bench.work": 40,
        "bench.work(50)": 50,
        "bench.work(6, 0.5)": 60,
    }


@pytest.mark.parametrize(
    "loop",
    [
        "for n in SIZES:",
        "for i, n in enumerate(SIZES):",
        "for i in range(len(SIZES)):\n    n = SIZES[i]",
        "while SIZES:\n    n = SIZES.pop(0)",
    ],
)
def test_names_survive_moved_lines_and_added_sizes(names, loop):
    body = f"{loop}\n    do_bench(lambda: toy.work(n))"
    before, after = names(f"SIZES = [20, 30]\n{body}"), names(f"\n\n# More.\nSIZES = [10, 20, 25, 30]\n{body}")
    assert before == {"bench.work(20)": 20, "bench.work(30)": 30}
    assert after == before | {"bench.work(10)": 10, "bench.work(25)": 25}


def test_a_helper_in_another_file_is_named_by_its_loops(names, bare_toy):
    bare_toy.write(
        "benchmarks/scripts/utils.py",
        """
        from dataclasses import dataclass

        @dataclass
        class Input:
            x: int
            provider: str

        def run_benchmarks(bench, title, x_values, providers, overwrite=False):
            for provider in providers:
                for x in x_values:
                    bench(Input(x, provider))
        """,
    )
    found = names(
        """
        from utils import run_benchmarks

        def speed(input):
            def forward():
                toy.work(input.x)
            do_bench(forward)

        run_benchmarks(speed, "norm", [10], ["ours", "theirs"], overwrite=True)
    """,
        file="benchmarks/scripts/bench.py",
    )
    assert found == {"bench.speed.forward('ours', 10)": 10, "bench.speed.forward('theirs', 10)": 10}


def test_namesakes_are_told_apart_by_what_differs_or_else_numbered(names):
    found = names("""
        import numpy
        x = numpy.zeros(10)
        do_bench(lambda: toy.work(len(x)))
        x = numpy.zeros(20)
        do_bench(lambda: toy.work(len(x)))
        def again():
            toy.work(30)
        for _ in range(2):
            do_bench(again)
    """)
    assert found == {
        "bench.work(float64[10])": 10,
        "bench.work(float64[20])": 20,
        "bench.again('1 of 2')": 30,
        "bench.again('2 of 2')": 30,
    }


def test_a_plot_names_its_points(names):
    found = names("""
        @perf_report(Benchmark(["M", "N"], [(2, 5), 4], "provider", ["a"], ["A"], "gemm (fp16)", {"scale": 2}))
        def plot(M, N, provider, scale):
            return do_bench(lambda: toy.work(M * N * scale), quantiles=[0.5, 0.2, 0.8])

        plot.run(save_path=".")
    """)
    assert found == {"bench.gemm [fp16](2, 5, 'a')": 20, "bench.gemm [fp16](4, 4, 'a')": 32}


def test_a_timer_is_named_by_its_labels_or_its_caller(names):
    found = names("""
        from torch.utils.benchmark import Compare, Timer

        timer = Timer("work(n)", "from toy import work; n = 10", label="norm", sub_label="[10]", description="ours")
        measurement = timer.blocked_autorange()
        assert round(measurement.median * 1e6) == 10
        Compare([measurement]).print()

        def forward(function, size, repeats):
            return Timer("function(size)", globals={"function": function, "size": size}).timeit(repeats)

        for size in [20]:
            measurement = forward(toy.work, size, 30)
            assert measurement.number_per_run == 30 and round(measurement.mean * 1e6) == 20
        Timer("toy.work(stack.pop())", "stack = [30] * 5", globals={"toy": toy}, label="pop", num_threads=2).timeit(5)
        for label, env in ("one", "v1.0"), ("two", "old"), ("two", "new"):
            Timer("toy.work(40)", globals={"toy": toy}, label=label, sub_label="x", env=env).timeit(5)
    """)
    by_env = dict.fromkeys(["bench.one('x')", "bench.two('x', 'old')", "bench.two('x', 'new')"], 40)
    assert found == {"bench.norm('[10]', 'ours')": 10, "bench.forward(20, 'work')": 20, "bench.pop": 30} | by_env


def test_tests_are_named_by_their_values_and_get_their_results(names):
    script = """
        import pytest

        @pytest.mark.parametrize("shape", [(2, 5), (4, 5)])
        def test_shape(benchmark, shape):
            assert benchmark(toy.work, size=shape[0] * shape[1]) == shape[0] * shape[1]
            assert round(benchmark.stats["median"] * 1e6) == shape[0] * shape[1]

        @pytest.mark.parametrize("size", [lambda: 30, lambda: 40], ids=["small", "large"])
        def test_lambdas(benchmark, size):
            benchmark(toy.work, size())

        class TestRounds:
            def test_exact(self, benchmark):
                stack, undone = [50] * 7, []
                setup = lambda: ((stack.pop(),), {})
                result = benchmark.pedantic(toy.work, setup=setup, teardown=undone.append, rounds=5, warmup_rounds=2)
                assert result == 50 and not stack and len(undone) == 7

        def test_bare():
            do_bench(lambda: toy.work(60))
    """
    assert names(script, "pytest", "benchmarks", file="benchmarks/test_it.py") == {
        "test_it.test_shape((2, 5))": 10,
        "test_it.test_shape((4, 5))": 20,
        "test_it.test_lambdas('small')": 30,
        "test_it.test_lambdas('large')": 40,
        "test_it.TestRounds.test_exact": 50,
        "test_it.test_bare.work": 60,
    }


def test_an_autotuners_calls_and_nested_ones_are_no_benchmarks(names, bare_toy):
    # Without a GPU, Triton's own timer can only raise, which shows that it got the call.
    bare_toy.write(
        "src/toy/autotuner.py",
        """
        import triton.testing

        def pick():
            try:
                triton.testing.do_bench(print)
            except RuntimeError:
                pass
        """,
    )
    found = names("""
        import toy.autotuner
        toy.autotuner.pick()

        def bench_autotuned():
            def outer():
                toy.work(5000)
                try:
                    do_bench(print)
                except RuntimeError:
                    pass
            do_bench(outer)

        bench_autotuned()
    """)
    assert found == {"bench.bench_autotuned.outer": 5000}


def test_the_script_gets_its_measurement_in_the_form_that_it_asked_for(names):
    assert names("""
        from pytest import approx
        call = lambda: toy.work(2000)
        for form, options, expected in [
            ("mean", {}, 2),
            ("all", {"return_mode": "all"}, [2] * 5),
            ("one", {"quantiles": [0.5]}, 2),
            ("three", {"quantiles": (0.5, 0.2, 0.8), "warmup": 1, "rep": 2}, [2] * 3),
        ]:
            assert do_bench(call, **options) == approx(expected)
    """)


def test_only_the_scripts_constants_are_arguments_that_name_a_call(names):
    found = names("""
        import time
        SHAPES, WIDTH = [(2, 5)], 2 * 5

        def looped(index, m, n, total, stamp):
            do_bench(lambda: toy.work(m * n))

        def direct(shape, width, causal=False):
            do_bench(lambda: toy.work(shape[0] * width))

        def sweep(sizes, scale):
            for size in sizes:
                do_bench(lambda: toy.work(size * scale))

        now = time.time_ns()
        for index, (m, n) in enumerate(SHAPES):
            looped(index, m, n, len(SHAPES), now)
        direct((2, 4), WIDTH)
        sweep((10, 20), scale=3)
    """)
    assert found == {
        "bench.looped.work(2, 5)": 10,
        "bench.direct.work((2, 4), 10)": 20,
        "bench.sweep.work(3, 10)": 30,
        "bench.sweep.work(3, 20)": 60,
    }


def test_no_test_is_named_by_its_place_in_a_list(names):
    script = """
        import dataclasses, numpy, pytest

        @dataclasses.dataclass
        class Long:
            size: int
            description: str = "long" * 30

        class Plain:
            def __init__(self, size):
                self.size = size

        @pytest.mark.parametrize("case", [kind(size) for kind in (Long, Plain, numpy.random.rand) for size in {}])
        def test_it(benchmark, case):
            benchmark(toy.work, case.size)
    """
    before, after = (names(script.format(sizes), "pytest", "test_a.py", file="test_a.py") for sizes in ([4], [2, 4]))
    assert len(before) == 3 and before.items() < after.items()


def test_runs_of_one_script_are_told_apart_by_their_arguments(names):
    script = "import sys\ndo_bench(lambda: toy.work(int(sys.argv[1])))"
    loop = "for n in 10 20; do python benchmarks/bench.py $n; done"
    assert names(script, "sh", "-c", loop) == {"bench.work('10')": 10, "bench.work('20')": 20}
