"""A set of distinct documents, read once and shared by every fold and refit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from dowhy_text.arrays import Array, Sparse, tally
from dowhy_text.text import phrases
from dowhy_text.text.encoders import EncoderId, load_encoder
from dowhy_text.text.tokens import FIRST_WORD, PAUSE, join_words, normalise, tokenise, words_of
from dowhy_text.text.topics import Topics, TopicView, fit_topics

if TYPE_CHECKING:
    from dowhy_text.text.states import TokenStates

MAX_VOCABULARY = 2_000_000


@dataclass(frozen=True)
class Reading:
    """How documents are to be read."""

    encoder: EncoderId
    exclude: tuple[str, ...] = ()
    device: str = "auto"
    cache_dir: str | None = None


class Corpus:
    """Documents with their words, phrases, vectors and topics, each computed on first use."""

    def __init__(self, texts: Sequence[str], reading: Reading) -> None:
        self.reading = reading
        self.texts = list(dict.fromkeys(texts))
        codes, documents = pd.factorize(np.array([normalise(t) for t in self.texts], object))
        self._positions = dict(zip(self.texts, codes.tolist(), strict=True))
        self.documents: list[str] = documents.tolist()

        tokens = tokenise(self.documents)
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
        self._topic_views: dict[int, TopicView] = {}

    def __len__(self) -> int:
        return len(self.documents)

    def __deepcopy__(self, memo: dict[int, Any]) -> Corpus:
        return self  # hosts copy estimators freely; the corpus never changes

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_topic_views": {}}  # keyed by identity, which a pickle loses

    def locate(self, texts: Sequence[str]) -> Array | None:
        """The document number of each text, or None unless all of them are here."""
        found = np.fromiter((self._positions.get(text, -1) for text in texts), int, len(texts))
        return found if (found >= 0).all() else None

    def _starts(self, words: list[str]) -> Array:
        if not words or any(word not in self.index for word in words):
            return np.empty(0, int)
        return phrases.starts_of(self.ids, [self.index[word] for word in words])

    def _exclude(self, term: str) -> bool:
        """Flag a word or phrase wherever it stands, whatever punctuation lies within it."""
        words = words_of(term)
        if not words or any(word not in self.index for word in words):
            return False
        positions = np.flatnonzero((self.ids >= FIRST_WORD) | (np.diff(self._owners, append=-1) != 0))
        starts = phrases.starts_of(self.ids[positions], [self.index[word] for word in words])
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
        return phrases.settings_of(self.ids, self.lengths, self.index)

    @cached_property
    def phrases(self) -> phrases.Phrases:
        return phrases.find_phrases(self.ids, self._owners, self.counts, self._settings)

    @cached_property
    def word_array(self) -> Array:
        return np.array(self.words, np.dtypes.StringDType())

    @cached_property
    def families(self) -> phrases.Families:
        return phrases.find_families(self.word_array)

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
        return starts[self._settings[setting][starts]] if setting else starts

    def mentions(self, keys: Sequence[str]) -> Sparse:
        """Documents x keys: how often each phrase occurs, whether or not it recurs here."""
        is_word = np.array([key in self.index for key in keys], bool)
        words = self.counts[:, [self.index[key] for key in keys if key in self.index]].tocoo()
        rows, columns, values = [words.row], [np.flatnonzero(is_word)[words.col]], [words.data]
        for column in np.flatnonzero(~is_word):
            owners = self._owners[self.occurrences(keys[column])]
            rows.append(owners)
            columns.append(np.full(len(owners), column))
            values.append(np.ones(len(owners), np.float32))
        entries = np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))
        return sparse.csr_array(entries, shape=(len(self), len(keys)))

    @cached_property
    def _encoded(self) -> tuple[Array, Array]:
        return load_encoder(self.reading.encoder).word_vectors(self.words)

    @property
    def vectors(self) -> Array:
        """A pretrained unit vector for each word."""
        return self._encoded[0]

    @cached_property
    def unreadable_share(self) -> float:
        """The share of words, counted as they occur, that the encoder has no vector for."""
        totals = self.counts.sum(axis=0) * np.array([word.isalpha() for word in self.words])
        return float(totals[self._encoded[1]].sum() / max(totals.sum(), 1))

    @cached_property
    def _own_topics(self) -> TopicView:
        return fit_topics(self.counts, self.words, self.vectors)

    def topic_view(self, topics: Topics | None = None) -> TopicView:
        """The documents in terms of `topics`; by default, of this corpus's own topics."""
        if topics is None or ("_own_topics" in vars(self) and topics.same_as(self._own_topics.topics)):
            return self._own_topics
        if id(topics) not in self._topic_views:
            self._topic_views[id(topics)] = topics.view(self.mentions(topics.words))
        return self._topic_views[id(topics)]

    def prepare(self) -> tuple[object, ...]:
        """Compute now what training needs, so that copies sent to workers have it."""
        return self.phrases, self.families, self.topic_view()

    @cached_property
    def states(self) -> TokenStates:
        from dowhy_text.text.states import TokenStates

        return TokenStates(self)

    @cached_property
    def whole(self) -> Corpus:
        """The same documents, in the same order, with nothing excluded."""
        return Corpus(self.texts, Reading(self.reading.encoder)) if self.reading.exclude else self


@lru_cache(maxsize=1)
def read_corpus(texts: tuple[str, ...], reading: Reading) -> Corpus:
    """A corpus to train on. The latest is kept, as analyses make many calls on the same text."""
    return Corpus(texts, reading)
