"""Numbers in the text, each under every label that the words beside it could give it.

A label is a key with "#" for the number:

    lactate #      the first number after the word, in its clause
    bp # #         the second, if it follows the first at once, as in "BP 80/50"
    # year, # year old, # #      the number straight before these
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dowhy_text.arrays import Array, distinct
from dowhy_text.text.keys import NUMBER
from dowhy_text.text.scopes import Scopes, spans
from dowhy_text.text.tokens import FIRST_WORD, PAUSE, Tokens

_NUMERAL = re.compile(r"-?\d+(?:[.,]\d+)*")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*")
_DECIMAL = re.compile(r"([.,])(?:\d\d?|\d{4,})$")
_PATTERNS = ("{0} #", "{0} # #", "# {0}", "# {0} {1}")


def value_of(word: str, decimal_mark: str) -> float:
    """NaN if it is no number. The text's usual `decimal_mark` settles "1,200" and "1.200"."""
    if not _NUMERAL.fullmatch(word):
        return np.nan
    marks = re.sub(r"[-\d]", "", word)
    if (grouped := _GROUPED.fullmatch(word)) and (grouped[1] != decimal_mark or len(marks) > 1):
        return float(word.replace(grouped[1], ""))
    if len(marks) > 1 and marks[-1] in marks[:-1]:
        return np.nan  # a date, or a version
    return float(re.sub(r"[.,](?=.*[.,])", "", word).replace(",", "."))


def decimal_mark_of(words: Collection[str]) -> str:
    """The one that more of the unambiguous numbers use."""
    marks = [found[1] for word in words if (found := _DECIMAL.search(word))]
    for word in words:
        if millions := re.search(r"([.,])\d{3}\1\d{3}$", word):  # which only group digits
            marks.append("." if millions[1] == "," else ",")
    return "," if marks.count(",") > marks.count(".") else "."


@dataclass(frozen=True)
class Numbers:
    scopes: Scopes
    _values: dict[str, Array] = field(default_factory=dict)
    _places: dict[str, Array] = field(default_factory=dict)

    @property
    def tokens(self) -> Tokens:
        return self.scopes.tokens

    @cached_property
    def _numerals(self) -> dict[int, str]:
        index = self.tokens.index
        return {i: w for w, i in index.items() if w[-1].isdigit() and _NUMERAL.fullmatch(w)}

    @cached_property
    def decimal_mark(self) -> str:
        return decimal_mark_of(self._numerals.values())

    def values(self, decimal_mark: str) -> Array:
        """By word id."""
        if decimal_mark not in self._values:
            values = np.full(len(self.tokens.words), np.nan)
            values[list(self._numerals)] = [
                value_of(w, decimal_mark) for w in self._numerals.values()
            ]
            self._values[decimal_mark] = np.where(np.isfinite(values), values, np.nan)
        return self._values[decimal_mark]

    @cached_property
    def _is_number(self) -> Array:
        is_number = np.zeros(len(self.tokens.words), bool)
        is_number[list(self._numerals)] = True
        return is_number

    def pairings(self, ids: Array, places: Array | None = None) -> Array:
        """3 x the pairings of a number with a label: the number's position, the position of the
        label's word, and the label's code. `ids` are tokens of this vocabulary."""
        is_number, n_words, found = self._is_number, len(self.tokens.words), []
        places = np.flatnonzero(is_number[ids]) if places is None else places

        def kinds(positions: Array) -> Array:
            return ids[positions].astype(np.int64) * ~is_number[ids[positions]]  # all are one word

        def add(pattern: int, numbers: Array, words: Array, second: Array | int = 0) -> None:
            codes = (kinds(words) * n_words + second) * len(_PATTERNS) + pattern
            found.append(np.stack([numbers, words, codes]))

        # "Lactate, 4.2" is a style of its own. Any other comma ends the label's clause.
        numbers = places
        words = np.where(ids[places - 1] == PAUSE, places - 2, places - 1)
        for _ in range(self.scopes.rules.label_reach):
            going = (ids[words] >= FIRST_WORD) & ~is_number[ids[words]]
            numbers, words = numbers[going], words[going]
            add(0, numbers, words)
            paired = is_number[ids[numbers + 1]]
            add(1, numbers[paired] + 1, words[paired])
            words = words - 1
        numbers = places[ids[places + 1] >= FIRST_WORD]
        add(2, numbers, numbers + 1)
        numbers = numbers[kinds(numbers + 2) >= FIRST_WORD]
        add(3, numbers, numbers + 1, ids[numbers + 2])
        return np.hstack(found)

    def key(self, code: int) -> str:
        words, pattern = divmod(code, len(_PATTERNS))
        vocabulary = self.tokens.words
        return _PATTERNS[pattern].format(
            *(vocabulary[i] or NUMBER for i in divmod(words, len(vocabulary)))
        )

    def _code(self, key: str) -> int:
        """Negative if the text lacks a word of the label."""
        parts, index = key.split(), self.tokens.index
        pattern, words = (
            (len(parts), parts[1:]) if parts[0] == NUMBER else (len(parts) - 2, parts[:1])
        )
        first, second, *_ = (0 if w == NUMBER else index.get(w, -1) for w in [*words, NUMBER])
        if min(first, second) < 0:
            return -1
        return (first * len(self.tokens.words) + second) * len(_PATTERNS) + pattern

    def _search(self, label: str) -> Array:
        """The rows of `pairings` for one label, by looking only around its word."""
        ids, reach = self.tokens.ids, self.scopes.rules.label_reach + 1
        if words := [word for word in label.split() if word != NUMBER]:
            around = self.scopes.places(words[0])
            near = distinct(spans((around - 1).clip(0), (around + reach + 1).clip(0, len(ids)))[0])
            places = near[self._is_number[ids[near]]]
        else:
            places = self.scopes.where(self._is_number)
        found = self.pairings(ids, places)
        found = found[:2, found[2] == self._code(label)]
        return found[:, np.argsort(found[0], kind="stable")]

    def places(self, label: str) -> Array:
        """The positions of the numbers under a label, above those of the words that label them."""
        if label not in self._places:
            self._places[label] = self._search(label)
        return self._places[label]
