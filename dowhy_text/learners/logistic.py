"""The propensity: a calibrated multinomial regression on the selected terms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import DesignMatrix
from dowhy_text.inputs.sample import Sample
from dowhy_text.learners.base import Attempt, Learner, Linear, by_block
from dowhy_text.selection.joint_model import JointModel, Ridge
from dowhy_text.selection.select import Selection
from dowhy_text.stats.multinomial import fit_multinomial
from dowhy_text.stats.regression import best_ridge, fit_regression
from dowhy_text.stored import stored

MAX_SLOPE = 1.5  # calibration may undo the penalty's shrinkage, but no more
TO_LOGITS = 4.0  # the slope of the logit at a half, for the scale that the penalty assumes


@stored("logistic propensity")
@dataclass(frozen=True)
class LogisticPropensity(Learner):
    name, target = "logistic", "treatment"

    logits: Linear

    def predict(self, design: DesignMatrix) -> Array:
        return softmax(self.logits.predict(design), axis=1)

    @property
    def columns(self) -> set[str]:
        return self.logits.columns

    @classmethod
    def fit(cls, selection: Selection, best: Attempt | None) -> Attempt:
        model = selection.model
        terms, matrix, blocks = model.treatment.terms, model.treatment.matrix, {}
        if model.ridge is not None:
            # Fitted beside the instruments, so that the blocks do not take them up.
            index, left_out = _block_indexes(selection.with_instruments)
            matrix = np.hstack([matrix, left_out])
        coef, held_out = _calibrated(matrix, model.sample)
        if model.ridge is not None:
            blocks = by_block(model.design, index @ coef[len(terms) :])
        return Attempt(cls(Linear(terms, coef[: len(terms)], blocks)), softmax(held_out, axis=1))


def _calibrated(matrix: Array, sample: Sample) -> tuple[Array, Array]:
    """Multinomial coefficients, scaled by Platt's method on leave-one-out logits; and those."""
    coef, fits = fit_multinomial(matrix, sample.indicators, sample.weights)
    held_out = matrix @ coef
    for arm, (rows, fit) in fits.items():
        target, weights = sample.indicators[rows, arm], sample.weights[rows]
        held_out[rows, arm] = fit.left_out(sample.units[rows])
        platt = np.column_stack([np.ones(len(rows)), held_out[rows, arm]])
        slope = fit_regression(platt, target, weights, np.array([1e-3, 1e-2]), True).coef[1]
        # Left-out logits lean against their own labels, so a slope below zero means "no signal".
        slope = float(np.clip(slope, 0, MAX_SLOPE))
        shift = 0.0
        for _ in range(20):
            mean = expit(shift + slope * fit.linear)
            shift += np.clip(weights @ (target - mean) / (weights @ (mean - mean**2) + 1e-6), -1, 1)
        coef[:, arm] *= slope
        coef[0, arm] += shift
        held_out[:, arm] = shift + slope * held_out[:, arm]
    return coef, held_out


def _block_indexes(model: JointModel) -> tuple[Array, Array]:
    """The blocks' part in each arm: coefficients, and each row's left-out prediction."""
    targets, weights, units = model.treatment.unexplained, model.sample.weights, model.sample.units
    features = model.blocks.features
    coef, left_out = np.zeros((features.shape[1], targets.shape[1])), np.zeros(targets.shape)
    for j, target in enumerate(targets.T):
        target = target - weights @ target / len(target)
        ridge = Ridge(model.blocks, best_ridge(features, target, weights, units)[0])
        coef[:, j] = ridge.solve(ridge.project(target[:, None])[:, 0])
        fitted = ridge.expand(coef[:, j])
        left_out[:, j] = fitted - ridge.self_influence(target - fitted, units)
    return TO_LOGITS * coef, TO_LOGITS * left_out
