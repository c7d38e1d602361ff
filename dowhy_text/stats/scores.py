"""Average effects and their influence functions, from nuisance predictions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import stats

from dowhy_text.arrays import Array
from dowhy_text.stored import stored

FLOOR = 0.05  # of an arm's share: no row gets more than 20 times its arm's usual weight
EXTREME = 0.03  # a propensity nearer than this to 0 or 1 is reported as extreme
BOOTSTRAP_DRAWS = 1000
LEVEL = 0.95  # of intervals, unless the user asks for another


def bounded(propensity: Array, shares: Array) -> Array:
    """Propensities kept away from zero, in proportion to each arm's share of the rows."""
    floored = np.maximum(propensity, FLOOR * shares)
    excess = floored - FLOOR * shares
    return FLOOR * shares + excess * (1 - FLOOR) / excess.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Score:
    """An estimate, and each row's influence on it."""

    value: float
    influence: Array

    def __add__(self, other: Score) -> Score:
        return Score(self.value + other.value, self.influence + other.influence)

    def __mul__(self, factor: float) -> Score:
        return Score(float(self.value * factor), self.influence * factor)

    def __sub__(self, other: Score) -> Score:
        return Score(self.value - other.value, self.influence - other.influence)


def inverse_weights(indicators: Array, propensity: Array, membership: Array) -> Array:
    """Rows x arms: weights that make each arm stand for the target population.

    `membership` (rows x arms) says whether a row would be in the target were it in that arm.
    """
    return indicators / propensity * (membership * propensity).sum(axis=1, keepdims=True)


def augmented_mean(outcome: Array, predicted: Array, weights: Array, target: Array) -> Score:
    """One arm's mean potential outcome: predictions over the target, plus weighted residuals."""
    scores = target * predicted + weights * (outcome - predicted)
    value = scores.sum() / target.sum()
    return Score(float(value), (scores - target * value) / target.mean())


def weighted_mean(outcome: Array, weights: Array, normaliser: Array) -> Score:
    """Hajek's mean if `normaliser` is the weights; Horvitz and Thompson's if it is the target."""
    size = normaliser.mean() or np.nan
    value = np.mean(weights * outcome) / size
    return Score(float(value), (weights * outcome - normaliser * value) / size)


def cluster_totals(influence: Array, clusters: Array | None) -> Array:
    """Independent contributions to an estimate, which sum to its error."""
    if clusters is None:
        return influence / len(influence)
    totals = np.bincount(clusters, influence) / len(influence)
    return totals * np.sqrt(len(totals) / (len(totals) - 1))


def standard_error(influence: Array, clusters: Array | None) -> float:
    return float(np.linalg.norm(cluster_totals(influence, clusters)))


def bootstrap_error(influence: Array, clusters: Array | None, seed: int | None) -> float:
    """The spread of the estimate over resampled rows, with the nuisance models held fixed."""
    totals, rng = cluster_totals(influence, clusters), np.random.default_rng(seed)
    return float(
        np.std([rng.choice(totals, len(totals)).sum() for _ in range(BOOTSTRAP_DRAWS)], ddof=1)
    )


@stored("inference")
@dataclass(frozen=True)
class Inference:
    """An estimate with its standard error. With groups, intervals use Student's t."""

    value: float
    std_error: float
    n_clusters: int | None = None
    level: float = LEVEL

    @property
    def _reference(self) -> stats.rv_continuous:
        return stats.norm() if self.n_clusters is None else stats.t(self.n_clusters - 1)

    def interval(self, level: float | None = None) -> tuple[float, float]:
        level = self.level if level is None else level
        if not 0 < level < 1:
            raise ValueError(f"confidence_level must lie between 0 and 1, not {level!r}.")
        if np.isnan(self.value):
            return -np.inf, np.inf
        margin = float(self._reference.ppf(0.5 + level / 2)) * self.std_error
        return self.value - margin, self.value + margin

    @property
    def p_value(self) -> float:
        return float(2 * self._reference.sf(abs(self.value) / max(self.std_error, 1e-300)))

    def row(self) -> dict[str, float]:
        low, high = self.interval()
        return {
            "effect": self.value,
            "std_error": self.std_error,
            "ci_low": low,
            "ci_high": high,
            "p_value": self.p_value,
        }


def effective_size(weights: Array) -> Array:
    """Kish's effective sample size of each column of weights."""
    return weights.sum(axis=0) ** 2 / np.maximum((weights**2).sum(axis=0), 1e-300)
