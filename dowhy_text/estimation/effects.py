"""From a cross-fit to the effect of one arm against another, on a target population."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.estimation.identification import find_obstacle, lacks_overlap
from dowhy_text.estimation.targets import Target
from dowhy_text.methods import CTAM
from dowhy_text.stats import scores
from dowhy_text.stats.scores import Inference, Score
from dowhy_text.stats.sensitivity import Sensitivity, omitted_variable_bounds

DOUBT = 0.4  # of the bias correction, which extrapolates: this much of it counts as error


@dataclass(frozen=True)
class Contrast:
    """`pair` is the treated arm and the control. Repeats are combined by averaging their scores."""

    fit: CrossFit
    pair: tuple[int, int]
    target: Target
    score_name: str

    @property
    def _paper(self) -> bool:
        return self.fit.method.preset == "paper"

    @property
    def caliper(self) -> float | None:
        method = self.fit.method
        return (
            method.caliper if isinstance(method, CTAM) and self.score_name == "matching" else None
        )

    @cached_property
    def left_out(self) -> Array:
        """The target's rows that lack a match within the caliper, in any repeat."""
        sample = self.fit.study.sample
        unmatched = np.zeros(len(sample), bool)
        for neighbours in self.fit.neighbours if self.caliper else ():
            for arm in self.pair:
                unmatched |= (sample.arms != arm) & (neighbours.distances[:, arm, 0] > self.caliper)
        return unmatched & (self.target.members(sample.arms) != 0)

    @cached_property
    def members(self) -> Array:
        return self.target.members(self.fit.study.sample.arms) * ~self.left_out

    @cached_property
    def _propensities(self) -> list[Array]:
        shares = self.fit.study.shares
        return [scores.bounded(r.predictions.propensity, shares) for r in self.fit.repeats]

    def _inverse_weights(self, repeat: int) -> Array:
        indicators, propensity = self.fit.study.sample.indicators, self._propensities[repeat]
        return scores.inverse_weights(indicators, propensity, self.target.membership)[:, self.pair]

    def _weights(self, repeat: int) -> Array:
        if self.score_name != "matching":
            return self._inverse_weights(repeat)
        indicators, neighbours = self.fit.study.sample.indicators, self.fit.neighbours[repeat]
        return np.column_stack(
            [neighbours.weights(a, indicators[:, a], self.members, self.caliper) for a in self.pair]
        )

    @cached_property
    def weights(self) -> Array:
        """Rows x 2: each row's weight in the treated arm and in the control."""
        return np.mean([self._weights(r) for r in range(len(self.fit.repeats))], axis=0)

    def _arm_mean(self, repeat: int, side: int, weights: Array) -> Score:
        outcome, target = self.fit.study.sample.outcome, self.members
        predictions, arm = self.fit.repeats[repeat].predictions, self.pair[side]
        if self.score_name == "ipw":
            return scores.weighted_mean(outcome, weights, target if self._paper else weights)
        predicted = predictions.adjusted[:, arm]
        augmented = scores.augmented_mean(outcome, predicted, weights, target)
        if self.score_name == "or":
            plug_in = scores.weighted_mean(predicted, target, target)
            # The plug-in's own spread ignores the error of the model, and covers almost never.
            return plug_in if self._paper else replace(augmented, value=plug_in.value)
        if self.score_name == "matching" and self._paper:
            return replace(augmented, value=float(weights @ outcome / target.sum()))
        return augmented

    def arm_mean(self, side: int) -> Score:
        """The mean potential outcome of the treated arm (0) or the control (1)."""
        parts = [
            self._arm_mean(r, side, self._weights(r)[:, side]) for r in range(len(self.fit.repeats))
        ]
        influence = np.mean([part.influence for part in parts], axis=0)
        return Score(float(np.mean([part.value for part in parts])), influence)

    @cached_property
    def score(self) -> Score:
        return self.arm_mean(0) - self.arm_mean(1)

    @property
    def _corrected(self) -> float:
        """How far the correction for diffuse confounding moved the estimate."""
        correction = self.fit.predictions.correction[:, self.pair]
        moved = ((self.members[:, None] - self.weights) * correction).sum(axis=0) @ [1, -1]
        return float(moved / self.members.sum())

    @cached_property
    def share_without_overlap(self) -> float:
        if self.target.new_rows is not None:
            propensity, members = self.target.new_rows.propensity, None
        else:
            propensity, members = self.fit.predictions.propensity, self.members
        lacking = lacks_overlap(propensity, self.fit.study.shares)[:, self.pair].any(axis=1)
        return float(np.average(lacking, weights=members))

    @cached_property
    def obstacle(self) -> str | None:
        """Why the effect is not identified, if it is not."""
        sample, predictions = self.fit.study.sample, self.fit.predictions
        if not self.members.any():
            return "the target has no rows" + " with a match in the caliper" * bool(self.caliper)
        if obstacle := find_obstacle(sample, predictions, self.share_without_overlap):
            return obstacle
        if (self.weights != 0).sum(axis=0).min() < 2:
            return "the target has fewer than two rows to draw on in one of the arms"
        return None

    @cached_property
    def inference(self) -> Inference:
        if self.obstacle:
            return Inference(np.nan, np.inf)
        clusters, method = self.fit.study.groups, self.fit.method
        if self._paper and self.score_name != "matching":
            rng = np.random.default_rng(method.random_state)
            error = scores.bootstrap_error(self.score.influence, clusters, rng)
        else:
            error = scores.standard_error(self.score.influence, clusters)
        error = float(np.hypot(error, DOUBT * self._corrected))
        return Inference(
            self.score.value, error, None if clusters is None else int(clusters.max()) + 1
        )

    @cached_property
    def unadjusted(self) -> Inference:
        """The plain difference in means."""
        study = self.fit.study
        arms = study.sample.indicators.T[list(self.pair)]
        treated, control = (scores.weighted_mean(study.sample.outcome, arm, arm) for arm in arms)
        difference = treated - control
        return Inference(
            difference.value, scores.standard_error(difference.influence, study.groups)
        )

    @cached_property
    def row_effects(self) -> Array:
        """One effect for each row of the data, or for each new row."""
        treated, control = self.pair
        if self.target.new_rows is not None:
            adjusted = self.target.new_rows.adjusted
            effects = adjusted[:, treated] - adjusted[:, control]
        else:
            outcomes = [self._potential_outcomes(r) for r in range(len(self.fit.repeats))]
            effects = np.where(self.left_out, np.nan, np.mean(outcomes, axis=0) @ [1, -1])
        return np.full(len(effects), np.nan) if self.obstacle else effects

    def _potential_outcomes(self, repeat: int) -> Array:
        sample, predicted = self.fit.study.sample, self.fit.repeats[repeat].predictions.adjusted
        if self.score_name != "matching":
            return predicted[:, self.pair]
        neighbours, rows = self.fit.neighbours[repeat], np.arange(len(sample))

        def matched(values: Array) -> Array:
            return np.column_stack(
                [neighbours.mean_of(values, a, self.caliper) for a in range(sample.n_arms)]
            )

        if self._paper:
            imputed = matched(sample.outcome)
            imputed[rows, sample.arms] = sample.outcome
            return imputed[:, self.pair]
        # The matches' residuals are mostly noise: trust them as far as they predict a row's own.
        residual = sample.residual(predicted)
        local = matched(residual)
        own = local[rows, sample.arms]
        trust = np.clip(own @ residual / (own @ own + 1e-300), 0, 1)
        return (predicted + trust * local)[:, self.pair]

    def sensitivity(
        self, outcome_share: float, treatment_share: float, level: float
    ) -> Sensitivity:
        if self.obstacle:
            raise ValueError(f"The effect is not identified, so it has no bounds: {self.obstacle}.")
        sample, size = self.fit.study.sample, self.members.mean()
        squares, representers = [], []
        for number, repeat in enumerate(self.fit.repeats):
            squares.append(sample.residual(repeat.predictions.outcome) ** 2)
            propensity = self._propensities[number]
            chance = (self.target.membership * propensity).sum(axis=1) * ~self.left_out
            moment = self.members * chance * (1 / propensity[:, self.pair]).sum(axis=1)
            representer = self._inverse_weights(number) @ [1, -1] * ~self.left_out
            debiased = 2 * moment - representer**2
            representers.append((debiased if debiased.mean() > 0 else representer**2) / size**2)
        moments = np.mean(squares, axis=0), np.mean(representers, axis=0)
        groups = self.fit.study.groups
        return omitted_variable_bounds(
            self.score, *moments, groups, outcome_share, treatment_share, level
        )
