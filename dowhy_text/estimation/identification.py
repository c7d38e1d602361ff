"""The two ways in which text can leave an effect unidentified."""

from __future__ import annotations

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.estimation.leaks import Leak
from dowhy_text.estimation.nuisances import Predictions
from dowhy_text.inputs.sample import Sample

NO_OVERLAP = 0.02  # of an arm's share: below this propensity a row has no counterpart in the arm
MAX_WITHOUT_OVERLAP = 0.25
GIVEN_AWAY = 0.05  # the share of a binary outcome's variance left when text has given it away
_GIVEN_AWAY = "the text gives away the outcome, which leaves nothing for treatment to explain"


def lacks_overlap(propensity: Array, shares: Array) -> Array:
    """Rows x arms."""
    return propensity < NO_OVERLAP * shares


def find_obstacle(
    sample: Sample, predictions: Predictions, without_overlap: float, leaks: list[Leak]
) -> str | None:
    if without_overlap > MAX_WITHOUT_OVERLAP:
        return (
            f"overlap has collapsed: for {without_overlap:.0%} of the rows in question the "
            "confounders all but rule out one of the arms"
        )
    given_away = any(leak.fatal for leak in leaks)
    if sample.outcome.binary:
        spread, error = sample.y.var(), np.mean(sample.residual(predictions.outcome) ** 2)
        given_away |= error < GIVEN_AWAY * spread and predictions.from_text.var() > spread / 2
    return _GIVEN_AWAY if given_away else None


def not_identified(obstacle: str, never_treated: bool = False) -> str:
    """`never_treated` says that the cause is a kind of patient, whom no exclusion would cure."""
    cure = (
        "keep to rows for which both arms were possible. If several rows belong to one patient, "
        "or are near-copies, name them with groups=."
    )
    if obstacle == _GIVEN_AWAY:
        cure = "if it truly was known beforehand, exclude it and make it a column of the table."
    elif never_treated:
        return f"The effect is not identified, because {obstacle}. To mend that, {cure}"
    return (
        f"The effect is not identified, because {obstacle}. Pass text that was written after the "
        f"fact to exclude=, or {cure}"
    )
