"""The confounders as EconML hands them over, which is without their names or their index."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.inputs.alignment import in_order_of
from dowhy_text.integrations.callers import caller_variables
from dowhy_text.methods.base import Method


def as_array(values: Any) -> Array:
    """Floats or objects, whether or not EconML has joined other columns to them."""
    array = values.to_numpy() if isinstance(values, pd.DataFrame) else values
    is_numeric = isinstance(array, np.ndarray) and array.dtype.kind in "biuf"
    return np.asarray(array, float if is_numeric else object)


def as_frame(values: Any) -> pd.DataFrame:
    """Columns by position."""
    array = as_array(values)
    if array.ndim != 2:
        raise ValueError('Pass the confounders in two dimensions: df[["note"]], not df["note"].')
    return pd.DataFrame(array, dtype=array.dtype, copy=False)


def _as_given() -> list[Any]:
    """X and W, as the user gave them to the learner that is being fitted."""
    given = caller_variables("econml._cate_estimator", "call").get("kwargs", {})
    return [given[name] for name in ("X", "W") if given.get(name) is not None]


def with_names(frame: pd.DataFrame) -> pd.DataFrame:
    """A column that had no name of its own keeps its position for one."""
    names = [name for part in _as_given() for name in pd.DataFrame(part, copy=False).columns]
    # DoWhy's own route one-hots the text, so there the names would be whole documents.
    if len(names) != frame.shape[1] or caller_variables("dowhy.causal_estimators.econml", "fit"):
        return frame
    is_own = ~pd.Index(names, object).duplicated(keep=False)
    named = [n if isinstance(n, str) and is_own[place] else place for place, n in enumerate(names)]
    return frame.set_axis(named, axis=1) if named != list(frame.columns) else frame


def with_chances_by_position(method: Method) -> Method:
    """A copy whose known chances are in the order of the learner's rows."""
    rows = (_as_given() or [None])[-1]
    return method.with_chances_matched(
        lambda values, name: np.asarray(in_order_of(rows, values, name))
    )
