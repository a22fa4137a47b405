"""The course of a GPU benchmark, with stand-ins for its workers."""

from types import SimpleNamespace

import pandas as pd
import pytest

from kernelwatch.analysis.decide import decide
from kernelwatch.fingerprint import Fingerprint, Kernel, Launch
from kernelwatch.gate.faults import Fault
from kernelwatch.gate.listing import Listing
from kernelwatch.gate.replicates import Surroundings
from kernelwatch.gate.retries import measure
from kernelwatch.gate.trial import Trial
from kernelwatch.results.recording import COLUMNS, SIDES, Observation, Record, Recording
from kernelwatch.series import Series
from kernelwatch.suite import Entry, Sampling

NAME = "suite.track_k"
SOUND = {"timer": "graph", "code": "c0de", "registers": 18, "seconds": 1e-5, "kind": "triton", "fault": None}
ENTRY = Entry(Series(NAME), ("concurrent", "early fingerprint", "preview"))


def side_named(name):
    return SimpleNamespace(name=name, listing=Listing({NAME: ENTRY}), timeout_of=lambda name: 1)


def new_trial(accepts_proof):
    return Trial(NAME, NAME, {side: side_named(side) for side in SIDES}, Record(), accepts_proof)


class StandIn:
    def __init__(self, side, log, **facts):
        self.side, self.log, self.facts = side_named(side), log, SimpleNamespace(**SOUND | facts)
        self.state = "closed"

    def prepare(self, name):
        self.send("prepare")

    def preview(self, name, arch):
        self.send("preview")

    def send(self, asked, *arguments):
        self.asked = asked
        self.log.append((self.side.name, asked))

    def receive(self, kind, timeout):
        facts = self.facts
        if facts.fault and facts.fault[0] == self.asked:
            self.close()
            raise Fault(Observation(*facts.fault[1:]))
        if self.asked == "prepare":
            self.state = "ready"
            return Sampling(facts.timer)
        if self.asked == "sample":
            assert self.state == "ready"
            return facts.seconds
        self.state = "profiled" if facts.timer == "events" else self.state
        kernel = Kernel("k", facts.kind, facts.code, f"source {facts.code}", facts.registers)
        return Fingerprint((Launch(kernel, (1,), (32,), arguments=("input0+0",)),))

    def receive_fingerprint(self, timeout):
        return self.receive(Fingerprint, timeout)

    def request(self, kind, timeout, *message):
        self.send(*message)
        return self.receive(kind, timeout)

    def close(self):
        self.state = "closed"

    kill = close

    def tear_down(self):
        if self.state != "closed" and self.facts.fault and self.facts.fault[0] == "tear_down":
            self.request(object, 1, "tear_down")

    def pause(self):
        self.log.append((self.side.name, "pause"))


def run(both={}, accepts_proof=True, **head):  # noqa: B006
    trial, log = new_trial(accepts_proof), []
    facts = {"base": both, "head": both | head}
    pairs = {number: {side: StandIn(side, log, **facts[side]) for side in SIDES} for number in range(4)}
    measure(trial, pairs, Surroundings(observe=lambda: ["the GPU was warm"]))
    verdict = decide(Recording(pd.DataFrame(trial.samples, columns=COLUMNS), {trial.name: trial.record}))
    return verdict.rows[0], verdict.passed, log


def test_identical_code_is_checked_on_both_sides_and_timed_in_one_pair_only():
    row, passed, log = run()
    assert (row.verdict, row.identical, row.cause, passed) == ("unchanged", True, "the same machine code", True)
    others = [request for request in log if request[1] != "sample"]
    assert others == [("base", "prepare"), ("head", "prepare"), ("base", "fingerprint"), ("head", "fingerprint")]


def test_a_proof_does_not_excuse_a_teardown_that_fails():
    row, passed, _ = run(fault=("tear_down", "failed", "still in use"))
    assert (row.verdict, passed) == ("failed", False)


def test_a_proof_does_not_stand_against_a_timing():
    row, passed, _ = run(seconds=1.03e-5)
    assert (row.verdict, row.identical, row.replicates, passed) == ("slower", False, 4, False)


