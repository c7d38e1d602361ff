"""A link function learned for each arm, for outcomes that grow or level off exponentially.

The arms share one index u of the columns. Arm a adds scale_a (exp(rate_a u) - 1) / rate_a, which
is linear at rate 0, to a heavily shrunk linear regression of its own.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import exprel

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import DesignMatrix
from dowhy_text.inputs.sample import Sample
from dowhy_text.learners.base import Attempt, Learner, Linear
from dowhy_text.selection.select import Selection
from dowhy_text.stats.regression import Fit, fit_regression, loss
from dowhy_text.stored import stored

MAX_PARAMETERS = 300  # each step is cubic in them
CURVATURE = 4.0  # held-out nats by which a parabola in the index must beat a straight line
HOPELESS = 0.25  # nats a row by which that parabola may trail the best learner so far
LUCK = 3.0  # nats by which each searched-for product flatters the best learner so far
ARM_PENALTIES = (1e4, 300.0, 10.0)  # for an arm's own slopes: from none to nearly free
MAX_STEPS = 25


@stored("exponential link")
@dataclass(frozen=True)
class ExponentialLink(Learner):
    name, target = "link", "outcome"

    linear: Linear
    index: Linear
    scale: Array  # by arm
    rate: Array
    limits: Array  # beyond these values of the index the curve goes on as a straight line

    def predict(self, design: DesignMatrix) -> Array:
        index = self.index.predict(design)
        inside = index.clip(*self.limits)
        curve = inside * exprel(self.rate * inside) + np.exp(self.rate * inside) * (index - inside)
        return self.linear.predict(design) + self.scale * curve

    @property
    def columns(self) -> set[str]:
        return self.linear.columns

    @classmethod
    def fit(cls, selection: Selection, best: Attempt | None) -> Attempt | None:
        model, sample = selection.model, selection.model.sample
        mains = [term for term in model.treatment.terms if len(term) == 1]
        room = min(MAX_PARAMETERS, len(sample) / 2) / (sample.n_arms + 1)
        if sample.outcome.binary or model.ridge is not None or not 2 <= len(mains) <= room:
            return None
        assert best is not None
        to_beat = sample.outcome.loss(best.held_out, sample.weights)
        to_beat += LUCK * sum(len(term) > 1 for term in model.treatment.terms)
        inputs = model.design.products(mains)
        centre = inputs.mean(axis=0)
        problem = _Problem(inputs - centre, sample)
        if (solution := problem.best_solution(to_beat)) is None:
            return None
        parameters, left_out = solution
        index, level, scale, rate, slopes = np.split(parameters, problem.cuts)

        def uncentred(slopes: Array, level: Array | float) -> Linear:
            return Linear([(), *mains], np.vstack([level - centre @ slopes, slopes]))

        linear, u = uncentred(slopes.reshape(sample.n_arms, -1).T, level), problem.inputs @ index
        limits = np.array([u.min() - u.std(), u.max() + u.std()])
        return Attempt(cls(linear, uncentred(index[:, None], 0), scale, rate, limits), left_out)


class _Problem:
    """Parameters are the index, then each arm's level, scale and rate, then its own slopes."""

    def __init__(self, inputs: Array, sample: Sample) -> None:
        self.inputs, self.sample = inputs, sample
        self.by_arm = np.hstack([inputs * arm[:, None] for arm in sample.indicators.T])
        self.cuts = inputs.shape[1] + sample.n_arms * np.arange(4)

    def _loss(self, fit: Fit) -> float:
        return loss(fit.left_out(self.sample.units), self.sample.y, self.sample.weights, False)

    def _linearise(self, parameters: Array) -> tuple[Array, Array]:
        """Predictions, and their Jacobian."""
        index, level, scale, rate, slopes = np.split(parameters, self.cuts)
        arms, indicators = self.sample.arms, self.sample.indicators
        u, scale = self.inputs @ index, scale[arms]
        power = (rate[arms] * u).clip(-30, 30)
        curve = u * exprel(power)
        by_rate = u**2 * (exprel(power + 1e-4) - exprel(power - 1e-4)) / 2e-4
        by_arm = [indicators * np.reshape(part, (-1, 1)) for part in (1, curve, scale * by_rate)]
        jacobian = np.hstack([self.inputs * (scale * np.exp(power))[:, None], *by_arm, self.by_arm])
        return level[arms] + scale * curve + self.by_arm @ slopes, jacobian

    def _solve(self, start: Array, penalty: Array, noise: float) -> tuple[Array, Fit]:
        """The solution, and the linear regression that stands for the model there."""
        y, weights = self.sample.y, self.sample.weights

        def cost(parameters: Array) -> tuple[float, Array]:
            predicted, jacobian = self._linearise(parameters)
            total = weights @ (y - predicted) ** 2 + penalty @ parameters**2
            return total / 2, penalty * parameters - weights * (y - predicted) @ jacobian

        def curvature(parameters: Array) -> Array:
            scaled = self._linearise(parameters)[1] * np.sqrt(weights)[:, None]
            return scaled.T @ scaled + np.diag(penalty)

        # Far quicker than least_squares, which decomposes the whole Jacobian at every step.
        options = {"maxiter": MAX_STEPS, "gtol": np.sqrt(noise * len(y)) / 4}
        found = minimize(cost, start, method="dogleg", jac=True, hess=curvature, options=options).x
        predicted, jacobian = self._linearise(found)
        return found, fit_regression(
            jacobian, y, weights, penalty, offset=predicted - jacobian @ found
        )

    def best_solution(self, to_beat: float) -> tuple[Array, Array] | None:
        """The parameters and their left-out predictions; None if the outcome shows no curvature."""
        sample, width = self.sample, self.inputs.shape[1]
        y, weights, n_arms = sample.y, sample.weights, sample.n_arms
        matrix = np.hstack([self.inputs, sample.indicators])
        straight = fit_regression(matrix, y, weights, np.repeat([1, 1e-3], [width, n_arms]))
        u = self.inputs @ straight.coef[:width]
        if (spread := u.std()) < 1e-3:
            return None
        powers = [sample.indicators * (u / spread)[:, None] ** k for k in (1, 2)]
        curved = fit_regression(
            np.hstack([matrix, *powers]), y, weights, np.full(width + 3 * n_arms, 0.1)
        )
        if self._loss(curved) > min(self._loss(straight) - CURVATURE, to_beat + HOPELESS * len(y)):
            return None

        start = straight.coef[:width] / spread, straight.coef[width:], np.full(n_arms, spread)
        parameters = np.r_[*start, np.zeros(n_arms * (width + 1))]
        noise = weights @ (y - curved.linear) ** 2 / len(y) + 1e-6
        # Priors: an index of about unit length, a scale of about 1 and a rate of about a half.
        shared = np.repeat([noise * width / 4, 1e-3, noise, 4 * noise], [width, *[n_arms] * 3])
        solutions = []
        for arm_penalty in ARM_PENALTIES:
            penalty = np.r_[shared, np.full(n_arms * width, arm_penalty)]
            parameters, fit = self._solve(parameters, penalty, noise)
            solutions.append((self._loss(fit), parameters, fit))
        held_out, parameters, fit = min(solutions, key=lambda solution: solution[0])
        return (parameters, fit.left_out(sample.units)) if held_out < to_beat else None
