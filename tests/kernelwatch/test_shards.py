import json

import pytest


@pytest.fixture
def shard(toy):
    toy.declare_plain("def track_cost(n): return 100 + n * toy.STEP\ntrack_cost.params = [0, 1, 2, 3, 4]")
    toy.define("STEP = 0")
    toy.configure(source_dirs=["src", "."])
    toy.write(".gitignore", "merged/\nagain/")
    toy.commit()
    toy.define("STEP = 0.6")

    def run(share, out, *options):
        (toy.root / out).mkdir()
        return toy.compare("gate", "HEAD", "--shard", share, "--out", out, *options)

    return run


def test_merged_shards_give_the_verdict_of_the_whole(toy, shard, gate, cli):
    assert [shard(f"{index}/2", f"part{index}").returncode for index in (1, 2)] == [1, 1]
    assert [len(toy.verdict(f"part{index}").rows) for index in (1, 2)] == [3, 2]
    whole = gate()
    assert cli("judge", "part2", "part1/samples.parquet", "--out", "merged").returncode == 1
    merged = toy.verdict("merged")
    assert (merged.benchmarks, merged.suites) == (whole.benchmarks, whole.suites)
    assert cli("judge", "merged", "--out", "again").returncode == 1
    assert json.dumps(toy.verdict("again").benchmarks) == json.dumps(whole.benchmarks)

    shard("1/2", "repeat")
    shard("2/2", "elsewhere", "--head-env", "existing")
    toy.define("STEP = 0.7")
    shard("2/2", "stale")
    for parts, cause in {
        "part1": "shard 2/2 is missing",
        "part1 part1": "shard 2/2 is missing",
        "part1 repeat part2": "are both shard 1/2",
        "part1 elsewhere": "not shards of one run",
        "part1 stale": "not shards of one run",
        "part1 part2 .kernelwatch/gate": "is not a shard",
    }.items():
        done = cli("judge", *parts.split())
        assert (done.returncode, done.stdout) == (2, "")
        assert cause in done.stderr


def test_a_shard_with_nothing_to_do_does_not_pass_but_can_be_merged(toy, shard, cli):
    toy.declare_plain("def track_cost(): return 1")
    toy.commit()
    assert [shard(f"{index}/2", f"part{index}").returncode for index in (1, 2)] == [0, 2]
    assert cli("judge", "part1", "part2").returncode == 0
