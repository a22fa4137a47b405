"""Stock asv commands with the plugin, on a repository of three commits."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from kernelwatch.results.details import Details, read_details

pytestmark = pytest.mark.slow

CONTENDERS = """
    @benchmark(
        inputs=lambda device: (torch.randn(8),),
        flops=torch.numel,
        reference=lambda x: x * 2,
        contenders={"ours": lambda work: work, "peer": lambda work: lambda x: (work(x) + work(x)) / 2},
    )
    def track_rivals(x):
        return toy.work(x)

    @benchmark(inputs=lambda device: (), flops=lambda: 0, reference=lambda: 1, devices=("cuda",))
    def track_gpu_only():
        return 1
"""


def asv(toy, *arguments, status=0):
    done = toy.run("asv", *arguments, PIP_NO_INDEX="1")
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def exported(toy, cli):
    assert cli("export", "--out", "all.parquet").returncode == 0
    return pd.read_parquet(toy.root / "all.parquet")


def test_each_commit_is_measured_with_its_own_code(toy, cli):
    toy.declare("work", extra=CONTENDERS)
    commits = {}
    for seconds in (1e-3, 2e-3, 4e-3):
        toy.implement(work=f"spend({seconds})")
        commits[toy.commit()] = seconds
    first, second, third = commits
    toy.implement(work="1 / 0")
    stale = {"old": {"machine": "old", "torch": "0.1"}, "version": 1}
    (toy.root.parent / ".asv-machine.json").write_text(json.dumps(stale))

    asv(toy, "run")
    (path,) = toy.root.glob(f".asv/results/*/{third[:8]}-*.json")
    document = json.loads(path.read_text())
    row = dict(zip(document["result_columns"], document["results"]["suite.track_work"], strict=False))
    assert row["samples"] == [pytest.approx([4e-3] * 20)]
    machine = document["params"]
    assert machine["machine"] == path.parent.name
    assert machine["machine"].endswith(f"-{machine['num_cpu']}-cores")
    assert machine["torch"].startswith("2.")
    assert {"gpu", "driver", "cuda", "triton"} <= set(machine)
    peer, *others = read_details(path.with_suffix(".details")).values()
    assert replace(peer, peak_bytes=None, peak_flops=None) == Details("wall", True, 64, 8)
    assert peer.peak_bytes > 0 and peer.peak_flops > 0
    assert {(one.peak_bytes, one.peak_flops) for one in others} == {(peer.peak_bytes, peer.peak_flops)}
    shown = cli("show").stdout
    assert "4.00 ms" in shown
    assert "skipped" in shown
    assert "ours runs at 2.00× the speed of peer" in shown

    asv(toy, "run", f"{first}..{second}", "--bench", "work")
    assert "PERFORMANCE DECREASED" in asv(toy, "continuous", first, third, "--bench", "work", status=1)
    work = exported(toy, cli).query("benchmark == 'suite.track_work'")
    assert dict(zip(work["commit"], work["value"], strict=True)) == pytest.approx(commits)

    assert "2.00" in asv(toy, "compare", second, third)
    assert "warn" not in asv(toy, "publish").lower()
    assert list(toy.root.glob(".asv/html/graphs/**/suite.track_work.json"))


def test_wrong_results_and_foreign_code_fail_the_benchmark(toy, cli):
    toy.declare("wrong", "foreign")
    toy.implement(wrong="x = -x", foreign="spend(1e-3); import uncommitted")
    toy.commit()
    toy.write("src/uncommitted.py", "")
    output = asv(toy, "run", "--show-stderr", status=2)
    assert "WrongResult" in output
    assert "uncommitted.py, not from the commit being measured" in output
    assert list(exported(toy, cli)["status"]) == ["failed", "failed"]
