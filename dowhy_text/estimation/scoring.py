"""Ways to turn one repeat's held-out predictions into the arms' mean outcomes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.estimation.estimand import Estimand
from dowhy_text.estimation.nuisances import Predictions
from dowhy_text.inputs.sample import Sample
from dowhy_text.stats import scores
from dowhy_text.stats.scores import Score

# Clinicians read "OR" as an odds ratio, so nothing that is shown abbreviates it.
SCORE_NAMES = {"aipw": "AIPW", "ipw": "IPW", "or": "outcome regression"}


def score_in_words(name: str) -> str:
    return SCORE_NAMES.get(name, name)


@dataclass(frozen=True)
class Scoring:
    """Augmented inverse weighting, which the other ways vary."""

    sample: Sample
    folds: Array
    predictions: Predictions
    standard_error: Callable[[Array, Array | None], float] = scores.standard_error

    @cached_property
    def propensity(self) -> Array:
        if self.sample.known.propensity is not None:
            return self.sample.known.propensity
        return scores.bounded(self.predictions.propensity, self.sample.shares)

    def unserved(self, estimand: Estimand) -> Array:
        """The rows for which it can give no effect."""
        return np.zeros(len(self.sample), bool)

    def weights(self, estimand: Estimand) -> Array:
        """Rows x 2: each row's weight in the treated arm and in the control."""
        return estimand.inverse_weights(self.sample, self.propensity)

    def mean(self, arm: int, weights: Array, members: Array) -> Score:
        predicted = self.predictions.adjusted[:, arm]
        return scores.augmented_mean(self.sample.y, predicted, weights, members)

    def potential_outcomes(self) -> Array:
        """Rows x arms."""
        return self.predictions.adjusted


type Scorer = Callable[[Sample, Array, Predictions], Scoring]


class NormalisedWeighting(Scoring):
    def mean(self, arm: int, weights: Array, members: Array) -> Score:
        return scores.weighted_mean(self.sample.y, weights, weights)


class PlainWeighting(Scoring):
    def mean(self, arm: int, weights: Array, members: Array) -> Score:
        return scores.weighted_mean(self.sample.y, weights, members)


class PlainRegression(Scoring):
    """Its spread ignores the error of the model, so its intervals almost never cover."""

    def mean(self, arm: int, weights: Array, members: Array) -> Score:
        return scores.weighted_mean(self.predictions.adjusted[:, arm], members, members)


class Regression(PlainRegression):
    """The mean prediction, with the augmented mean's error."""

    def mean(self, arm: int, weights: Array, members: Array) -> Score:
        value = super().mean(arm, weights, members).value
        return replace(Scoring.mean(self, arm, weights, members), value=value)


SCORERS = {"aipw": Scoring, "ipw": NormalisedWeighting, "or": Regression}
PAPER_SCORERS = {"aipw": Scoring, "ipw": PlainWeighting, "or": PlainRegression}
