"""Outcomes that are not seen in every row: those missing at random, and censored times.

Their `values` are at first only what was recorded. Cross-fitting replaces them with doubly robust
stand-ins, of which every row has one, and from there on they are like any other number.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import regex
from pandas.api.types import infer_dtype

from dowhy_text.arrays import Array
from dowhy_text.inputs.cells import read_cells
from dowhy_text.inputs.dose import Doses
from dowhy_text.inputs.outcome import Outcome, outcome_numbers, outcome_of
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.table import refuse_gaps
from dowhy_text.inputs.treatment import MIN_ARM_ROWS, Arms
from dowhy_text.options import check_number
from dowhy_text.stats.hazards import baseline_hazards

MAX_STEPS = 200  # with more distinct times, each moves by at most 0.5% of the horizon
SURVIVORS_LEFT = 0.02  # a curve that has fallen below this is known from there on

# Names of flags that are 1 where the event was not seen, such as CDISC's CNSR.
_FLAGS_CENSORING = regex.compile(
    r"(?<!(un|non|not)[\W_]?)(cnsr|censor|(?<![a-z])cens(?![a-z]))"
    r"|^((is|still)[\W_]?)?(alive|survived|event[\W_]?free)$",
    regex.IGNORECASE,
)


@dataclass(frozen=True)
class Incomplete(Outcome):
    loss_name: ClassVar[str]
    cure: ClassVar[str]  # for too many rows whose like are never seen

    # Rows x arms, once cross-fitted: how much of a row's outcome could only be extrapolated.
    unseen: Array | None = field(default=None, kw_only=True)

    def known(self) -> tuple[Array, Array]:
        """A mask of the rows whose outcome is plain to see, and those outcomes."""
        raise NotImplementedError

    def check(self, sample: Sample, arms: Arms, name: object) -> None:
        """Refuse a study in which too little is seen of one arm."""
        raise NotImplementedError


@dataclass(frozen=True)
class MissingOutcome(Incomplete):
    loss_name = "a missing outcome"
    cure = "Choose target_units for which the outcome was sometimes recorded."

    recorded: Array  # with nan for gaps

    def take(self, rows: Array) -> Self:
        return replace(super().take(rows), recorded=self.recorded[rows])

    def known(self) -> tuple[Array, Array]:
        seen = ~np.isnan(self.recorded)
        return seen, self.recorded[seen]

    def check(self, sample: Sample, arms: Arms, name: object) -> None:
        counts = (self.known()[0] & (sample.weights > 0)) @ sample.indicators
        if counts.min() < MIN_ARM_ROWS:
            raise ValueError(
                f"The outcome {name!r} is recorded in {counts.min():.0f} rows where {arms.name!r} "
                f"is {arms.shown[counts.argmin()]}, and needs {MIN_ARM_ROWS}. Merge that arm with "
                "another, or add rows."
            )


@dataclass(frozen=True)
class Survival(Incomplete):
    """The outcome is the time free of the event, up to the horizon."""

    loss_name = "censoring"
    cure = "Choose an earlier horizon, or target_units that were followed for longer."

    times: Array  # the grid, from 0 to the horizon
    last: Array  # each row's last step of the grid
    ended: Array  # whether the event came then
    event_name: Any

    def take(self, rows: Array) -> Self:
        return replace(super().take(rows), last=self.last[rows], ended=self.ended[rows])

    @property
    def horizon(self) -> float:
        return float(self.times[-1])

    @property
    def censored(self) -> Array:
        """Before the horizon."""
        return ~self.ended & (self.last < len(self.times) - 1)

    def area(self, curves: Array) -> Array:
        """Under curves whose last axis is the grid: the restricted mean."""
        return curves[..., :-1] @ np.diff(self.times)

    def kaplan_meier(self, arms: Array, weights: Array) -> Array:
        """Arms x steps."""
        hazards = baseline_hazards(self.last, self.ended, arms, weights, len(self.times))
        return np.cumprod(1 - hazards, axis=1)

    def known(self) -> tuple[Array, Array]:
        return ~self.censored, 1.0 * self.ended[~self.censored]

    def check(self, sample: Sample, arms: Arms, name: object) -> None:
        if isinstance(arms, Doses):
            raise ValueError(
                f"Survival curves are for arms, and {arms.name!r} looks continuous. Cut it into "
                "arms with pd.cut, or make the outcome the event by the horizon, if that is known."
            )
        for arm, left in enumerate(self.kaplan_meier(sample.arms, sample.weights)[:, -1]):
            own = sample.arms == arm
            reached = self.times[np.sort(self.last[own])[-MIN_ARM_ROWS:][0]]
            if reached < self.horizon and left > SURVIVORS_LEFT and self.censored[own].any():
                raise ValueError(
                    f"In arm {arms.shown[arm]!r} of {arms.name!r}, fewer than {MIN_ARM_ROWS} rows "
                    f"have {name!r} reach horizon={self.horizon:g}, so survival there is unknown. "
                    f"Choose a horizon of at most {reached:.4g}."
                )


def recorded(sample: Sample) -> Sample:
    """The rows whose outcome is known, as it was recorded; for a time, the event by the horizon."""
    if not isinstance(sample.outcome, Incomplete):
        return sample
    seen, values = sample.outcome.known()
    return replace(sample.take(np.flatnonzero(seen)), outcome=outcome_of(values))


def seen_rows(sample: Sample) -> Array:
    """A mask of the rows that `recorded` keeps."""
    outcome = sample.outcome
    return outcome.known()[0] if isinstance(outcome, Incomplete) else np.ones(len(sample), bool)


def outcomes_as_seen(sample: Sample) -> tuple[Array, Array]:
    """`seen_rows`, and their outcomes in the effect's units: for a time, up to the horizon."""
    seen, outcome = seen_rows(sample), sample.outcome
    if isinstance(outcome, Survival):
        return seen, outcome.times[outcome.last[seen]]
    return seen, outcome.known()[1] if isinstance(outcome, Incomplete) else outcome.values


