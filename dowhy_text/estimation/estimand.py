"""What is to be estimated: two arms, and the population that they are compared on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.estimation.nuisances import Predictions
from dowhy_text.inputs.sample import Sample
from dowhy_text.stats.scores import inverse_weights


@dataclass(frozen=True)
class Estimand:
    name: str
    pair: tuple[int, int]  # the treated arm and the control
    membership: Array  # rows x arms: a row's weight in the population, were it in that arm
    new_rows: Predictions | None = None  # those that the population stands for, if any
    new_effects: Array | None = None  # those rows x arms, of which only differences count

    def members(self, sample: Sample) -> Array:
        return sample.treatment.factual(self.membership)

    def compared(self, sample: Sample) -> Array:
        """Each row's weight before adjustment. The ATT's controls count, as they would be in the
        population had they been treated."""
        return sample.weights if self.new_rows is not None else self.membership.max(axis=1)

    def within(self, rows: Array) -> Estimand:
        return replace(self, membership=self.membership * rows[:, None])

    def trimmed(self, kept: Array) -> Estimand:
        """The population that a DR learner with a `trimming_threshold` speaks for."""
        if kept.all() or self.new_rows is not None:
            return self
        return replace(self.within(kept), name=f"{self.name} after trimming")

    def under(self, sample: Sample, propensity: Array) -> Estimand:
        """As other propensities would define it. Most populations do not depend on them."""
        return self

    def inverse_weights(self, sample: Sample, propensity: Array) -> Array:
        """Rows x 2: weights that make the treated arm and the control stand for the population."""
        return inverse_weights(sample.indicators, propensity, self.membership)[:, self.pair]


class Overlap(Estimand):
    """The rows that could have been in any arm, in proportion to 1 / sum(1 / propensity) (Li and
    Li, 2019). A row's membership is the square of its weight in an arm: that has the right mean,
    and makes the estimate insensitive to errors in the propensity that defines the population."""

    @classmethod
    def of(cls, pair: tuple[int, int], sample: Sample, propensity: Array) -> Overlap:
        inverse = 1 / np.maximum(propensity, 1e-12)
        shares = inverse / inverse.sum(axis=1, keepdims=True)
        return cls("ATO", pair, sample.weights[:, None] * shares**2)

    def under(self, sample: Sample, propensity: Array) -> Estimand:
        return self.of(self.pair, sample, propensity).within(self.compared(sample) > 0)

    def compared(self, sample: Sample) -> Array:
        return np.sqrt(self.membership).sum(axis=1) ** 2

    def inverse_weights(self, sample: Sample, propensity: Array) -> Array:
        # They are bounded by nature. A floor would give weight to rows that are never treated.
        weights = np.sqrt(self.membership * self.compared(sample)[:, None])
        return (sample.indicators * weights)[:, self.pair]


def named_estimand(name: str, pair: tuple[int, int], sample: Sample) -> Estimand:
    """The ATE, ATT or ATC."""
    membership = np.tile(sample.weights[:, None], sample.n_arms)
    if name != "ATE":
        membership *= np.arange(sample.n_arms) == (pair[1] if name == "ATC" else pair[0])
    return Estimand(name, pair, membership)
