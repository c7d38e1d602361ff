"""A set of distinct documents, read once and shared by every fold and refit."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd
from joblib import delayed
from scipy import sparse

from dowhy_text.arrays import Array, Sparse, presence, row_range, tally
from dowhy_text.parallel import MAX_THREADS, side_by_side
from dowhy_text.text.encoders import DEFAULT_ENCODER, EncoderId, load_encoder
from dowhy_text.text.exclusion import find_excluded
from dowhy_text.text.families import Families, find_families
from dowhy_text.text.finder import Finder
from dowhy_text.text.hidden import Exclusions, HiddenKeys, digests_of
from dowhy_text.text.keys import label_of_key, split_key
from dowhy_text.text.phrases import PhraseIndex, index_phrases
from dowhy_text.text.rules import Reading
from dowhy_text.text.texts import Texts
from dowhy_text.text.timeline import is_period
from dowhy_text.text.tokeniser import tokenise
from dowhy_text.text.tokens import FIRST_WORD, PAUSE, TOKENS_AT_ONCE, Tokens
from dowhy_text.text.transformer import TransformerEncoder
from dowhy_text.text.word_vectors import WordVectors

if TYPE_CHECKING:
    from dowhy_text.text.spans import Spans
    from dowhy_text.text.states import TokenStates

RECENT = 16  # a few concepts of a few folds


class Corpus(Finder):
    """Documents with their words, phrases and vectors, each computed on first use.

    It holds word ids, and no copy of the text.
    """

    def __init__(self, texts: Iterable[str], reading: Reading) -> None:
        texts = Texts.of(texts)
        _, firsts, rows = np.unique(texts.digests, return_index=True, return_inverse=True)
        # Repeats are dropped before reading only if that saves more than the copy costs.
        if len(firsts) < len(texts) / 2:
            tokens, documents = tokenise(Texts(texts.column.iloc[np.sort(firsts)]), reading.rules)
            documents = documents[np.argsort(np.argsort(firsts))][rows]
        else:
            tokens, documents = tokenise(texts, reading.rules)
        self._set_up(tokens, reading, pd.Series(documents[firsts], texts.digests[firsts]))
        self.copies = np.bincount(documents).astype(float)  # the rows that have each document

    def _set_up(self, tokens: Tokens, reading: Reading, by_digest: pd.Series) -> None:
        self.reading, self._by_digest = reading, by_digest
        self.excluded, self.n_absent_exclusions = find_excluded(
            reading.exclude, tokens, reading.rules
        )
        self._excluded_ids = tokens.ids[self.excluded]
        tokens.ids[self.excluded] = PAUSE
        super().__init__(tokens, reading.rules)
        self.lengths, self.spellings = tokens.lengths, tokens.spellings
        self._by_group: Sparse | None = None  # groups x documents
        self._derived: dict[str, Any] = {}
        self._recent: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.lengths)

    def __deepcopy__(self, memo: dict[int, Any]) -> Corpus:
        return self  # hosts copy estimators freely; the corpus never changes

    def holds(self, texts: Iterable[str]) -> bool:
        return bool(np.isin(Texts.of(texts).digests, self._by_digest.index).all())

    def numbers(self, texts: Iterable[str]) -> Array:
        """The document that each of the corpus's texts became."""
        return self._by_digest.loc[Texts.of(texts).digests].to_numpy(int, copy=True)

    def grouped(self, documents: Array, groups: Array | None) -> Corpus:
        """The same reading, told each row's document and group."""
        corpus = copy.copy(self)
        corpus._by_group, corpus._derived, corpus._recent = None, {}, {}
        if groups is not None:
            corpus._by_group = presence(tally(groups, documents, (groups.max() + 1, len(self))))
        return corpus

    @property
    def is_large(self) -> bool:
        """Whether each pass over it has batches enough for all the threads."""
        return len(self.ids) > 2 * MAX_THREADS * TOKENS_AT_ONCE

    @property
    def is_dated(self) -> bool:
        return self.scopes.timeline.is_dated

    def require_dates(self, keys: Iterable[str]) -> None:
        """Without dates no mention is in any period, and a model would see no finding at all."""
        settings = (setting for key in keys for setting in split_key(key)[1])
        if not self.is_dated and self.counts.nnz and any(map(is_period, settings)):
            raise ValueError(
                "The model uses the age of each note, but this text has no stamps such as "
                '"[[3 days before]]". Pass the notes through collect_notes.'
            )

    @property
    def has_groups(self) -> bool:
        return self._by_group is not None

    @property
    def n_groups(self) -> int:
        """Without groups, each row is one."""
        return int(self.copies.sum()) if self._by_group is None else self._by_group.shape[0]

    def count_groups(self, found: Sparse) -> Array:
        """For each column of documents x any: how many groups have it."""
        if self._by_group is None:
            return self.copies @ presence(found)
        return presence(self._by_group @ presence(found)).sum(axis=0)

    def is_one_groups(self, found: Sparse) -> Array:
        """For each column of documents x any: whether it recurs, but only within one group.

        Such text, as a patient's name on all their visits, is neither used nor kept. Groups never
        span folds, so it could not help to predict a held-out row.
        """
        if not self.has_groups:
            return np.zeros(found.shape[1], bool)
        return (self.count_groups(found) == 1) & (self.copies @ presence(found) > 1)

    @property
    def one_groups_words(self) -> Array:
        """`is_one_groups`, by word."""
        return self.once("one group's words", lambda: self.is_one_groups(self.counts))

    @cached_property
    def counts(self) -> Sparse:
        """Documents x words, in the narrowest type that holds them."""

        def counted(documents: Array) -> Sparse:
            part = self.tokens.take(documents)
            real = np.flatnonzero(part.ids >= FIRST_WORD)
            found = tally(
                part.documents_at(real), part.ids[real], (len(documents), len(self.words))
            )
            return found.astype(np.min_scalar_type(int(found.data.max(initial=0))), copy=False)

        parts = side_by_side([delayed(counted)(documents) for documents in self.tokens.batches()])
        return sparse.vstack(parts, format="csr")

    @cached_property
    def word_totals(self) -> Array:
        """By document."""
        boundaries = self.tokens.documents_at(
            self.scopes.where(np.arange(len(self.words)) < FIRST_WORD)
        )
        return (self.lengths - np.bincount(boundaries)).astype(np.float32)

    @cached_property
    def _word_sums(self) -> Array:
        """By word: the rows that have it, and its mentions in the distinct documents."""
        sums = np.zeros((2, len(self.words)))
        for documents in self.tokens.batches():
            part = row_range(self.counts, slice(documents[0], documents[-1] + 1))
            sums += self.copies[documents] @ presence(part), np.ones(len(documents)) @ part
        return sums

    @property
    def rows_with_word(self) -> Array:
        return self._word_sums[0]

    @cached_property
    def phrases(self) -> PhraseIndex:
        return index_phrases(self.scopes, self.counts, self.rows_with_word, self.copies)

    @cached_property
    def word_array(self) -> Array:
        return np.array(self.words, np.dtypes.StringDType())

    @cached_property
    def families(self) -> Families:
        return find_families(self.word_array, self.reading.rules)

    def key(self, column: int) -> str:
        """The name of one of the `phrases`."""
        return (
            self.words[column] if column < len(self.words) else self.phrases.key(column, self.words)
        )

    def label(self, key: str) -> str:
        """A key as people read it."""
        return label_of_key(
            key, lambda word: self.spellings[self.index[word]] if word in self.index else word
        )

    def reveal(self, keys: HiddenKeys) -> list[str]:
        """The keys, with "" for each word that this corpus lacks."""
        words = self.once(
            f"digests {keys.salt}", lambda: pd.Index(digests_of(self.index, keys.salt))
        )
        places = words.get_indexer(keys.digests).tolist()
        longer = dict(zip(digests_of(keys.longer, keys.salt).tolist(), keys.longer, strict=True))
        return [
            self.words[FIRST_WORD + place] if place >= 0 else longer.get(digest, "")
            for place, digest in zip(places, keys.digests.tolist(), strict=True)
        ]

    def mentions(self, keys: Sequence[str]) -> Sparse:
        """Documents x keys: how often each phrase occurs, whether or not it recurs here."""
        is_word = np.array([key in self.index for key in keys], bool)
        words = self.counts[:, [self.index[key] for key in keys if key in self.index]].tocoo()
        others = np.flatnonzero(~is_word)
        positions, numbers = self.occurrences([keys[i] for i in others.tolist()])
        rows = np.r_[words.row, self.tokens.documents_at(positions)]
        columns = np.r_[np.flatnonzero(is_word)[words.col], others[numbers]]
        values = np.r_[words.data.astype(np.float32), np.ones(len(positions), np.float32)]
        return sparse.csr_array((values, (rows, columns)), shape=(len(self), len(keys)))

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
        totals = self._word_sums[1] * np.array([word.isalpha() for word in self.words])
        return float(totals[self._encoded[1]].sum() / max(totals.sum(), 1))

    def once[Derived](self, name: str, derive: Callable[[], Derived]) -> Derived:
        """What a channel derives from the text alone, kept for every fold, refit and worker."""
        if name not in self._derived:
            self._derived[name] = derive()
        return self._derived[name]

    def recent[Derived](self, key: Hashable, derive: Callable[[], Derived]) -> Derived:
        """Like `once`, for what depends on a fold's choices. Folds often choose alike."""
        if (found := self._recent.get(key)) is None:
            found = derive()
            self._recent = dict([*self._recent.items()][-RECENT:]) | {key: found}
        return found

    @cached_property
    def states(self) -> TokenStates:
        from dowhy_text.text.states import TokenStates

        return TokenStates(self.reading, self.ids, self.lengths, self.spellings)

    @cached_property
    def can_be_read(self) -> bool:
        """Whether the encoder gives states in context, as a file of word vectors does not."""
        return isinstance(load_encoder(self.reading.encoder), TransformerEncoder)

    @cached_property
    def spans(self) -> Spans:
        from dowhy_text.text.spans import Spans

        return Spans(self.reading, self.tokens, self.excluded)

    @property
    def whole(self) -> Corpus:
        """The same documents, in the same order, with nothing excluded."""
        return self._unexcluded if self.reading.exclude else self

    @cached_property
    def _unexcluded(self) -> Corpus:
        whole, tokens = Corpus.__new__(Corpus), replace(self.tokens, ids=self.ids.copy())
        tokens.ids[self.excluded] = self._excluded_ids
        whole.copies = self.copies
        whole._set_up(tokens, replace(self.reading, exclude=Exclusions()), self._by_digest)
        return whole


