"""The bias that the text leaves, from confounders that are known in a sample of the rows.

In those rows, the treatment's slope can be found with the labels and without. The gap between the
two is bias that the rows themselves show, whether or not the text holds any sign of it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.stats import norm

from dowhy_text.arrays import Array, Sparse
from dowhy_text.estimation.extrapolation import Extrapolation, linear_outcomes, row_scale_of
from dowhy_text.estimation.label_sampling import LabelSampling
from dowhy_text.estimation.likeness import Likeness
from dowhy_text.estimation.nuisances import Predictions
from dowhy_text.inputs.sample import Sample
from dowhy_text.stats.bias_posterior import UNEXPLAINED, BiasEvidence, Blend
from dowhy_text.stats.scores import Score, standard_error
from dowhy_text.stats.two_phase import completed_slopes, predicted_labels, slopes_of


def learn_labels(sample: Sample, predictions: Predictions, folds: Array) -> Array:
    """From the text, the table, and what all the rows taught the models."""
    assert sample.known.labels is not None
    covariates = sample.covariates
    learned = np.hstack([predictions.propensity, predictions.outcome])
    learned = (learned - learned.mean(axis=0)) / (learned.std(axis=0) + 1e-12)
    features: list[Array | Sparse] = [
        part / np.sqrt(max(part.shape[1], 1)) for part in (learned, covariates.table)
    ]
    if covariates.has_text:
        likeness = Likeness.of(covariates, predictions.vectors)
        kernel = likeness.meaning or likeness.wording
        features += [weight**0.5 * gram.features[gram.documents] for weight, gram in kernel]
    return predicted_labels(features, sample.known.labels, folds)


@dataclass(frozen=True)
class Validation:
    """Slopes are on the treatment's axes, and become shifts of the arms at the end."""

    sample: Sample
    predictions: Predictions
    trend: Extrapolation | None
    groups: Array | None
    predicted_labels: Array

    @cached_property
    def sampling(self) -> LabelSampling:
        return LabelSampling.of(self.sample, self.predictions, self.groups)

    @cached_property
    def label_weights(self) -> Array:
        return self.sample.weights * self.sampling.weights

    @cached_property
    def _axes(self) -> Array:
        return self.sample.treatment.axes(self.sample.shares)

    @cached_property
    def _outcomes(self) -> tuple[Array, Array]:
        return linear_outcomes(self.sample, self.predictions)

    @property
    def _treatments(self) -> tuple[Array, Array]:
        """Rows x axes: as received, and as expected."""
        return self._axes[self.sample.arms], self.predictions.propensity @ self._axes

    def _slopes(self, outcome: Array, columns: Array, *controls: Array) -> list[Score]:
        fixed = np.column_stack([self.predictions.explicit, *controls])
        return slopes_of(outcome, columns, fixed, self.sample.weights)

    def _slopes_with_labels(self, columns: Array, *controls: Array) -> list[Score]:
        assert self.sample.known.labels is not None
        fixed = np.column_stack([self.predictions.explicit, *controls])
        given = np.nan_to_num(self.sample.known.labels), self.sample.weights, self.label_weights
        return completed_slopes(self._outcomes[0], columns, fixed, *given)

    def _variance(self, score: Score) -> float:
        return standard_error(score.influence, self.groups) ** 2

    @cached_property
    def _gaps(self) -> list[Score]:
        """The slopes with the labels, less the models' own."""
        (outcome, expected), (received, chances) = self._outcomes, self._treatments
        aside = self.predictions.instruments
        models = self._slopes(outcome - expected, received - chances, aside)
        full = self._slopes_with_labels(received, aside, chances, expected, self.predicted_labels)
        return [one - other for one, other in zip(full, models, strict=True)]

    def _share_log_likelihood(self, axis: int) -> Array:
        """What the text says of the treatment also predicts the outcome. With the labels known,
        only the share of that confounding which does not run through them is left."""
        received, chances = self._treatments
        controls = received, self.predictions.instruments
        whole = self._slopes(self._outcomes[0], chances, *controls)[axis]
        left = self._slopes_with_labels(chances, *controls)[axis]
        misfits = [left - whole * part for part in UNEXPLAINED[:, 0]]
        errors = np.sqrt([self._variance(misfit) + 1e-300 for misfit in misfits])
        return norm.logpdf([misfit.value for misfit in misfits] / errors)[:, None]

    @cached_property
    def _trend_slopes(self) -> list[tuple[Score, float]]:
        """Each with the variance that does not come from sampling."""
        trend = self.trend
        assert trend is not None
        return [
            (Score(trend.shifts @ mix, trend.influence @ mix), np.sum((trend.errors @ mix) ** 2))
            for mix in np.linalg.pinv(self._axes)
        ]

    @cached_property
    def _evidence(self) -> list[BiasEvidence]:
        largest = np.subtract(*self._outcomes).std() / np.subtract(*self._treatments).std(axis=0)
        return [
            BiasEvidence(
                trend=trend.value,
                trend_variance=self._variance(trend) + allowance,
                gap=gap.value,
                gap_variance=self._variance(gap),
                largest_bias=largest[axis],
                share_log_likelihood=self._share_log_likelihood(axis),
            )
            for axis, (gap, (trend, allowance)) in enumerate(
                zip(self._gaps, self._trend_slopes, strict=True)
            )
        ]

    def _joined(self, axis: int, blend: Blend) -> tuple[Score, float]:
        """The bias, and the SD that its influence does not show."""
        parts = (
            self._trend_slopes[axis][0] * blend.trend_weight,
            self._gaps[axis] * blend.gap_weight,
        )
        shown = sum(map(self._variance, parts))
        return parts[0] + parts[1], np.sqrt(max(blend.variance - shown, 0))

    @cached_property
    def correction(self) -> Extrapolation:
        axes, biases = self._axes, self._gaps
        errors = unchecked = np.zeros(len(biases))
        if self.trend is not None:
            blends = [evidence.blend() for evidence in self._evidence]
            joined = [self._joined(axis, blend) for axis, blend in enumerate(blends)]
            biases, errors = [bias for bias, _ in joined], np.array([sd for _, sd in joined])
            unchecked = np.linalg.pinv(axes) @ self.trend.trends * [1 - b.share for b in blends]
        influence = np.column_stack([bias.influence for bias in biases]) @ axes.T
        return Extrapolation(
            shifts=axes @ [bias.value for bias in biases],
            influence=influence - influence.mean(axis=0),
            trends=axes @ unchecked,
            errors=(axes * errors).T,
            row_scale=row_scale_of(self.sample, self.predictions),
            calls_for_reading=False,
        )

    def errors_saved(self, n_labels: int) -> Array:
        """Sources x arms, as `Extrapolation.errors`: what so many labels would take away."""
        n_so_far, n_rows = self.sampling.labelled.sum(), len(self.sample)
        part_saved = (1 / n_so_far - 1 / n_labels) / (1 / n_so_far - 1 / n_rows)
        not_sampled = np.sqrt(1 - 1 / self.sampling.weights.clip(1))
        saved = [
            part_saved * self._variance(replace(gap, influence=not_sampled * gap.influence))
            for gap in self._gaps
        ]
        if self.trend is not None:
            saved = [
                now.blend().variance
                - replace(now, gap_variance=now.gap_variance - less).blend().variance
                for now, less in zip(self._evidence, saved, strict=True)
            ]
        return (self._axes * np.sqrt(np.maximum(saved, 0))).T
