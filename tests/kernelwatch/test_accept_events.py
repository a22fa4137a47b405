"""An event's Accept command closes that event, and no other."""

import json
import shlex
import tomllib
from types import SimpleNamespace

import numpy as np
import pytest

from kernelwatch.cli.selection import select_changes
from kernelwatch.git_command import git
from kernelwatch.report.next_steps import WHY_SLOWER, next_steps
from kernelwatch.results.accepted import NAME
from tests.kernelwatch.test_accept import in_force

COUNT = 60
UNSETTLED = ("open", "unconfirmed", "recovering")


def level(*steps, drift=None, noise=0.002, seed=0):
    """A step is a commit's index and a ratio. A drift is its first and last index, and its ratio."""
    values = np.exp(np.random.default_rng(seed).normal(0, noise, COUNT))
    for index, ratio in steps:
        values[index:] *= ratio
    if drift:
        values *= drift[2] ** np.interp(range(COUNT), drift[:2], (0, 1))
    return values


def switch(index, old, new):
    return [old] * index + [new] * (COUNT - index)


class Lab:
    """A project with `COUNT` commits, and the results that a test gives them."""

    def __init__(self, toy, cli):
        self.toy, self.cli, self.file = toy, cli, toy.root / NAME
        self.folder, self.units = toy.root / ".asv/results", {}
        toy.commit()
        self.hashes = self.grow("HEAD", COUNT)
        toy.git("reset", "--quiet", self.hashes[-1])

    def grow(self, parent, count, branch="grown"):
        header = (
            f"commit refs/heads/{branch}\ncommitter t <t@example.invalid> {{}} +0000\ndata {len(branch)}\n{branch}\n"
        )
        commits = [header.format(2 * 10**9 + index) for index in range(count)]
        commits[0] += f"from {self.toy.git('rev-parse', parent)}\n"
        git(self.toy.root, "fast-import", "--quiet", stdin="".join(commits).encode())
        return self.toy.git("rev-list", "--reverse", f"{parent}..{branch}").split()

    def measure(self, series, machine="rig", only=range(COUNT), driver=None, unit="seconds", hashes=None, env="py"):
        (self.folder / machine).mkdir(parents=True, exist_ok=True)
        self.units |= {name: {"unit": unit, "params": [], "type": "track"} for name in series}
        (self.folder / "benchmarks.json").write_text(json.dumps(self.units))
        for index in only:
            commit = (hashes or self.hashes)[index]
            document = {
                "version": 2,
                "commit_hash": commit,
                "env_name": env,
                "date": 10**12 + index * 10**8,
                "params": {"machine": machine} | ({"driver": driver[index]} if driver else {}),
                "result_columns": ["result", "params", "version"],
                "results": {name: [[values[index]], [], "1"] for name, values in series.items()},
            }
            (self.folder / machine / f"{commit[:8]}-{env}.json").write_text(json.dumps(document))

    def events(self):
        """The slowdowns, oldest first, with their members' states and their next steps."""
        events = []
        for found in select_changes(None, None, None, None):
            for event in found.events[found.events["direction"] == "slower"].itertuples():
                members = found.changes[found.changes["event"] == event.Index]
                states = {one.Index: (one.state, one.accepted_reason) for one in members.itertuples()}
                steps = next_steps(event, members, found.history)
                key = event.commit_index, event.kind, event.source, event.before, min(members.index)
                events.append(SimpleNamespace(**event._asdict(), key=key, states=states, steps=steps))
        return sorted(events, key=lambda event: event.key)

    def states(self):
        return [(event.kind, event.state) for event in self.events()]

    def paste(self, event, *options, reason="safer"):
        done = self.cli(*event.steps["Accept"][1:-1], reason, *options)
        assert done.returncode == 0, done.stderr
        return done

    def stored(self):
        return tomllib.loads(self.file.read_text())


@pytest.fixture
def lab(toy, cli):
    return Lab(toy, cli)


def test_a_lone_step_is_accepted_in_version_1(lab):
    lab.measure({"s.a": level((20, 1.25), noise=0), "s.b": level((20, 1.1), noise=0), "s.c": level()})
    (event,) = lab.events()
    assert event.steps.keys() == {"Confirm", "Accept"}
    assert event.steps["Confirm"] == [
        "kernelwatch",
        "gate",
        lab.hashes[19][:12],
        lab.hashes[20][:12],
        "--bench",
        r"^s\.a$",
    ]
    done = lab.paste(event)
    assert done.stdout == "accepted s.a up to 26.9%\naccepted s.b up to 11.7%\n"
    assert f"the step at {lab.hashes[20][:8]} (2 series, source: code)" in done.stderr
    entry = {"reason": "safer", "after": lab.hashes[19], "commit": lab.hashes[20]}
    assert lab.stored() == {"version": 1, "accepted": [entry | {"up_to": {"s.a": "26.9%", "s.b": "11.7%"}}]}
    assert [(event.state, event.steps) for event in lab.events()] == [("accepted", {})]


