"""Whether the text calls for the encoder: a quick look at what the phrases leave."""

from __future__ import annotations

import numpy as np

from dowhy_text.channels.design_matrix import Role
from dowhy_text.estimation.likeness import Likeness, independent_rows
from dowhy_text.estimation.text_confounding import TextConfounding
from dowhy_text.inputs.sample import Sample
from dowhy_text.methods.stages import Settings, select_columns
from dowhy_text.stats.regression import orthonormal_basis

MIN_ROWS = 200  # fewer cannot train a selector on what the encoder reads
MAX_ROWS = 12_000  # what these cannot show is too slight to be worth the encoder's time
# Of the treatment's variance: where phrases leave less, there is no overlap and so no estimate.
LEAST_UNEXPLAINED = 0.02


def is_worth_reading(sample: Sample, off: frozenset[str]) -> bool:
    """`sample` has arms, and an outcome in every row."""
    rng = np.random.default_rng(0)
    if len(rows := independent_rows(sample, MAX_ROWS)) < MIN_ROWS:
        return False
    sample = sample.take(rows).standardised()[0]
    selection = select_columns(
        sample, Settings(off | {"selector", "instruments", "second start"}), None, rng
    )[0]
    model = selection.model
    # Concepts that are only the visible part of a trait count towards what is left of it.
    visible = set(model.design.named(Role.CONCEPT) if selection.is_partial else [])
    terms = [term for term in model.treatment.terms if not visible.intersection(term)]
    fixed = orthonormal_basis(model.design.products(terms))
    likeness = Likeness.of(sample.covariates)
    if sample.n_arms == 1 or sample.known.propensity is not None:  # only the outcome counts
        alone = TextConfounding(likeness, fixed, rng.normal(size=len(sample)), sample.y)
        return alone.is_worth_reading(for_prediction=True)
    unexplained = model.treatment.residual.var(axis=0)
    if (unexplained < LEAST_UNEXPLAINED * sample.indicators[:, 1:].var(axis=0)).all():
        return False
    return any(
        TextConfounding(likeness, fixed, treatment, sample.y).is_worth_reading()
        for treatment in sample.treatment.axes(sample.shares)[sample.arms].T
    )
