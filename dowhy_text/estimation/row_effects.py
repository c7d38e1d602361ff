"""The final stage for effects by row: an R-learner that shrinks to a constant.

An outcome model spends its freedom on the outcome, and so misses most of how the effect varies.
This stage fits only that, to the held-out residuals. It is cross-fitted again, on the same folds.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit
from sklearn.preprocessing import scale

from dowhy_text.arrays import Array
from dowhy_text.estimation.effect_features import EffectFeatures
from dowhy_text.estimation.leaks import selected_keys
from dowhy_text.estimation.nuisances import Predictions
from dowhy_text.estimation.scoring import Scoring
from dowhy_text.inputs.sample import Covariates
from dowhy_text.stats.regression import beyond, orthonormal_basis
from dowhy_text.stats.relevance import fit_blocks
from dowhy_text.stats.scores import Inference, standard_error
from dowhy_text.stored import stored
from dowhy_text.text.keys import is_number
from dowhy_text.threads import one_blas_thread

if TYPE_CHECKING:
    from dowhy_text.estimation.crossfit import CrossFit

# The evidence at which the effect is as likely to vary as not. Picking the best of ten blocks gains
# this much by chance about one time in fifteen.
EVEN_NATS = 3.0
NOISE_CUTS, NOISE_FLOOR = (0.1, 0.3, 0.5, 0.7, 0.9, 0.97), 0.25  # quantiles; of the mean noise
OUTLIER = 3.0  # SDs: a few rare events would otherwise pass for strong evidence
MIN_ROWS = 20  # with a concept, in each of the two arms: it was selected partly for their luck
MAX_ROWS = 50_000  # to fit on: more would not move a few hundred coefficients


def _belief(nats: float) -> float:
    """The chance that the effect varies."""
    return float(expit(2 * (nats - EVEN_NATS)))


@stored("effect model")
@dataclass(frozen=True)
class EffectModel:
    """Each arm's effect against a reference arm, for new rows."""

    features: EffectFeatures
    reference: int
    coef: Array  # features x arms
    trust: Array  # by arm: the weight of the outcome model's own effect
    levels: Array  # by arm

    def of(self, covariates: Covariates, predicted: Predictions) -> Array:
        """Rows x arms."""
        text = self.features.text(covariates)
        directions = self.features.along_directions(text)
        columns = np.hstack(self.features.blocks(covariates, predicted, text[0], directions))
        modelled = predicted.adjusted - predicted.adjusted[:, [self.reference]]
        return self.levels + modelled * self.trust + columns @ self.coef


@dataclass(frozen=True)
class _Residuals:
    """Of one arm against the reference, times the roots of the weights. Other arms' rows are 0."""

    treatment: Array
    outcome: Array
    modelled: Array  # the effect that the outcome model gives

    def beyond_a_constant(self, values: Array, rows: Array) -> Array:
        """Columns that vary by row, as they would show in these rows' outcomes."""
        treatment = self.treatment[rows]
        centre = treatment**2 @ values[rows] / (treatment @ treatment + 1e-300)
        return ((values[rows] - centre).T * treatment).T

    def left_by(self, effects: Array, rows: Array) -> Array:
        """What some effects leave of these rows' outcomes, with the constant that suits them."""
        treatment = self.treatment[rows]
        left = self.outcome[rows] - treatment * effects[rows]
        return left - treatment @ left / (treatment @ treatment + 1e-300) * treatment

    def left_by_a_constant(self, rows: Array) -> Array:
        return self.left_by(np.zeros(len(self.outcome)), rows)


