"""The two ways in which text can leave an effect unidentified."""

from __future__ import annotations

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.estimation.nuisances import Predictions
from dowhy_text.inputs.sample import Sample

NO_OVERLAP = 0.02  # of an arm's share: below this propensity a row has no counterpart in the arm
MAX_WITHOUT_OVERLAP = 0.25
GIVEN_AWAY = 0.05  # the share of a binary outcome's variance left when text has given it away


def lacks_overlap(propensity: Array, shares: Array) -> Array:
    """Rows x arms."""
    return propensity < NO_OVERLAP * shares


def find_obstacle(sample: Sample, predictions: Predictions, without_overlap: float) -> str | None:
    if without_overlap > MAX_WITHOUT_OVERLAP:
        return (
            f"overlap has collapsed: for {without_overlap:.0%} of the rows in question the "
            "confounders all but rule out one of the arms"
        )
    if sample.outcome.binary:
        spread = sample.y.var()
        error = np.mean(sample.residual(predictions.outcome) ** 2)
        if error < GIVEN_AWAY * spread and predictions.from_text.var() > spread / 2:
            return "the text gives away the outcome, which leaves nothing for treatment to explain"
    return None


def not_identified(obstacle: str) -> str:
    return (
        f"The effect is not identified, because {obstacle}. Pass text that was written after the "
        "fact to exclude=, or keep to rows for which both arms were possible."
    )