@pytest.mark.parametrize("options", [(), ("--up-to", "500%")])
def test_the_events_at_other_commits_stay_open(lab, options):
    lab.measure({"s.a": level((20, 1.3)), "s.b": level((23, 1.2)), "s.c": level((23, 1.2))})
    lab.measure({"s.a": level((23, 1.2)), "s.d": level((23, 1.2))}, "sparse", only=range(1, COUNT, 6))
    lab.measure({"s.a": level((21, 1.2))}, "other")
    first, *_ = lab.events()
    lab.paste(first, *options)
    assert lab.states() == [("step", "accepted"), ("step", "open"), ("step", "open")]


@pytest.mark.parametrize("chosen", ["step", "drift"])
@pytest.mark.parametrize("name", ["s.a", "s.b"])
def test_a_drift_and_a_step_inside_it_are_accepted_apart(lab, chosen, name):
    lab.measure({"s.a": level(drift=(10, 50, 1.4))})
    lab.measure({name: level((30, 1.1))}, "other")
    lab.paste(next(event for event in lab.events() if event.kind == chosen))
    assert dict(lab.states()) == {"step": "open", "drift": "open", chosen: "accepted"}


def test_a_drift_that_goes_on_is_open_again_and_the_gate_counts_it_once(lab):
    values = {"s.a": level(drift=(5, 55, 1.5))}
    lab.measure(values, only=range(30))
    lab.paste(lab.events()[0])
    assert lab.states() == [("drift", "accepted")]
    lab.measure(values)
    assert lab.states() == [("drift", "open")]
    lab.paste(lab.events()[0])
    assert lab.states() == [("drift", "accepted")]
    assert 0.4 < in_force(lab.toy, lab.hashes[0], "HEAD")[0]["s.a"] < 0.56
    end = lab.stored()["accepted"][-1]["commit"]
    assert in_force(lab.toy, f"{end}^", end)[0] == {}, "a drift's limit is not for its last commit alone"


def test_a_commit_with_two_events_is_refused_with_the_commands_that_choose(lab):
    lab.measure({"s.a": level((20, 1.1))})
    lab.measure({"s.a": level((20, 1.5))}, "other", driver=switch(20, "550", "570"))
    done = lab.cli("accept", lab.hashes[20], "--reason", "it's new", "--up-to", "60%")
    assert done.returncode == 2 and "fits 2 events" in done.stderr and not lab.file.exists()
    (command,) = (shlex.split(line) for line in done.stdout.splitlines() if "--source code+driver" in line)
    assert lab.cli(*command[1:]).stdout == "accepted s.a on other up to 60%\n"
    assert {event.source: event.state for event in lab.events()} == {"code": "open", "code+driver": "accepted"}
    assert lab.stored()["accepted"][0]["reason"] == "it's new"


@pytest.mark.parametrize(
    ("unit", "old", "new", "worse", "said"),
    [("bytes", 0, 8, 12, "up to 8.24 B"), ("GB/s", 5, 0, -1, "down to 0 GB/s"), ("unit", -2, 3, 4, "up to 3.09")],
)
def test_a_change_at_zero_is_bounded_by_its_new_value(lab, unit, old, new, worse, said):
    lab.measure({"s.a": level((20, 1.25), noise=0)})
    lab.measure({"s.zero": switch(20, old, new)}, "other", unit=unit)
    (event,) = lab.events()
    assert lab.paste(event).stdout == f"accepted s.a up to 26.9%\naccepted s.zero on other {said}\n"
    assert lab.states() == [("step", "accepted")]
    assert in_force(lab.toy, lab.hashes[19], lab.hashes[20])[0] == {"s.a": 0.269}
    lab.measure({"s.zero": switch(20, old, new)[:40] + [worse] * 20}, "other", unit=unit)
    assert lab.states() == [("step", "accepted"), ("step", "open")]
    lab.measure({"s.zero": switch(20, old, worse)}, "other", unit=unit)
    assert lab.states() == [("step", "open")]


