"""A document's values of one measurement, in the order of time, and their summaries."""

from __future__ import annotations

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.text.scopes import Scopes

PICKS = ("first", "last", "max", "min", "mean", "previous", "change", "step", "slope")


class NumberSeries:
    """One series for each of some `labels` in each of some `documents`.

    Without dates, a document's own order stands for time.
    """

    def __init__(self, scopes: Scopes, places: Array, labels: Array, values: Array) -> None:
        """From the positions of numbers, each one's label, and the value of each word id."""
        known = ~np.isnan(values[scopes.tokens.ids[places]])
        places, labels, days = places[known], labels[known], np.zeros(known.sum())
        if scopes.timeline.is_dated:
            written, ages = scopes.timeline.history(places)
            places, labels, days = places[written], labels[written], -ages
        documents = scopes.tokens.documents_at(places)
        order = np.lexsort([places, np.nan_to_num(days, nan=-np.inf), documents, labels])
        places, labels, documents = places[order], labels[order], documents[order]
        self._values, self._days = values[scopes.tokens.ids[places]], days[order]
        self._firsts = np.flatnonzero(np.diff(labels, prepend=-1) | np.diff(documents, prepend=-1))
        self._sizes = np.diff(self._firsts, append=len(places))
        self.labels, self.documents = labels[self._firsts], documents[self._firsts]

    def _mean(self, values: Array) -> Array:
        return np.add.reduceat(values, self._firsts) / self._sizes

    def summary(self, pick: str) -> Array:
        """NaN where it takes two values, and there is only one."""
        values, lasts = self._values, self._firsts + self._sizes - 1
        previous = np.where(self._sizes > 1, values[lasts - 1], np.nan)
        match pick:
            case "first":
                return values[self._firsts]
            case "last":
                return values[lasts]
            case "max":
                return np.maximum.reduceat(values, self._firsts)
            case "min":
                return np.minimum.reduceat(values, self._firsts)
            case "mean":
                return self._mean(values)
            case "previous":
                return previous
            case "change":
                return np.where(self._sizes > 1, values[lasts] - values[self._firsts], np.nan)
            case "step":
                return values[lasts] - previous
        days = self._days - np.repeat(self._mean(self._days), self._sizes)
        spread = self._mean(days**2)
        return self._mean(days * values) / np.where(spread > 1e-12, spread, np.nan)
