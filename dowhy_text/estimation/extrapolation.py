"""The bias that prediction leaves.

No model learns all that a text means from a few thousand rows, and what it misses still confounds.
But the data show how treatment and outcome grow alike as two documents do. Following that trend to
documents that are identical gives the effect with nothing in the text left over. Its gap to the
same effect under the fitted models is their bias.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.estimation.likeness import Likeness, independent_rows
from dowhy_text.estimation.nuisances import Predictions
from dowhy_text.estimation.text_confounding import TextConfounding
from dowhy_text.inputs.sample import OUTLIER, Sample
from dowhy_text.stats.regression import beyond, orthonormal_basis
from dowhy_text.stats.scores import Score

MAX_TABLE_SHARE = 0.02  # of the rows: a wider table enters only through its predictions


@dataclass(frozen=True)
class Extrapolation:
    shifts: Array  # by arm: what to add to the outcomes that were not seen, relative to the others
    influence: Array  # rows x arms
    trends: Array  # by arm: the part of its shift that no row shows, and only the trend gives
    errors: Array  # independent sources x arms: the SD that each adds to the shifts
    row_scale: Array  # by row: its bias, as a multiple of the shifts
    calls_for_reading: bool

    def of_arm(self, arm: int, sample: Sample, members: Array) -> Score:
        """What to add to an arm's mean. The rows that are in the arm need nothing."""
        weights = members * self.row_scale / members.sum()
        mix = weights.sum() * (np.arange(sample.n_arms) == arm) - weights @ sample.indicators
        return Score(float(self.shifts @ mix), self.influence @ mix)


def row_scale_of(sample: Sample, predictions: Predictions) -> Array:
    """A confounder moves a risk in proportion to p (1 - p), and any other outcome evenly."""
    if not sample.outcome.binary:
        return np.ones(len(sample))
    risks = (predictions.outcome - sample.y.min()) / np.ptp(sample.y)
    spread = (risks * (1 - risks)).mean(axis=1)
    overlap = 1 - (predictions.propensity**2).sum(axis=1)
    return spread / (np.average(spread, weights=overlap + 1e-9) + 1e-9)


def _fixed_columns(sample: Sample, predictions: Predictions, rows: Array) -> Array:
    """What the table, the phrases and the numbers explain, which needs no extrapolation."""
    parts = [predictions.explicit, predictions.instruments]
    if (table := sample.covariates.table).shape[1] < MAX_TABLE_SHARE * len(rows):
        parts.append(table)
    return orthonormal_basis(np.hstack([part[rows] for part in parts]))


def linear_outcomes(sample: Sample, predictions: Predictions) -> tuple[Array, Array]:
    """The outcome with wild residuals drawn in, and what the confounders alone lead to expect."""
    predicted = predictions.adjusted
    residual = np.where(sample.weights > 0, sample.residual(predicted), 0)
    limit = OUTLIER * residual[sample.weights > 0].std()
    fitted, expected = sample.treatment.linear_part(
        predicted, predictions.propensity, sample.shares
    )
    return fitted + residual.clip(-limit, limit), expected


def extrapolate(sample: Sample, predictions: Predictions) -> Extrapolation | None:
    """From held-out predictions. None if the text tells no rows apart."""
    rows, axes = independent_rows(sample), sample.treatment.axes(sample.shares)
    fixed, treatments = _fixed_columns(sample, predictions, rows), axes[sample.arms[rows]]
    outcome, expected = (values[rows] for values in linear_outcomes(sample, predictions))

    # The models' own slopes, which are those of double machine learning.
    residuals = beyond(fixed, treatments - predictions.propensity[rows] @ axes)
    unexpected, solution = beyond(fixed, outcome - expected), np.linalg.pinv(residuals)
    models_slopes = solution @ unexpected
    models_influence = solution * (unexpected - residuals @ models_slopes)

    likeness = Likeness.of(sample.covariates.take(rows), predictions.vectors[rows])
    remainder = outcome - treatments @ models_slopes
    by_axis = [TextConfounding(likeness, fixed, axis, remainder) for axis in treatments.T]
    slopes = [slope for confounding in by_axis if (slope := confounding.slope()) is not None]
    if len(slopes) < len(by_axis):
        return None

    # Each is the slope in one axis alone, and so holds some of the others'. This parts them.
    parting = solution @ solution.T * (residuals**2).sum(axis=0)
    influence = np.zeros((len(sample), sample.n_arms))
    by_slopes = parting @ [slope.influence for slope in slopes]
    influence[rows] = len(sample) * (axes @ (by_slopes - models_influence)).T
    to_arms = axes @ parting
    return Extrapolation(
        shifts=to_arms @ [slope.slope for slope in slopes],
        influence=influence - influence.mean(axis=0),
        trends=to_arms @ [slope.extrapolation for slope in slopes],
        errors=(to_arms * [slope.extra_sd for slope in slopes]).T,
        row_scale=row_scale_of(sample, predictions),
        calls_for_reading=likeness.meaning is None
        and any(each.is_worth_reading() for each in by_axis),
    )
