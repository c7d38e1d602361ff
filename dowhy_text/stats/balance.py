"""How alike two arms are, before and after weighting."""

from __future__ import annotations

import numpy as np
from sklearn.metrics import adjusted_mutual_info_score

from dowhy_text.arrays import Array, Sparse


def standardised_differences(values: Array | Sparse, arms: Array, weights: Array) -> Array:
    """Columns x 2: the two arms' difference in means over the pooled SD, unweighted and weighted.

    `arms` and `weights` are rows x 2: the treated arm, then the control.
    """
    plain = arms / arms.sum(axis=0)
    means = values.T @ plain
    spread = np.sqrt(np.maximum((values * values).T @ plain - means**2, 0).mean(axis=1))
    weighted = values.T @ (weights / (weights.sum(axis=0) + 1e-300))
    differences = np.column_stack([means @ [1, -1], weighted @ [1, -1]])
    return differences / np.maximum(spread, 1e-6)[:, None]


def mutual_information(present: Sparse, arms: Array) -> Array:
    """Each column's adjusted mutual information with the arm."""
    columns = present.T.toarray().astype(int)
    return np.array([adjusted_mutual_info_score(column, arms) for column in columns])