def per_corpus[Derived](derive: Callable[[Corpus], Derived]) -> Callable[[Corpus], Derived]:
    """Decorate a function of the text alone, so that it runs once for all folds and refits."""
    return wraps(derive)(lambda corpus: corpus.once(derive.__name__, lambda: derive(corpus)))


def read_words(texts: Iterable[str]) -> tuple[Corpus, Array]:
    """A corpus for work that needs no encoder, and each text's document in it."""
    texts = Texts.of(texts)
    corpus = Corpus(texts, Reading(EncoderId(DEFAULT_ENCODER)))
    return corpus, corpus.numbers(texts)


# Analyses make many calls on the same text. Only their results keep a corpus here.
IN_USE: WeakValueDictionary[tuple[Hashable, Hashable], Corpus] = WeakValueDictionary()


def read_corpus(texts: Texts, reading: Reading, groups: Array | None = None) -> Corpus:
    """A corpus to train on, shared with any estimate that has read the same text the same way.

    `groups` numbers each text's group.
    """
    read = hashlib.sha256(texts.digests.tobytes()).digest(), reading
    grouping = None if groups is None else groups.tobytes()
    if (corpus := IN_USE.get((read, grouping))) is None:
        alike = [other for (key, _), other in list(IN_USE.items()) if key == read]
        corpus = alike[0] if alike else Corpus(texts, reading)
        corpus = IN_USE[read, grouping] = corpus.grouped(corpus.numbers(texts), groups)
    return corpus
