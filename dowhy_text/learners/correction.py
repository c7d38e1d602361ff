"""Undo the ridge's shrinkage, in the predictions that go into effects.

An effect's bias is the product of the outcome's and the propensity's errors. Shrinkage makes
both err the same way. An unshrunk outcome model errs by noise that is independent of the
propensity's, which only widens the interval.
"""

from __future__ import annotations

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.learners.base import Linear, by_block
from dowhy_text.learners.linear import UNSHRUNK
from dowhy_text.selection.select import Selection
from dowhy_text.stats.regression import fit_regression

UNDERSMOOTHING = 0.02  # of the penalty that predicts best, which leaves as little of its bias
MAX_FREEDOM = 0.2  # degrees of freedom a row: more would add over a tenth to the standard error


def fit_correction(selection: Selection, residual: Array) -> Linear | None:
    """What to add to each arm's predicted outcome, from the training rows' residuals."""
    model, sample = selection.model, selection.model.sample
    if model.ridge is None or sample.n_arms == 1:
        return None
    energy, penalty = model.blocks.gram.diagonal(), UNDERSMOOTHING * model.ridge.penalty
    while np.sum(energy / (energy + penalty)) / len(sample) > MAX_FREEDOM:
        penalty *= 1.5
    shared = model.treatment
    matrix = np.hstack([shared.matrix, sample.indicators[:, 1:], model.blocks.features])
    n_plain = matrix.shape[1] - len(energy)
    penalties = np.repeat([UNSHRUNK, penalty], [n_plain, len(energy)])
    fit = fit_regression(matrix, residual, sample.weights, penalties)
    plain, by_arm, of_blocks = np.split(fit.coef, [len(shared.terms), n_plain])
    coef = np.tile(plain[:, None], sample.n_arms)
    coef[0, 1:] += by_arm
    return Linear(shared.terms, coef, by_block(model.design, of_blocks[:, None]))
