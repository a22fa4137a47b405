import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kernelwatch
from kernelwatch.analysis.decide import decide
from kernelwatch.results.recording import Recording


def paired(log_ratios, rounds=4, drift=0.0):
    """Samples whose replicates have these log ratios, on a machine that drifts between rounds."""
    rng = np.random.default_rng(0)
    rows = []
    for name, replicates in log_ratios.items():
        for replicate, log_ratio in enumerate(replicates):
            for index in range(rounds):
                level = 1e-5 * np.exp(rng.normal(0, drift))
                rows += [(name, replicate, "base", index, level)]
                rows += [(name, replicate, "head", index, level * np.exp(log_ratio))]
    return pd.DataFrame(rows, columns=["benchmark", "replicate", "side", "round", "value"])


def verdicts(samples):
    return kernelwatch.judge(samples).set_index("benchmark")["verdict"].to_dict()


QUIET = np.linspace(-0.002, 0.002, 8)


def test_verdicts_survive_drift_far_larger_than_the_change():
    cases = {
        "slower": QUIET + 0.03,
        "faster": QUIET - 0.03,
        "unchanged": QUIET + 0.01,
        "inconclusive": QUIET * 30 + 0.03,
    }
    assert verdicts(paired(cases, drift=0.3)) == {name: name for name in cases}


def test_one_wild_replicate_neither_raises_nor_hides_an_alarm():
    cases = {"clean": [*QUIET[1:], 0.3], "slow": [*QUIET[1:] + 0.03, -0.3]}
    assert verdicts(paired(cases)) == {"clean": "unchanged", "slow": "slower"}


def test_rounds_are_not_replicates():
    judged = kernelwatch.judge(paired({"two": [0.5, 0.5]}, rounds=200)).iloc[0]
    assert (judged["verdict"], judged["replicates"]) == ("inconclusive", 2)
    assert np.isnan(judged["low"])


def test_the_interval_is_yuens_for_one_sample_and_widens_with_the_run():
    values = np.random.default_rng(1).normal(0.01, 0.02, 10)
    for others in (0, 9):
        judged = kernelwatch.judge(paired({"a": values} | {f"b{i}": QUIET * 20 for i in range(others)})).iloc[0]
        yuen = stats.ttest_ind(values, np.zeros(10), equal_var=False, trim=0.2)
        expected = np.exp(yuen.confidence_interval(1 - 2 * 0.0025 / (others + 1)))
        assert [judged["low"], judged["high"]] == pytest.approx(expected)


def test_benchmarks_without_pairs():
    samples = paired(dict.fromkeys(["added", "removed", "failed", "unchanged"], QUIET))
    name, side = samples["benchmark"], samples["side"]
    samples.loc[(side == "head") & ((name == "failed") | (samples["round"] == 0)), "value"] = np.nan
    samples = samples[~(((name == "added") & (side == "base")) | ((name == "removed") & (side == "head")))]
    assert verdicts(samples) == {name: name for name in name.unique()}
    assert verdicts(samples[samples["benchmark"] == "added"]) == {"added": "added"}
    assert verdicts(samples.iloc[:0]) == {}


def test_row_order_and_column_types_do_not_matter():
    samples = paired({"a": QUIET, "b": QUIET + 0.05})
    shuffled = samples.sample(frac=1, random_state=0).astype({"benchmark": "category", "side": "category"})
    pd.testing.assert_frame_equal(kernelwatch.judge(shuffled), kernelwatch.judge(samples))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda samples: samples.drop(columns="round"), "lack the column round"),
        (lambda samples: samples.replace("head", "new"), "side other than base or head.*side=new"),
        (lambda samples: samples.assign(value=0.0), "not a positive number"),
        (lambda samples: samples.assign(value="fast"), "not a positive number.*value=fast"),
        (lambda samples: samples.assign(replicate=None), "lacks its benchmark, replicate"),
        (lambda samples: pd.concat([samples, samples]), "repeats an earlier one"),
    ],
)
def test_bad_samples_are_named(spoil, message):
    with pytest.raises(kernelwatch.KernelwatchError, match=message):
        kernelwatch.judge(spoil(paired({"a": QUIET})))


@pytest.mark.slow
def test_recorded_h100_noise_hides_no_slowdown_and_raises_no_alarm(formats):
    """Both sides of the recording ran the same code, so they may be swapped."""
    recorded = pd.read_parquet(formats.parent / "h100_noise.parquet")
    rng, caught, alarms = np.random.default_rng(0), [], 0
    for _ in range(50):
        chosen = rng.choice(recorded["replicate"].unique(), 8, replace=False)
        trial = recorded[recorded["replicate"].isin(chosen)]
        head = (trial["side"] == "head") ^ trial["replicate"].isin(chosen[rng.random(8) < 0.5])
        trial = trial.assign(side=np.where(head, "head", "base"))
        alarms += "slower" in verdicts(trial).values()
        slowed = verdicts(trial.assign(value=trial["value"] * np.where(head, 1.03, 1)))
        caught += [verdict == "slower" for verdict in slowed.values()]
    assert alarms == 0
    assert np.mean(caught) >= 0.97


def test_the_slowdown_to_catch_and_the_direction_are_settings():
    samples = paired({"rough": QUIET + 0.04, "fine": QUIET / 10 + 0.008, "rate": QUIET - 0.04, "usual": QUIET + 0.04})
    judged = kernelwatch.judge(samples, slowdown={"rough": 0.1, "fine": 0.01}, higher_is_better=["rate"])
    assert list(judged["verdict"]) == ["slower", "slower", "unchanged", "slower"]
    assert judged.set_index("benchmark").at["rate", "ratio"] == pytest.approx(np.exp(-0.04))


def test_a_slowdown_of_the_detectable_size_is_nearly_always_caught():
    rng = np.random.default_rng(0)
    noise = {f"b{place}": rng.normal(0, 0.05, 16) for place in range(200)}
    detectable = kernelwatch.judge(paired(noise, rounds=1))["detectable"].median()
    found = verdicts(paired({name: one + np.log1p(detectable) for name, one in noise.items()}, rounds=1))
    assert 0.9 < list(found.values()).count("slower") / len(found) < 1


def test_a_broad_loss_that_no_benchmark_shows_is_seen_in_its_suite():
    rng = np.random.default_rng(0)
    shifts = {f"{suite}.track_{n}": shift for suite, shift in {"lossy": 0.01, "sound": 0}.items() for n in range(20)}
    verdict = decide(Recording(paired({name: rng.normal(shift, 0.002, 8) for name, shift in shifts.items()})))
    assert {row.verdict for row in verdict.rows} == {"unchanged"}
    _, lossy, sound = verdict.suites
    assert (lossy.name, lossy.shifted, sound.shifted) == ("lossy", True, False)
    assert lossy.low < np.exp(0.01) < lossy.high
