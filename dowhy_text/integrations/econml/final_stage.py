"""Outcome predictions that make an EconML learner's own estimate and interval right.

A learner's final stage regresses one target on the features X: the doubly robust pseudo-outcome,
or in DML the outcome's residual. Nuisance models reach that target, and through it both figures,
as in targeted learning:

- The bias correction is added to it, which moves the estimate.
- What X leaves of it is stretched, which widens the interval and moves no coefficient.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from econml.dr._drlearner import _calculate_crump_threshold
from econml.sklearn_extensions import linear_model
from sklearn.base import clone

from dowhy_text.arrays import Array
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.estimation.estimand import named_estimand
from dowhy_text.inputs.sample import Sample
from dowhy_text.stats.scores import LEVEL, standard_error

# Their intervals come from their residuals. A forest would take stretched residuals for signal.
LINEAR_MODELS = (
    linear_model.StatsModelsLinearRegression,
    linear_model.DebiasedLasso,
    linear_model.MultiOutputDebiasedLasso,
)
ROWS_PER_FEATURE = 4  # with fewer, the features would leave too little residual to stretch


def kept_rows(learner: Any, propensity: Array) -> Array:
    """A mask of the rows that a DR learner's `trimming_threshold` leaves."""
    threshold = getattr(learner, "trimming_threshold", None)
    if threshold is None or propensity.shape[1] > 2:  # EconML trims only between two arms
        return np.ones(len(propensity), bool)
    if threshold == "auto":
        threshold = _calculate_crump_threshold(propensity)
    return np.asarray(propensity.min(axis=1) >= threshold)


def average_effect(fit: CrossFit, compared: tuple[object, object]) -> Contrast:
    estimand = named_estimand("ATE", fit.study.arms.pair(*compared), fit.study.sample)
    return fit.study.design.contrast(fit, estimand, "aipw", compared, LEVEL)


@dataclass(frozen=True)
class FinalStage:
    """A learner's final stage, about to be fitted on the predictions of `fit`."""

    learner: Any
    x: Any  # as the learner got it; None if there is none
    fit: CrossFit
    rows: Array  # for each of the learner's rows, its place in the sample
    weights: Array  # by the learner's rows
    order: Array  # our number for each of the learner's arms; its control comes first

    def outcomes(self) -> Array:
        """Rows x arms, for a DR learner. The prediction for a row's own arm stays as it is."""
        sample, predicted = self._sample, self.fit.predictions.adjusted[self.rows]
        weighting = sample.indicators / self._propensity
        change = self._correction
        pseudo_outcomes = predicted + weighting * sample.residual(predicted)[:, None] + change
        for arm, contrast in zip(self.order[1:], self.contrasts, strict=True):
            target = pseudo_outcomes[:, arm] - pseudo_outcomes[:, self.order[0]]
            change[:, arm] += self._stretch(target, np.ones((len(target), 1)), [contrast])
        # A pseudo-outcome moves one for one with the prediction for an arm that was not taken.
        return predicted + change - sample.treatment.factual(change)[:, None]

    def mean_outcomes(self) -> Array:
        """One for each row, over the arms that it might have had, for a DML learner."""
        sample, propensity, correction = self._sample, self._propensity, self._correction
        expected = (propensity * (self.fit.predictions.adjusted[self.rows] + correction)).sum(1)
        expected -= sample.treatment.factual(correction)
        residuals = np.column_stack([c.treatment_residual for c in self.contrasts])[self.rows]
        return expected - self._stretch(sample.y - expected, residuals, self.contrasts)

    @property
    def _sample(self) -> Sample:
        return self.fit.study.sample.take(self.rows)

    @property
    def _propensity(self) -> Array:
        return self.fit.served_propensity[self.rows]

    @property
    def _correction(self) -> Array:
        """Rows x arms."""
        if (extrapolation := self.fit.extrapolation) is None:
            return np.zeros_like(self._propensity)
        return np.outer(extrapolation.row_scale[self.rows], extrapolation.shifts)

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """Our own estimate of each of the learner's average effects."""
        study = self.fit.study
        return [
            average_effect(self.fit, two)
            for two in study.design.default_comparisons(study, self.order)
        ]

    def _features(self) -> Array:
        """With an intercept."""
        intercept = np.ones((len(self.rows), 1))
        if self.x is None:
            return intercept
        featurizer = self.learner.featurizer
        x = self.x if featurizer is None else clone(featurizer, safe=False).fit_transform(self.x)
        if x.shape[1] * ROWS_PER_FEATURE > len(intercept):
            return intercept
        return np.hstack([intercept, np.asarray(x, float)])

    def _stretch(self, target: Array, treatments: Array, contrasts: list[Contrast]) -> Array:
        """What to add to a target that is regressed on each treatment times the features.

        The learner's error for each average effect then counts what our own interval does: rows
        of one group, the correction, and the allowances.
        """
        if not isinstance(getattr(self.learner, "model_final", None), LINEAR_MODELS):
            return np.zeros(len(target))
        features, groups = self._features(), self.fit.study.groups
        groups = None if groups is None else groups[self.rows]
        weights = self.weights * kept_rows(self.learner, self._propensity)
        design = np.hstack([features * treatment[:, None] for treatment in treatments.T])
        solution = np.linalg.pinv(design * np.sqrt(weights)[:, None], 1e-10) * np.sqrt(weights)
        residual = target - design @ (solution @ target)

        factor, mean_features = 1.0, np.average(features, axis=0, weights=weights)
        for contrast, part in zip(contrasts, np.split(solution, len(contrasts)), strict=True):
            influence = len(target) * (mean_features @ part) * residual
            wanted = standard_error(influence, groups) ** 2 + contrast.added_variance
            if reported := standard_error(influence, None):
                factor = max(factor, np.sqrt(max(wanted, 0)) / reported)
        return (factor - 1) * residual
