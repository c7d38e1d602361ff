"""Values that come apart from the frame, one for each of its rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

INDEXED = (pd.Series, pd.DataFrame)


def in_order_of(rows: Any, values: Any, name: str) -> Any:
    """Match some values to the rows that they belong to. `name` is the argument's, for errors.

    If both have a pandas index they are matched by it, as sorting the one leaves the other
    behind. Anything else is matched by position.
    """
    if not (isinstance(rows, INDEXED) and isinstance(values, INDEXED)):
        return values
    if values.index.equals(rows.index):
        return values.copy()
    if values.index.has_duplicates or not rows.index.isin(values.index).all():
        raise ValueError(
            f"The index of {name} does not name each row of the data once. Give it the data's "
            "index, or pass its .to_numpy() if it is already in the data's order."
        )
    return values.loc[rows.index]


def aligned(values: Any, rows: Any, name: str) -> pd.Series:
    """One value for each of the rows, in their order and with their index."""
    values = in_order_of(rows, values, name)
    if np.shape(values) not in ((len(rows),), (len(rows), 1)):
        raise ValueError(
            f"{name} must be one value for each of {len(rows):,} rows, but has shape "
            f"{np.shape(values)}."
        )
    column = values if isinstance(values, pd.Series) else pd.Series(np.ravel(values))
    index = rows.index if isinstance(rows, INDEXED) else range(len(rows))
    return column.set_axis(index).rename(name if column.name is None else column.name)
