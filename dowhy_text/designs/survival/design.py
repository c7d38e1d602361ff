"""The survival design. Its effect is a difference in restricted mean survival."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.designs.incomplete import IncompleteDesign
from dowhy_text.designs.survival.hazards import Hazards, with_martingale
from dowhy_text.designs.survival.outcome import EVENT, TimeToEvent, read_status, time_to_event
from dowhy_text.designs.survival.tables import SurvivalDiagnostics, SurvivalMeasures
from dowhy_text.estimation.nuisances import Trained
from dowhy_text.estimation.study import Study
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.treatment import MIN_ARM_ROWS
from dowhy_text.methods.base import Method

SURVIVORS_LEFT = 0.02  # a curve that has fallen below this is known from there on


@dataclass(frozen=True, kw_only=True)
class Survival(IncompleteDesign):
    measures = SurvivalMeasures
    diagnostics = SurvivalDiagnostics
    losses = "censoring"
    outcome: ClassVar[type[TimeToEvent]] = TimeToEvent

    event: pd.Series
    horizon: Any
    time_unit: str | None = None

    @property
    def other_outcome_columns(self) -> list[Hashable]:
        return [self.event.name]

    def read_causes(self) -> Array:
        status = read_status(self.event, ' == "dead"')
        if not np.isin(status, (0, 1)).all():
            values = ", ".join(f"{value:g}" for value in np.unique(status)[:5])
            raise ValueError(
                f"The event column {self.event.name!r} must be True or 1 where the event was seen, "
                f"and False or 0 where the time is censored, but has the values {values}. If 0 is "
                "censored and the others are competing risks, name the one of interest, as in "
                "cause=1."
            )
        return status.astype(int)

    def read_outcome(self, column: pd.Series) -> TimeToEvent:
        outcome = self.outcome.read(column, self.read_causes(), self.horizon, self.time_unit)
        if EVENT not in outcome.causes:
            raise ValueError(
                f"No row has the event {self.event.name!r} by horizon={outcome.horizon:g}. Give "
                f"the horizon in the units of {column.name!r}, or in days if that holds durations."
            )
        return outcome

    def check(self, study: Study, method: Method) -> None:
        sample, outcome = study.sample, time_to_event(study.sample)
        for label, rows in zip(study.arms.shown, sample.indicators.T > 0, strict=True):
            left = 1 - outcome.aalen_johansen(sample.weights * rows)[:, -1].sum()
            reached = outcome.times[np.sort(outcome.last[rows])[-MIN_ARM_ROWS:][0]]
            if reached < outcome.horizon and left > SURVIVORS_LEFT and outcome.censored[rows].any():
                raise ValueError(
                    f"In arm {label!r} of {study.arms.name!r}, fewer than {MIN_ARM_ROWS} rows have "
                    f"{study.outcome_name!r} reach horizon={outcome.horizon:g}, so survival there "
                    f"is unknown. Choose a horizon of at most {reached:.4g}."
                )
        super().check(study, method)

    def for_screening(self, sample: Sample) -> Sample:
        return with_martingale(sample, *time_to_event(sample).endings[0])

    def fit_completion(
        self, method: Method, sample: Sample, train: Callable[[Sample], Trained]
    ) -> Hazards:
        return Hazards.fit(sample, method.settings().off)

    def in_words(self, sample: Sample) -> str:
        outcome = time_to_event(sample)
        horizon = outcome.horizon_in_words
        return (
            f"Follow-up ended at {horizon}. The {outcome.censored.sum():,} times censored before "
            "then were completed by doubly robust pseudo-outcomes, from discrete-time hazard "
            "models of the event and of censoring. This assumes that censoring is independent of "
            "the event, given the treatment and the confounders."
        )

    def describe_losses(self, sample: Sample) -> dict[str, str]:
        outcome = time_to_event(sample)
        return {
            "Unit of time": outcome.unit or "that of the outcome's column; name it with time_unit=",
            "Censored": f"{outcome.censored.sum():,} of {len(sample):,} before the horizon",
        }
