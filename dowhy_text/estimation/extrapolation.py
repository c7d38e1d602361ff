"""The bias that prediction leaves.

No model learns all that a text means from a few thousand rows, and what it misses still confounds.
But the data show how treatment and outcome grow alike as two documents do. Following that trend to
documents that are identical gives the effect with nothing in the text left over. Its gap to the
same effect under the fitted models is their bias.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.estimation.likeness import Likeness, independent_rows
from dowhy_text.estimation.nuisances import Predictions
from dowhy_text.estimation.text_confounding import TextConfounding
from dowhy_text.inputs.dose import Dose
from dowhy_text.inputs.sample import OUTLIER, Sample
from dowhy_text.stats.regression import beyond, orthonormal_basis
from dowhy_text.stats.scores import Score

MAX_TABLE_SHARE = 0.02  # of the rows: a wider table enters only through its predictions


@dataclass(frozen=True)
class Extrapolation:
    shifts: Array  # by arm: what to add to the outcomes that were not seen, relative to the others
    influence: Array  # rows x arms
    trends: Array  # by arm: the part of its shift that no row shows, and only the trend gives
    doubts: Array  # independent errors x arms: the SD that each adds to the shifts
    reach: Array  # by row: its bias, in shifts
    calls_for_reading: bool

    def of_arm(self, arm: int, sample: Sample, members: Array) -> Score:
        """What to add to an arm's mean. The rows that are in the arm need nothing."""
        weights = members * self.reach / members.sum()
        mix = weights.sum() * (np.arange(sample.n_arms) == arm) - weights @ sample.indicators
        return Score(float(self.shifts @ mix), self.influence @ mix)

    def with_shifts(self, shifts: Array) -> Extrapolation:
        """To carry the trends or the doubts to any target."""
        return replace(self, shifts=shifts)


@dataclass(frozen=True)
class Comparison:
    """Some rows that lie on one line between two treatments, at 0 and 1."""

    rows: Array
    position: Array  # by arm

    @classmethod
    def all_in(cls, sample: Sample) -> Iterator[Comparison]:
        """Each arm against the largest; or for a dose, its ends, between which all rows lie."""
        rows = independent_rows(sample)
        if isinstance(dose := sample.treatment, Dose):
            yield cls(rows, (dose.centres - dose.centres[0]) / np.ptp(dose.centres))
            return
        largest = sample.shares.argmax()
        for arm in np.delete(np.arange(sample.n_arms), largest):
            in_either = np.isin(sample.arms[rows], [arm, largest])
            yield cls(rows[in_either], 1.0 * (np.arange(sample.n_arms) == arm))


def _reach(sample: Sample, predictions: Predictions) -> Array:
    """A confounder moves a risk in proportion to p (1 - p), and any other outcome evenly."""
    if not sample.outcome.binary:
        return np.ones(len(sample))
    risks = (predictions.outcome - sample.y.min()) / np.ptp(sample.y)
    spread, overlap = (
        (risks * (1 - risks)).mean(axis=1),
        1 - (predictions.propensity**2).sum(axis=1),
    )
    return spread / (np.average(spread, weights=overlap + 1e-9) + 1e-9)


def _fixed_columns(sample: Sample, predictions: Predictions, rows: Array) -> Array:
    """What the table, the phrases and the numbers explain, which needs no extrapolation."""
    parts = [predictions.explicit, predictions.instruments]
    if (table := sample.covariates.table).shape[1] < MAX_TABLE_SHARE * len(rows):
        parts.append(table)
    return orthonormal_basis(np.hstack([part[rows] for part in parts]))


def _of_comparison(
    sample: Sample, predictions: Predictions, comparison: Comparison
) -> Extrapolation | None:
    rows, position = comparison.rows, comparison.position
    if not len(rows):
        return None
    treatment, predicted = position[sample.arms[rows]], predictions.adjusted[rows]
    chances = predictions.propensity[rows] * np.isin(np.arange(sample.n_arms), sample.arms[rows])
    chances /= chances.sum(axis=1, keepdims=True) + 1e-300
    residual = sample.residual(predictions.adjusted)[rows]
    residual = residual.clip(-OUTLIER * residual.std(), OUTLIER * residual.std())
    if isinstance(sample.treatment, Dose):  # the curve itself is taken out, which leaves a line
        outcome, unexpected = predicted @ sample.shares + residual, residual
    else:
        outcome = predicted[np.arange(len(rows)), sample.arms[rows]] + residual
        unexpected = outcome - (chances * predicted).sum(axis=1)

    fixed = _fixed_columns(sample, predictions, rows)
    surprise = beyond(fixed, treatment - chances @ position)
    models_weights = surprise / (surprise @ surprise + 1e-300)
    models_slope = models_weights @ unexpected
    vectors = predictions.vectors[rows] if predictions.vectors.size else None
    likeness = Likeness.of(sample.covariates.take(rows), vectors)
    confounding = TextConfounding(likeness, fixed, treatment, outcome - models_slope * treatment)
    if (slope := confounding.slope()) is None:
        return None

    influence = np.zeros(len(sample))
    models_residual = beyond(fixed, unexpected) - models_slope * surprise
    influence[rows] = slope.influence - models_weights * models_residual
    return Extrapolation(
        shifts=(slope.regression + slope.extrapolation) * position,
        influence=np.outer(len(sample) * (influence - influence.mean()), position),
        trends=slope.extrapolation * position,
        doubts=slope.doubt * position[None],
        reach=_reach(sample, predictions),
        calls_for_reading=vectors is None and confounding.is_worth_reading(),
    )


def extrapolate(sample: Sample, predictions: Predictions) -> Extrapolation | None:
    """From held-out predictions. None if the text tells no rows apart."""
    found = (_of_comparison(sample, predictions, each) for each in Comparison.all_in(sample))
    if not (parts := [part for part in found if part is not None]):
        return None
    return Extrapolation(
        shifts=np.sum([part.shifts for part in parts], axis=0),
        influence=np.sum([part.influence for part in parts], axis=0),
        trends=np.sum([part.trends for part in parts], axis=0),
        doubts=np.vstack([part.doubts for part in parts]),
        reach=parts[0].reach,
        calls_for_reading=any(part.calls_for_reading for part in parts),
    )
