"""A set of distinct documents, read once and shared by every fold and refit."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from dowhy_text.arrays import Array, Sparse, tally
from dowhy_text.text.encoders import DEFAULT_ENCODER, EncoderId, load_encoder
from dowhy_text.text.families import Families, find_families
from dowhy_text.text.phrases import Phrases, find_phrases, settings_of, starts_of
from dowhy_text.text.rules import Reading
from dowhy_text.text.spelling import normalise
from dowhy_text.text.tokens import FIRST_WORD, PAUSE, join_words, tokenise, words_of
from dowhy_text.text.word_vectors import WordVectors

if TYPE_CHECKING:
    from dowhy_text.text.states import TokenStates

MAX_VOCABULARY = 2_000_000

Derived = TypeVar("Derived")


class Corpus:
    """Documents with their words, phrases and vectors, each computed on first use."""

    def __init__(self, texts: Sequence[str], reading: Reading) -> None:
        self.reading = reading
        self.texts = list(dict.fromkeys(texts))
        codes, documents = pd.factorize(np.array([normalise(t) for t in self.texts], object))
        self._positions = dict(zip(self.texts, codes.tolist(), strict=True))
        self.documents: list[str] = documents.tolist()

        tokens = tokenise(self.documents, reading.rules)
        if len(tokens.index) > MAX_VOCABULARY:
            raise ValueError(
                f"The text has {len(tokens.index):,} distinct words; the limit is "
                f"{MAX_VOCABULARY:,}. Remove codes, hashes and other identifiers from it."
            )
        self.index, self.spellings = tokens.index, tokens.spellings
        self.words = [""] * FIRST_WORD + list(tokens.index)
        self.lengths = tokens.lengths
        self._owners = np.repeat(np.arange(len(self), dtype=np.int32), tokens.lengths)
        self.ids = tokens.ids
        self.excluded = np.zeros(len(self.ids), bool)
        self.absent_exclusions = [term for term in reading.exclude if not self._exclude(term)]
        self.ids[self.excluded] = PAUSE
        self._derived: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.documents)

    def __deepcopy__(self, memo: dict[int, Any]) -> Corpus:
        return self  # hosts copy estimators freely; the corpus never changes

    def holds(self, texts: Sequence[str]) -> bool:
        return all(map(self._positions.__contains__, texts))

    def numbers(self, texts: Sequence[str]) -> Array:
        """The document that each of the corpus's texts became."""
        return np.fromiter(map(self._positions.__getitem__, texts), int, len(texts))

    def _starts(self, words: list[str]) -> Array:
        if not words or any(word not in self.index for word in words):
            return np.empty(0, int)
        return starts_of(self.ids, [self.index[word] for word in words])

    def _exclude(self, term: str) -> bool:
        """Flag a word or phrase wherever it stands, whatever punctuation lies within it."""
        words = words_of(term, self.reading.rules)
        if not words or any(word not in self.index for word in words):
            return False
        positions = np.flatnonzero(
            (self.ids >= FIRST_WORD) | (np.diff(self._owners, append=-1) != 0)
        )
        starts = starts_of(self.ids[positions], [self.index[word] for word in words])
        self.excluded[positions[starts[:, None] + np.arange(len(words))]] = True
        return len(starts) > 0

    @cached_property
    def counts(self) -> Sparse:
        """Documents x words."""
        real = self.ids >= FIRST_WORD
        return tally(self._owners[real], self.ids[real], (len(self), len(self.words)))

    @cached_property
    def word_totals(self) -> Array:
        return self.counts.sum(axis=1)

    @cached_property
    def _settings(self) -> dict[str, Array]:
        return settings_of(self.ids, self.lengths, self.index, self.reading.rules)

    @cached_property
    def phrases(self) -> Phrases:
        return find_phrases(self.ids, self._owners, self.counts, self._settings)

    @cached_property
    def word_array(self) -> Array:
        return np.array(self.words, np.dtypes.StringDType())

    @cached_property
    def families(self) -> Families:
        return find_families(self.word_array, self.reading.rules)

    def key(self, column: int) -> str:
        """The name of a column of `phrases.present`."""
        if column < len(self.words):
            return self.words[column]
        words = " ".join(self.words[i] for i in self.phrases.words[column] if i != PAUSE)
        setting = self.phrases.settings[column]
        return f"{words}|{setting}" if setting else words

    def label(self, key: str) -> str:
        """A key as people read it."""
        words, _, setting = key.partition("|")
        phrase = join_words([self.spellings[self.index[word]] for word in words.split()])
        return f"{phrase} ({setting})" if setting else phrase

    def occurrences(self, key: str) -> Array:
        """The token positions at which a phrase begins."""
        words, _, setting = key.partition("|")
        starts = self._starts(words.split())
        if setting and setting not in self._settings:
            return starts[:0]
        return starts[self._settings[setting][starts]] if setting else starts

    def knows(self, key: str) -> bool:
        return all(word in self.index for word in key.partition("|")[0].split())

    def mentions(self, keys: Sequence[str]) -> Sparse:
        """Documents x keys: how often each phrase occurs, whether or not it recurs here."""
        is_word = np.array([key in self.index for key in keys], bool)
        words = self.counts[:, [self.index[key] for key in keys if key in self.index]].tocoo()
        rows, columns, values = [words.row], [np.flatnonzero(is_word)[words.col]], [words.data]
        for column in np.flatnonzero(~is_word).tolist():
            owners = self._owners[self.occurrences(keys[column])]
            rows.append(owners)
            columns.append(np.full(len(owners), column))
            values.append(np.ones(len(owners), np.float32))
        entries = np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))
        return sparse.csr_array(entries, shape=(len(self), len(keys)))

    @cached_property
    def _encoded(self) -> tuple[WordVectors, Array]:
        wanted = self.reading.encoder
        return load_encoder(wanted).word_vectors(self.words, wanted.marker_is_piece)

    @property
    def vectors(self) -> WordVectors:
        """A pretrained unit vector for each word."""
        return self._encoded[0]

    @cached_property
    def unreadable_share(self) -> float:
        """The share of words, counted as they occur, that the encoder has no vector for."""
        totals = self.counts.sum(axis=0) * np.array([word.isalpha() for word in self.words])
        return float(totals[self._encoded[1]].sum() / max(totals.sum(), 1))

    def once(self, name: str, derive: Callable[[], Derived]) -> Derived:
        """What a channel derives from the text alone, kept for every fold, refit and worker."""
        if name not in self._derived:
            self._derived[name] = derive()
        return self._derived[name]

    @cached_property
    def states(self) -> TokenStates:
        from dowhy_text.text.states import TokenStates

        return TokenStates(self.reading, self.ids, self.lengths, self.spellings)

    @cached_property
    def whole(self) -> Corpus:
        """The same documents, in the same order, with nothing excluded."""
        if not self.reading.exclude:
            return self
        return Corpus(self.texts, replace(self.reading, exclude=()))


def read_words(texts: Sequence[str]) -> tuple[Corpus, Array]:
    """A corpus for work that needs no encoder, and each text's document in it."""
    corpus = Corpus(texts, Reading(EncoderId(DEFAULT_ENCODER)))
    return corpus, corpus.numbers(texts)


def parse_label(label: str) -> str:
    """The key of a phrase as `Corpus.label` writes it."""
    marked = re.fullmatch(r"(.+) \((negated|affirmed|column \d+)\)", label)
    return " ".join(words_of(marked[1] if marked else label)) + (f"|{marked[2]}" if marked else "")


@lru_cache(maxsize=1)
def read_corpus(texts: tuple[str, ...], reading: Reading) -> Corpus:
    """A corpus to train on. The latest is kept, as analyses make many calls on the same text."""
    return Corpus(texts, reading)
