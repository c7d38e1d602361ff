"""Split text into words, the same way whatever its case, accents and spacing."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import chain

import ftfy
import numpy as np
import regex

from dowhy_text.arrays import Array
from dowhy_text.text.rules import COLUMN_BREAK, RULES, UNSPACED_SCRIPTS, TextRules
from dowhy_text.text.spelling import tidy, without_accents

# The first ids are boundaries, not words. No phrase crosses one; negation crosses a PAUSE.
PAUSE, STOP, NEXT_COLUMN, FIRST_WORD = 0, 1, 2, 3

_LINE_BREAK = "\x02"  # in a document's plain form, which is otherwise on one line
# Mojibake turns each character into two or more from the alphabets and symbols before CJK.
_GARBLED = regex.compile("[\x80-\u2e7f]{2}|&")

UNSPACED = regex.compile(f"[{UNSPACED_SCRIPTS}]")
_SPACE_IN_UNSPACED = regex.compile(
    rf"(?<=[{UNSPACED_SCRIPTS}\p{{Katakana}}ー]) (?=[{UNSPACED_SCRIPTS}\p{{Katakana}}])"
)


@cache
def token_pattern(rules: TextRules, any_case: bool = False) -> regex.Pattern[str]:
    """For text in its `plain_form`, unless `any_case`, which is a third as fast."""
    return regex.compile(rules.token, regex.VERBOSE | regex.V1 | regex.IGNORECASE * any_case)


@cache
def _boundaries(rules: TextRules) -> dict[str, int]:
    kinds = {rules.pauses: PAUSE, rules.stops: STOP, COLUMN_BREAK: NEXT_COLUMN}
    return {mark: kind for marks, kind in kinds.items() for mark in marks}


@lru_cache(maxsize=2**16)
def _repaired(chunk: str) -> str:
    return ftfy.fix_text(chunk, unescape_html=True) if _GARBLED.search(chunk) else chunk


def readable(text: str, rules: TextRules) -> str:
    """The text as its writer meant it, in one Unicode form."""
    if rules.repair and ("&" in text or not text.isascii()) and _GARBLED.search(text):
        text = unicodedata.normalize("NFC", text)
        text = " ".join(map(_repaired, text.split(" ")))  # by chunk, as they recur
    return tidy(text)


def plain_form(text: str, rules: TextRules) -> str:
    """One spelling for every letter case, Unicode form and run of spaces."""
    lines = (" ".join(line.split()) for line in readable(text, rules).casefold().splitlines())
    return f" {_LINE_BREAK} ".join(filter(None, lines))


def _vocabulary_form(token: str, rules: TextRules) -> str:
    word = without_accents(token)
    for written, meant in () if word.isalnum() else rules.respellings:
        word = word.replace(written, meant)
    return word


def words_of(text: str, rules: TextRules = RULES) -> list[str]:
    """The vocabulary form of each word and mark in `text`."""
    tokens, boundaries = token_pattern(rules).findall(plain_form(text, rules)), _boundaries(rules)
    return [_vocabulary_form(token, rules) for token in tokens if token not in boundaries]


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
class Tokens:
    """All documents as one run of word ids. Each document ends in a STOP."""

    ids: Array
    lengths: Array
    line_starts: Array  # the positions that follow a line break
    index: dict[str, int]  # vocabulary form -> id
    spellings: list[str]  # by id: the word as first written
    is_mark: Array  # by id

    @cached_property
    def words(self) -> list[str]:
        return [""] * FIRST_WORD + list(self.index)

    @cached_property
    def owners(self) -> Array:
        """Each token's document."""
        return np.repeat(np.arange(len(self.lengths), dtype=np.int32), self.lengths)


class _Vocabulary(dict[str, list[int]]):
    """Maps each space-delimited chunk to its ids, so the regex sees a chunk only once."""

    def __init__(self, rules: TextRules) -> None:
        super().__init__({_LINE_BREAK: [-1]})
        self._rules, self._split = rules, token_pattern(rules).findall
        self._ids = dict(_boundaries(rules))  # by token
        self.index: dict[str, int] = {}
        self.spellings = [""] * FIRST_WORD

    def __missing__(self, chunk: str) -> list[int]:
        if chunk.isascii() and chunk.isalpha():
            ids = [self._ids.get(chunk) or self._id(chunk)]
        elif chunk[-1] in ".," and chunk[:-1].isalnum():  # the commonest chunk of several tokens
            ids = [*self[chunk[:-1]], self._ids[chunk[-1]]]
        else:
            ids = [self._ids[t] if t in self._ids else self._id(t) for t in self._split(chunk)]
        self[chunk] = ids
        return ids

    def _id(self, token: str) -> int:
        word = _vocabulary_form(token, self._rules)
        word_id = self._ids[token] = self.index.setdefault(word, len(self.spellings))
        if word_id == len(self.spellings):
            self.spellings.append(token)
        return word_id


def tokenise(documents: Sequence[str], rules: TextRules) -> Tokens:
    """Tokens of documents in their `plain_form`."""
    vocabulary = _Vocabulary(rules)
    runs = [
        np.fromiter(
            chain.from_iterable(map(vocabulary.__getitem__, f"{document} .".split())), np.int32
        )
        for document in documents
    ]
    ids, ends = np.concatenate(runs), np.cumsum([len(run) for run in runs])
    breaks = np.flatnonzero(ids < 0)
    lengths = np.diff(ends - np.searchsorted(breaks, ends), prepend=0)
    marks = np.array([False] * FIRST_WORD + [is_mark(word, rules) for word in vocabulary.index])
    lines = np.unique(breaks - np.arange(len(breaks)))
    return Tokens(ids[ids >= 0], lengths, lines, vocabulary.index, vocabulary.spellings, marks)
