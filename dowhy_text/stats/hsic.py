"""Residual-HSIC tests, in time and memory linear in the rows.

A lost confounder is text that explains the residuals of *both* treatment and outcome. Text that
explains one of them is harmless, so each test has to hold its level in either case.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist
from scipy.stats import norm
from sklearn.kernel_approximation import Nystroem

from dowhy_text.arrays import Array, Sparse, tally
from dowhy_text.stats.regression import score_test_nats

MIN_DOCUMENTS = 8
SCREEN = 1.0  # phrases expected to pass a screen by chance alone
PERMUTATIONS = 999
LANDMARKS = np.linspace(-20, 20, 81)  # half a bandwidth apart, the kernel is exact to 1e-7


def _gaussian_features(values: Array) -> Array:
    """Features whose inner products are the median-bandwidth Gaussian kernel."""
    spread = values[:: max(1, len(values) // 1000)]
    bandwidth = np.sqrt(np.median(pdist(spread[:, None], "sqeuclidean"))) or values.std() or 1.0
    scaled = ((values - np.median(values)) / bandwidth).clip(LANDMARKS[0], LANDMARKS[-1])
    kernel = Nystroem(gamma=0.5, n_components=len(LANDMARKS), random_state=0)
    return kernel.fit(LANDMARKS[:, None]).transform(scaled[:, None])


def residual_hsic(treatment: Array, outcome: Array) -> float:
    """The CATR paper's statistic, with a linear kernel on treatment residuals (rows x arms)."""
    return _hsic(treatment - treatment.mean(axis=0), _gaussian_features(outcome))


def _hsic(centred: Array, features: Array) -> float:
    return float(np.sum((centred.T @ features) ** 2) / (len(features) - 1) ** 2)


def permutation_p_value(treatment: Array, outcome: Array, rng: np.random.Generator) -> float:
    centred, features = treatment - treatment.mean(axis=0), _gaussian_features(outcome)
    null = np.array([_hsic(rng.permutation(centred), features) for _ in range(PERMUTATIONS)])
    return float((1 + np.sum(null >= _hsic(centred, features))) / (1 + PERMUTATIONS))


def _by_cluster(values: Array, clusters: Array) -> Sparse:
    """Clusters x rows: multiplying by it sums rows within clusters, weighted by `values`."""
    return tally(clusters, np.arange(len(values)), (clusters.max() + 1, len(values))) @ (
        sparse.diags_array(values)
    )


def phrase_z(present: Sparse, residual: Array, clusters: Array | None) -> Array:
    """Each phrase's studentised covariance with a residual: its HSIC under linear kernels."""
    n = len(residual)
    residual = residual - residual.mean()
    residual = residual / (residual.std() + 1e-300)
    count, total, squares = (present.T @ np.column_stack([np.ones(n), residual, residual**2])).T
    share = count / n
    if clusters is None:
        variance = squares * (1 - 2 * share) + share**2 * n
        variance -= (
            total**2 * (1 - share) / np.maximum(count, 1)
        )  # the phrase's own effect is not noise
    else:
        summing = _by_cluster(residual, clusters)
        inside, overall = summing @ present, summing.sum(axis=1)
        variance = inside.power(2).sum(axis=0) - 2 * share * (overall @ inside)
        variance += share**2 * (overall @ overall)
    # A few rows can look quiet by luck, so the variance never falls below the pooled one.
    variance = np.maximum(variance, count * (1 - share))
    skew = np.mean(residual**3) * (1 - 2 * share)
    z = np.sign(total) * np.sqrt(2 * score_test_nats(total, variance, skew))
    return np.where(np.minimum(count, n - count) >= MIN_DOCUMENTS, z, 0.0)


@dataclass(frozen=True)
class PhraseEvidence:
    z_treatment: Array
    z_outcome: Array
    p_values: Array  # corrected for having looked at every phrase


def phrase_test(
    present: Sparse, treatment: Array, outcome: Array, clusters: Array | None
) -> PhraseEvidence:
    """Screen on one residual, then test the few survivors on the other, both ways round.

    The two residuals are uncorrelated, so the screen costs the test nothing, and Bonferroni's
    correction has only the survivors to count. The screen's own p-value is corrected likewise, for
    the phrases that do as well on the other residual: a strong instrument brings many of those.
    """
    by_arm = np.array([phrase_z(present, column, clusters) for column in treatment.T])
    z_t = np.take_along_axis(by_arm, np.abs(by_arm).argmax(axis=0)[None], axis=0)[0]
    z_y = phrase_z(present, outcome, clusters)
    p_t, p_y = np.minimum(2 * norm.sf(np.abs(z_t)) * len(by_arm), 1), 2 * norm.sf(np.abs(z_y))
    threshold = SCREEN / max(int(np.count_nonzero(z_y)), 100)
    rivals_t, rivals_y = (
        np.searchsorted(np.sort(p), np.maximum(p, threshold), "right") for p in (p_t, p_y)
    )
    corrected = 2 * np.maximum(rivals_y * p_t, rivals_t * p_y)
    p_values = np.where(np.minimum(p_t, p_y) < threshold, np.minimum(corrected, 1), 1.0)
    return PhraseEvidence(z_t, z_y, p_values)


def diffuse_test(
    features: Array | Sparse, treatment: Array, outcome: Array, clusters: Array | None
) -> tuple[float, float]:
    """The z-score and p-value of the sum of r_T(i) K(i, j) r_Y(j) over independent pairs of rows.

    Holding either residual fixed makes the sum linear in the other. The larger of the two
    variances serves, whichever residual is the pure noise.
    """
    clusters = np.arange(len(outcome)) if clusters is None else clusters
    by_outcome = _by_cluster(outcome - outcome.mean(), clusters) @ features
    scores = []
    for column in treatment.T:
        by_treatment = _by_cluster(column - column.mean(), clusters) @ features
        diagonal = (by_treatment * by_outcome).sum(axis=1)
        shares = [
            one @ other.sum(axis=0) - diagonal
            for one, other in ((by_treatment, by_outcome), (by_outcome, by_treatment))
        ]
        spread = max(share.std() for share in shares) * np.sqrt(len(diagonal))
        scores.append(shares[0].sum() / (spread + 1e-300))
    z = max(scores, key=abs)
    return float(z), float(min(1.0, 2 * norm.sf(abs(z)) * len(scores)))
