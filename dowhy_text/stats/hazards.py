"""Survival on a grid of times: Cox's model, and each row's doubly robust survival curve.

A row's `last` is the last step of the grid at which it is at risk, and `ended` says whether the
event in question came at that step.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize

from dowhy_text.arrays import Array

MAX_LOG_RISK = 15.0  # keeps a trial step of the optimiser from overflowing


def relative_risk(linear: Array) -> Array:
    return np.exp(linear.clip(-MAX_LOG_RISK, MAX_LOG_RISK))


def _at_risk(values: Array, last: Array, arms: Array, shape: tuple[int, int]) -> Array:
    """Arms x steps: the total of `values` over the rows that are at risk."""
    return _leaving(values, last, arms, shape)[:, ::-1].cumsum(axis=1)[:, ::-1]


def _leaving(values: Array, last: Array, arms: Array, shape: tuple[int, int]) -> Array:
    cells = arms * shape[1] + last.clip(0)
    return np.bincount(cells, values * (last >= 0), shape[0] * shape[1]).reshape(shape)


def baseline_hazards(
    last: Array, ended: Array, arms: Array, weights: Array, n_steps: int, risk: Array | float = 1.0
) -> Array:
    """Arms x steps, by Breslow's estimator. Without a `risk` they are Kaplan and Meier's."""
    shape = int(arms.max()) + 1, n_steps
    exposed = _at_risk(weights * risk, last, arms, shape)
    return _leaving(weights * ended, last, arms, shape) / np.where(exposed > 0, exposed, np.inf)


def cumulative(hazards: Array, last: Array, arms: Array) -> Array:
    """Each row's total of its arm's hazards, over the steps at which it is at risk."""
    return hazards.cumsum(axis=1)[arms, last] * (last >= 0)


def fit_cox(
    design: Array,
    offset: Array,
    penalty: Array,
    last: Array,
    ended: Array,
    arms: Array,
    weights: Array,
) -> Array:
    """The coefficients of a ridge Cox regression with a baseline for each arm."""
    n_steps = int(last.max(initial=0)) + 1

    def cost(coef: Array) -> tuple[float, Array]:
        risk = relative_risk(offset + design @ coef)
        hazards = baseline_hazards(last, ended, arms, weights, n_steps, risk)
        likelihood = weights[ended] @ np.log((risk * hazards[arms, last])[ended])
        residual = weights * (ended - risk * cumulative(hazards, last, arms))
        return penalty @ coef**2 / 2 - likelihood, penalty * coef - residual @ design

    return minimize(cost, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B").x


def robust_survival(last: Array, ended: Array, hazards: Array, followed: Array) -> Array:
    """Rows x steps: stand-ins for "still free of the event", which censoring hides.

    Their mean is right if either the event's `hazards` are, or the chances of being `followed` into
    each step (Rubin and van der Laan, 2007). Without censoring they are the indicators themselves.
    """
    curves, now = np.empty_like(hazards), np.ones(len(last))
    for step, (hazard, chance) in enumerate(zip(hazards.T, followed.T, strict=True)):
        surprise = (ended & (last == step)) - (last >= step) * hazard
        curves[:, step] = now = now * (1 - hazard) - surprise / chance
    return curves