@pytest.mark.parametrize(
    "reason",
    [
        {"accepts_proof": False},
        {"both": {"kind": "library"}},
        {"both": {"timer": "events"}},
        {"both": {"timer": "wall"}},
        {"timer": "events"},
        {"fault": ("fingerprint", "failed", "no such driver call")},
    ],
)
def test_anything_short_of_a_proof_is_timed(reason):
    row, passed, _ = run(**reason)
    assert (row.verdict, row.identical, row.replicates, passed) == ("unchanged", False, 4, True)
    assert "the GPU was warm" in row.note


def test_a_process_timed_on_the_host_is_suspended_after_each_of_its_turns():
    log = run({"timer": "wall"})[2]
    after_samples = [log[at + 1] == (side, "pause") for at, (side, request) in enumerate(log) if request == "sample"]
    assert after_samples and all(after_samples)


@pytest.mark.parametrize(("timer", "scatter", "rounds"), [("graph", 0.001, 4), ("graph", 0.004, 10), ("events", 0, 10)])
def test_only_a_graph_whose_rounds_agree_gets_fewer(timer, scatter, rounds):
    class Scattered(StandIn):
        def receive(self, kind, timeout):
            self.facts.seconds = 1 + scatter * (-1) ** self.log.count(("head", "sample"))
            return super().receive(kind, timeout)

    trial, log = new_trial(accepts_proof=False), []
    pair = {"base": StandIn("base", log, timer=timer, seconds=1), "head": Scattered("head", log, timer=timer)}
    measure(trial, {0: pair}, Surroundings(observe=list))
    assert [sample.round for sample in trial.samples] == sorted([*range(rounds)] * 2)
    assert [sample.side for sample in trial.samples[::2]].count("base") == rounds // 2


def test_a_regression_comes_with_its_cause():
    row, _, _ = run(seconds=1.1e-5, code="d1ff", registers=32)
    assert row.cause == "registers 18 → 32"
    assert row.diff.endswith("-source c0de\n+source d1ff")


def test_a_wrong_result_is_explained_by_the_previews():
    row, passed, _ = run(code="d1ff", registers=9, fault=("prepare", "wrong", "off by one"))
    assert (row.verdict, row.note, row.cause, passed) == ("wrong", "off by one", "registers 18 → 9", False)


@pytest.mark.parametrize(
    ("base", "head", "verdict", "blocks", "replicates", "note"),
    [
        ([3], [], "slower", True, 6, "base failed once, and was tried again: bad luck"),
        ([], [1], "slower", True, 6, "head failed once, and was tried again: bad luck"),
        ([1, 2, 3], [], "slower", True, 6, "base failed once, and was tried again: bad luck"),
        ([5, 6, 7, 8], [], "slower", True, 4, "base stopped working after 4 replicates: bad luck"),
        ([1, 2, 3, 4], [], "added", False, 0, "failed on base: bad luck"),
        ([], [2, 5], "failed", True, 0, "bad luck"),
        ([1], [3, 5], "failed", True, 0, "bad luck; base failed once, and was tried again: bad luck"),
        ([1, 2], [1, 2], "failed", True, 0, "bad luck (broken on base too)"),
    ],
)
def test_a_fault_that_comes_and_goes_neither_raises_an_alarm_nor_erases_one(
    base, head, verdict, blocks, replicates, note
):
    """A side fails in the listed set-ups, counted from 1."""

    class Unlucky(StandIn):
        def receive(self, kind, timeout):
            unlucky = self.log.count((self.side.name, "prepare")) in self.facts.unlucky
            self.facts.fault = ("sample", "failed", "bad luck") if unlucky else None
            return super().receive(kind, timeout)

    trial, log = new_trial(accepts_proof=False), []
    for number in range(6):
        if trial.can_be_timed:
            pair = Unlucky("base", log, unlucky=base), Unlucky("head", log, unlucky=head, seconds=2e-5)
            measure(trial, {number: dict(zip(SIDES, pair, strict=True))}, Surroundings(observe=list))
    (row,) = decide(Recording(pd.DataFrame(trial.samples, columns=COLUMNS), {trial.name: trial.record})).rows
    assert (row.verdict, row.blocks, row.replicates, row.note) == (verdict, blocks, replicates, note)


def test_an_illegal_address_while_timed_fails_whether_or_not_base_has_it():
    fault = "sample", "failed", "an illegal memory access"
    rows = run(code="d1ff", fault=fault)[0], run({"fault": fault}, code="d1ff")[0]
    assert [(row.blocks, row.broken_on_base) for row in rows] == [(True, False), (True, True)]
