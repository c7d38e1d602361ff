"""The options that are not the method's own, and the columns that they name."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dowhy_text.inputs.alignment import aligned
from dowhy_text.methods.base import Method
from dowhy_text.options import check_choice, check_integer, suggestion

type RowValues = Hashable | ArrayLike  # a column's name, or a value for each row


@dataclass(frozen=True)
class Estimation:
    n_folds: int = 5
    n_repeats: int | Literal["auto"] = "auto"
    groups: RowValues = None
    sample_weight: RowValues = None
    event: RowValues = None
    cause: int | None = None
    horizon: float | timedelta | None = None
    time_unit: str | None = None
    missing_outcome: Literal["at_random"] | None = None
    score: str | None = None
    n_jobs: int | None = None
    progress: bool = True

    def validate(self) -> None:
        check_integer("n_folds", self.n_folds, 2)
        if self.n_repeats != "auto":
            check_integer("n_repeats", self.n_repeats, 1)
        check_choice("missing_outcome", self.missing_outcome, (None, "at_random"))
        if (self.event is None) != (self.horizon is None):
            raise ValueError(
                'A time to an event needs both options, as in event="died", horizon=180: the '
                "column that says whether the event was seen, and the time up to which to compare."
            )
        if self.event is not None and self.missing_outcome:
            raise ValueError(
                "With event=, leave out missing_outcome. Give a row that was never followed up "
                "the time 0 and no event."
            )
        if self.event is None and (self.cause is not None or self.time_unit):
            raise ValueError(
                'cause and time_unit are for a time to an event, as in event="status", cause=1, '
                "horizon=180."
            )


class RowOptions:
    """Reads options that are a column's name, or one value for each row.

    Values are tied to the index of the first data, so that they follow a refuter's resamples.
    """

    def __init__(self) -> None:
        self._given: dict[str, pd.Series] = {}

    def read(self, estimation: Estimation, option: str, data: pd.DataFrame) -> pd.Series | None:
        if (value := getattr(estimation, option)) is None:
            return None
        if np.ndim(value) == 0:
            if value not in data:
                raise ValueError(
                    f"{option}={value!r} is not a column.{suggestion(value, data.columns)}"
                )
            return data[value]
        return self.follow(value, option, data)

    def with_chances(self, method: Method, data: pd.DataFrame) -> Method:
        """A copy whose known chances are in the order of `data`."""
        return method.with_chances_matched(lambda values, name: self.follow(values, name, data))

    def follow(self, value: RowValues, option: str, data: pd.DataFrame) -> pd.Series:
        if option not in self._given:
            self._given[option] = aligned(value, data, option)
        column = self._given[option]
        if column.index.equals(data.index):
            return column
        if column.index.has_duplicates:
            raise ValueError(
                f"{option} cannot follow resampled rows by this index. Give a column's name."
            )
        return column.loc[data.index]


class FittedRows:
    """A copy of the columns that a fit read, as the user's frame can be sorted or edited later."""

    def __init__(self, data: pd.DataFrame, names: list[object]) -> None:
        self.frame = data.loc[:, data.columns.isin(names)]

    def are_in(self, data: pd.DataFrame) -> bool:
        """Whether `data` has the same rows in the same order, whatever other columns it has."""
        names = self.frame.columns
        return bool(names.isin(data.columns).all()) and data[names].equals(self.frame)
