"""Competing risks: after another kind of event, the one of interest can no longer happen.

The effect is a difference in restricted mean time lost, the area under the cumulative incidence.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.designs.survival.design import Survival
from dowhy_text.designs.survival.outcome import (
    COMPETING,
    EVENT,
    NO_EVENT,
    TimeToEvent,
    read_status,
    time_to_event,
)
from dowhy_text.designs.survival.tables import SurvivalMeasures
from dowhy_text.inputs.sample import Sample


class TimeLost(TimeToEvent):
    def restricted_mean(self, incidence: Array) -> Array:
        return self.time_lost(incidence)


class IncidenceMeasures(SurvivalMeasures):
    template, curve_name = "competing_risks.html", "cumulative_incidence"
    mean_name, restricted_name = "restricted mean time lost", "restricted mean time lost"
    hazard_name, time_name = "cause-specific hazard ratio", "the time lost to the event"

    @property
    def event_name(self) -> str:
        design = self.study.design
        assert isinstance(design, CompetingRisks)
        return f"{design.event.name} = {design.cause}"


@dataclass(frozen=True, kw_only=True)
class CompetingRisks(Survival):
    measures, outcome = IncidenceMeasures, TimeLost

    cause: object

    def read_causes(self) -> Array:
        status = read_status(self.event, '.map({"none": 0, "relapse": 1, "death": 2})')
        kinds, cause = np.setdiff1d(status, 0), pd.to_numeric(self.cause, errors="coerce")
        if np.ndim(cause) or cause not in kinds:
            raise ValueError(
                f"cause={self.cause!r} is not one of the events in {self.event.name!r}, which are "
                f"{', '.join(f'{kind:g}' for kind in kinds[:10])}. 0 means censored."
            )
        return np.select([status == cause, status != 0], [EVENT, COMPETING], NO_EVENT)

    def in_words(self, sample: Sample) -> str:
        return (
            f"{super().in_words(sample)} The event was {self.event.name} = {self.cause}; other "
            "events were treated as competing risks, and not as censoring."
        )

    def describe_losses(self, sample: Sample) -> dict[str, str]:
        count = np.count_nonzero(time_to_event(sample).causes == COMPETING)
        return super().describe_losses(sample) | {"Competing events": f"{count:,} by the horizon"}
