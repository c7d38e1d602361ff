"""Which rows were labelled: weights that make them stand for all, and whether chance chose them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit
from scipy.stats import norm, rankdata

from dowhy_text.arrays import Array
from dowhy_text.estimation.nuisances import Predictions
from dowhy_text.inputs.sample import Sample
from dowhy_text.stats.scores import standard_error

FALSE_ALARMS = 1e-3  # the chance of doubting a random sample, over all the comparisons
MAX_TRAITS = 12  # that the weights balance: a few hundred labels can bear no more


def _traits(sample: Sample, predictions: Predictions) -> list[tuple[str, Array]]:
    """What a choice of rows may have followed, with the most harmful first."""
    outcome = rankdata(sample.y) - (len(sample) + 1) / 2
    axes = sample.treatment.axes(sample.shares)
    traits = [("outcome", outcome)]
    for treatment in axes[sample.arms].T:
        by_arm = (treatment - treatment.mean()) * outcome
        traits += [("treatment", treatment), ("outcome in each arm", by_arm)]
    traits += [("chance of treatment", chance) for chance in (predictions.propensity @ axes).T]
    traits.append(("expected outcome", predictions.outcome.mean(axis=1)))
    return traits + list(zip(sample.covariates.names, sample.covariates.table.T, strict=True))


@dataclass(frozen=True)
class LabelSampling:
    labelled: Array
    stated_chance: Array
    names: list[str]
    traits: Array  # rows x names, standardised
    groups: Array | None

    @classmethod
    def of(cls, sample: Sample, predictions: Predictions, groups: Array | None) -> LabelSampling:
        labelled, chance = sample.known.labelled, sample.known.label_chance
        chance = np.full(len(sample), labelled.mean()) if chance is None else chance
        names, columns = zip(*_traits(sample, predictions), strict=True)
        traits = np.column_stack(columns)
        traits = ((traits - traits.mean(axis=0)) / (traits.std(axis=0) + 1e-12)).clip(-5, 5)
        return cls(labelled, chance, list(names), traits, groups)

    @cached_property
    def _z_scores(self) -> Array:
        # A stated chance need only be right in proportion.
        chance = self.stated_chance * self.labelled.sum() / self.stated_chance.sum()
        spread = (chance * (1 - chance)).clip(1e-9)
        traits = self.traits - np.average(self.traits, axis=0, weights=spread)
        scores = (self.labelled - chance)[:, None] * traits
        seen = [len(s) * standard_error(s - s.mean(), self.groups) for s in scores.T]
        return scores.sum(axis=0) / np.maximum(np.sqrt(spread @ traits**2) + 1e-9, seen)

    @property
    def favoured(self) -> list[str]:
        """The traits in which the labelled rows differ from the rest by more than chance."""
        limit = norm.isf(FALSE_ALARMS / (2 * len(self.names)))
        places = np.flatnonzero(np.abs(self._z_scores) > limit)
        return list(dict.fromkeys(self.names[place] for place in places))

    @cached_property
    def weights(self) -> Array:
        """One over a fitted chance, which mends a sample that favoured any of the traits."""
        chosen = np.argsort(-np.abs(self._z_scores), kind="stable")[:MAX_TRAITS]
        columns = np.column_stack([np.ones(len(self.traits)), self.traits[:, chosen]])
        stated = logit(self.stated_chance.clip(max=1 - 1e-9))
        # Each slope is shrunk as far as chance explains it, so a random sample keeps even weights.
        squares = self._z_scores[chosen] ** 2
        information = self.labelled.sum() * (1 - self.labelled.mean())
        penalties = np.r_[0, information / np.maximum(squares - 4, 1e-2) ** 2]

        def loss(slopes: Array) -> tuple[float, Array]:
            odds = stated + columns @ slopes
            misfit = np.logaddexp(0, odds).sum() - self.labelled @ odds
            gradient = (expit(odds) - self.labelled) @ columns + penalties * slopes
            return misfit + penalties @ slopes**2 / 2, gradient

        slopes = minimize(loss, np.zeros(columns.shape[1]), jac=True).x
        return self.labelled / expit(stated + columns @ slopes)