class RowEffects:
    """The final stage of one cross-fit."""

    def __init__(self, fit: CrossFit) -> None:
        self._fit, self._sample, self.folds = fit, fit.study.sample, fit.repeats[0].folds
        self._scoring = Scoring(self._sample, self.folds, fit.predictions)
        self._reference = int(self._sample.shares.argmax())
        sample, trained = self._sample, fit.repeats[0].trained
        chosen = [set(selected_keys([fold.choices], "phrases", "included")) for fold in trained]
        keys = sorted(key for key in set().union(*chosen) if not is_number(key))
        with one_blas_thread():
            features = EffectFeatures.of(sample, fit.method.reads, keys)
            text, arms = features.text(sample.covariates), sample.indicators
            arm_means = sample.weights @ fit.predictions.adjusted / len(sample)
            targets = np.column_stack([sample.y - arms @ arm_means, arms[:, 1:]])
            targets[sample.weights == 0] = np.average(targets, axis=0, weights=sample.weights)
            self._features, directions = features.with_directions(text, targets, self.folds)
        blocks = self._features.blocks(sample.covariates, fit.predictions, text[0], directions)
        self._columns = np.hstack(blocks)
        self._blocks = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        _concepts, _table, _meaning, *predictions = blocks
        singles = scale(np.hstack(predictions)).clip(-3, 3)
        self._calibrators = np.column_stack([np.ones(len(sample)), singles, singles**2])
        corpus = sample.covariates.corpus
        self.concepts = concepts = [] if corpus is None else corpus.reveal(features.concepts)
        # A fold may use only the concepts that were chosen without it.
        self._usable = np.ones((len(trained), len(self._blocks)), bool)
        self._usable[:, : len(concepts)] = [[key in own for key in concepts] for own in chosen]
        self._may_fit = np.random.default_rng(0).random(len(sample)) < MAX_ROWS / len(sample)

    def _residuals(self, arm: int, reference: int) -> _Residuals:
        sample, predicted = self._sample, self._fit.predictions
        chances = self._scoring.propensity
        chance = chances[:, arm] / chances[:, [arm, reference]].sum(axis=1)
        modelled = predicted.adjusted[:, arm] - predicted.adjusted[:, reference]
        outcome = sample.y - predicted.adjusted[:, reference] - chance * modelled
        weights = sample.weights * sample.indicators[:, [arm, reference]].sum(axis=1)
        root = np.sqrt(weights * self._precision)
        # What the models miss along their own predictions would pass for a varying effect.
        basis = orthonormal_basis(root[:, None] * self._calibrators)
        both = root[:, None] * np.column_stack([sample.indicators[:, arm] - chance, outcome])
        both = beyond(basis, both) * (root > 0)[:, None]
        return _Residuals(both[:, 0], both[:, 1], modelled)

    @cached_property
    def _precision(self) -> Array:
        """By row, from the noise where predictions are alike, as a risk's goes with p(1 - p)."""
        predicted = self._fit.predictions.adjusted
        squares = self._sample.residual(predicted) ** 2 * (self._sample.weights > 0)
        bins = np.searchsorted(np.quantile(level := predicted.mean(axis=1), NOISE_CUTS), level)
        noise = np.bincount(bins, squares) / np.maximum(np.bincount(bins), 1)
        return 1 / (noise[bins] + NOISE_FLOOR * squares.mean() + 1e-100)

    def _fitted(self, residuals: _Residuals, rows: Array, usable: Array) -> tuple[float, Array]:
        """From some rows: the weight of the modelled effect, and the features' coefficients."""
        rows = np.flatnonzero(rows & self._may_fit & (residuals.treatment != 0))
        coef = np.zeros(len(self._blocks))
        if len(rows) < 2:
            return 0.0, coef
        has_concept = self._columns[rows, : len(self.concepts)] > 0
        sides = (has_concept[side * residuals.treatment[rows] > 0].sum(axis=0) for side in (1, -1))
        usable = usable.copy()
        usable[: len(self.concepts)] &= np.minimum(*sides) >= MIN_ROWS
        flat, left = residuals.left_by_a_constant(rows), residuals.left_by(residuals.modelled, rows)
        # The modelled effect is the start, as far as it beats a constant. A negative weight would
        # only find that a model fitted without a fold errs against that fold.
        step = flat - left
        trust = float(np.clip(flat @ step / (step @ step + 1e-300), 0, 1))
        unexplained = np.sum((flat - trust * step) ** 2)
        nats = len(rows) / 2 * np.log((flat @ flat + 1e-300) / (unexplained + 1e-300))
        trust *= _belief(nats)
        target = flat - trust * step
        target = target.clip(-OUTLIER * target.std(), OUTLIER * target.std())
        columns = residuals.beyond_a_constant(self._columns[:, usable], rows)
        with one_blas_thread():
            found = fit_blocks(columns, target, np.unique_inverse(self._blocks[usable])[1])
        coef[usable] = _belief(found.nats + _belief(nats) * nats) * found.coef
        return trust, coef

    def _variation(self, residuals: _Residuals, trust: float, coef: Array) -> Array:
        return trust * residuals.modelled + self._columns @ coef

    @cached_property
    def _averages(self) -> Array:
        """By arm: its AIPW mean with the correction. Like the estimate, it comes from all rows."""
        sample, fit = self._sample, self._fit
        scoring, members = self._scoring, sample.weights
        inverse = members[:, None] * sample.indicators / scoring.propensity
        means = [scoring.mean(arm, own, members) for arm, own in enumerate(inverse.T)]
        if (trend := fit.extrapolation) is not None:
            means = [mean + trend.of_arm(arm, sample, members) for arm, mean in enumerate(means)]
        return np.array([mean.value - means[self._reference].value for mean in means])

    def _by_arm(self, rows: Array, usable: Array) -> tuple[EffectModel, Array]:
        """The model from some rows, and its effects in all (rows x arms)."""
        sample = self._sample
        coefs, trusts = np.zeros((len(usable), sample.n_arms)), np.zeros(sample.n_arms)
        effects = np.zeros(sample.indicators.shape)
        for arm in np.delete(np.arange(sample.n_arms), self._reference).tolist():
            residuals = self._residuals(arm, self._reference)
            trusts[arm], coefs[:, arm] = self._fitted(residuals, rows, usable)
            effects[:, arm] = self._variation(residuals, trusts[arm], coefs[:, arm])
        levels = self._averages - np.average(effects, axis=0, weights=sample.weights)
        return EffectModel(self._features, self._reference, coefs, trusts, levels), effects + levels

    @cached_property
    def held_out(self) -> Array:
        """Rows x arms: against the reference arm."""
        effects = np.zeros(self._sample.indicators.shape)
        for fold, usable in enumerate(self._usable):
            rows = self.folds == fold
            effects[rows] = self._by_arm(~rows, usable)[1][rows]
        return effects

    @cached_property
    def model(self) -> EffectModel:
        """Fitted to all rows, with the concepts that most folds chose."""
        every_row = np.ones(len(self.folds), bool)
        return self._by_arm(every_row, self._usable.mean(axis=0) > 0.5)[0]

    def p_value(self, pair: tuple[int, int], among: Array) -> float:
        """That the effect is constant `among` some rows. Each fold is predicted from the folds
        before it alone, as predictions that go both ways would count each pair of rows twice."""
        residuals, terms = self._residuals(*pair), np.zeros(len(self.folds))
        for fold in range(1, len(self._usable)):
            rows = np.flatnonzero((self.folds == fold) & among)
            predicted = self._variation(
                residuals, *self._fitted(residuals, self.folds < fold, self._usable[fold])
            )
            expected = residuals.beyond_a_constant(predicted, rows)
            flat = residuals.left_by_a_constant(rows)
            # A later fold has a better model, whatever size its shrinkage leaves it.
            terms[rows] = np.sqrt(fold) * flat * expected / (np.linalg.norm(expected) + 1e-300)
        groups = self._fit.study.groups
        if not (error := standard_error(terms - terms.mean(), groups)):
            return 1.0
        # The bias that prediction leaves may vary from row to row, by as much as it is in doubt.
        if (trend := self._fit.extrapolation) is not None:
            allowance = np.linalg.norm(trend.errors[:, pair] @ [1, -1])
            left = residuals.left_by_a_constant(np.arange(len(terms)))
            weighted = residuals.treatment / np.mean(residuals.treatment**2)
            error *= np.hypot(1, allowance / standard_error(weighted * left, groups))
        n_groups = None if groups is None else int(groups.max()) + 1
        two_sided = Inference(float(terms.mean()), error, n_groups).p_value
        return two_sided / 2 if terms.mean() > 0 else 1 - two_sided / 2
