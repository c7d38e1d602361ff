"""One fold for a continuous treatment.

The method is trained twice, each time with its own selection from the text: to predict the dose,
and to predict the outcome with the dose as one more column of the table.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from dowhy_text.arrays import Array
from dowhy_text.designs.dose.bands import Dose, dose_of
from dowhy_text.estimation.nuisances import FoldModel, Predictions, Trained
from dowhy_text.inputs.outcome import Outcome, outcome_of
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.inputs.treatment import Treatment
from dowhy_text.stats.dose_curve import fit_tilt, spikes_of
from dowhy_text.stats.regression import fit_regression
from dowhy_text.stats.wild import fences
from dowhy_text.stored import stored
from dowhy_text.threads import one_blas_thread

ROWS_AT_ONCE = 50_000  # each row is predicted once for every band


def _with_dose(covariates: Covariates, doses: Array) -> Covariates:
    table = np.column_stack([covariates.table, doses])
    return replace(covariates, names=[*covariates.names, "dose"], table=table)


def _at_doses(model: FoldModel, covariates: Covariates, doses: Array) -> Predictions:
    """With a column of outcomes for each of `doses`."""
    n, rows = len(covariates), np.arange(len(covariates))
    batches = np.array_split(doses, min(len(doses), 1 + n * len(doses) // ROWS_AT_ONCE))
    parts = [
        model.predict(_with_dose(covariates.take(np.tile(rows, len(batch))), np.repeat(batch, n)))
        for batch in batches
    ]

    def by_dose(arrays: list[Array]) -> Array:
        """Rows x doses."""
        return np.concatenate(arrays).reshape(len(doses), n).T

    contributions = {
        source: by_dose([part.contributions[source] for part in parts]).mean(axis=1)
        for source in parts[0].contributions
    }
    outcome = by_dose([part.outcome for part in parts])
    explicit = by_dose([part.explicit[:, 0] for part in parts]).mean(axis=1, keepdims=True)
    plain = Predictions.plain(np.ones_like(outcome), outcome, **contributions)
    return replace(plain, explicit=explicit, vectors=parts[0].vectors[:n])


def _tilt_features(expected: Array, prognosis: Array) -> Array:
    return np.column_stack([expected, expected**2 / 2, prognosis])


@stored("dose nuisances")
@dataclass(frozen=True)
class DoseNuisances:
    """Doses are standardised throughout."""

    dose: FoldModel
    outcome: FoldModel
    centres: Array
    slopes: Array  # what a level, the dose and the expected dose add to the outcome
    tilt: Array

    def predict(self, covariates: Covariates) -> Predictions:
        of_dose = self.dose.predict(covariates)
        expected, found = of_dose.outcome, _at_doses(self.outcome, covariates, self.centres)
        features = _tilt_features(expected[:, 0], found.outcome.mean(axis=1))
        propensity = softmax(self.tilt[0] + features @ self.tilt[1:], axis=1)
        correction = self.slopes[0] + self.slopes[1] * self.centres + self.slopes[2] * expected
        explicit = np.hstack([found.explicit, of_dose.explicit[:, :1]])
        return replace(found, propensity=propensity, correction=correction, explicit=explicit)


def _left_out(trained: Trained) -> Array:
    assert trained.choices.held_out is not None
    return trained.model.shift + trained.model.scale * trained.choices.held_out


def _shapes(dose: Dose, centres: Array) -> Array:
    """Bands x the ways in which the distribution of doses can lean."""
    spikes = np.isclose(dose.centres[:, None], spikes_of(dose.values))
    ranks = np.linspace(-1.7, 1.7, len(centres))  # of unit variance
    return np.column_stack([centres, centres**2 / 2, ranks, spikes])


def train_dose(sample: Sample, train: Callable[[Sample], Trained]) -> Trained:
    dose, (standard, shift, scale) = dose_of(sample), sample.standardised()
    # One wild dose must not set the scale for the rest.
    tame = dose.values.clip(*fences(dose.values, most=len(sample) // dose.n_arms))
    z, centres = (
        (doses.clip(tame.min(), tame.max()) - tame.mean()) / tame.std()
        for doses in (dose.values, dose.centres)
    )
    one_arm = Treatment(np.zeros(len(sample), int), 1)
    alone = replace(standard, treatment=one_arm, outcome=outcome_of(standard.y))
    of_dose = train(replace(alone, outcome=Outcome(z)))
    of_outcome = train(replace(alone, covariates=_with_dose(alone.covariates, z)))

    expected, weights = _left_out(of_dose), alone.weights
    with one_blas_thread():
        # What only the dose's selection found can still move the outcome, through this one slope.
        columns = np.column_stack([np.ones(len(z)), z, expected])
        slopes = fit_regression(columns, alone.y - _left_out(of_outcome), weights, np.ones(3)).coef
        prognosis = _at_doses(of_outcome.model, alone.covariates, centres).outcome.mean(axis=1)
        features = _tilt_features(expected, prognosis)
        tilt = fit_tilt(features, _shapes(dose, centres), dose.indicators, weights)

    to_outcome = abs(slopes[2]) / (alone.y.std() or 1)
    carried = [replace(f, importance=f.importance * to_outcome) for f in of_dose.choices.findings]
    choices = replace(
        of_outcome.choices, findings=of_outcome.choices.findings + carried, held_out=None
    )
    nuisances = DoseNuisances(of_dose.model, of_outcome.model, centres, slopes, tilt)
    return Trained(FoldModel(nuisances, shift, scale), choices)
