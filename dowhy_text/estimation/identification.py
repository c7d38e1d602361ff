"""The ways in which the data can leave an effect unidentified."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.estimation.leaks import Leak
from dowhy_text.estimation.nuisances import Predictions
from dowhy_text.inputs.sample import Sample

NO_OVERLAP = 0.02  # of an arm's share: below this propensity a row has no counterpart in the arm
MAX_WITHOUT_OVERLAP = 0.25
GIVEN_AWAY = 0.05  # the share of a binary outcome's variance left when text has given it away

EXCLUDE = "Pass text that was written after the fact to exclude=, or"
RESTRICT = (
    "keep to rows for which both arms were possible. If several rows belong to one patient, or are "
    "near-copies, name them with groups="
)


@dataclass(frozen=True)
class Violation:
    """Why an effect is not identified. Without a `cure`, it is a lack of overlap."""

    reason: str
    cure: str = ""

    def advice(self, never_treated: bool = False) -> str:
        """`never_treated` says that the cause is a kind of patient, whom no exclusion cures."""
        return self.cure or f"{'To mend that,' if never_treated else EXCLUDE} {RESTRICT}"

    def message(self, never_treated: bool) -> str:
        return f"The effect is not identified, because {self.reason}. {self.advice(never_treated)}."


def lacks_overlap(propensity: Array, shares: Array) -> Array:
    """Rows x arms."""
    return propensity < NO_OVERLAP * shares


def find_violation(
    sample: Sample, predictions: Predictions, without_overlap: float, leaks: list[Leak]
) -> Violation | None:
    if without_overlap > MAX_WITHOUT_OVERLAP:
        return Violation(
            f"overlap has collapsed: for {without_overlap:.0%} of the rows in question the "
            "confounders all but rule out one of the arms"
        )
    given_away = any(leak.fatal for leak in leaks)
    if sample.outcome.binary:
        spread, error = sample.y.var(), np.mean(sample.residual(predictions.outcome) ** 2)
        given_away |= bool(error < GIVEN_AWAY * spread and predictions.from_text.var() > spread / 2)
    if not given_away:
        return None
    return Violation(
        "the text gives away the outcome, which leaves nothing for treatment to explain",
        f"{EXCLUDE} if it truly was known beforehand, exclude it and make it a column of the table",
    )


def unobserved_violation(sample: Sample, pair: tuple[int, int], members: Array) -> Violation | None:
    share, reason = sample.outcome.never_observed(pair, members)
    return Violation(reason, sample.outcome.cure) if share > MAX_WITHOUT_OVERLAP else None
