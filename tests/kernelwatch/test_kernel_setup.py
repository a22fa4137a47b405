"""The `setup` and `teardown` of a kernel benchmark, whose processes stay set up while they take turns.

Each kind of `setup` is a module of one suite, so that one run of the gate serves all the tests.
"""

from types import SimpleNamespace

import pytest

OWN_FILE = """
    import os

    def setup():
        open(f"{path}/set up {{os.getpid()}}", "x").close()

    def teardown():
        os.rename(f"{path}/set up {{os.getpid()}}", f"{path}/torn down {{os.getpid()}}")
"""
TAKE_A_FILE = """
    import os

    def setup():
        open("{path}/taken", "x").close()

    def teardown():
        os.remove("{path}/taken")
"""
HOLD_A_LOCK = """
    import fcntl

    def setup():
        global lock
        lock = open("{path}/lock", "w")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
"""
SHARE_A_FOLDER = """
    import os

    def setup():
        os.makedirs(f"{path}/shared/{{os.getpid()}}")

    def teardown():
        os.rmdir(f"{path}/shared/{{os.getpid()}}")
        os.rmdir("{path}/shared")
"""
# module: its setup and teardown, the functions of the package that it times
MODULES = {
    "own_file": (OWN_FILE, ["same", "wrong", "broken"]),
    "failing_teardown": ("def teardown(): toy.close(1)", ["same"]),
    "shared_file": (TAKE_A_FILE.replace('"x"', '"w"'), ["same"]),
    "shared_folder": (SHARE_A_FOLDER, ["same"]),
    "taken_file": (TAKE_A_FILE, ["same", "worse", "wrong"]),
    "held_lock": (HOLD_A_LOCK, ["same", "worse", "wrong"]),
    "harmless": ("def setup(): pass", ["crashes_twice"]),
}


@pytest.fixture(scope="module", params=[3, pytest.param(1, marks=pytest.mark.slow)], ids="{} at once".format)
def gated(request, new_toy, tmp_path_factory):
    toy, folders = new_toy(), {module: tmp_path_factory.mktemp(module) for module in MODULES}
    for module, (setup, names) in MODULES.items():
        toy.declare(*names, extra=setup.format(path=folders[module]), module=module)
    base = dict.fromkeys(["same", "worse", "wrong", "broken", "crashes_twice"], "spend(1e-3)") | {"close": "pass"}
    toy.implement(**base)
    toy.commit()
    processes = folders["harmless"]
    crash = f"open(f'{processes}/{{os.getpid()}}', 'w'); len(os.listdir('{processes}')) > 2 or os.abort()"
    changes = {
        "worse": "spend(2e-3)",
        "wrong": "x = -x",
        "broken": "raise OSError('broken')",
        "crashes_twice": f"{crash}; spend(1e-3)",
        "close": "raise OSError('still in use')",
    }
    toy.implement(**base | changes)
    with pytest.MonkeyPatch.context() as patch:
        done = toy.enter(patch).gate("--jobs", request.param)
    assert set(done.rows) == {f"{module}.track_{name}" for module, (_, names) in MODULES.items() for name in names}
    return SimpleNamespace(**vars(done), folders=folders)


def verdicts(gated, module):
    return {name: gated.verdicts[f"{module}.track_{name}"] for name in MODULES[module][1]}


def test_each_setup_has_its_teardown(gated):
    assert verdicts(gated, "own_file") == {"same": "unchanged", "wrong": "wrong", "broken": "failed"}
    assert {path.name.rpartition(" ")[0] for path in gated.folders["own_file"].iterdir()} == {"torn down"}


def test_a_teardown_that_fails_on_head_fails_the_series(gated):
    row = gated.rows["failing_teardown.track_same"]
    assert (gated.returncode, row["verdict"], row["blocks"]) == (1, "failed", True)
    assert "still in use" in gated.stdout


@pytest.mark.parametrize("module", ["shared_file", "shared_folder"])
def test_a_teardown_that_trips_over_another_process_fails_nothing(gated, module):
    row = gated.rows[f"{module}.track_same"]
    assert row["verdict"] == "unchanged" and not row["note"]


@pytest.mark.parametrize(("module", "error"), [("taken_file", "FileExistsError"), ("held_lock", "BlockingIOError")])
def test_a_setup_that_only_one_process_can_hold_is_timed_in_one_at_a_time(gated, module, error):
    assert verdicts(gated, module) == {"same": "unchanged", "worse": "slower", "wrong": "wrong"}
    assert gated.rows[f"{module}.track_worse"]["ratio"] == pytest.approx(2)
    note = gated.rows[f"{module}.track_same"]["note"]
    assert "one process at a time" in note and error in note


def test_a_setup_that_does_not_clash_earns_head_no_third_try(gated):
    assert verdicts(gated, "harmless") == {"crashes_twice": "failed"}
