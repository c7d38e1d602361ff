"""Values that come apart from the frame, one for each of its rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd


def aligned(values: Any, rows: Any, name: str) -> pd.Series:
    """Put some values in the order of the rows that they belong to.

    If both have a pandas index they are matched by it, as sorting the one leaves the other
    behind. Anything else is matched by position. `name` is the argument's, for errors.
    """
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    index = rows.index if isinstance(rows, (pd.Series, pd.DataFrame)) else None
    if index is None or not isinstance(values, pd.Series):
        if np.shape(values) not in ((len(rows),), (len(rows), 1)):
            raise ValueError(
                f"{name} must be one value for each of {len(rows):,} rows, but has shape "
                f"{np.shape(values)}."
            )
        return pd.Series(np.ravel(values), index, name=name)
    values = values.rename(name) if values.name is None else values.copy()
    if values.index.equals(index):
        return values
    if values.index.has_duplicates or not index.isin(values.index).all():
        raise ValueError(
            f"The index of {name} does not name each row of the data once. Give it the data's "
            "index, or pass its .to_numpy() if it is already in the data's order."
        )
    return values.loc[index]
