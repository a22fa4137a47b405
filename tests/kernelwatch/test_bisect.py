import itertools

import pytest

from kernelwatch.gate.bisect import narrow


@pytest.fixture
def bisect(toy):
    def run(*sources):
        toy.declare_plain("def track_cost(): return toy.COST\ndef track_other(): return 1")
        commits = []
        for source in sources:
            toy.define(source)
            toy.write("pyproject.toml", "[tool.kernelwatch]\nmisspelt = 1" if commits else "")
            commits.append(toy.commit())
        done = toy.compare("bisect", commits[0], "HEAD", "--bench", "cost")
        return done, [place for place, commit in enumerate(commits) if commit in done.stdout]

    return run


def test_the_first_slow_commit_is_found_past_broken_ones_and_confirmed(toy, bisect):
    done, named = bisect("COST = 100", "COST = 101", "COST = 101", "def (", "COST = 101", "COST = 109", "COST = 110")
    assert (done.returncode, named) == (0, [5])
    assert "stepped over: SyntaxError" in done.stderr
    assert toy.verdict(".kernelwatch/bisect").rows["track_cost"]["ratio"] == pytest.approx(109 / 101)


def test_a_broken_commit_beside_the_step_stays_a_suspect(bisect):
    done, named = bisect("COST = 100", "def (", "COST = 110")
    assert (done.returncode, named) == (0, [1, 2])
    assert "could not be told apart" in done.stdout


@pytest.mark.parametrize(
    ("costs", "cause"), [((100, 100), "nothing to find"), ((100, 101, 102, 103), "the loss may be gradual")]
)
def test_no_commit_is_blamed_without_a_clear_step(bisect, costs, cause):
    done, named = bisect(*(f"COST = {cost}" for cost in costs))
    assert (done.returncode, named) == (2, [])
    assert cause in done.stderr


def test_the_search_ends_on_the_nearest_commits_that_can_be_judged():
    count = 8
    for step, broken in itertools.product(range(1, count), itertools.product([False, True], repeat=count - 2)):
        answers = [False, *(None if skip else place >= step for place, skip in enumerate(broken, 1)), True]
        last_good = max(place for place, answer in enumerate(answers) if answer is False)
        assert narrow(count, answers.__getitem__) == (last_good, answers.index(True))
