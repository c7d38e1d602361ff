"""Penalised linear and logistic regression, with leave-one-out loss in closed form."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, orth, solve_triangular
from scipy.special import expit

from dowhy_text.arrays import Array, tally


def basis_of(columns: Array) -> Array:
    """Orthonormal columns that span these, whatever their units."""
    return orth(columns / (np.linalg.norm(columns, axis=0) + 1e-300), 1e-5)


def orthonormal_basis(columns: Array) -> Array:
    """The same for these and a constant."""
    return basis_of(np.column_stack([np.ones(len(columns)), columns]))


def beyond(basis: Array, values: Array) -> Array:
    """What a regression on orthonormal columns leaves of some values."""
    return values - basis @ (basis.T @ values)


def _with_unit_mates(features: Array, values: Array, units: Array) -> tuple[Array, Array]:
    """The rows whose unit has others, and for each the unit's sum of features times values."""
    rows = np.flatnonzero(np.bincount(units)[units] > 1)
    if not len(rows):
        return rows, features[:0]
    codes = np.unique(units[rows], return_inverse=True)[1]
    summing = tally(codes, np.arange(len(rows)), (int(codes.max()) + 1, len(rows)))
    return rows, (summing @ (features[rows] * values[rows, None].astype(features.dtype)))[codes]


def self_influence(whitened: Array, score: Array, curvature: Array, units: Array) -> Array:
    """How far a row's own unit moved its prediction. `whitened @ whitened.T` is X H^-1 X'.

    Exact for a linear model whose units are single rows or copies of one; otherwise first-order.
    """
    spread = np.einsum("ij,ij->i", whitened, whitened)
    shift, leverage = spread * score, spread * curvature
    for total, values in ((shift, score), (leverage, curvature)):
        rows, sums = _with_unit_mates(whitened, values, units)
        total[rows] = np.einsum("ij,ij->i", whitened[rows], sums)
    return shift / np.maximum(1 - leverage, 0.01)


def repetition(features: Array, score: Array, units: Array) -> float:
    """How many times over the rows repeat their evidence on these features: the design effect."""
    rows, sums = _with_unit_mates(features, score, units)
    if not len(rows):
        return 1.0
    diagonal = score**2 * np.einsum("ij,ij->i", features, features)
    shared = score[rows] @ np.einsum("ij,ij->i", features[rows], sums) - diagonal[rows].sum()
    return float(max(1.0, 1 + shared / (diagonal.sum() + 1e-12)))


@dataclass(frozen=True)
class Fit:
    """A fitted regression. `curvature` and `score` are each row's second and first derivative."""

    design: Array
    linear: Array
    coef: Array
    curvature: Array
    score: Array
    factor: Array  # upper Cholesky factor of the penalised Hessian

    def left_out(self, units: Array) -> Array:
        """Each row's linear predictor had its unit been left out."""
        whitened = solve_triangular(self.factor, self.design.T, trans="T", check_finite=False).T
        return self.linear - self_influence(whitened, self.score, self.curvature, units)


def fit_regression(
    design: Array,
    target: Array,
    weights: Array,
    penalty: Array,
    logistic: bool = False,
    offset: Array | float = 0.0,
) -> Fit:
    coef, linear = np.zeros(design.shape[1]), np.zeros(len(target)) + offset
    for _ in range(25 if logistic else 1):
        mean = expit(linear) if logistic else linear
        curvature = weights * np.maximum(mean * (1 - mean), 1e-6) if logistic else weights
        scaled = design * np.sqrt(curvature)[:, None]
        factor = cho_factor(scaled.T @ scaled + np.diag(penalty), check_finite=False)
        step = cho_solve(factor, design.T @ (weights * (target - mean)) - penalty * coef)
        move = design @ step
        # A full Newton step overshoots when the arms or outcomes are nearly separable.
        length = min(1.0, 4 / (np.sqrt(np.mean(move**2)) + 1e-12)) if logistic else 1.0
        coef, linear = coef + length * step, linear + length * move
        if penalty @ step**2 + curvature @ move**2 < 0.05:
            break
    mean = expit(linear) if logistic else linear
    return Fit(design, linear, coef, curvature, weights * (target - mean), factor[0])


def loss(linear: Array, target: Array, weights: Array, logistic: bool) -> float:
    """The negative log-likelihood, in nats; for a linear model, at its best noise variance."""
    if logistic:
        return float(weights @ (np.logaddexp(0, linear) - target * linear))
    return float(len(target) / 2 * np.log(weights @ (target - linear) ** 2 / len(target) + 1e-12))


def best_ridge(
    features: Array, residual: Array, weights: Array, units: Array
) -> tuple[float, float]:
    """The ridge penalty that best explains `residual`, and its gain in held-out nats.

    Held-out loss is by generalised cross-validation, taking the features as uncorrelated.
    """
    score, total = weights * residual, weights @ residual**2 + 1e-12
    # Uneven weights, like repeats, leave less evidence than the number of rows suggests.
    unevenness = max(1.0, score @ score / total / weights.mean())
    n = len(residual) / repetition(features, score, units) / unevenness
    energy = np.einsum("ij,ij,i->j", features, features, weights.astype(features.dtype)) + 1e-9
    explained = (score.astype(features.dtype) @ features) ** 2 / energy
    penalties = np.logspace(-1.5, 4, 23)
    kept = energy / (energy + penalties[:, None])
    remaining = np.maximum(total - (kept * (2 - kept)) @ explained, 0.02 * total)
    used = kept.sum(axis=1) / n
    held_out = np.where(used < 0.4, remaining / np.maximum(1 - used, 0.6) ** 2, np.inf)
    best = int(np.argmin(held_out))
    return float(penalties[best]), float(n / 2 * np.log(total / held_out[best]))


def slope_weights(columns: Array, controls: Array, weights: Array) -> Array:
    """Rows x columns: an outcome times these is its slopes in the columns, given the controls."""
    root = np.sqrt(weights)[:, None]
    controls, columns = root * np.column_stack([np.ones(len(root)), controls]), root * columns
    residuals = columns - controls @ np.linalg.lstsq(controls, columns, rcond=1e-8)[0]
    return root * np.linalg.pinv(residuals, 1e-6).T


def score_test_nats(total: Array, variance: Array, skew: Array | float) -> Array:
    """Half the squared z-score of a sum of residuals, corrected for their skew.

    `skew` is the third moment over the second. Without Bennett's correction, a rare word that
    meets two outliers, or two members of a rare arm, would look like a discovery.
    """
    variance = np.maximum(variance, 1e-9)
    excess = np.maximum(skew * total / variance, 1e-4)
    damping = 2 * ((1 + excess) * np.log1p(excess) - excess) / excess**2
    return total**2 / (2 * variance) * damping
