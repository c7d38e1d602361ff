"""Whether the text calls for the encoder: a quick look at what the phrases leave."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.estimation.extrapolation import Comparison
from dowhy_text.estimation.likeness import Likeness, independent_rows
from dowhy_text.estimation.text_confounding import TextConfounding
from dowhy_text.inputs.dose import Dose
from dowhy_text.inputs.incomplete import Survival, recorded
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.treatment import Treatment
from dowhy_text.methods.pipeline import Settings, select_columns
from dowhy_text.methods.survival import with_martingale
from dowhy_text.stats.regression import orthonormal_basis

MIN_ROWS = 200  # fewer cannot train a selector on what the encoder reads
MAX_ROWS = 12_000  # what these cannot show is too slight to be worth the encoder's time


def _plain(sample: Sample) -> Sample:
    """With arms, and an outcome in every row: near enough for a look."""
    if isinstance(outcome := sample.outcome, Survival):
        sample = with_martingale(sample, outcome.last, outcome.ended)
    if isinstance(dose := sample.treatment, Dose):
        sample = replace(sample, treatment=Treatment(dose.sides((1, 0)).argmin(axis=1), 2))
    return recorded(sample)


def is_worth_reading(sample: Sample, off: frozenset[str]) -> bool:
    sample, rng = _plain(sample), np.random.default_rng(0)
    if len(rows := independent_rows(sample, MAX_ROWS)) < MIN_ROWS:
        return False
    sample = sample.take(rows).standardised()[0]
    selection = select_columns(sample, Settings(off | {"selector", "instruments"}), None, rng)[0]
    selected = selection.model.treatment.matrix

    def confounding(rows: Array, treatment: Array) -> TextConfounding:
        likeness = Likeness.of(sample.covariates.take(rows))
        return TextConfounding(
            likeness, orthonormal_basis(selected[rows]), treatment, sample.y[rows]
        )

    if sample.n_arms == 1:  # noise stands in for the treatment
        alone = confounding(np.arange(len(sample)), rng.normal(size=len(sample)))
        return alone.is_worth_reading(for_prediction=True)
    return any(
        confounding(each.rows, each.position[sample.arms[each.rows]]).is_worth_reading()
        for each in Comparison.all_in(sample)
    )
