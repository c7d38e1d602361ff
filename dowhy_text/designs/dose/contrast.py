"""A dose-response curve, by smoothing the pseudo-outcome of Kennedy et al. (2017)."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.designs.dose.bands import Dose, Doses, dose_of
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.estimation.extrapolation import Extrapolation
from dowhy_text.estimation.identification import (
    MAX_WITHOUT_OVERLAP,
    Violation,
    find_violation,
    lacks_overlap,
    unobserved_violation,
)
from dowhy_text.inputs.treatment import MIN_ARM_ROWS
from dowhy_text.stats import scores
from dowhy_text.stats.dose_curve import Smoother
from dowhy_text.stats.scores import Inference, Score

NEAR = 0.1  # of the span of the bands' centres: rows this close to a dose speak for it


@dataclass(frozen=True)
class DoseContrast(Contrast):
    """Its `pair` is the two bands in which the doses lie."""

    doses: tuple[float, float] = field(kw_only=True)  # the treated dose and the control
    n_knots: int | None = field(default=None, kw_only=True)  # None to choose by cross-validation

    @property
    def bands(self) -> Doses:
        assert isinstance(self.fit.study.arms, Doses)
        return self.fit.study.arms

    @property
    def dose(self) -> Dose:
        return dose_of(self.sample)

    @property
    def labels(self) -> list[str]:
        return [f"{dose:.10g}" for dose in self.doses]

    @property
    def compared_values(self) -> tuple[object, object]:
        return self.doses

    @property
    def other_arms(self) -> list[int]:
        return []

    def mean_under(self, value: object) -> float:
        return self.at(self.bands.dose(value, "x")).value

    @property
    def treatment_residual(self) -> Array:
        residual = self.dose.residual(self.fit.served_propensity, 0)[:, 0]
        return residual / (self.doses[0] - self.doses[1])

    @cached_property
    def _inside(self) -> Array:
        """Each row's membership, apart from its sample weight, with a weighted mean of 1."""
        weights = self.sample.weights
        return self.members / np.where(weights, weights, 1) * weights.sum() / self.members.sum()

    @cached_property
    def _stabilised(self) -> list[Array]:
        """For each repeat: how much commoner a row's dose is overall than in rows like it."""
        sample = self.sample
        return [
            self._inside * (sample.indicators * sample.shares / scoring.propensity).sum(axis=1)
            for scoring in self.scorings
        ]

    @cached_property
    def stabilised_weights(self) -> Array:
        return self.sample.weights * np.mean(self._stabilised, axis=0)

    @cached_property
    def _pseudo_outcomes(self) -> Array:
        """Repeats x rows. Their mean at a dose is the curve's value there."""
        found = []
        for scoring, weights in zip(self.scorings, self._stabilised, strict=True):
            predicted = scoring.predictions.adjusted
            curve = self.dose.factual(np.average(predicted, axis=0, weights=self.members)[None])
            found.append(curve + weights * self.sample.residual(predicted))
        return np.array(found)

    @cached_property
    def smoother(self) -> Smoother:
        if self.n_knots is not None:
            return Smoother(self.dose.values, self.sample.weights, self.n_knots)
        target = self._pseudo_outcomes.mean(axis=0)
        return Smoother.best(self.dose.values, self.sample.weights, target)

    @cached_property
    def _residuals(self) -> Array:
        return self.smoother.left_out_residuals(self._pseudo_outcomes.mean(axis=0))

    def _mean_at(self, dose: float, trend: Extrapolation | None) -> Score:
        shares, at = self.smoother.shares(dose), self.bands.at(dose)
        predicted = self.fit.predictions.adjusted @ at
        sampling = scores.weighted_mean(predicted, self.members, self.members).influence
        value = shares @ self._pseudo_outcomes.mean(axis=0)
        mean = Score(float(value), len(shares) * shares * self._residuals + sampling)
        return mean if trend is None else mean + self._shift_at(dose, trend)

    def _shift_at(self, dose: float, trend: Extrapolation) -> Score:
        at = self.bands.at(dose)
        first, *rest = (
            trend.of_arm(band, self.sample, self.members) * at[band]
            for band in np.flatnonzero(at).tolist()
        )
        return sum(rest, first)

    def _shift(self, side: int, trend: Extrapolation) -> Score:
        return self._shift_at(self.doses[side], trend)

    def arm_mean(self, side: int) -> Score:
        return self._mean_at(self.doses[side], self.extrapolation)

    def at(self, dose: float) -> Inference:
        """The population's mean outcome, had all of it been given this dose."""
        if self.violation_at(dose):
            return Inference(np.nan, np.inf, level=self.level)
        unseen = self._unseen_event_errors((self.near(dose) * self.stabilised_weights)[:, None])
        mean = self._mean_at(dose, self.extrapolation)
        return self._with_error(mean, self._bias_at(dose), unseen)

    def _bias_at(self, dose: float) -> float:
        """A bias in the slope turns the curve about the mean dose."""
        middle = np.average(self.dose.values, weights=self.members)
        return float((dose - middle) / (self.doses[0] - self.doses[1]))

    @property
    def bias_by_side(self) -> Array:
        return np.array([self._bias_at(dose) for dose in self.doses])

    @cached_property
    def _shares(self) -> Array:
        return np.column_stack([self.smoother.shares(dose) for dose in self.doses])

    def near(self, dose: float) -> Array:
        """A mask of the rows that got about this dose."""
        return np.abs(self.dose.values - dose) <= NEAR * np.ptp(self.bands.centres)

    @property
    def compared_rows(self) -> dict[str, Array]:
        return {f"near {dose:.10g}": self.near(dose) for dose in self.doses}

    @cached_property
    def weights(self) -> Array:
        """For the diagnostics: they make the rows near each dose stand for the population."""
        return np.column_stack([self.near(dose) * self.stabilised_weights for dose in self.doses])

    @property
    def _spread_between_repeats(self) -> float:
        return float(np.std(self._pseudo_outcomes @ self._shares @ [1, -1]))

    @property
    def _error_without_overlap(self) -> float:
        """A curve borrows from the doses beside it, so a band that a row lacks is no gap."""
        return 0.0

    def support(self, dose: float) -> tuple[int, float, float]:
        """The population's rows near a dose, their effective size after weighting, and the share
        of the population for which the confounders all but rule that dose out."""
        near, lacking = self.near(dose), self._lacking[self.bands.band(dose)]
        size = scores.effective_size(np.abs(near * self.stabilised_weights))
        return int(np.count_nonzero(near * self.members)), float(size), float(lacking)

    @cached_property
    def _lacking(self) -> Array:
        new = self.estimand.new_rows
        lacking = lacks_overlap((new or self.fit.predictions).propensity, self.sample.shares)
        return np.average(lacking, axis=0, weights=None if new else self.members)

    def violation_at(self, dose: float) -> Violation | None:
        (rows, size, lacking), band = self.support(dose), int(self.bands.band(dose))
        cure = "Compare doses that diagnostics.support shows as supported"
        if lacking > MAX_WITHOUT_OVERLAP:
            return Violation(
                f"the dose {dose:g} has no support: the confounders all but rule it out for "
                f"{lacking:.0%} of the rows in question",
                f"{cure}, or pass text that records the dose to exclude=",
            )
        if size < MIN_ARM_ROWS:
            return Violation(
                f"the dose {dose:g} has no support: only {rows} of the rows in question got about "
                f"that much, with an effective size of {size:.0f}",
                cure,
            )
        return unobserved_violation(self.sample, (band, band), self.members) or self._given_away

    @cached_property
    def _given_away(self) -> Violation | None:
        return find_violation(self.sample, self.fit.predictions, 0.0, self.fit.leaks)

    @cached_property
    def violation(self) -> Violation | None:
        if not self.members.any():
            return Violation("the target has no rows")
        return self.violation_at(self.doses[0]) or self.violation_at(self.doses[1])

    @cached_property
    def unadjusted_smoother(self) -> Smoother:
        return replace(self.smoother, weights=self.estimand.compared(self.sample))

    @property
    def unadjusted_coefficients(self) -> Array:
        treated, control = map(self.unadjusted_smoother.shares, self.doses)
        return treated - control

    @cached_property
    def unadjusted(self) -> Inference:
        shares, y = self.unadjusted_coefficients, self.sample.y
        influence = len(y) * shares * self.unadjusted_smoother.left_out_residuals(y)
        score = Score(float(shares @ y), influence)
        near = np.column_stack([self.near(dose) for dose in self.doses])
        return self._without_models(score, near * self.estimand.compared(self.sample)[:, None])

    @cached_property
    def row_effects(self) -> Array:
        new = self.estimand.new_rows
        difference = self.bands.difference(*self.doses)
        shifts = 0 if self.extrapolation is None else self.extrapolation.shifts
        effects = ((new or self.fit.predictions).adjusted + shifts) @ difference
        effects = effects if new else self.fit.study.for_rows(effects)
        return np.full(len(effects), np.nan) if self.violation else effects

    @property
    def sensitivity_moments(self) -> tuple[Array, Array]:
        """A row's squared representer is averaged over the doses that it might have got. At the
        dose that it did get, a few rows with large weights would decide the mean."""
        sample, weights = self.sample, self.sample.weights
        squares = weights * sample.residual(self.fit.predictions.outcome) ** 2
        # A share holds its row's weight, so its square holds it twice.
        squared_shares = len(sample) * (self._shares @ [1, -1]) ** 2 / np.where(weights, weights, 1)
        rarity = np.mean([sample.shares / each.propensity for each in self.scorings], axis=0)
        return squares, weights * self._inside**2 * (rarity @ (squared_shares @ sample.indicators))

    def under(self, fit: CrossFit) -> Contrast:
        # Other knots would be another question, with a representer of another size.
        return replace(self, fit=fit, n_knots=self.smoother.n_knots)
