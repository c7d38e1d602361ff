"""Whether the text calls for the encoder: a quick look at what the phrases leave."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dowhy_text.channels.design import Role
from dowhy_text.estimation.extrapolation import MIN_ROWS
from dowhy_text.estimation.likeness import Likeness, fit_likeness, independent_rows
from dowhy_text.inputs.dose import Dose
from dowhy_text.inputs.incomplete import Survival, recorded
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.treatment import Treatment
from dowhy_text.methods.pipeline import Settings, select_columns
from dowhy_text.methods.survival import with_martingale
from dowhy_text.selection.diffuse import is_diffuse

MAX_ROWS = 12_000  # what these cannot show is too slight to be worth the encoder's time


def _plain(sample: Sample) -> Sample:
    """With arms, and an outcome in every row: near enough for a look."""
    if isinstance(outcome := sample.outcome, Survival):
        sample = with_martingale(sample, outcome.last, outcome.ended)
    if isinstance(dose := sample.treatment, Dose):
        sample = replace(sample, treatment=Treatment(dose.sides((1, 0)).argmin(axis=1), 2))
    return recorded(sample)


def left_by_phrases(sample: Sample, off: frozenset[str]) -> Likeness | None:
    """None if there is no sign of anything."""
    sample = _plain(sample)
    if len(rows := independent_rows(sample, MAX_ROWS)) < MIN_ROWS:
        return None
    sample = sample.take(rows).standardised()[0]
    settings = Settings(off | {"selector", "instruments"})
    selection = select_columns(sample, settings, None, np.random.default_rng(0))[0]
    if not is_diffuse(model := selection.model, selection.partial):
        return None
    outcome = model.outcome
    of_arms = [j for j, term in enumerate(outcome.terms) if model.has_arm(term)]
    y = model.sample.y - outcome.matrix[:, of_arms] @ outcome.coef[of_arms, 0]
    # Concepts that are only the visible part of what is diffuse count towards it.
    visible = set(model.design.named(Role.CONCEPT) if selection.partial else [])
    fixed = [term for term in model.treatment.terms if not visible.intersection(term)]
    return fit_likeness(sample, None, model.design.products(fixed), y, quick=True)
