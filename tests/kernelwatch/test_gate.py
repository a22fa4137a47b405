"""The gate on benchmarks declared with `benchmark`."""

import json
from types import SimpleNamespace

import pandas as pd
import pytest

from kernelwatch.gate.room import room_for_pairs
from kernelwatch.gate.schedule import wave_size

MS = "spend(1e-3)"
ROOM = "from toy.memory import take; take"
# A memory with room for so many live processes.
MEMORY = """
    import fcntl, functools

    @functools.cache
    def take(places):
        for place in range(places):
            file = open(f"{FOLDER}/{{places}}-{{place}}", "w")
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return file
            except BlockingIOError:
                pass
        raise MemoryError
"""
# name: base, head, verdict, whether it fails the gate, part of the note
CHANGES = {
    "steady": (MS, MS + "  # a comment", "unchanged", False, ""),
    "slowed": (MS, "spend(1.03e-3)", "slower", True, ""),
    "hastened": (MS, "spend(0.9e-3)", "faster", False, ""),
    "fast_but_wrong": (MS, "spend(1e-4); x = x + 1", "wrong", True, "relative error"),
    "always_wrong": ("x = -x", "x = -x", "wrong", True, "on base too"),
    "raises": (MS, "raise ValueError('[bold]no luck')", "failed", True, "ValueError: [bold]no luck"),
    "dies": (MS, "os.abort()", "failed", True, "signal 6"),
    "dies_while_timed": (MS, MS + "; toy.clock.read() > 0.02 and os._exit(7)", "failed", True, "exit status 7"),
    "hangs": (MS, "time.sleep(600)", "failed", True, "timed out after 3 s"),
    "always_broken": ("1 / 0", "1 / 0", "failed", True, "on base too"),
    "needs_room": (f"{MS}; {ROOM}(2)", f"{MS}; {ROOM}(2)", "unchanged", False, ""),
    "one_at_a_time": (f"{MS}; {ROOM}(1)", f"{MS}; {ROOM}(1)", "failed", True, "MemoryError"),
    "greedy": (MS, "raise MemoryError", "failed", True, "MemoryError"),
    "repaired": ("1 / 0", MS, "added", False, "ZeroDivisionError"),
}
EXTRA = """
    track_hangs.timeout = 3

    @benchmark(inputs=lambda device: (), flops=lambda: 0, reference=lambda: 1, devices=("cuda",))
    def track_gpu_only():
        return 1

    def track_plain():
        return 7
"""


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module", params=["in process", pytest.param("end to end", marks=pytest.mark.slow)])
def gated(request, new_toy):
    """One run of uncommitted changes of every kind."""
    toy = new_toy()
    toy.declare(*CHANGES, extra=EXTRA)
    toy.write("src/toy/memory.py", MEMORY.format(FOLDER=toy.root.parent))
    toy.implement(**{name: change[0] for name, change in CHANGES.items()})
    commit = toy.commit()
    toy.implement(**{name: "import toy; " + change[1] for name, change in CHANGES.items()})
    before, out = snapshot(toy.root), toy.root.parent / "out"
    command = ["gate", "HEAD", "--out", str(out), "--replicates", "4", "--jobs", "2", "--budget", "0"]
    if request.param == "end to end":
        done = toy.run("kernelwatch", *command)
    else:
        with pytest.MonkeyPatch.context() as patch:
            done = toy.enter(patch).compare(*command)
    assert (out / "verdict.json").exists(), done.stderr
    verdict = json.loads((out / "verdict.json").read_text())
    rows = {row["benchmark"].removeprefix("suite.track_"): row for row in verdict["benchmarks"]}
    return SimpleNamespace(toy=toy, commit=commit, before=before, out=out, done=done, verdict=verdict, rows=rows)


def test_each_kind_of_change_gets_its_verdict(gated):
    found = {name: (row["verdict"], row["blocks"]) for name, row in gated.rows.items()}
    assert found == {name: change[2:4] for name, change in CHANGES.items()} | {"plain": ("unchanged", False)}
    for name, change in CHANGES.items():
        assert change[4] in gated.rows[name]["note"]
    assert gated.rows["slowed"]["ratio"] == pytest.approx(1.03)
    assert (gated.done.returncode, gated.verdict["outcome"]) == (1, "fail")

    assert gated.verdict["context"]["base"]["commit"] == gated.commit
    assert gated.verdict["skipped"] == {"suite.track_gpu_only": "not for this device"}
    assert snapshot(gated.toy.root) == gated.before


def test_a_fault_comes_with_the_place_where_it_happened(gated):
    for name in ("raises", "dies", "hangs"):
        assert f"in {name}" in gated.rows[name]["trace"]
        assert 'File "head/project/src/toy/__init__.py"' in gated.rows[name]["trace"]
    assert "kernelwatch/" not in gated.rows["raises"]["trace"]


def test_a_timed_kernel_has_its_share_of_the_roofline(gated):
    assert gated.rows["hastened"]["roofline"] == pytest.approx(gated.rows["steady"]["roofline"] / 0.9)
    assert 0 < gated.rows["steady"]["roofline"] < 1
    assert gated.rows["plain"]["roofline"] is None


def test_a_lack_of_memory_is_not_blamed_on_the_change_if_the_gate_caused_it(gated):
    assert gated.rows["needs_room"]["replicates"] == 4
    assert "not together" in gated.rows["one_at_a_time"]["note"]


def test_the_table_starts_with_the_worst_and_judge_repeats_it(gated, cli, tmp_path):
    lines = gated.done.stdout.splitlines()
    assert [lines[1].split()[0], lines[len(gated.rows)].split()[0]] == ["wrong", "unchanged"]
    assert "[bold]no luck" in gated.done.stdout

    again = cli("judge", gated.out / "samples.parquet", "--out", tmp_path)
    assert (again.returncode, again.stdout) == (1, gated.done.stdout)
    assert json.loads((tmp_path / "verdict.json").read_text()) == gated.verdict

    samples = pd.read_parquet(gated.out / "samples.parquet")
    samples = samples[samples["benchmark"] != "suite.track_plain"]
    assert len(samples) == 4 * 4 * 2 * 20
    first_in_round = samples.groupby(["benchmark", "replicate", "round"]).first()
    assert ((first_in_round["side"] == "base").groupby(["benchmark", "replicate"]).sum() == 10).all()


def test_waves_are_few_and_even_and_fit():
    for replicates in range(3, 20):
        for at_once in range(1, 12):
            sizes = []
            while left := replicates - sum(sizes):
                sizes.append(wave_size(left, at_once))
            assert len(sizes) == -(-replicates // at_once)
            assert max(sizes) <= min(at_once, min(sizes) + 1)


@pytest.mark.parametrize(("cores", "gpu_gib", "pairs"), [(1, 80, 1), (16, None, 1), (16, 80, 8), (16, 24, 3)])
def test_pairs_alive_at_once_fit_the_cores_and_the_gpu(cores, gpu_gib, pairs):
    gpu = {"gpu": "a GPU", "gpu_ram": str(gpu_gib << 30)} if gpu_gib else {"gpu": "none", "gpu_ram": "none"}
    assert room_for_pairs({"num_cpu": str(cores), "ram": str(128 << 30), **gpu}) == pairs
