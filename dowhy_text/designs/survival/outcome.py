"""Each row's follow-up on a grid of times, and how it ended."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Self

import numpy as np
import pandas as pd
import regex
from pandas.api.types import infer_dtype

from dowhy_text.arrays import Array
from dowhy_text.designs.incomplete import IncompleteOutcome
from dowhy_text.inputs.cells import read_cells
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.table import refuse_gaps
from dowhy_text.options import check_number
from dowhy_text.stats.hazards import baseline_hazards, cumulative_incidence

MAX_STEPS = 200  # with more distinct times, each moves by at most 0.5% of the horizon
NO_EVENT, EVENT, COMPETING = 0, 1, 2

# Names of flags that are 1 where the event was not seen, such as CDISC's CNSR.
_FLAGS_CENSORING = regex.compile(
    r"(?<!(un|non|not)[\W_]?)(cnsr|censor|(?<![a-z])cens(?![a-z]))"
    r"|^((is|still)[\W_]?)?(alive|survived|event[\W_]?free)$",
    regex.IGNORECASE,
)


@dataclass(frozen=True)
class TimeToEvent(IncompleteOutcome):
    """Its pseudo-outcome is the time free of the event, up to the horizon."""

    loss_name = "censoring"
    cure = "Choose an earlier horizon, or target_units that were followed for longer"

    times: Array  # the grid, from 0 to the horizon
    follow_up: Array  # each row's exact time at risk, up to the horizon
    last: Array  # each row's last step of the grid
    causes: Array  # what came at that step: NO_EVENT, EVENT or COMPETING
    n_causes: int
    unit: str | None

    @classmethod
    def read(cls, column: pd.Series, causes: Array, horizon: Any, unit: str | None) -> Self:
        name, cells = column.name, read_cells(column)
        if infer_dtype(column).startswith("timedelta"):
            if unit not in (None, "days"):
                raise ValueError(f"{name!r} holds durations, which count in days. Drop time_unit.")
            if isinstance(horizon, (timedelta, np.timedelta64)):
                horizon = pd.Timedelta(horizon) / pd.Timedelta(days=1)
            unit = "days"
        elif isinstance(horizon, (timedelta, np.timedelta64)):
            raise ValueError(f"Give horizon as a number, in the units of {name!r}.")
        check_number("horizon", horizon, positive=True)
        if cells is None or cells.local is not None or (cells.numbers < 0).any():
            raise ValueError(
                f"With event=, the outcome {name!r} must be the time from the start of follow-up: "
                "a number or a duration, not negative. For dates, subtract the start from the end."
            )
        time, cure = cells.numbers, "Give rows without the event the time when they were last seen."
        refuse_gaps(name, "outcome", ~np.isfinite(time), cure)
        follow_up = time.clip(max=horizon)
        times = np.unique(np.r_[0, follow_up, horizon])
        if len(times) > MAX_STEPS + 1:  # finer at the start, where most events often are
            times = horizon * np.linspace(0, 1, MAX_STEPS + 1) ** 2
        last = np.searchsorted((times[1:] + times[:-1]) / 2, time)
        # Rows are taken for copies if their values agree, so those must tell the causes apart.
        values = time + causes * (time.max() + 1)
        causes = np.where(time <= horizon, causes, NO_EVENT)
        return cls(values, times, follow_up, last, causes, int(causes.max()), unit)

    def take(self, rows: Array) -> Self:
        last, causes, follow_up = self.last[rows], self.causes[rows], self.follow_up[rows]
        return replace(super().take(rows), last=last, causes=causes, follow_up=follow_up)

    @property
    def horizon(self) -> float:
        return float(self.times[-1])

    @property
    def censored(self) -> Array:
        """Before the horizon."""
        return (self.causes == NO_EVENT) & (self.last < len(self.times) - 1)

    @property
    def horizon_in_words(self) -> str:
        return f"{self.horizon:g} {self.unit or ''}".strip()

    @property
    def endings(self) -> list[tuple[Array, Array]]:
        """For each cause and then for censoring: the last step at risk, and who ended that way."""
        failures = [(self.last, self.causes == cause + 1) for cause in range(self.n_causes)]
        # At one time, a failure comes first, and leaves nothing to censor.
        last_uncensored = np.where(self.causes == NO_EVENT, self.last, self.last - 1)
        return [*failures, (last_uncensored, self.censored)]

    def time_lost(self, incidence: Array) -> Array:
        """The area under the event's curve, where the last two axes are causes x steps."""
        return incidence[..., 0, :-1] @ np.diff(self.times)

    def restricted_mean(self, incidence: Array) -> Array:
        return self.horizon - self.time_lost(incidence)

    def aalen_johansen(self, weights: Array) -> Array:
        """Causes x steps: the cumulative incidence in some weighted rows, without a model."""
        pooled, n_steps = np.zeros(len(weights), int), len(self.times)
        hazards = [baseline_hazards(*end, pooled, weights, n_steps) for end in self.endings[:-1]]
        return cumulative_incidence(np.vstack(hazards))

    def observed(self) -> tuple[Array, Array]:
        return ~self.censored, (self.causes[~self.censored] == EVENT).astype(float)

    def observed_amounts(self) -> Array:
        time_lost = np.where(self.causes == EVENT, self.horizon - self.times[self.last], 0)
        return time_lost[~self.censored]


def read_status(column: pd.Series, example: str) -> Array:
    """Whole numbers, of which 0 means censored. `example` shows how to make them from labels."""
    cells = read_cells(column)
    if cells is None or cells.local is not None or (cells.numbers % 1 > 0).any():
        raise ValueError(
            f"The event column {column.name!r} must be False or 0 where the time is censored, and "
            f"True or a whole number where an event was seen, as in df[{column.name!r}]{example}."
        )
    cure = "Set it to 0 where no event was seen."
    refuse_gaps(column.name, "event column", ~np.isfinite(cells.numbers), cure)
    return cells.numbers


def refuse_censoring_flag(event: object, data: pd.DataFrame) -> None:
    """`event` is the user's option. Only its name can show which way round its 0 and 1 are."""
    name = event
    if isinstance(event, pd.Series):
        name = event.name
        if name in data and event.dropna().to_dict() != data[name].dropna().to_dict():
            return  # made from that column, as df.CNSR == 0 is
    if isinstance(name, str) and _FLAGS_CENSORING.search(name):
        raise ValueError(
            f"The event column {name!r} is named like a censoring flag, in which 0 is the event, "
            "but event= must be True or 1 where the event was seen. Add a column that says so, as "
            f'in df["event"] = df[{name!r}] == 0, and pass event="event". If 1 already is the '
            "event, rename the column."
        )


def time_to_event(sample: Sample) -> TimeToEvent:
    assert isinstance(sample.outcome, TimeToEvent)
    return sample.outcome