@pytest.mark.parametrize("culprit", [21, 23, 25])
def test_a_culprit_without_results_is_accepted_where_bisect_found_it(lab, culprit):
    lab.measure({"s.a": level((culprit, 1.25), noise=0)}, only=range(0, COUNT, 5))
    assert lab.events()[0].steps["Narrow down"][2:4] == [lab.hashes[20][:12], lab.hashes[25][:12]]
    assert "no open slowdown" in lab.cli("accept", lab.hashes[19], "--reason", "safer").stderr
    assert lab.cli("accept", lab.hashes[culprit][:9], "--reason", "safer").returncode == 0
    assert lab.states() == [("step", "accepted")]
    assert in_force(lab.toy, lab.hashes[culprit - 1], lab.hashes[culprit])[0] == {"s.a": 0.269}


def test_any_suspect_of_a_noisy_step_may_be_named(lab):
    lab.measure({"s.a": level((30, 1.06), noise=0.025, seed=2)})
    (event,) = lab.events()
    assert event.earliest < event.latest
    assert event.steps["Narrow down"][:4] == [
        "kernelwatch",
        "bisect",
        lab.hashes[event.earliest - 1][:12],
        lab.hashes[event.latest][:12],
    ]
    for suspect in event.earliest, event.latest:
        assert lab.cli("accept", lab.hashes[suspect], "--reason", "safer").returncode == 0
        assert lab.states() == [("step", "accepted")]
        lab.file.unlink()


def test_an_entry_for_another_branch_excuses_nothing_here(lab):
    lab.measure({"s.a": level((20, 1.1))})
    (elsewhere,) = lab.grow(lab.hashes[19], 1, "topic")
    assert "no results for" in lab.cli("accept", elsewhere, "--reason", "safer").stderr
    named = "--base", lab.hashes[19], "--name", "s.a", "--up-to", "20%"
    assert lab.cli("accept", elsewhere, *named, "--reason", "safer").returncode == 0
    assert lab.states() == [("step", "open")]


def test_an_event_on_any_branch_is_accepted(lab):
    release = lab.hashes[:30] + lab.grow(lab.hashes[29], 30, "release")
    lab.toy.configure(branches=["grown", "release"])
    lab.measure({"s.a": level((15, 1.2), (30, 1.1))})
    lab.measure({"s.a": level((15, 1.2), (30, 1.1))}, only=range(30, COUNT), hashes=release)
    shared, _, on_main, on_release = lab.events()
    lab.paste(on_release)
    assert [event.state for event in lab.events()] == ["open", "open", "open", "accepted"]
    lab.paste(shared)
    assert [event.state for event in lab.events()] == ["accepted", "accepted", "open", "accepted"]
    assert [entry["commit"] for entry in lab.stored()["accepted"]] == [release[30], lab.hashes[15]]
    assert on_main.steps["Accept"] != on_release.steps["Accept"]


def test_an_unconfirmed_jump_stays_accepted_once_it_is_confirmed(lab):
    values = {"s.a": level((40, 1.5)), "s.b": level((40, 0.5))}
    lab.measure(values, only=range(41))
    (found,) = select_changes(None, None, None, None)
    (gain,) = found.events[found.events["direction"] == "faster"].itertuples()
    assert next_steps(gain, found.changes[found.changes["event"] == gain.Index], found.history) == {}
    (event,) = lab.events()
    assert event.state == "unconfirmed"
    lab.paste(event)
    lab.measure(values)
    assert lab.states() == [("step", "accepted")]


def test_a_failure_is_accepted_as_broken_where_it_began(lab):
    lab.measure({"s.a": switch(20, 1, None), "s.b": switch(20, 1, None)})
    lab.measure({"s.a": switch(40, 1, None), "s.b": switch(20, 1, None)}, env="nightly")
    event, _ = lab.events()
    assert event.steps.keys() == {"Confirm", "Accept"}
    assert "with your own words" in lab.cli(*event.steps["Accept"][1:]).stderr
    assert "run: kernelwatch accept --broken --name" in lab.cli("accept", lab.hashes[20], "--reason", "old").stderr
    lab.paste(event, reason="typo")
    lab.paste(event, reason="old driver")
    assert lab.stored()["broken"] == [
        {"reason": "old driver", "after": lab.hashes[19], "benchmarks": ["s.a [py]", "s.b"]}
    ]
    assert lab.states() == [("failure", "accepted"), ("failure", "failing")]


