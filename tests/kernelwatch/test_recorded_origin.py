"""Under the asv plugin, no value is stored under a commit unless it came from that commit's code."""

import pytest

import kernelwatch

pytestmark = pytest.mark.slow

SUITE = """
import runpy, subprocess, sys

def track_imported():
    import loose
    return loose.COST

def track_in_a_child():
    return int(subprocess.check_output([sys.executable, "-c", "import loose; print(loose.COST)"]))

class Cached:
    def setup_cache(self):
        import loose
        return loose.COST

    def track_cost(self, cost):
        return cost

def track_of_the_checkout():
    return runpy.run_path(os.environ["ASV_BUILD_DIR"] + "/kernels/loose.py")["COST"]

def track_of_the_package():
    return int(subprocess.check_output([sys.executable, "-c", "import toy; print(toy.COST)"], env={}))
"""


@pytest.mark.parametrize("launch_method", ["forkserver", "spawn"])
def test_the_working_trees_value_is_not_stored_under_a_commit(toy, launch_method):
    toy.configure(source_dirs=["src"], launch_method=launch_method, env_dir="env")
    toy.declare_plain(SUITE)
    for cost in (1, 99):
        toy.write("kernels/loose.py", f"COST = {cost}")
        toy.define(f"COST = {cost}")
        if cost == 1:
            toy.commit()
    done = toy.run("asv", "run", "--show-stderr", "HEAD^!", PYTHONPATH=str(toy.root / "kernels"))
    assert done.returncode and "not from the commit being measured" in done.stdout
    table = kernelwatch.load(toy.root / ".asv/results").dropna(subset="value")
    values = dict(zip(table["benchmark"], table["value"], strict=True))
    assert values == {"suite.track_of_the_checkout": 1, "suite.track_of_the_package": 1}
