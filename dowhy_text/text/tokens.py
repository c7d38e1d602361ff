"""Split text into words, the same way whatever its case, accents and spacing."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, count

import ftfy
import numpy as np
import regex

from dowhy_text.arrays import Array, positions_in
from dowhy_text.text.rules import COLUMN_BREAK, RULES, UNSPACED_SCRIPTS, TextRules
from dowhy_text.text.spelling import tidy, without_accents
from dowhy_text.threads import no_collection

# The first ids are boundaries, not words. No phrase crosses one; negation crosses a PAUSE.
PAUSE, STOP, NEXT_COLUMN, FIRST_WORD = 0, 1, 2, 3

_LINE_BREAK = "\x02"  # in a document's plain form, which is otherwise on one line
_END = "END"  # of a document: no plain form has capitals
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
def _boundaries(rules: TextRules) -> dict[str, int]:
    kinds = {rules.pauses: PAUSE, rules.stops: STOP, COLUMN_BREAK: NEXT_COLUMN}
    return {mark: kind for marks, kind in kinds.items() for mark in marks}


def _looks_garbled(text: str) -> bool:
    return "&" in text or (not text.isascii() and _GARBLED.search(text) is not None)


def _repaired(chunk: str) -> str:
    return ftfy.fix_text(chunk, unescape_html=True) if _looks_garbled(chunk) else chunk


def readable(text: str, rules: TextRules, repaired: Callable[[str], str] = _repaired) -> str:
    """The text as its writer meant it, in one Unicode form."""
    if rules.repair and _looks_garbled(text):
        text = unicodedata.normalize("NFC", text)
        text = " ".join(map(repaired, text.split(" ")))  # by chunk, as they recur
    return tidy(text)


def plain_form(text: str, rules: TextRules, repaired: Callable[[str], str] = _repaired) -> str:
    """One spelling for every letter case, Unicode form and run of spaces."""
    text = readable(text, rules, repaired).casefold()
    if "  " not in text and text.isprintable():  # which no line break or other space is
        return text.strip()
    lines = (" ".join(line.split()) for line in text.splitlines())
    return f" {_LINE_BREAK} ".join(filter(None, lines))


def plain_forms(texts: Iterable[str], rules: TextRules) -> list[str]:
    repaired = cache(_repaired)  # for this call only, so that no text outlives its corpus
    return [plain_form(text, rules, repaired) for text in texts]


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


def _numbered(items: Iterable[str], first: Sequence[str] = ()) -> tuple[Array, list[str]]:
    """A number for each item, in order of appearance after `first`; and the distinct items."""
    numbers = defaultdict(count(len(first)).__next__, zip(first, count()))
    return np.fromiter(map(numbers.__getitem__, items), np.int32), list(numbers)


def _chunk_splitter(rules: TextRules) -> Callable[[str], list[str]]:
    """Most chunks are a plain word, perhaps with a comma or full stop, and need no pattern."""
    split = token_pattern(rules).findall

    def parts_of(chunk: str) -> list[str]:
        if chunk.isascii():
            if chunk.isalpha():
                return [chunk]
            if chunk[-1] in ",." and chunk[:-1].isalpha():
                return [chunk[:-1], chunk[-1]]
        return split(chunk)

    return parts_of


@no_collection()
def tokenise(documents: Sequence[str], rules: TextRules) -> Tokens:
    """Tokens of documents in their `plain_form`. The regex sees each distinct chunk only once."""
    ended = (f"{document} {_END}".split() for document in documents)
    codes, chunks = _numbered(chain.from_iterable(ended), [_END, _LINE_BREAK])
    parts, boundaries = [["."], [], *map(_chunk_splitter(rules), chunks[2:])], _boundaries(rules)
    token_codes, tokens = _numbered(chain.from_iterable(parts), list(boundaries))
    tokens = tokens[len(boundaries) :]
    word_codes, words = _numbered(_vocabulary_form(token, rules) for token in tokens)
    first_written = np.unique(word_codes, return_index=True)[1].tolist()
    token_ids = np.r_[list(boundaries.values()), word_codes + FIRST_WORD].astype(np.int32)

    # Each chunk in the text becomes its run of tokens.
    sizes = np.fromiter(map(len, parts), np.int32)
    ends = np.cumsum(sizes[codes], dtype=np.int32)
    at = positions_in((np.cumsum(sizes, dtype=np.int32) - sizes)[codes], sizes[codes])
    return Tokens(
        token_ids[token_codes][at],
        np.diff(ends[codes == 0], prepend=0),
        np.unique(ends[codes == 1]).astype(int),
        dict(zip(words, count(FIRST_WORD))),
        [""] * FIRST_WORD + [tokens[first] for first in first_written],
        np.array([False] * FIRST_WORD + [is_mark(word, rules) for word in words]),
    )
