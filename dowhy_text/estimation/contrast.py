"""From a cross-fit and an estimand to one effect, with its standard error."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.estimation.estimand import Estimand
from dowhy_text.estimation.extrapolation import Extrapolation
from dowhy_text.estimation.identification import (
    Violation,
    find_violation,
    lacks_overlap,
    unobserved_violation,
)
from dowhy_text.estimation.scoring import Scoring
from dowhy_text.inputs.sample import Sample
from dowhy_text.stats import scores
from dowhy_text.stats.rare_events import unseen_event_error
from dowhy_text.stats.regression import slope_weights
from dowhy_text.stats.scores import LEVEL, Inference, Score

DIFFERENCE = np.array([1.0, -1.0])  # how an effect moves with the two arms' means


@dataclass(frozen=True)
class Contrast:
    """Repeats are combined by averaging their scores."""

    fit: CrossFit
    estimand: Estimand
    score_name: str
    extrapolates: bool = True
    level: float = LEVEL  # of every interval that is made from it

    @property
    def pair(self) -> tuple[int, int]:
        return self.estimand.pair

    @property
    def labels(self) -> list[str]:
        """Of the treated arm and the control."""
        return [self.fit.study.arms.shown[arm] for arm in self.pair]

    @property
    def compared_values(self) -> tuple[object, object]:
        """The treatment's two values, as a saved model keeps them."""
        labels = self.fit.study.arms.labels
        return labels[self.pair[0]], labels[self.pair[1]]

    @property
    def other_arms(self) -> list[int]:
        return [arm for arm in range(self.sample.n_arms) if arm not in self.pair]

    @property
    def compared_rows(self) -> dict[str, Array]:
        """For the diagnostics: the rows of the treated arm and of the control, by name."""
        return dict(zip(self.labels, self.sample.treatment.sides(self.pair).T, strict=True))

    @property
    def sample(self) -> Sample:
        return self.fit.study.sample

    @property
    def scorings(self) -> list[Scoring]:
        return self.fit.scorings[self.score_name]

    @cached_property
    def left_out(self) -> Array:
        """The population's rows that the score cannot serve, in any repeat."""
        unserved = np.any([scoring.unserved(self.estimand) for scoring in self.scorings], axis=0)
        return unserved & (self.estimand.members(self.sample) != 0)

    @cached_property
    def _served(self) -> Estimand:
        return self.estimand.within(~self.left_out)

    @cached_property
    def members(self) -> Array:
        return self._served.members(self.sample)

    @cached_property
    def _weights(self) -> list[Array]:
        return [scoring.weights(self._served) for scoring in self.scorings]

    @cached_property
    def weights(self) -> Array:
        """Rows x 2: each row's weight in the treated arm and in the control."""
        return np.mean(self._weights, axis=0)

    def _arm_means(self, side: int) -> list[Score]:
        means = [
            scoring.mean(self.pair[side], weights[:, side], self.members)
            for scoring, weights in zip(self.scorings, self._weights, strict=True)
        ]
        if self.extrapolation is None:
            return means
        shift = self._shift(side, self.extrapolation)
        return [mean + shift for mean in means]

    def _shift(self, side: int, trend: Extrapolation) -> Score:
        return trend.of_arm(self.pair[side], self.sample, self.members)

    @property
    def extrapolation(self) -> Extrapolation | None:
        return self.fit.extrapolation if self.extrapolates else None

    @cached_property
    def without_extrapolation(self) -> Contrast:
        return self if self.extrapolation is None else replace(self, extrapolates=False)

    def arm_mean(self, side: int) -> Score:
        """The mean potential outcome of the treated arm (0) or the control (1)."""
        parts = self._arm_means(side)
        influence = np.mean([part.influence for part in parts], axis=0)
        return Score(float(np.mean([part.value for part in parts])), influence)

    def mean_under(self, value: object) -> float:
        """The mean potential outcome under a treatment, which is that of the treated side."""
        return np.nan if self.violation else self.arm_mean(0).value

    @property
    def treatment_residual(self) -> Array:
        """What double machine learning regresses on, scaled so that its slope is this effect."""
        return (self.sample.indicators - self.fit.served_propensity)[:, self.pair[0]]

    @cached_property
    def score(self) -> Score:
        return self.arm_mean(0) - self.arm_mean(1)

    def _moved_by(self, shift: Array) -> float:
        """How far the estimate moves when `shift` (rows x arms) joins the predicted outcomes."""
        moved = ((self.members[:, None] - self.weights) * shift[:, self.pair]).sum(axis=0)
        return float(moved @ [1, -1] / self.members.sum())

    @cached_property
    def _left_by_instruments(self) -> Score:
        """How far the estimate would move if the slope in their index were taken in full."""
        sample, terms = self.sample, np.zeros(len(self.sample))
        for predictions in (repeat.predictions for repeat in self.fit.repeats):
            index = predictions.instruments
            if (rows := index.any(axis=1)).any():  # those of the folds that set something aside
                moves = [self._moved_by(np.tile(part[:, None], sample.n_arms)) for part in index.T]
                controls = (sample.indicators - predictions.propensity)[rows, 1:]
                weights = slope_weights(index[rows], controls, sample.weights[rows]) @ moves
                terms[rows] += weights * sample.residual(predictions.adjusted)[rows]
        terms /= len(self.fit.repeats)
        return Score(float(terms.sum()), len(terms) * (terms - terms.mean()))

    @cached_property
    def share_without_overlap(self) -> float:
        if self.estimand.new_rows is not None:
            propensity, members = self.estimand.new_rows.propensity, None
        else:
            propensity, members = self.fit.predictions.propensity, self.members
        lacking = lacks_overlap(propensity, self.sample.shares)[:, self.pair].any(axis=1)
        return float(np.average(lacking, weights=members))

    @cached_property
    def violation(self) -> Violation | None:
        """Why the effect is not identified, if it is not."""
        if not self.members.any():
            matched = " with a match in the caliper" if self.left_out.any() else ""
            return Violation(f"the target has no rows{matched}")
        evidence = self.fit.predictions, self.share_without_overlap, self.fit.leaks
        found = find_violation(self.sample, *evidence)
        found = found or unobserved_violation(self.sample, self.pair, self.members)
        if found is None and (self.weights != 0).sum(axis=0).min() < 2:
            return Violation("the target has fewer than two rows to draw on in one of the arms")
        return found

    def carried(self, shifts: Array) -> float:
        """What some shifts of the arms come to in this effect."""
        assert self.extrapolation is not None
        shifted = replace(self.extrapolation, shifts=shifts)
        return self._shift(0, shifted).value - self._shift(1, shifted).value

    @property
    def extrapolated(self) -> float:
        """The part of the estimate that rests on a trend, and that no row shows."""
        return 0.0 if self.extrapolation is None else self.carried(self.extrapolation.trends)

    @cached_property
    def allowance(self) -> float:
        """The error that does not come from sampling, and so that no resampling shows."""
        errors = [] if self.extrapolation is None else list(self.extrapolation.errors)
        return float(np.linalg.norm([self._left_by_instruments.value, *map(self.carried, errors)]))

    @property
    def added_variance(self) -> float:
        """What the interval counts beyond the sampling error of the uncorrected score."""
        plain = self.without_extrapolation.score.influence
        whole = self._with_error(self.score, 1.0, self.unseen_event_errors).std_error
        return whole**2 - scores.standard_error(plain, self.fit.study.groups) ** 2

    @property
    def _spread_between_repeats(self) -> float:
        """It joins the error in full, as in Chernozhukov et al. (2018)."""
        repeats = zip(self._arm_means(0), self._arm_means(1), strict=True)
        return float(np.std([treated.value - control.value for treated, control in repeats]))

    @cached_property
    def _error_without_overlap(self) -> float:
        """The outcome model's own, where it alone speaks: a jackknife over the folds."""
        moves = [self._moved_by(deviation) for deviation in self.fit.fold_deviations]
        return float(np.std(moves) * np.sqrt(len(moves) - 1)) if moves else 0.0

    @property
    def bias_by_side(self) -> Array:
        """How a bias of 1 in the effect lies in the two means: in the members outside each arm."""
        outside = np.abs(self.members) @ (1 - self.sample.indicators[:, self.pair])
        return outside / (outside.sum() or 1) * [1, -1]

    def _unseen_event_errors(self, weights: Array) -> Array:
        """For the mean under each column of weights."""
        seen, outcomes = self.sample.outcome.observed()[0], self.sample.outcome.observed_amounts()
        return np.array([unseen_event_error(outcomes, column[seen]) for column in weights.T])

    @cached_property
    def unseen_event_errors(self) -> Array:
        """For each side's mean: the error that its rows cannot show if they have few events."""
        return self._unseen_event_errors(self.weights)

    @cached_property
    def n_clusters(self) -> int | None:
        """The groups that the estimate draws on, which for a subgroup may be few of them."""
        if (groups := self.fit.study.groups) is None:
            return None
        return len(np.unique(groups[(self.members != 0) | self.weights.any(axis=1)]))

    @cached_property
    def inference(self) -> Inference:
        return self.infer(self.score)

    def infer(self, score: Score, gradient: Array = DIFFERENCE) -> Inference:
        """For any figure made from the arms' means. `gradient` is how it moves with each."""
        if self.violation or np.isnan(score.value):
            return Inference(np.nan, np.inf, level=self.level)
        slope = float(gradient @ self.bias_by_side)
        return self._with_error(score, slope, gradient * self.unseen_event_errors)

    def _with_error(self, score: Score, slope: float, unseen_event_errors: Array) -> Inference:
        """A bias of 1 in the effect is `slope` in this score."""
        influence = score.influence + slope * self._left_by_instruments.influence
        sampling = self.scorings[0].standard_error(influence, self.fit.study.groups)
        others = self.allowance, self._spread_between_repeats, self._error_without_overlap
        return self._combined(
            score.value, sampling, np.r_[slope * np.array(others), unseen_event_errors]
        )

    def _combined(self, value: float, sampling_error: float, other_errors: Array) -> Inference:
        if (groups := self.fit.study.groups) is not None and (drawn_on := self.n_clusters):
            if drawn_on == 1:  # its influences cancel, which is no sign of precision
                return Inference(value, np.inf, level=self.level)
            # The sampling error has the small-sample factor of all groups, not of those drawn on.
            sampling_error *= np.sqrt((1 - 1 / (groups.max() + 1)) / (1 - 1 / drawn_on))
        error = float(np.hypot(sampling_error, np.linalg.norm(other_errors)))
        return Inference(value, error, self.n_clusters or None, self.level)

    def _without_models(self, score: Score, weights: Array) -> Inference:
        """For a plain comparison of the rows that `weights` (rows x 2) picks."""
        sampling = scores.standard_error(score.influence, self.fit.study.groups)
        return self._combined(score.value, sampling, self._unseen_event_errors(weights))

    @cached_property
    def unadjusted(self) -> Inference:
        """The plain comparison of the arms' means."""
        arms = self.sample.indicators.T[list(self.pair)] * self.estimand.compared(self.sample)
        treated, control = (scores.weighted_mean(self.sample.y, arm, arm) for arm in arms)
        return self._without_models(treated - control, arms.T)

    @property
    def weighted_only(self) -> Inference:
        """The comparison of the weighted arms, with no outcome model."""
        treated, control = (scores.weighted_mean(self.sample.y, w, w) for w in self.weights.T)
        return self._without_models(treated - control, self.weights)

    @property
    def unadjusted_coefficients(self) -> Array:
        """Each row's coefficient in that comparison, which is linear in the outcome."""
        arms = self.sample.indicators[:, self.pair] * self.estimand.compared(self.sample)[:, None]
        return arms / arms.sum(axis=0) @ DIFFERENCE

    @cached_property
    def row_effects(self) -> Array:
        """One effect for each row of the data, or for each new row."""
        stage = self.fit.row_effects
        if self.estimand.new_effects is not None:
            effects = self.estimand.new_effects[:, self.pair] @ DIFFERENCE
        else:
            outcomes = (scoring.potential_outcomes() for scoring in self.scorings)
            by_arm = np.mean(list(outcomes), axis=0) if stage is None else stage.held_out
            effects = np.where(self.left_out, np.nan, by_arm[:, self.pair] @ DIFFERENCE)
            effects = self.fit.study.for_rows(effects)
        return np.full(len(effects), np.nan) if self.violation else effects

    @property
    def sensitivity_moments(self) -> tuple[Array, Array]:
        """Their means are the variance of the outcome's noise, and of the Riesz representer."""
        sample, size = self.sample, self.members.mean()
        squares, representers, weights = [], [], sample.weights / sample.weights.mean()
        for scoring in self.scorings:
            squares.append(weights * sample.residual(scoring.predictions.outcome) ** 2)
            chance = (self._served.membership * scoring.propensity).sum(axis=1)
            moment = self.members * chance * (1 / scoring.propensity[:, self.pair]).sum(axis=1)
            representer = self._served.inverse_weights(sample, scoring.propensity) @ [1, -1]
            # Both hold a row's weight twice.
            moment, square = np.array([moment, representer**2]) / np.where(weights, weights, 1)
            debiased = 2 * moment - square
            representers.append((debiased if debiased.mean() > 0 else square) / size**2)
        return np.mean(squares, axis=0), np.mean(representers, axis=0)

    def between(self, treated: int, control: int) -> Contrast:
        """The same population, and two other arms."""
        if (treated, control) == self.pair:
            return self
        return replace(self, estimand=replace(self._served, pair=(treated, control)))

    def under(self, fit: CrossFit) -> Contrast:
        """The same question, put to other models of the same rows."""
        estimand = self._served.under(fit.study.sample, fit.predictions.propensity)
        return replace(self, fit=fit, estimand=estimand, score_name="aipw")
