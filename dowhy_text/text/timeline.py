"""When each word was written. These settings hold only in dated notes:

within 30, over 30        in a note at most, or more than, that many days old
latest 2, earliest 1      in one of that many notes, at either end of the record
final                     the last time that the phrase was written
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from dowhy_text.arrays import Array, positions_in, stretch_at
from dowhy_text.text.tokens import Dates, Tokens

PERIODS = ("latest", "within", "earliest", "over")
FINAL = "final"
ROUND_DAYS = np.array([1, 3, 7, 14, 30, 60, 90, 180, 365, 730, 1825, 3650])


def is_period(setting: str) -> bool:
    return setting.partition(" ")[0] in PERIODS


class Timeline:
    """Text that was written several times has all of its dates."""

    def __init__(self, tokens: Tokens) -> None:
        self.tokens, dates, firsts = tokens, tokens.dates, tokens.bounds[:-1]
        self.is_dated = bool(np.isfinite(dates.ages).any())
        unknown = np.full(len(firsts), np.nan)
        dates = Dates.of(np.r_[dates.starts, firsts], np.r_[dates.ages, unknown])
        self.starts, self.ages = dates.starts, dates.ages
        self._firsts = np.flatnonzero(np.diff(self.starts, prepend=-1, append=-1))
        self._passages = self.starts[self._firsts[:-1]]

    def entries(self, positions: Array) -> tuple[Array, Array]:
        """Each position's first and last place in `ages`: its newest and its oldest copy."""
        passages = self._passage_at(positions)
        return self._firsts[passages], self._firsts[passages + 1] - 1

    def _passage_at(self, positions: Array) -> Array:
        return stretch_at(self._passages, len(self.tokens.ids), positions)

    @cached_property
    def _ranks(self) -> dict[str, Array]:
        by_document = pd.Series(self.ages).groupby(self.tokens.documents_at(self.starts))
        return {
            kind: by_document.rank("dense", ascending=kind == "latest").to_numpy()
            for kind in ("latest", "earliest")
        }

    def measure(self, kind: str, positions: Array) -> Array:
        """The days or the notes that a kind of period counts. NaN for text without a date."""
        entries = self._firsts[:-1] if kind in ("within", "latest") else self._firsts[1:] - 1
        by_entry = self.ages if kind in ("within", "over") else self._ranks[kind]
        return by_entry[entries].take(self._passage_at(positions))

    def holds(self, period: str, positions: Array) -> Array:
        kind, limit = period.split()
        measured = self.measure(kind, positions)
        return measured > float(limit) if kind == "over" else measured <= float(limit)

    def is_final(self, positions: Array, phrases: Array) -> Array:
        """Which of these mentions is the last of its phrase in its document."""
        owners = self.tokens.documents_at(positions).astype(np.int64)
        codes, found = pd.factorize(owners * (phrases.max(initial=0) + 1) + phrases)
        ages = np.nan_to_num(self.measure("within", positions), nan=np.inf)
        youngest, last = np.full(len(found), np.inf), np.zeros(len(found), int)
        np.minimum.at(youngest, codes, ages)
        np.maximum.at(last, codes, np.where(ages == youngest[codes], positions, 0))
        return positions == last[codes]

    def final_words(self) -> Array:
        """The positions for which `is_final` holds, with each word as its own phrase."""
        ids, starts = self.tokens.ids, self._passages
        ages = np.nan_to_num(self.ages[self._firsts[:-1]], nan=np.inf)
        in_time = np.lexsort([-ages, self.tokens.documents_at(starts)])
        positions = positions_in(starts[in_time], np.diff(starts, append=len(ids))[in_time])
        # A counting sort by word, which keeps each word's mentions in that order.
        parts = (
            np.ones(len(ids), bool),
            ids.take(positions),
            np.arange(len(ids) + 1, dtype=np.int32),
        )
        by_word = sparse.csr_array(parts, (len(ids), len(self.tokens.words))).tocsc()
        owners = self.tokens.documents_at(by_word.indices)
        is_last = np.r_[owners[1:] != owners[:-1], True]
        is_last[by_word.indptr[1:] - 1] = True
        return np.sort(positions[by_word.indices[is_last]])

    def history(self, positions: Array) -> tuple[Array, Array]:
        """For every time that each position was written: which position it is, and its age."""
        newest, oldest = self.entries(positions)
        counts = oldest - newest + 1
        return np.repeat(np.arange(len(positions)), counts), self.ages[positions_in(newest, counts)]

    def usual_periods(self) -> list[str]:
        """A few to screen, which hold about a fifteenth, a fifth and half of the text."""
        if not self.is_dated:
            return []
        ages, sizes = (
            self.ages[self._firsts[:-1]],
            np.diff(self._passages, append=len(self.tokens.ids)),
        )
        shares = (ages <= ROUND_DAYS[:, None]) @ sizes / sizes[np.isfinite(ages)].sum() + 1e-9
        nearest = {np.abs(np.log(shares / share)).argmin() for share in (0.07, 0.2, 0.5)}
        return ["latest 1", "earliest 1", *(f"within {ROUND_DAYS[at]}" for at in sorted(nearest))]
