"""A link function learned for each arm, for outcomes that grow or level off exponentially.

The arms share one index u of the columns. Arm a adds scale_a (exp(rate_a u) - 1) / rate_a, which
is linear at rate 0, to a heavily shrunk linear regression of its own.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import exprel

from dowhy_text.arrays import Array
from dowhy_text.inputs.sample import Sample
from dowhy_text.stats.regression import fit_regression, loss

MAX_COLUMNS = 300
MARGIN = 4.0  # held-out nats by which a bent head must beat the flat one


@dataclass(frozen=True)
class Bend:
    index: Array
    scale: Array  # by arm
    rate: Array
    limits: Array  # beyond these values of the index the curve goes on as a straight line

    def predict(self, design: Array) -> Array:
        index = (design @ self.index)[:, None]
        inside = index.clip(*self.limits)
        slope = np.exp(self.rate * inside)
        return self.scale * (inside * exprel(self.rate * inside) + slope * (index - inside))


class _Problem:
    """Parameters are the index, then each arm's level, scale and rate, then its own slopes."""

    def __init__(self, inputs: Array, sample: Sample) -> None:
        self.inputs, self.sample = inputs, sample
        self.own = np.hstack([inputs * arm[:, None] for arm in sample.indicators.T])
        self.cuts = inputs.shape[1] + sample.n_arms * np.arange(4)

    def linearise(self, parameters: Array) -> tuple[Array, Array]:
        """Predictions, and their Jacobian."""
        index, level, scale, rate, own = np.split(parameters, self.cuts)
        arms, indicators = self.sample.arms, self.sample.indicators
        u, scale = self.inputs @ index, scale[arms]
        power = (rate[arms] * u).clip(-30, 30)
        curve = u * exprel(power)
        by_rate = u**2 * (exprel(power + 1e-4) - exprel(power - 1e-4)) / 2e-4
        by_arm = [indicators * np.reshape(part, (-1, 1)) for part in (1, curve, scale * by_rate)]
        jacobian = np.hstack([self.inputs * (scale * np.exp(power))[:, None], *by_arm, self.own])
        return level[arms] + scale * curve + self.own @ own, jacobian

    def solve(self, parameters: Array, penalty: Array) -> tuple[float, Array]:
        """Gauss-Newton with step halving; returns the held-out loss and the solution."""
        outcome, weights = self.sample.outcome, self.sample.weights
        predicted, jacobian = self.linearise(parameters)
        cost = weights @ (outcome - predicted) ** 2 + penalty @ parameters**2
        for _ in range(25):
            offset = predicted - jacobian @ parameters
            fit = fit_regression(jacobian, outcome, weights, penalty, offset=offset)
            for length in 0.5 ** np.arange(8):
                trial = parameters + length * (fit.coef - parameters)
                predicted, jacobian = self.linearise(trial)
                trial_cost = weights @ (outcome - predicted) ** 2 + penalty @ trial**2
                if trial_cost < cost:
                    break
            if not trial_cost < cost * (1 - 1e-4):
                break
            parameters, cost = trial, trial_cost
        return loss(fit.left_out(self.sample.units), outcome, weights, False), parameters


def fit_bend(
    basis: Array, mains: list[int], sample: Sample, flat_loss: float
) -> tuple[Array, Bend] | None:
    """Linear coefficients (terms x arms) and a bend, if they beat `flat_loss` on held-out rows."""
    n, width, n_arms = len(sample), len(mains), sample.n_arms
    if width * (n_arms + 1) > min(MAX_COLUMNS, n / 2):
        return None
    centre = basis[:, mains].mean(axis=0)
    inputs, outcome, weights = basis[:, mains] - centre, sample.outcome, sample.weights
    design = np.hstack([inputs, sample.indicators])
    straight = fit_regression(
        design, outcome, weights, np.r_[np.ones(width), np.full(n_arms, 1e-3)]
    )
    u = inputs @ straight.coef[:width]
    spread = u.std() + 1e-9

    # Most outcomes show no curvature at all, and one regression is enough to tell.
    powers = [sample.indicators * (u / spread)[:, None] ** k for k in (1, 2)]
    curved = fit_regression(
        np.hstack([design, *powers]), outcome, weights, np.full(width + 3 * n_arms, 0.1)
    )
    if spread < 1e-3 or loss(curved.left_out(sample.units), outcome, weights, False) > min(
        loss(straight.left_out(sample.units), outcome, weights, False) - MARGIN, flat_loss + n / 4
    ):
        return None

    problem = _Problem(inputs, sample)
    start = straight.coef[:width] / spread, straight.coef[width:], np.full(n_arms, spread)
    parameters = np.r_[*start, np.zeros(n_arms * (width + 1))]
    noise = weights @ (outcome - curved.linear) ** 2 / n + 1e-6
    results = []
    for own_penalty in (1e4, 300.0, 10.0):
        index_penalty = np.full(width, noise * width / 4)
        by_arm = np.repeat([1e-3, noise, 4 * noise], n_arms)
        penalty = np.r_[index_penalty, by_arm, np.full(n_arms * width, own_penalty)]
        results.append(problem.solve(parameters, penalty))
        parameters = results[-1][1]
    held_out, parameters = min(results, key=lambda result: result[0])
    if not held_out < flat_loss - MARGIN:
        return None

    index, level, scale, rate, own = np.split(parameters, problem.cuts)

    def uncentred(slopes: Array) -> Array:
        full = np.zeros((basis.shape[1], *slopes.shape[1:]))
        full[mains], full[0] = slopes, -centre @ slopes
        return full

    coef, u = uncentred(own.reshape(n_arms, width).T), inputs @ index
    coef[0] += level
    return coef, Bend(
        uncentred(index), scale, rate, np.array([u.min() - u.std(), u.max() + u.std()])
    )
