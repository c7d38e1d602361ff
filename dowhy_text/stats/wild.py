"""Values that lie far beyond all the others, such as 99999 for "unknown"."""

from __future__ import annotations

import re

import numpy as np

from dowhy_text.arrays import Array

GAP = 4.0  # times the span of all that comes before it: a lognormal tail seldom has such a gap
MIN_DISTINCT = 4  # values before a gap, so that they have a span to judge it by

# How surveys and registries write "no answer": 7, 88, 97, 999, 99.9, -1, -9, -99.
_LIKE_A_CODE = re.compile(r"-[1-9]|-?(7+|8+|66+|9+[4-9]?|9+\.9+)")
CODE_GAP = 0.5  # of the span of the other values. A real cap, such as an age of 99, lies closer
CODE_CHANCE = (
    0.01  # at most this share of real tails are taken for codes, and in practice far fewer
)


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


def _looks_like_a_code(value: float) -> bool:
    with np.errstate(over="ignore"):
        single = np.float32(value)  # in single precision, 99.9 was 99.90000153
    written = np.format_float_positional(single if float(single) == value else value, trim="-")
    return bool(_LIKE_A_CODE.fullmatch(written))


def _codes_at_the_start(distinct: Array, counts: Array) -> Array:
    """`distinct` runs from one extreme to the other."""
    n_codes = 0
    for end in range(1, len(distinct) - 1):  # which leaves two ordinary values, for a span
        if not _looks_like_a_code(distinct[end - 1]):
            break
        ordinary, rows = distinct[end:], counts[:end].sum()
        gap = abs(distinct[end - 1] - ordinary[0])
        step = np.quantile(np.abs(np.diff(ordinary)), 0.9)  # the scale's unit, if it has one
        if rows > 1 and gap >= max(CODE_GAP * np.ptp(ordinary), 2 * step):
            # A real tail thins out, so each empty place is at least as likely as these values.
            places = abs(distinct[0] - ordinary[0]) / step
            if min(end / places, 1.0) ** rows < CODE_CHANCE:
                n_codes = end
    return distinct[:n_codes]


def missing_value_codes(values: Array) -> Array:
    """The values that seem to stand for "no answer": they are written as such codes are, several
    rows have them, and a gap that no real tail would leave parts them from all the others."""
    distinct, counts = np.unique(values, return_counts=True)
    low = _codes_at_the_start(distinct, counts)
    return np.union1d(low, _codes_at_the_start(distinct[::-1], counts[::-1]))
