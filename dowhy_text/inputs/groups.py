"""Which rows belong together, and how much each counts."""

from __future__ import annotations

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.inputs.cells import read_cells, refuse_containers
from dowhy_text.inputs.table import refuse_gaps


def read_groups(column: pd.Series) -> Array:
    refuse_containers(column)
    codes = pd.factorize(column)[0]
    refuse_gaps(column.name, "groups column", codes < 0)
    return codes


def read_weights(weights: object, n: int) -> Array:
    name = "sample_weight"
    if isinstance(weights, pd.Series):
        if weights.name not in (None, name):
            name += f" {weights.name!r}"
        weights = np.nan if (cells := read_cells(weights)) is None else cells.numbers
    values = np.ones(n) if weights is None else np.asarray(weights, float)
    if values.shape != (n,) or not (np.isfinite(values) & (values >= 0)).all() or not values.any():
        raise ValueError(f"{name} must be {n} finite weights, not negative and not all zero.")
    return values
