"""Nearest neighbours in the representation, and the weights that they imply."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from sklearn.neighbors import NearestNeighbors

from dowhy_text.arrays import Array
from dowhy_text.inputs.sample import Sample

MAX_NEIGHBOURS = 24
BLUR = 0.35  # in standard deviations of the network's output


@dataclass(frozen=True)
class Neighbours:
    """Rows x arms x matches, nearest first. A missing match has an infinite distance."""

    rows: Array
    distances: Array

    def shares(self, arm: int, caliper: float | None) -> Array:
        """Rows x matches: each match's part in a row's imputed outcome."""
        usable = self.distances[:, arm] <= (caliper or np.finfo(float).max)
        return usable / np.maximum(usable.sum(axis=1, keepdims=True), 1)

    def mean_of(self, values: Array, arm: int, caliper: float | None) -> Array:
        return (self.shares(arm, caliper) * values[self.rows[:, arm]]).sum(axis=1)

    def weights(self, arm: int, in_arm: Array, target: Array, caliper: float | None) -> Array:
        """A row stands for itself and for the target rows of other arms that it is matched to."""
        lent = self.shares(arm, caliper) * (target * (1 - in_arm))[:, None]
        return target * in_arm + np.bincount(self.rows[:, arm].ravel(), lent.ravel(), len(target))


def find_neighbours(
    representation: Array,
    sample: Sample,
    folds: Array,
    count: int | None,
    blur: bool,
    rng: np.random.Generator,
) -> Neighbours:
    """Match within each fold: its rows share one representation, which none of them trained.

    Nearest neighbours ignore scale, so they would follow the faintest trace of an instrument, and
    rows that tie would all take the same few matches. Two random coordinates prevent both.
    """
    n, n_folds = len(sample), folds.max() + 1
    if count is None:
        count = int(np.clip(np.sqrt(np.bincount(sample.arms).min() / n_folds), 2, MAX_NEIGHBOURS))
    noise = rng.normal(size=(n, 2)) * (BLUR if blur else 1e-6)
    points = np.hstack([representation, noise])
    rows = np.zeros((n, sample.n_arms, count), np.int32)
    distances = np.full(rows.shape, np.inf)
    for fold in range(n_folds):
        members = np.flatnonzero(folds == fold)
        for arm in range(sample.n_arms):
            donors = members[sample.arms[members] == arm]
            if not len(donors):
                raise ValueError(
                    "A fold has no rows of one arm to match to. Use fewer folds or finer groups."
                )
            search = NearestNeighbors(n_neighbors=min(count + 1, len(donors))).fit(points[donors])
            found = donors[search.kneighbors(points[members], return_distance=False)]
            is_self = found == members[:, None]
            found = np.take_along_axis(found, is_self.argsort(axis=1, kind="stable"), 1)[:, :count]
            gaps = np.linalg.norm(representation[found] - representation[members, None], axis=2)
            gaps[found == members[:, None]] = np.inf
            order = gaps.argsort(axis=1, kind="stable")
            rows[members, arm, : found.shape[1]] = np.take_along_axis(found, order, 1)
            distances[members, arm, : found.shape[1]] = np.take_along_axis(gaps, order, 1)
    return Neighbours(rows, distances)
