"""Values that lie far beyond all the others, such as 99999 for "unknown"."""

from __future__ import annotations

import numpy as np

from dowhy_text.arrays import Array

GAP = 4.0  # times the span of all that comes before it: a lognormal tail seldom has such a gap
MIN_DISTINCT = 4  # values before a gap, so that they have a span to judge it by


def _upper_fence(ordered: Array, most: int) -> float:
    start = ordered[len(ordered) // 4]
    distinct = np.unique(ordered[ordered >= start])
    beyond = len(ordered) - np.searchsorted(ordered, distinct[:-1], "right")
    ends = (np.diff(distinct) > GAP * (distinct[:-1] - start)) & (beyond <= most)
    ends[: MIN_DISTINCT - 1] = False
    return float(distinct[ends.argmax()]) if ends.any() else np.inf


def fences(values: Array, most: int) -> tuple[float, float]:
    """The last ordinary value on each side; infinite where none, or more than `most`, are wild."""
    ordered = np.sort(values)
    return -_upper_fence(-ordered[::-1], most), _upper_fence(ordered, most)
