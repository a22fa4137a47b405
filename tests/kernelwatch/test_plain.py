"""The gate on an asv suite that has never heard of kernelwatch."""

import pandas as pd
import pytest

SUITE = """
    from asv_runner.benchmarks.mark import SkipNotImplemented, skip_for_params

    def time_calibrated():
        toy.work(1e-5)

    class Sorting:
        params = [[1, 10], ["a", "skipped"]]
        param_names = ["size", "kind"]

        def setup(self, size, kind):
            if kind == "skipped":
                raise NotImplementedError
            # Fails if the other side is set up too, or a teardown was left out.
            os.mkdir(os.environ["PORT"])
            spend(1e-3)
            self.fresh = True

        def teardown(self, size, kind):
            if kind != "skipped":
                os.rmdir(os.environ["PORT"])

        def time_sort(self, size, kind):
            assert self.fresh
            self.fresh = False
            toy.work(size * 1e-3) if size > 1 else spend(1e-3)

    class Cached:
        def setup_cache(self):
            print(toy.SCALE, file=open(os.environ["CALLS"], "a"))
            with open("table", "w") as file:
                file.write(str(toy.SCALE))
            return {"scale": toy.SCALE}

        def track_returned(self, cache):
            return cache["scale"]

        def track_written(self, cache):
            return float(open("table").read())

    def time_cold():
        spend(1e-3 if toy.warm else toy.SCALE)
        toy.warm = True
    time_cold.number, time_cold.repeat = 1, 1

    def timeraw_import():
        return "import toy; assert toy.SCALE == %r" % toy.SCALE

    def mem_list():
        return [0.0] * int(10_000 * toy.SCALE)

    def peakmem_block():
        bytes([1]) * int(1e8 * toy.SCALE**3)

    def track_throughput():
        return 100 / toy.SCALE
    track_throughput.unit = "GB/s"

    def track_accuracy():
        return toy.SCALE
    track_accuracy.higher_is_better = True

    def track_spills():
        return int(toy.SCALE > 1)

    def track_samples():
        return {"samples": [1, 2 * toy.SCALE, 9], "number": 1}

    def track_nan():
        return float("nan")

    def track_text():
        return "fast" if toy.SCALE > 1 else 1

    def time_gives_up():
        if toy.SCALE > 1:
            raise SkipNotImplemented("no more")

    @skip_for_params([(2,)])
    def track_some(n):
        return n
    track_some.params = [1, 2]

    def track_renamed():
        return 1
    track_renamed.benchmark_name = "other.track_a-b"
"""
PACKAGE = """
    SCALE, warm = {scale}, False

    def work(seconds):
        spend(seconds * SCALE)
"""


@pytest.mark.parametrize("launch_method", ["forkserver", pytest.param("spawn", marks=pytest.mark.slow)])
def test_every_kind_of_asv_benchmark_is_gated(toy, gate, monkeypatch, tmp_path, launch_method):
    toy.start_real_pythons()
    for name in ("PORT", "CALLS"):
        monkeypatch.setenv(name, str(tmp_path / name))
    toy.configure(source_dirs=["src"], launch_method=launch_method)
    toy.declare_plain(SUITE)
    toy.define(PACKAGE.format(scale=1.0))
    toy.commit()
    toy.define(PACKAGE.format(scale=1.1))
    done = gate()

    # On the real clock, so it has whatever verdict the moment gives it.
    assert done.rows["timeraw_import"]["replicates"] == 3
    del done.verdicts["timeraw_import"]
    slower = "time_calibrated", "Sorting.time_sort(10, 'a')", "Cached.track_returned", "Cached.track_written"
    slower += "time_cold", "track_samples"
    assert done.verdicts == {
        **dict.fromkeys([*slower, "mem_list", "peakmem_block", "track_throughput", "track_spills"], "slower"),
        **dict.fromkeys(["Sorting.time_sort(1, 'a')", "track_some(1)", "other.track_a-b"], "unchanged"),
        "track_accuracy": "faster",
        "track_text": "failed",
        "time_gives_up": "failed",
    }
    assert [done.rows[name]["ratio"] for name in slower] == pytest.approx([1.1] * len(slower))
    bases = {name: done.rows[name]["base"] for name in ("time_calibrated", "Sorting.time_sort(10, 'a')", "time_cold")}
    assert list(bases.values()) == pytest.approx([1e-5, 1e-2, 1.0])
    assert done.rows["track_throughput"]["ratio"] == pytest.approx(1 / 1.1)
    assert done.rows["track_spills"]["ratio"] is None
    assert "returned 'fast', not a finite number" in done.rows["track_text"]["note"]
    assert done.rows["time_gives_up"]["note"] == "no value on head, though base has one: no more"
    assert (len(done.skipped), done.skipped["suite.track_nan"]) == (4, "it returned NaN")
    assert (tmp_path / "CALLS").read_text().split() == ["1.0", "1.1"]

    samples = pd.read_parquet(toy.root / ".kernelwatch/gate/samples.parquet")
    firsts = samples[samples["benchmark"] == "suite.time_cold"].groupby("replicate").first()
    assert list(firsts["side"]) == ["base", "head", "base"]


