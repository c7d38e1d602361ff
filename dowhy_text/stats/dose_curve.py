"""The two regressions of a dose-response curve: the dose's distribution, and the smoother."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize
from scipy.special import log_softmax

from dowhy_text.arrays import Array

TILT_PENALTY = 0.05  # only stops separation, so that a dose that the text fixes is seen to be
# Cross-validation chooses among these, and the next is used. With fewer than 7, the bias on a
# logarithm or a hinge reached the standard error at 4,000 rows; so did a natural spline's.
KNOTS = (5, 7, 10, 14, 20)
ROWS_PER_KNOT = 25
OUTER_KNOT = 0.025  # the quantile beyond which the curve goes on as a straight line
SPIKE = 0.1  # a dose that this share of the rows have, as zero often is, gets a level of its own


def fit_tilt(features: Array, shapes: Array, indicators: Array, weights: Array) -> Array:
    """Logits of the bands of doses, as (1 + features) x bands.

    Each feature tilts the distribution along a few `shapes` (bands x shapes), so a normal dose
    with a moving mean and spread is a special case, but the distribution can have any form.
    """
    n_bands, shape = len(shapes), (features.shape[1], shapes.shape[1])

    def slopes(parameters: Array) -> Array:
        return parameters[n_bands:].reshape(shape) @ shapes.T

    def cost(parameters: Array) -> tuple[float, Array]:
        logs = log_softmax(parameters[:n_bands] + features @ slopes(parameters), axis=1)
        errors, tilts = weights[:, None] * (np.exp(logs) - indicators), parameters[n_bands:]
        gradient = (features.T @ errors @ shapes).ravel() + TILT_PENALTY * tilts
        loss = TILT_PENALTY * tilts @ tilts / 2 - weights @ (indicators * logs).sum(axis=1)
        return loss, np.r_[errors.sum(axis=0), gradient]

    start = np.r_[np.log(weights @ indicators + 1e-3), np.zeros(shape).ravel()]
    found = minimize(cost, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-7}).x
    return np.vstack([found[:n_bands], slopes(found)])


def spikes_of(doses: Array) -> Array:
    values, counts = np.unique(doses, return_counts=True)
    return values[counts >= SPIKE * len(doses)]


@dataclass(frozen=True)
class Smoother:
    """Weighted least squares on a cubic spline of the dose."""

    doses: Array
    weights: Array
    n_knots: int

    @classmethod
    def best(cls, doses: Array, weights: Array, target: Array) -> Smoother:
        """One size larger than the smallest that predicts within a standard error of the best, so
        that its bias is small beside its error."""
        counts = [k for k in KNOTS if k <= max(KNOTS[1], len(doses) / ROWS_PER_KNOT)]
        trials = [cls(doses, weights, count) for count in counts]
        losses = np.array(
            [weights * trial.left_out_residuals(target) ** 2 for trial in trials[:-1]]
        )
        excess = losses - losses[losses.sum(axis=1).argmin()]
        enough = excess.mean(axis=1) <= excess.std(axis=1) / np.sqrt(len(doses))
        return trials[int(enough.argmax()) + 1]

    @cached_property
    def _spikes(self) -> Array:
        return spikes_of(self.doses)

    @cached_property
    def _spline(self) -> CubicSpline:
        rest = self.doses[~np.isin(self.doses, self._spikes)]
        levels = np.linspace(OUTER_KNOT, 1 - OUTER_KNOT, self.n_knots)
        knots = np.unique(np.quantile(rest if len(rest) else self.doses, levels))
        knots = knots if len(knots) > 1 else np.array([self.doses.min(), self.doses.max()])
        return CubicSpline(knots, np.eye(len(knots)))

    def _basis(self, doses: Array) -> Array:
        inside = doses.clip(*self._spline.x[[0, -1]])
        curves = self._spline(inside) + self._spline(inside, 1) * (doses - inside)[:, None]
        return np.hstack([curves, doses[:, None] == self._spikes])

    @cached_property
    def _solution(self) -> Array:
        """Coefficients x rows."""
        root = np.sqrt(self.weights)
        return np.linalg.pinv(self._basis(self.doses) * root[:, None], 1e-10) * root

    def shares(self, dose: float) -> Array:
        """Each row's part in the curve at one dose. They sum to 1, and some are negative."""
        return self._basis(np.array([dose]))[0] @ self._solution

    def left_out_residuals(self, target: Array) -> Array:
        basis = self._basis(self.doses)
        leverage = np.einsum("ij,ji->i", basis, self._solution)
        return (target - basis @ (self._solution @ target)) / np.maximum(1 - leverage, 0.05)
