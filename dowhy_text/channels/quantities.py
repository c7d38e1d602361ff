"""One measurement in the text: its value in each document, and that value's scale."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from dowhy_text.arrays import Array
from dowhy_text.stored import stored
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.keys import SUMMARY
from dowhy_text.text.series import NumberSeries

QUANTILES = np.linspace(0.004, 0.996, 41)  # beyond the outermost, a value counts as that one
# A number may be a record's, so a model sees it rounded. Few measurements have more digits than
# these; and where values lie close together, this many steps still span their middle half.
LEAST_DIGITS, LEAST_STEPS = 3, 30
IDENTIFIER_DIGITS = 5  # a number this long never keeps its last


def _digits_needed(values: Array) -> int:
    """Significant digits, which suit skewed values as well as even ones."""
    low, middle, high = np.quantile(np.unique(values), [0.25, 0.5, 0.75])
    if low == high or middle == 0:
        return LEAST_DIGITS
    length = int(np.floor(np.log10(abs(middle)))) + 1  # before the decimal mark
    digits = max(length - int(np.floor(np.log10((high - low) / LEAST_STEPS))), LEAST_DIGITS)
    return min(digits, length - 1) if length >= IDENTIFIER_DIGITS else digits


def _rounded(values: Array, digits: int | None) -> Array:
    if digits is None:
        return values
    scale = 10.0 ** (digits - 1 - np.floor(np.log10(np.maximum(np.abs(values), 1e-100))))
    return np.round(values * scale) / scale


@stored("quantity")
@dataclass(frozen=True)
class Quantity:
    """One measurement, under any of its labels."""

    labels: list[str]
    pick: str
    knots: Array
    scores: Array  # the normal scores of the knots
    digits: int | None = None  # significant ones, to which values are rounded; None keeps all

    @classmethod
    def of(cls, labels: list[str], pick: str, values: Array) -> Quantity:
        digits = _digits_needed(given := values[~np.isnan(values)])
        quantiles = np.quantile(_rounded(given, digits), QUANTILES, method="nearest")
        knots, codes = np.unique(quantiles, return_inverse=True)
        scores = ndtri(np.bincount(codes, QUANTILES) / np.bincount(codes))
        return cls(labels, pick, knots, scores, digits)

    @property
    def name(self) -> str:
        name = f"numbers/{self.labels[0]}"
        return name if self.pick == "first" else f"{name} ({self.pick})"

    def score(self, values: Array) -> Array:
        """Normal scores, which no wild value can upset; 0 for a gap."""
        return np.nan_to_num(np.interp(_rounded(values, self.digits), self.knots, self.scores))

    def as_written(self, values: Array) -> Array:
        """On their own scale, standardised; 0 for a gap."""
        values = _rounded(values, self.digits).clip(self.knots[0], self.knots[-1])
        return np.nan_to_num((values - np.median(self.knots)) / (self.knots.std() or 1))


def quantity_values(corpus: Corpus, labels: list[str], pick: str, decimal_mark: str) -> Array:
    """By document; NaN if it has none. A label serves only where those before it are absent."""
    found, values = np.full(len(corpus), np.nan), corpus.numerals.values(decimal_mark)
    for label in reversed(labels):
        places = corpus.occurrences([label])[0]
        series = NumberSeries(corpus.scopes, places, np.zeros(len(places), int), values)
        picked = series.summary(pick)
        found[series.documents[~np.isnan(picked)]] = picked[~np.isnan(picked)]
    return found


def split_pick(key: str) -> tuple[str, str | None]:
    """A number's label with its settings; and its summary, if the key names one."""
    label, _, pick = key.partition(f"|{SUMMARY}")
    pick, bar, settings = pick.partition("|")
    return label + bar + settings, pick or None


def values_of_key(corpus: Corpus, key: str) -> Array:
    """By document: the summary that a number's key names, or else the first value."""
    label, pick = split_pick(key)
    return quantity_values(corpus, [label], pick or "first", corpus.numerals.decimal_mark)
