"""The bias that prediction leaves.

No model learns all that a text means from a few thousand rows, and what it misses still confounds.
But the data show how treatment and outcome grow alike as two documents do. Following that trend to
documents that are identical gives the effect with nothing in the text left over. Its gap to the
same effect under the fitted models is their bias.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.estimation.likeness import fit_likeness, independent_rows
from dowhy_text.estimation.nuisances import Predictions
from dowhy_text.inputs.dose import Between, Dose
from dowhy_text.inputs.outcome import Outcome
from dowhy_text.inputs.sample import OUTLIER, Sample
from dowhy_text.stats.scores import Score
from dowhy_text.stats.variance_components import Components

MIN_ROWS = 200  # with fewer, the trend is lost in noise
MAX_TABLE_SHARE = 0.02  # of the rows: a wider table enters only through its predictions
LEAST_CHANCE = 0.5  # of the treatment's unexplained variance, which is taken to be chance


@dataclass(frozen=True)
class Extrapolation:
    shifts: Array  # by arm: what to add to its effect against the first arm
    influence: Array  # rows x arms
    gaps: Array  # by arm: how far apart the trends put its shift
    unchecked: float  # the share of the shifts that no pair of documents can check
    reach: Array  # by row: its bias, in shifts
    calls_for_reading: bool

    def of_arm(self, arm: int, sample: Sample, members: Array) -> Score:
        """What to add to an arm's mean. The rows that are in the arm need nothing."""
        weights = members * self.reach / members.sum()
        mix = weights.sum() * (np.arange(sample.n_arms) == arm) - weights @ sample.indicators
        return Score(float(self.shifts @ mix), self.influence @ mix)

    @property
    def disagreement(self) -> Extrapolation:
        """With the gaps for shifts, to carry them to any target."""
        return replace(self, shifts=self.gaps)

    def doubt(self, size: float) -> float:
        """The unchecked part may be anything from nothing to twice what the trend gives it, and
        is likeliest in the middle. A sixth of such a range is the usual standard deviation."""
        return size * self.unchecked / 3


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


def _along_doses(sample: Sample, dose: Dose, predictions: Predictions) -> Extrapolation | None:
    """The bias in the curve's slope: that of two arms, its ends, between which each row lies."""
    along = (dose.centres - dose.centres[0]) / np.ptp(dose.centres)
    ends = Between(np.zeros(len(sample), int), 2, along[dose.arms])
    level, expected = predictions.adjusted @ sample.shares, predictions.propensity @ along
    flat = Predictions.plain(np.column_stack([1 - expected, expected]), np.outer(level, [1, 1]))
    flat = replace(flat, explicit=predictions.explicit, vectors=predictions.vectors)
    outcome = Outcome(level + sample.residual(predictions.adjusted))
    if (found := extrapolate(replace(sample, treatment=ends, outcome=outcome), flat)) is None:
        return None
    shifts, influence = found.shifts[1] * along, np.outer(found.influence[:, 1], along)
    return replace(found, shifts=shifts, influence=influence, gaps=found.gaps[1] * along)


def _slope_weights(trend: Components, arms: Array, chance: Array) -> Array:
    """Rows x arms: an outcome times these is its slopes between identical documents."""
    weights = trend.noise_weights(arms)
    # Where the text all but fixes the treatment, little is left to divide by.
    root = np.linalg.cholesky(chance.T @ chance / len(arms) + 1e-9 * np.eye(arms.shape[1]))
    inverse_root = np.linalg.inv(root)
    values, axes = np.linalg.eigh(inverse_root @ (weights.T @ arms) @ inverse_root.T)
    return weights @ inverse_root.T @ (axes / values.clip(LEAST_CHANCE)) @ axes.T @ inverse_root


def extrapolate(sample: Sample, predictions: Predictions) -> Extrapolation | None:
    """From held-out predictions. None if the likeness of documents explains nothing."""
    if isinstance(sample.treatment, Dose):
        return _along_doses(sample, sample.treatment, predictions)
    if len(rows := independent_rows(sample)) < MIN_ROWS or sample.n_arms == 1:
        return None
    some, residual = sample.take(rows), sample.residual(predictions.adjusted)[rows]
    if not np.ptp(some.y):
        return None
    limit = OUTLIER * residual.std()
    y, residual = some.y - residual + residual.clip(-limit, limit), residual.clip(-limit, limit)
    arms = some.indicators[:, 1:]
    chance = arms - (predictions.propensity[:, 1:] + predictions.instruments)[rows]
    by_models = np.linalg.pinv(chance).T
    expected = (predictions.propensity * predictions.adjusted).sum(axis=1)[rows]
    slopes = (y - expected) @ by_models

    table = some.covariates.table
    fixed = [table[:, : len(table.T) * (len(table.T) < MAX_TABLE_SHARE * len(rows))]]
    fixed += [predictions.explicit[rows], predictions.instruments[rows]]
    vectors = predictions.vectors[rows] if predictions.vectors.size else None
    y = y - arms @ slopes
    likeness = fit_likeness(some, vectors, np.hstack(fixed), y / y.std())
    if not likeness.matters:
        return None
    trends = likeness.trends
    by_each = [_slope_weights(trend, arms, chance) for trend in trends]
    by_trend = np.mean(by_each, axis=0)
    shifts, gaps = y @ by_trend, y @ (by_each[-1] - by_each[0])
    influence = np.zeros((len(sample), sample.n_arms))
    influence[rows, 1:] = (
        len(sample) * (by_trend - by_models) * (residual - chance @ shifts)[:, None]
    )
    influence -= influence.mean(axis=0)
    doubts = np.r_[0, gaps], trends[0].unchecked_share()
    reach = _reach(sample, predictions)
    return Extrapolation(np.r_[0, shifts], influence, *doubts, reach, likeness.goes_beyond_topics)
