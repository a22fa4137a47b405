"""The `setup` and `teardown` of a kernel benchmark, whose processes stay set up while they take turns."""

import pytest

TAKE_A_FILE = """
    import os

    def setup():
        open({path!r}, "x").close()

    def teardown():
        os.remove({path!r})
"""
HOLD_A_LOCK = """
    import fcntl

    def setup():
        global lock
        lock = open({path!r}, "w")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
"""
SHARE_A_FOLDER = """
    import os

    def setup():
        os.makedirs(f"{path}/{{os.getpid()}}")

    def teardown():
        os.rmdir(f"{path}/{{os.getpid()}}")
        os.rmdir({path!r})
"""


@pytest.mark.parametrize(
    ("head", "verdict"),
    [("spend(1e-3)", "unchanged"), ("x = -x", "wrong"), ("raise OSError('broken')", "failed")],
)
def test_each_setup_has_its_teardown(toy, gate, tmp_path, head, verdict):
    own_file = f"""
        import os

        def setup():
            open(f"{tmp_path}/set up {{os.getpid()}}", "x").close()

        def teardown():
            os.rename(f"{tmp_path}/set up {{os.getpid()}}", f"{tmp_path}/torn down {{os.getpid()}}")
    """
    toy.implement(work="spend(1e-3)")
    toy.declare("work", extra=own_file)
    toy.commit()
    toy.implement(work=head)
    assert gate().verdicts == {"track_work": verdict}
    assert {path.name.rpartition(" ")[0] for path in tmp_path.iterdir()} == {"torn down"}


def test_a_teardown_that_fails_on_head_fails_the_series(toy, gate):
    toy.implement(work="spend(1e-3)", close="pass")
    toy.declare("work", extra="def teardown(): toy.close(1)")
    toy.commit()
    toy.implement(work="spend(1e-3)", close="raise OSError('still in use')")
    done = gate()
    assert (done.returncode, done.verdicts) == (1, {"track_work": "failed"})
    assert "still in use" in done.stdout


@pytest.mark.parametrize("setup", [TAKE_A_FILE.replace('"x"', '"w"'), SHARE_A_FOLDER], ids=["file", "folder"])
def test_a_teardown_that_trips_over_another_process_fails_nothing(toy, gate, tmp_path, setup):
    toy.implement(work="spend(1e-3)")
    toy.declare("work", extra=setup.format(path=str(tmp_path / "shared")))
    toy.commit()
    row = gate("--jobs", 3).rows["track_work"]
    assert row["verdict"] == "unchanged" and not row["note"]


@pytest.mark.parametrize(
    ("setup", "jobs", "error"),
    [(TAKE_A_FILE, 1, "FileExistsError"), (HOLD_A_LOCK, 3, "BlockingIOError")],
    ids=["file", "lock"],
)
def test_a_setup_that_only_one_process_can_hold_is_timed_in_one_at_a_time(toy, gate, tmp_path, setup, jobs, error):
    toy.implement(same="spend(1e-3)", worse="spend(1e-3)", wrong="spend(1e-3)")
    toy.declare("same", "worse", "wrong", extra=setup.format(path=str(tmp_path / "lock")))
    toy.commit()
    toy.implement(same="spend(1e-3)", worse="spend(2e-3)", wrong="x = -x")
    done = gate("--jobs", jobs)
    assert done.verdicts == {"track_same": "unchanged", "track_worse": "slower", "track_wrong": "wrong"}
    assert done.rows["track_worse"]["ratio"] == pytest.approx(2)
    note = done.rows["track_same"]["note"]
    assert "one process at a time" in note and error in note


def test_a_setup_that_does_not_clash_earns_head_no_third_try(toy, gate, tmp_path):
    toy.implement(work="spend(1e-3)")
    toy.declare("work", extra="def setup(): pass")
    toy.commit()
    crash = f"open(f'{tmp_path}/{{os.getpid()}}', 'w'); len(os.listdir('{tmp_path}')) > 2 or os.abort()"
    toy.implement(work=f"{crash}; spend(1e-3)")
    assert gate().verdicts == {"track_work": "failed"}
