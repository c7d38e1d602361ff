"""Results go by position, and the user's frame can be sorted or edited after the fit."""

from __future__ import annotations

import pandas as pd


class FittedRows:
    """A copy of the columns that a fit read."""

    def __init__(self, data: pd.DataFrame, names: list[object]) -> None:
        self.frame = data.loc[:, data.columns.isin(names)].copy()

    def are_in(self, data: pd.DataFrame) -> bool:
        """Whether `data` has the same rows in the same order, whatever other columns it has."""
        names = self.frame.columns
        return bool(names.isin(data.columns).all()) and data[names].equals(self.frame)
