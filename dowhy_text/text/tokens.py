"""Split text into words, the same way whatever its case, accents and spacing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np
import regex

from dowhy_text.arrays import Array
from dowhy_text.text.rules import COLUMN_BREAK, RULES, UNSPACED_SCRIPTS, TextRules
from dowhy_text.text.spelling import normalise, without_accents

# The first ids are boundaries, not words. No phrase crosses one; negation crosses a PAUSE.
PAUSE, STOP, NEXT_COLUMN, FIRST_WORD = 0, 1, 2, 3

UNSPACED = regex.compile(f"[{UNSPACED_SCRIPTS}]")
_SPACE_IN_UNSPACED = regex.compile(
    rf"(?<=[{UNSPACED_SCRIPTS}\p{{Katakana}}ー]) (?=[{UNSPACED_SCRIPTS}\p{{Katakana}}])"
)


@cache
def token_pattern(rules: TextRules) -> regex.Pattern[str]:
    return regex.compile(rules.token, regex.VERBOSE | regex.V1 | regex.IGNORECASE)


@cache
def _boundaries(rules: TextRules) -> dict[str, int]:
    kinds = {rules.pauses: PAUSE, rules.stops: STOP, COLUMN_BREAK: NEXT_COLUMN}
    return {mark: kind for marks, kind in kinds.items() for mark in marks}


def words_of(text: str, rules: TextRules = RULES) -> list[str]:
    """The vocabulary form of each word in `text`."""
    tokens, boundaries = token_pattern(rules).findall(normalise(text)), _boundaries(rules)
    return [without_accents(token) for token in tokens if token not in boundaries]


def join_words(words: Sequence[str]) -> str:
    return _SPACE_IN_UNSPACED.sub("", " ".join(words))


@dataclass(frozen=True)
class Tokens:
    """All documents as one run of word ids. Each document ends in a STOP."""

    ids: Array
    lengths: Array
    index: dict[str, int]  # word without accents -> id
    spellings: list[str]  # by id: the word as first written


class _Vocabulary(dict[str, list[int]]):
    """Maps each space-delimited chunk to its ids, so the regex sees a chunk only once."""

    def __init__(self, rules: TextRules) -> None:
        self._split, self._boundaries = token_pattern(rules).findall, _boundaries(rules)
        self.index: dict[str, int] = {}
        self.spellings = [""] * FIRST_WORD

    def __missing__(self, chunk: str) -> list[int]:
        plain = chunk.isascii() and chunk.isalnum()
        ids = self[chunk] = [self._id(t) for t in ([chunk] if plain else self._split(chunk))]
        return ids

    def _id(self, token: str) -> int:
        if token in self._boundaries:
            return self._boundaries[token]
        word_id = self.index.setdefault(without_accents(token), len(self.spellings))
        if word_id == len(self.spellings):
            self.spellings.append(token)
        return word_id


def tokenise(documents: Sequence[str], rules: TextRules) -> Tokens:
    """Tokens of documents that `normalise` has been through."""
    vocabulary = _Vocabulary(rules)
    runs = [
        np.fromiter(
            chain.from_iterable(map(vocabulary.__getitem__, f"{document} .".split())), np.int32
        )
        for document in documents
    ]
    lengths = np.array([len(run) for run in runs])
    return Tokens(np.concatenate(runs), lengths, vocabulary.index, vocabulary.spellings)
