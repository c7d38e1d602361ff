"""The one place that decides what kind of study the user's columns and options make."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from dowhy_text.designs.base import StudyDesign
from dowhy_text.designs.competing_risks import CompetingRisks
from dowhy_text.designs.dose.bands import looks_continuous
from dowhy_text.designs.dose.design import DoseResponse
from dowhy_text.designs.missing import DoseWithMissingOutcomes, MissingOutcomes
from dowhy_text.designs.survival.design import Survival
from dowhy_text.estimation.study import Study
from dowhy_text.inputs.outcome import outcome_numbers


def design_for_learner(continuous: bool) -> StudyDesign:
    """An EconML learner knows its kind of treatment, and has an outcome in every row."""
    return DoseResponse() if continuous else StudyDesign()


def choose_design(
    treatment: pd.Series,
    outcome: pd.Series,
    original: Study | None,
    *,
    missing_outcome: str | None,
    event: pd.Series | None,
    cause: object,
    **follow_up: Any,
) -> StudyDesign:
    """`original` is the study that a refuter refits, and `follow_up` has `Survival`'s options."""
    if original is None:
        continuous = looks_continuous(treatment)
    else:
        continuous = isinstance(original.design, DoseResponse)
        if outcome.name != original.outcome_name:  # a refuter's dummy outcome is not a time
            event = None
    if event is not None:
        if continuous:
            raise ValueError(
                f"Survival curves are for arms, and {treatment.name!r} looks continuous. Cut it "
                "into arms with pd.cut, or make the outcome the event by the horizon, if that is "
                "known."
            )
        if cause is None:
            return Survival(event=event, **follow_up)
        return CompetingRisks(event=event, cause=cause, **follow_up)
    check_codes = original is None  # a resample repeats an outlier, which must not make it a code
    if missing_outcome and np.isnan(outcome_numbers(outcome, check_codes=False)).any():
        return (DoseWithMissingOutcomes if continuous else MissingOutcomes)(check_codes=check_codes)
    return (DoseResponse if continuous else StudyDesign)(check_codes=check_codes)