def read_missing(column: pd.Series, check_codes: bool = True) -> Outcome:
    values = outcome_numbers(column, check_codes)
    refuse_gaps(column.name, "outcome", np.isinf(values), "Make infinite values missing.")
    return MissingOutcome(values, values) if np.isnan(values).any() else outcome_of(values)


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


def _read_events(column: pd.Series) -> Array:
    cells = read_cells(column)
    if cells is None or not np.isin(cells.numbers[~np.isnan(cells.numbers)], (0, 1)).all():
        raise ValueError(
            f"The event column {column.name!r} must be True or 1 where the event was seen, and "
            f'False or 0 where the time is censored, as in df[{column.name!r}] == "dead".'
        )
    cure = "Set it to False where no event was seen."
    refuse_gaps(column.name, "event column", np.isnan(cells.numbers), cure)
    return cells.numbers == 1


def _read_horizon(horizon: Any, column: pd.Series) -> float:
    if isinstance(horizon, (timedelta, np.timedelta64)):
        if not infer_dtype(column).startswith("timedelta"):
            raise ValueError(f"Give horizon as a number, in the units of {column.name!r}.")
        horizon = pd.Timedelta(horizon) / pd.Timedelta(days=1)
    check_number("horizon", horizon, positive=True)
    return float(horizon)


def read_survival(column: pd.Series, event: pd.Series, horizon: Any) -> Survival:
    name, cells, horizon = column.name, read_cells(column), _read_horizon(horizon, column)
    if cells is None or cells.local is not None or (cells.numbers < 0).any():
        raise ValueError(
            f"With event=, the outcome {name!r} must be the time from the start of follow-up: a "
            "number or a duration, not negative. For dates, subtract the start from the end."
        )
    time, happened = cells.numbers, _read_events(event)
    cure = "Give rows without the event the time at which they were last seen."
    refuse_gaps(name, "outcome", ~np.isfinite(time), cure)
    if not (ended := happened & (time <= horizon)).any():
        raise ValueError(
            f"No row has the event {event.name!r} by horizon={horizon:g}. Give the horizon in the "
            f"units of {name!r}, or in days if that holds durations."
        )
    times = np.unique(np.r_[0, time.clip(max=horizon), horizon])
    if len(times) > MAX_STEPS + 1:  # finer at the start, where most events often are
        times = horizon * np.linspace(0, 1, MAX_STEPS + 1) ** 2
    last = np.searchsorted((times[1:] + times[:-1]) / 2, time)
    # Signed, so that rows are taken for copies only if they agree in the event too.
    return Survival(np.where(happened, time, -1 - time), times, last, ended, event.name)
