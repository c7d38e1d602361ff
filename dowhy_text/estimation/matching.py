"""Nearest neighbours in the representation, and the weights that they imply."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.neighbors import NearestNeighbors

from dowhy_text.arrays import Array
from dowhy_text.estimation.estimand import Estimand
from dowhy_text.estimation.scoring import Scoring
from dowhy_text.inputs.sample import Sample
from dowhy_text.stats.scores import Score

MAX_NEIGHBOURS = 24  # more would cut the variance by under 4%
BLUR = 0.35  # in standard deviations of the representation


@dataclass(frozen=True)
class Neighbours:
    """Rows x arms x matches, nearest first. A missing match has an infinite distance."""

    rows: Array
    distances: Array
    sample_weights: Array  # by row

    def shares(self, arm: int, caliper: float | None) -> Array:
        """Rows x matches: each match's part in a row's imputed outcome."""
        usable = self.distances[:, arm] <= (caliper or np.finfo(float).max)
        weights = usable * self.sample_weights[self.rows[:, arm]]
        return weights / (weights.sum(axis=1, keepdims=True) + 1e-300)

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
    blur: float,
    rng: np.random.Generator,
) -> Neighbours:
    """Match within each fold: its rows share one representation, which none of them trained.

    Nearest neighbours ignore scale, so they would follow the faintest trace of an instrument, and
    rows that tie would all take the same few matches. Two random coordinates prevent both.
    """
    n, n_folds = len(sample), folds.max() + 1
    if count is None:
        count = int(np.clip(np.sqrt(np.bincount(sample.arms).min() / n_folds), 2, MAX_NEIGHBOURS))
    noise = rng.normal(size=(n, 2)) * blur
    points = np.hstack([representation, noise])
    rows = np.zeros((n, sample.n_arms, count), np.int32)
    distances = np.full(rows.shape, np.inf)
    for fold in range(n_folds):
        members = np.flatnonzero(folds == fold)
        for arm in range(sample.n_arms):
            donors = members[(sample.arms[members] == arm) & (sample.weights[members] > 0)]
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
    return Neighbours(rows, distances, sample.weights)


@dataclass(frozen=True)
class Matching(Scoring):
    """Matching with regression adjustment: AIPW with weights that count how often a row is used."""

    count: int | None = None
    caliper: float | None = None
    blur: float = BLUR
    seed: int | None = None

    @cached_property
    def neighbours(self) -> Neighbours:
        space, rng = self.predictions.representation, np.random.default_rng(self.seed)
        return find_neighbours(space, self.sample, self.folds, self.count, self.blur, rng)

    def unserved(self, estimand: Estimand) -> Array:
        too_far = self.neighbours.distances[:, :, 0] > (self.caliper or np.inf)
        return (too_far & (self.sample.indicators == 0))[:, estimand.pair].any(axis=1)

    def weights(self, estimand: Estimand) -> Array:
        in_arm, members = self.sample.indicators.T, estimand.members(self.sample)
        return np.column_stack(
            [self.neighbours.weights(a, in_arm[a], members, self.caliper) for a in estimand.pair]
        )


class PlainMatching(Matching):
    """The matches' outcomes as they are. Its error is the adjusted estimator's."""

    def mean(self, arm: int, weights: Array, members: Array) -> Score:
        value = float(weights @ self.sample.y / members.sum())
        return replace(super().mean(arm, weights, members), value=value)

    def potential_outcomes(self) -> Array:
        y, arms = self.sample.y, range(self.sample.n_arms)
        matched = np.column_stack([self.neighbours.mean_of(y, arm, self.caliper) for arm in arms])
        return np.where(self.sample.indicators, y[:, None], matched)
