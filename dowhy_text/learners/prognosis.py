"""The predicted outcome, as one more column for the models of the treatment.

An outcome usually shows a confounder's shape far more clearly than a treatment does. And what the
outcome's model has found is just what the weights must balance. That pays where trees or a link
found the shape. A ridge's prediction would only hand its noise to both models, which is bias.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.design import Column, Design, Role
from dowhy_text.learners.base import Attempt
from dowhy_text.selection.joint_model import JointModel
from dowhy_text.selection.select import Selection

PROGNOSIS = "outcome/prognosis"


def prognosis(outcomes: Array) -> Design:
    """From rows x arms."""
    return Design(
        len(outcomes), {PROGNOSIS: Column(outcomes.mean(axis=1), "outcome", Role.REQUIRED)}
    )


def _held_out_outcomes(outcome: Attempt, model: JointModel) -> Array:
    """Rows x arms. Being held out moves a row's other arms as it moves its own."""
    fitted, sample = outcome.predictor.predict(model.design), model.sample
    shift = outcome.held_out - sample.treatment.own(fitted)
    # Any part of the shift that is common to an arm would give the arm away.
    by_arm = shift @ sample.indicators / np.maximum(sample.indicators.sum(axis=0), 1)
    return fitted + (shift - by_arm[sample.arms])[:, None]


def with_prognosis(selection: Selection, outcome: Attempt) -> Selection:
    column = prognosis(_held_out_outcomes(outcome, selection.model))
    model = selection.model.with_columns(column).with_term((PROGNOSIS,))
    return replace(selection, model=model)
