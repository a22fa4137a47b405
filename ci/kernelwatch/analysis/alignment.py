"""Series that change together help to locate each other's commit."""

import numpy as np
import pandas as pd

from kernelwatch.analysis.metadata import Metadata
from kernelwatch.analysis.observations import Observations
from kernelwatch.analysis.ragged import Ints, Rows, slices

_METADATA_ODDS = 20.0
"""How much likelier a step is where the benchmark's version, the toolchain or the kernels changed."""
_REACH = 2
_MAJORITY = 4


def align_steps(
    detected: pd.DataFrame,
    suspects: pd.DataFrame,
    shifts: pd.DataFrame,
    benchmarks: Ints,
    observations: Observations,
    metadata: Metadata,
) -> pd.DataFrame:
    """`detected`, with each step at its likeliest point. `benchmarks` has a number for the benchmark of each row."""
    point = _likeliest_points(detected, suspects, shifts, observations, metadata)
    point = _with_majority(detected.assign(point=point), benchmarks, observations, metadata)
    return detected.assign(
        point=point,
        points=(detected["points"] + detected["point"] - point).clip(1),
        earliest=np.minimum(detected["earliest"], point),
        latest=np.maximum(detected["latest"], point),
    )


def _likeliest_points(
    detected: pd.DataFrame, suspects: pd.DataFrame, shifts: pd.DataFrame, observations: Observations, metadata: Metadata
) -> Ints:
    """Each change's point. A step moves to a suspect at which other series moved alike, or the metadata changed."""
    points: Ints = detected["point"].to_numpy().copy()
    is_step = (detected["is_step"] & ~detected["is_tip"]).to_numpy()
    if not is_step.any():
        return points
    steps = Rows.of_equal(suspects["step"].to_numpy())
    point, probability = suspects["point"].to_numpy(), suspects["probability"].to_numpy()
    is_slower = steps.repeat(detected["log_cost"].to_numpy()[is_step] > 0)
    commit_and_direction = 2 * observations.commit_index[point] + is_slower
    of_shifts = 2 * observations.commit_index[shifts["point"]] + (shifts["log_cost"].to_numpy() > 0)
    all_steps = np.bincount(np.r_[commit_and_direction, of_shifts], np.r_[probability, np.ones(len(shifts))])
    other_steps = all_steps[commit_and_direction] - probability
    # Unrelated steps also coincide, so the more steps a commit has on average, the less a coincidence counts.
    steps_per_commit = len(steps) / (observations.commit_index.max() + 1)
    prior = other_steps + max(steps_per_commit, 0.1)
    new_metadata = observations.new_version(point - 1, point) | metadata.new_facts(point - 1, point)
    in_doubt = steps.repeat(steps.sizes > 1)
    new_metadata[in_doubt] |= metadata.new_kernels(point[in_doubt])
    posterior = steps.normalise(probability * prior * np.where(new_metadata, _METADATA_ODDS, 1))
    points[is_step] = point[steps.first(steps.cumsum(posterior) >= 0.5)]
    return points


def _with_majority(detected: pd.DataFrame, benchmarks: Ints, observations: Observations, metadata: Metadata) -> Ints:
    """An outlier beside a step makes the wrong commit look certain, so the benchmark's other series may overrule it."""
    points: Ints = detected["point"].to_numpy().copy()
    steps = detected[detected["is_step"]]
    if steps.empty:
        return points
    own, row, earliest, latest = (steps[name].to_numpy() for name in ("point", "row", "earliest", "latest"))
    group = (2 * benchmarks[row] + (steps["log_cost"].to_numpy() > 0)) * (observations.commit_index.max() + 1)
    votes = pd.Series(group + observations.commit_index[own]).value_counts()
    # A step stays between its series' other changes.
    edges = np.union1d(points, np.r_[0, observations.rows.stops])
    at = np.searchsorted(edges, own)
    first = np.maximum(np.minimum(earliest, own) - _REACH, np.minimum(own, (edges[at - 1] + own) // 2 + 1))
    stop = np.minimum(np.maximum(latest, own) + _REACH, (own + edges[at + 1]) // 2) + 1
    nearby, point = slices(first, stop)
    counts = votes.reindex(nearby.repeat(group) + observations.commit_index[point], fill_value=0).to_numpy()
    best = nearby.argmax(counts.astype(float))
    moves = (counts[best] >= _MAJORITY * counts[nearby.starts + own - first]) & ~steps["is_tip"].to_numpy(bool)
    moves[moves] = ~observations.new_version(own[moves] - 1, own[moves]) & ~metadata.new_kernels(own[moves])
    points[detected["is_step"].to_numpy(bool)] = np.where(moves, point[best], own)
    return points
