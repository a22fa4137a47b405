"""The `setup` and `teardown` of a kernel benchmark, whose processes stay set up while they take turns."""

import pytest

TAKE_A_FILE = """
    import os

    def setup():
        open({path!r}, "x").close()

    def teardown():
        os.remove({path!r})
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


def test_a_file_that_all_set_ups_share_is_missed_by_no_teardown(toy, gate, tmp_path):
    toy.implement(work="spend(1e-3)")
    toy.declare("work", extra=TAKE_A_FILE.format(path=str(tmp_path / "file")).replace('"x"', '"w"'))
    toy.commit()
    row = gate("--jobs", 3).rows["track_work"]
    assert row["verdict"] == "unchanged" and not row["note"]


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_setup_that_only_one_process_can_hold_is_timed_in_one_at_a_time(toy, gate, tmp_path, jobs):
    toy.implement(same="spend(1e-3)", worse="spend(1e-3)")
    toy.declare("same", "worse", extra=TAKE_A_FILE.format(path=str(tmp_path / "lock")))
    toy.commit()
    toy.implement(same="spend(1e-3)", worse="spend(2e-3)")
    done = gate("--jobs", jobs)
    assert done.verdicts == {"track_same": "unchanged", "track_worse": "slower"}
    assert done.rows["track_worse"]["ratio"] == pytest.approx(2)
    note = done.rows["track_same"]["note"]
    assert "one process at a time" in note and "FileExistsError" in note
    assert not (tmp_path / "lock").exists()
