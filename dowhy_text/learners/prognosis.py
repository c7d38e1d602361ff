"""The predicted outcome, as one more column for the models of the treatment.

An outcome usually shows a confounder's shape far more clearly than a treatment does. And what the
outcome's model has found is just what the weights must balance.
"""

from __future__ import annotations

from dataclasses import replace

from dowhy_text.arrays import Array
from dowhy_text.channels.design import Column, Design, Role
from dowhy_text.learners.base import Attempt
from dowhy_text.learners.linear import LinearOutcome
from dowhy_text.selection.select import Selection

PROGNOSIS = "outcome/prognosis"


def prognosis(outcomes: Array) -> Design:
    """From rows x arms."""
    return Design(
        len(outcomes), {PROGNOSIS: Column(outcomes.mean(axis=1), "outcome", Role.REQUIRED)}
    )


def with_prognosis(selection: Selection, outcome: Attempt) -> Selection:
    model = selection.model
    if model.ridge is None and isinstance(outcome.predictor, LinearOutcome):
        return selection  # the treatment's model has the same terms already
    fitted = outcome.predictor.predict(model.design)
    held_out = fitted + (outcome.held_out - model.sample.treatment.own(fitted))[:, None]
    return replace(selection, model=model.with_columns(prognosis(held_out)).with_term((PROGNOSIS,)))
