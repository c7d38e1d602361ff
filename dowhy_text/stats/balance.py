"""How alike two arms are, before and after weighting."""

from __future__ import annotations

import numpy as np
from scipy.special import entr, rel_entr
from scipy.stats import hypergeom

from dowhy_text.arrays import Array, Sparse
from dowhy_text.stats.scores import Inference, effective_size, standard_error, weighted_mean

# Of a column's range. A smaller spread is rounding error, in a column that each arm has constant.
LEAST_SPREAD = 1e-6


def bessel_factor(shares: Array) -> Array:
    """n / (n - 1) for each column of weights that sum to 1, where n is their effective size.

    NaN for a single row, which has no spread to estimate.
    """
    freedom = 1 - (shares**2).sum(axis=0)
    return 1 / np.where(freedom > 1e-12, freedom, np.nan)


def standardised_differences(values: Array | Sparse, arms: Array, weights: Array) -> Array:
    """Columns x 2: the two arms' difference in means over the pooled SD, unweighted and weighted.

    `arms` and `weights` are rows x 2: the treated arm, then the control. Sparse `values` are
    indicators.
    """
    if (compared := arms.any(axis=1)).any() and isinstance(values, np.ndarray):
        # From 0 to 1, so that units and origin cannot matter.
        inside = values[compared].astype(float)
        least, most = inside.min(axis=0), inside.max(axis=0)
        values = (values - least) / np.where(most > least, most - least, 1)
    plain = arms / (arms.sum(axis=0) + 1e-300)
    means = values.T @ plain
    variances = np.maximum((values * values).T @ plain - means**2, 0)
    spread = np.sqrt((variances * np.nan_to_num(bessel_factor(plain))).mean(axis=1))
    weighted = values.T @ (weights / (weights.sum(axis=0) + 1e-300))
    differences = np.column_stack([means @ [1, -1], weighted @ [1, -1]])
    return differences / np.maximum(spread, LEAST_SPREAD)[:, None]


def chance_of_difference(values: Array, weights: Array, clusters: Array | None) -> float:
    """The two-sided p-value of one column's difference between the weighted arms (rows x 2)."""
    treated, control = (weighted_mean(values, arm, arm) for arm in weights.T)
    difference = treated - control
    # The first alone is too small when an arm has no case of something rare.
    by_influence = standard_error(difference.influence, clusters)
    by_size = values[weights.any(axis=1)].std() * np.sqrt((1 / effective_size(weights)).sum())
    return Inference(difference.value, max(by_influence, by_size)).p_value


def mutual_information(present: Sparse, arms: Array) -> Array:
    """Each 0/1 column's adjusted mutual information with the arm (Vinh et al., 2010).

    Scikit-learn's takes a tenth of a second for one column of a large study.
    """
    n, indicators = len(arms), 1.0 * (arms[:, None] == np.unique(arms))
    in_arms, arm_sizes = present.T @ indicators, indicators.sum(axis=0)
    counts = in_arms.sum(axis=1, keepdims=True)

    def information(in_arm: Array) -> Array:
        by_chance = counts * arm_sizes / n
        return (
            rel_entr(in_arm, by_chance) + rel_entr(arm_sizes - in_arm, arm_sizes - by_chance)
        ) / n

    most = int(2 * np.sqrt(n)) + 10  # over eight SDs of what chance puts in an arm
    possible = np.rint(counts * arm_sizes / n) + np.arange(-most, most + 1)[:, None, None]
    chances = np.exp(hypergeom.logpmf(possible, n, counts, arm_sizes))
    expected = (chances * np.where(chances > 0, information(possible), 0)).sum(axis=(0, 2))
    entropy = entr(np.hstack([counts, n - counts]) / n).sum(axis=1) + entr(arm_sizes / n).sum()
    return (information(in_arms).sum(axis=1) - expected) / (entropy / 2 - expected)
