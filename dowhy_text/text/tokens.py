"""Split text into words, the same way whatever its case, accents and spacing."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import ftfy
import numpy as np
import regex

from dowhy_text.arrays import Array, batches, positions_in, stretch_at
from dowhy_text.text.rules import COLUMN_BREAK, RULES, UNSPACED_SCRIPTS, TextRules
from dowhy_text.text.spelling import tidy, without_accents

# The first ids are boundaries, not words. No phrase crosses one; negation crosses a PAUSE.
PAUSE, STOP, NEXT_COLUMN, FIRST_WORD = 0, 1, 2, 3

TOKENS_AT_ONCE = 500_000  # bounds the memory of any pass over the text
# A sample has this many tokens, or as many more as it takes to have enough documents.
SAMPLE_TOKENS, SAMPLE_DOCUMENTS, MOST_SAMPLE_TOKENS = 800_000, 250, 2_000_000

# Mojibake turns each character into two or more from the alphabets and symbols before CJK.
_GARBLED = re.compile("[\x80-\u2e7f][\x80-\u2e7f]")

UNSPACED = regex.compile(f"[{UNSPACED_SCRIPTS}]")
_SPACE_IN_UNSPACED = regex.compile(
    rf"(?<=[{UNSPACED_SCRIPTS}\p{{Katakana}}ー]) (?=[{UNSPACED_SCRIPTS}\p{{Katakana}}])"
)


@cache
def token_pattern(rules: TextRules, any_case: bool = False) -> regex.Pattern[str]:
    """For text in its `plain_form`, unless `any_case`, which is a third as fast."""
    flags = regex.VERBOSE | regex.V1
    return regex.compile(rules.token, flags | regex.IGNORECASE if any_case else flags)


@cache
def boundaries_of(rules: TextRules) -> dict[str, int]:
    kinds = {rules.pauses: PAUSE, rules.stops: STOP, COLUMN_BREAK: NEXT_COLUMN}
    return {mark: kind for marks, kind in kinds.items() for mark in marks}


def _looks_garbled(text: str) -> bool:
    return "&" in text or (not text.isascii() and _GARBLED.search(text) is not None)


def _repaired(chunk: str) -> str:
    return ftfy.fix_text(chunk, unescape_html=True) if _looks_garbled(chunk) else chunk


def readable(text: str, rules: TextRules) -> str:
    """The text as its writer meant it, in one Unicode form."""
    if rules.repair and _looks_garbled(text):
        text = " ".join(map(_repaired, unicodedata.normalize("NFC", text).split(" ")))
    return tidy(text)


def plain_form(text: str, rules: TextRules) -> str:
    """One spelling for every letter case and Unicode form."""
    return readable(text, rules).casefold()


def vocabulary_form(token: str, rules: TextRules) -> str:
    word = without_accents(token)
    if word.isalnum():
        return word
    for written, meant in rules.respellings:
        word = word.replace(written, meant)
    return word


def words_of(text: str, rules: TextRules = RULES) -> list[str]:
    """The vocabulary form of each word and mark in `text`."""
    tokens, boundaries = token_pattern(rules).findall(plain_form(text, rules)), boundaries_of(rules)
    return [vocabulary_form(token, rules) for token in tokens if token not in boundaries]


def is_mark(word: str, rules: TextRules) -> bool:
    return not word.isalnum() and bool(word and regex.fullmatch(rules.marks, word))


def starts_of(ids: Array, phrase: list[int]) -> Array:
    """The positions at which a run of word ids begins."""
    starts = np.flatnonzero(ids == phrase[0])
    for offset, word in enumerate(phrase[1:], 1):
        starts = starts[ids[starts + offset] == word]
    return starts


def join_words(words: Sequence[str]) -> str:
    return _SPACE_IN_UNSPACED.sub("", " ".join(words))


@dataclass(frozen=True)
class Dates:
    """Where each passage starts, once for each time that it was written, the newest first."""

    starts: Array = field(default_factory=lambda: np.empty(0, int))
    ages: Array = field(default_factory=lambda: np.empty(0))  # in days; NaN if it has no date

    @classmethod
    def of(cls, starts: Array, ages: Array) -> Dates:
        """From entries in any order, with repeats. A passage with a date has no NaN."""
        order = np.lexsort([ages, starts])
        starts, ages = starts[order], ages[order]
        kept = (np.diff(starts, prepend=-1) > 0) | (np.diff(ages, prepend=0) > 0)
        return cls(starts[kept], ages[kept])


@dataclass(frozen=True)
class Tokens:
    """Documents as one run of word ids. Each document ends in a STOP."""

    ids: Array
    lengths: Array
    line_starts: Array  # the positions that follow a line break
    dates: Dates  # a document that has any has one at its start
    index: dict[str, int]  # vocabulary form -> id
    words: list[str]  # the reverse
    spellings: list[str]  # by id: the word as first written
    is_mark: Array  # by id

    @cached_property
    def bounds(self) -> Array:
        """Where each document starts, and where the last ends."""
        return np.r_[0, np.cumsum(self.lengths)]

    def documents_at(self, positions: Array) -> Array:
        return stretch_at(self.bounds[:-1], len(self.ids), positions)

    def batches(self) -> list[Array]:
        """The documents, in sets that are small enough to work on."""
        documents = np.arange(len(self.lengths))
        return [documents[part] for part in batches(self.lengths, TOKENS_AT_ONCE)]

    def sample_and_rest(self) -> list[Array]:
        """As `batches`, but the first is a random sample, large enough to show what recurs."""
        shuffled = np.random.default_rng(0).permutation(len(self.lengths))
        sizes = np.cumsum(self.lengths[shuffled])
        wanted = np.clip(sizes[:SAMPLE_DOCUMENTS][-1], SAMPLE_TOKENS, MOST_SAMPLE_TOKENS)
        sample, rest = map(np.sort, np.split(shuffled, [np.searchsorted(sizes, wanted) + 1]))
        parts = batches(self.lengths[rest], TOKENS_AT_ONCE) if len(rest) else []
        return [sample, *(rest[part] for part in parts)]

    def take(self, documents: Array) -> Tokens:
        """Some documents, given in ascending order, with the same vocabulary."""
        if len(documents) == len(self.lengths):
            return self
        starts, lengths = self.bounds[documents], self.lengths[documents]
        shifts = starts - (np.cumsum(lengths) - lengths)

        def among(positions: Array) -> tuple[Array, Array]:
            firsts, ends = np.searchsorted(positions, [starts, starts + lengths])
            chosen = positions_in(firsts, ends - firsts)
            return chosen, positions[chosen] - np.repeat(shifts, ends - firsts)

        dated, date_starts = among(self.dates.starts)
        return replace(
            self,
            ids=self.ids.take(positions_in(starts, lengths)),
            lengths=lengths,
            line_starts=among(self.line_starts)[1],
            dates=Dates(date_starts, self.dates.ages[dated]),
        )


def joined(parts: list[Tokens]) -> Tokens:
    """End to end. This empties the list as it goes, so that no two copies are held."""
    shifts = np.cumsum([0] + [len(part.ids) for part in parts])
    placed = list(zip(parts, shifts, strict=False))
    whole = replace(
        parts[0],
        ids=np.empty(shifts[-1], np.int32),
        lengths=np.concatenate([part.lengths for part in parts]),
        line_starts=np.concatenate([part.line_starts + shift for part, shift in placed]),
        dates=Dates(
            np.concatenate([part.dates.starts + shift for part, shift in placed]),
            np.concatenate([part.dates.ages for part in parts]),
        ),
    )
    del placed
    while parts:
        whole.ids[shifts[len(parts) - 1] : shifts[len(parts)]] = parts[-1].ids
        parts.pop()
    return whole
