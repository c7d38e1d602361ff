"""The options that are not the method's own, and the columns that they name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from dowhy_text.inputs.alignment import aligned
from dowhy_text.inputs.incomplete import read_missing, read_survival
from dowhy_text.inputs.outcome import Outcome, read_outcome
from dowhy_text.options import check_choice, check_integer, suggestion


@dataclass(frozen=True)
class Estimation:
    n_folds: int = 5
    n_repeats: int | Literal["auto"] = "auto"
    groups: Any = None
    sample_weight: Any = None
    event: Any = None
    horizon: Any = None
    missing_outcome: str | None = None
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

    def outcome_reader(self, event: pd.Series | None) -> Callable[[pd.Series], Outcome]:
        if event is not None:
            return partial(read_survival, event=event, horizon=self.horizon)
        return read_missing if self.missing_outcome else read_outcome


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