def test_a_suite_that_starts_threads_is_not_forked_unless_it_asks(toy, gate):
    toy.configure(source_dirs=["src"], launch_method=None)
    toy.define("")
    toy.declare_plain("""
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1)
        pool.submit(int).result()

        def track_pooled():
            return pool.submit(int, "1").result(timeout=2)
    """)
    toy.commit()
    assert gate().verdicts == {"track_pooled": "unchanged"}


def test_awkward_benchmarks_are_still_compared(toy, gate):
    toy.start_real_pythons()  # Each orders a set in its own way.
    toy.declare_plain("""
        import functools

        def track_param(value):
            return toy.COST
        track_param.params = [functools.partial(lambda: 1), functools.partial(lambda: 2), frozenset("abcdefg"), toy]

        def track_rate(): return toy.COST
        track_rate.unit = "TFLOPS"

        class Amortised:
            number, calls = 10, 0
            def setup(self): pass
            def time_every_fifth(self):
                self.calls += 1
                spend(1e-3 * (toy.COST if self.calls % 5 == 0 else 1))

        def time_after_compiling():
            spend(1e-3 if hasattr(toy, "compiled") else 5)
            toy.compiled = True

        def track_dies_beside_its_child():
            if toy.COST > 1:
                os.fork() and os.abort()
                time.sleep(600)
            return 1
    """)
    toy.define("COST = 1")
    toy.commit()
    toy.define("COST = 6")
    done = gate()
    assert [row["ratio"] for name, row in done.rows.items() if "param" in name] == pytest.approx([6] * 4)
    assert done.verdicts["track_rate"] == "faster"
    assert done.rows["Amortised.time_every_fifth"]["ratio"] == pytest.approx(2)
    assert "signal 6" in done.rows["track_dies_beside_its_child"]["note"]
    samples = pd.read_parquet(toy.root / ".kernelwatch/gate/samples.parquet")
    assert samples[samples["benchmark"] == "suite.time_after_compiling"]["round"].nunique() == 20


def test_a_failed_setup_cache_costs_only_its_own_benchmarks(toy, gate):
    toy.declare_plain("""
        class Cached:
            def setup_cache(self):
                return 1 / toy.SIZE
            def track_a(self, cache): return cache
            def track_b(self, cache): return cache

        def track_other(): return 1
    """)
    toy.define("SIZE = 1")
    toy.commit()
    toy.define("SIZE = 0")
    done = gate()
    assert done.verdicts == {"Cached.track_a": "failed", "Cached.track_b": "failed", "track_other": "unchanged"}
    assert "ZeroDivisionError" in done.rows["Cached.track_b"]["note"]


def test_replicates_are_added_only_where_the_verdict_is_open(toy, gate, monkeypatch, tmp_path):
    monkeypatch.setenv("COUNT", str(tmp_path / "count"))
    toy.declare_plain("""
        def track_steady():
            return 1

        def track_noisy():
            if not toy.NOISY:
                return 1
            with open(os.environ["COUNT"], "a") as count:
                count.write(".")
                return 1 + 0.01 * (count.tell() % 3 - 1)
    """)
    toy.define("NOISY = False")
    toy.commit()
    toy.define("NOISY = True")

    done = gate()
    assert (done.returncode, done.verdicts["track_noisy"]) == (0, "inconclusive")
    assert done.rows["track_noisy"]["detectable"] > 0.03
    assert "could have been seen" in done.stdout
    assert "the budget of 0 s ran out" in done.stdout
    assert gate("--strict").returncode == 1

    done = gate("--budget", 600, "--strict")
    assert done.returncode == 0
    assert {name: row["replicates"] for name, row in done.rows.items()} == {"track_noisy": 16, "track_steady": 3}
