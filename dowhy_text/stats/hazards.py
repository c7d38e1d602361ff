"""Times to an event on a grid: Cox's model, and each row's doubly robust cumulative incidence.

A row's `last` is the last step of the grid at which it is at risk, and `ended` says whether the
event in question came at that step. Causes of failure are numbered from 1.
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


def cumulative_incidence(hazards: Array) -> Array:
    """From hazards whose last two axes are causes x steps (Aalen and Johansen, 1978)."""
    failing = np.maximum(hazards.sum(axis=-2, keepdims=True), 1e-300)
    failed = 1 - np.cumprod(1 - failing, axis=-1)
    return np.cumsum(np.diff(failed, prepend=0) * (hazards / failing), axis=-1)


def pseudo_incidence(last: Array, causes: Array, hazards: Array, followed: Array) -> Array:
    """Rows x causes x steps: pseudo-outcomes for "has failed of this cause", despite censoring.

    Their mean is right if either the `hazards` (of the same shape) are, or the chances of being
    `followed` into each step (Rubin and van der Laan, 2007). Without censoring they are the
    indicators themselves. `causes` is 0 for a row that was not seen to fail.
    """
    curves, failed = np.empty_like(hazards), np.zeros(hazards.shape[:2])
    of_cause = causes[:, None] == 1 + np.arange(hazards.shape[1])
    for step in range(hazards.shape[2]):
        hazard = hazards[:, :, step]
        martingale = of_cause * (last == step)[:, None] - hazard * (last >= step)[:, None]
        event_free = 1 - failed.sum(axis=1, keepdims=True)
        failed = failed + event_free * hazard + martingale / followed[:, [step]]
        curves[:, :, step] = failed
    return curves


def cumulative_hazard(incidence: Array) -> tuple[float, Array]:
    """Of the first cause, by the last step; and its gradient in `incidence` (causes x steps).

    Each step's failures are divided by the mean share at risk during it, as in a life table. It is
    nan if nobody is left at risk.
    """
    failures, event_free = np.diff(incidence[0], prepend=0), 1 - incidence.sum(axis=0)
    at_risk = (np.r_[1, event_free[:-1]] + event_free) / 2
    at_risk[at_risk <= 0] = np.nan
    through_at_risk = failures / at_risk**2 / 2
    gradient = np.tile(through_at_risk + np.r_[through_at_risk[1:], 0], (len(incidence), 1))
    gradient[0] -= np.diff(1 / at_risk, append=0)
    return float(np.sum(failures / at_risk)), gradient
