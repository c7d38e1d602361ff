"""Find phrases, in their settings, and labelled numbers among some tokens."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.text.keys import NUMBER, SUMMARY, split_key
from dowhy_text.text.numbers import Numbers
from dowhy_text.text.rules import TextRules
from dowhy_text.text.scopes import Scopes, spans
from dowhy_text.text.timeline import FINAL
from dowhy_text.text.tokens import Tokens


class Finder:
    def __init__(self, tokens: Tokens, rules: TextRules) -> None:
        self.tokens, self.ids, self.index = tokens, tokens.ids, tokens.index
        self.words, self.scopes = tokens.words, Scopes(tokens, rules)
        self.numerals = Numbers(self.scopes)

    def knows(self, key: str) -> bool:
        return all(word in self.index or word == NUMBER for word in split_key(key)[0])

    def occurrences(self, keys: Sequence[str]) -> tuple[Array, Array]:
        """The token positions at which some phrases begin, and which of them begins at each."""
        by_settings: dict[tuple[str, ...], list[tuple[int, list[str]]]] = {}
        for number, key in enumerate(keys):
            if self.knows(key) and (parts := split_key(key))[0]:
                by_settings.setdefault(tuple(parts[1]), []).append((number, parts[0]))
        self.scopes.locate(words[0] for alike in by_settings.values() for _, words in alike)
        found = [np.empty((2, 0), int)]
        for settings, phrases in by_settings.items():
            starts = self._starts(phrases)
            if FINAL in settings:  # among all mentions, so before any other setting
                starts = starts[:, self.scopes.timeline.is_final(*starts)]
            for setting in settings:
                if setting != FINAL and not setting.startswith(SUMMARY):
                    starts = starts[:, self.scopes.holds(setting, starts[0])]
            found.append(starts)
        positions, numbers = np.hstack(found)
        return positions, numbers

    def extents(self, keys: Sequence[str]) -> tuple[Array, Array]:
        """As `occurrences`, with every token of each phrase, and the label of each number."""
        starts, numbers = self.occurrences(keys)
        words = [split_key(key)[0] for key in keys]
        sizes = np.array([1 if NUMBER in phrase else len(phrase) for phrase in words], int)
        positions, owners = spans(starts, starts + sizes[numbers])
        found = [np.stack([positions, numbers[owners]])]
        for number in (n for n in np.unique(numbers) if NUMBER in words[n]):
            labels = self.numerals.places(" ".join(words[number]))[1]
            found.append(np.stack([labels, np.full(len(labels), number)]))
        positions, numbers = np.hstack(found)
        return positions, numbers

    def _starts(self, phrases: list[tuple[int, list[str]]]) -> Array:
        """Positions over numbers, for numbered phrases."""
        found = []
        for number, words in phrases:
            if NUMBER in words:
                starts = self.numerals.places(" ".join(words))[0]
            else:
                starts = self.scopes.places(words[0])
                for offset, word in enumerate(words[1:], 1):
                    starts = starts[self.ids[starts + offset] == self.index[word]]
            found.append(np.stack([starts, np.full(len(starts), number)]))
        return np.hstack(found)
