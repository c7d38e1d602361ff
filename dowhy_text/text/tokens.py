"""Split text into words, the same way whatever its case, accents and spacing."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import regex

from dowhy_text.arrays import Array

COLUMN_BREAK = "\x01"  # stands between the texts of one row's several columns

# The first ids are boundaries, not words. No phrase crosses one; negation crosses a PAUSE.
PAUSE, STOP, NEXT_COLUMN, FIRST_WORD = 0, 1, 2, 3
_BOUNDARIES = {",": PAUSE, "、": PAUSE, COLUMN_BREAK: NEXT_COLUMN} | dict.fromkeys(".;:!?。", STOP)

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
UNSPACED = regex.compile(f"[{_UNSPACED}]")
TOKEN = regex.compile(
    rf"""[{_UNSPACED}]\p{{M}}*                      # scripts without spaces: a character each
    | [\p{{Katakana}}ー]+
    | [a-z]+n['’]t\b
    | \d+(?:[.,]\d+)+
    | [[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}\p{{Katakana}}\ufe0f]]+
    | [\p{{So}}.,;:!?、。\x01]""",
    regex.VERBOSE | regex.V1 | regex.IGNORECASE,
)
_SPACE_IN_UNSPACED = regex.compile(
    rf"(?<=[{_UNSPACED}\p{{Katakana}}ー]) (?=[{_UNSPACED}\p{{Katakana}}])"
)
_INVISIBLE = regex.compile("[\u00ad\u200c-\u200f\u2060\ufeff]")
_ACCENT = regex.compile("[\u0300-\u036f]")


def tidy(text: str) -> str:
    """One Unicode form, without invisible characters."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).replace("\u200b", " ")


def normalise(text: str) -> str:
    """One spelling for every letter case, Unicode form and run of white space."""
    return " ".join(tidy(text).casefold().split())


def without_accents(word: str) -> str:
    if word.isascii():
        return word
    bare = _ACCENT.sub("", unicodedata.normalize("NFD", word))
    return unicodedata.normalize("NFC", bare).replace("’", "'")


def words_of(text: str) -> list[str]:
    """The vocabulary form of each word in `text`."""
    tokens = TOKEN.findall(normalise(text))
    return [without_accents(token) for token in tokens if token not in _BOUNDARIES]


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

    def __init__(self) -> None:
        self.index: dict[str, int] = {}
        self.spellings = [""] * FIRST_WORD

    def __missing__(self, chunk: str) -> list[int]:
        plain = chunk.isascii() and chunk.isalnum()
        ids = self[chunk] = [self._id(t) for t in ([chunk] if plain else TOKEN.findall(chunk))]
        return ids

    def _id(self, token: str) -> int:
        if token in _BOUNDARIES:
            return _BOUNDARIES[token]
        word_id = self.index.setdefault(without_accents(token), len(self.spellings))
        if word_id == len(self.spellings):
            self.spellings.append(token)
        return word_id


def tokenise(documents: Sequence[str]) -> Tokens:
    """Tokens of documents that `normalise` has been through."""
    vocabulary = _Vocabulary()
    runs = [
        np.fromiter(
            chain.from_iterable(map(vocabulary.__getitem__, f"{document} .".split())), np.int32
        )
        for document in documents
    ]
    lengths = np.array([len(run) for run in runs])
    return Tokens(np.concatenate(runs), lengths, vocabulary.index, vocabulary.spellings)