def test_a_recovered_events_command_does_not_pass_to_its_neighbour(lab):
    lab.measure({"s.a": level((20, 1.2))})
    (event,) = lab.events()
    lab.measure({"s.a": level((20, 1.2), (40, 1 / 1.2))})
    lab.measure({"s.b": level((24, 1.2)), "s.c": level((24, 1.2))}, "other")
    lab.measure({"s.d": level((24, 1.2))}, "sparse", only=range(1, COUNT, 6))
    done = lab.cli(*event.steps["Accept"][1:-1], "safer")
    assert done.returncode == 2 and "is recovered" in done.stderr and not lab.file.exists()


@pytest.mark.parametrize("values", [level((20, 1.2)), level(drift=(10, 50, 1.4))], ids=["step", "drift"])
def test_running_it_again_corrects_the_entry_in_place(lab, values):
    lab.measure({"s.a": values})
    (event,) = lab.events()
    lab.paste(event, "--up-to", "70%", reason="typo")
    text = lab.file.read_text().replace('"typo"', '"typo"  # asked on the list').replace('"70%"', '"70%"  # generous')
    lab.file.write_text(text := text + "\n# The end\n")
    lab.paste(event, "--up-to", "80%", reason="mended")
    assert lab.file.read_text() == text.replace("typo", "mended").replace("70%", "80%")
    assert list(lab.events()[0].states.values()) == [("accepted", "mended")]
    assert "s.a may still fail" in lab.paste(event, "--up-to", "5%", reason="mended").stderr
    assert lab.file.read_text() == text.replace("typo", "mended").replace("70%", "5%")
    assert lab.events()[0].state == "open"


def test_an_old_entry_for_two_events_keeps_the_other_when_one_is_corrected(lab):
    lab.measure({"s.a": level((20, 1.1), (40, 1.1))})
    first, _ = lab.events()
    entry = f'reason = "{WHY_SLOWER}"\nafter = "{lab.hashes[10]}"\ncommit = "{lab.hashes[50]}"\nup_to."s.a" = "25%"\n'
    lab.file.write_text(f"version = 1\n[[accepted]]\n{entry}")
    assert lab.states() == [("step", "accepted")] * 2
    lab.paste(first)
    reasons = [list(event.states.values()) for event in lab.events()]
    assert reasons == [[("accepted", "safer")], [("accepted", WHY_SLOWER)]]


def test_a_rate_is_told_as_the_fall_that_reports_show(lab):
    lab.measure({"s.a": level((20, 0.9), noise=0)}, unit="GB/s")
    assert lab.paste(lab.events()[0]).stdout == "accepted s.a up to a fall of 11.3% (a slowdown of 12.8%)\n"


def test_the_command_is_refused_until_it_has_a_reason(lab):
    lab.measure({"s.a": level((20, 1.2))})
    done = lab.cli(*lab.events()[0].steps["Accept"][1:])
    assert done.returncode == 2 and f"replace {WHY_SLOWER!r} with your own words" in done.stderr
    assert not lab.file.exists()


def random_values(random):
    steps = [(random.integers(22, 32), random.choice([1.05, 1.1, 1.3, 0.8])) for _ in range(random.integers(3))]
    if random.random() < 0.15:
        return switch(int(random.integers(22, 32)), 0, int(random.integers(1, 9)))
    drift = (random.integers(5, 25), random.integers(35, COUNT), 1.3) if random.random() < 0.3 else None
    return level(*steps, drift=drift, noise=random.choice([0.002, 0.02]), seed=random.integers(1 << 30))


@pytest.mark.parametrize("seed", range(3))
def test_each_command_changes_the_state_of_exactly_its_event(lab, seed):
    random = np.random.default_rng(seed)
    for machine, stride in ("dense", 1), ("upgraded", 1), ("sparse", 3):
        driver = switch(int(random.integers(22, 32)), "550", "570") if machine == "upgraded" else None
        lab.measure({f"s.{name}": random_values(random) for name in "abcde"}, machine, range(0, COUNT, stride), driver)
    events = lab.events()
    expected = [event.states for event in events]
    unsettled = [at for at, event in enumerate(events) if event.state in UNSETTLED]
    assert len(unsettled) >= 4
    # Two are run a second time, which corrects their reason.
    for turn, at in enumerate([*random.permutation(unsettled), *unsettled[:2]]):
        lab.paste(events[at], *(("--up-to", "900%") if random.random() < 0.3 else ()), reason=f"reason {turn}")
        found = [event.states for event in lab.events()]
        for change, (state, _) in expected[at].items():
            is_wanted = state in (*UNSETTLED, "accepted")
            expected[at][change] = ("accepted", f"reason {turn}") if is_wanted else (state, found[at][change][1])
        assert found == expected
