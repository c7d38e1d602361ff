"""Everything that the search may put into a concept, and what each costs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from dowhy_text.arrays import (
    ENTRIES_AT_ONCE,
    Array,
    Sparse,
    batches,
    presence,
    tally,
)
from dowhy_text.inputs.sample import Sample
from dowhy_text.text.corpus import Corpus, per_corpus
from dowhy_text.text.tokens import UNSPACED

# A candidate costs the log of its rank by frequency, as frequent ones can do the most confounding,
# plus these nats. Chance then seldom pays for one, and a longer form must beat a plain word.
WORD_COST, PHRASE_COST, FAMILY_COST = 2.5, 4.0, 5.0
COMMONEST = 50  # added to each rank: the very commonest words are no likelier than these
# These two only break ties.
CHARACTER_COST = 0.1  # in a script without spaces a character is part of a word, so phrases win
LETTER_DISCOUNT = 0.01  # of words that always come together, the longest usually says the most


@per_corpus
def _of_one_group(corpus: Corpus) -> Array:
    """By candidate: whether it recurs only within one group, and so may not be chosen."""
    phrases, members = corpus.phrases.by_phrase, corpus.families.members
    if not corpus.has_groups:
        return np.zeros(phrases.shape[0] + members.shape[0], bool)
    parts = [phrases[rows] for rows in batches(np.diff(phrases.indptr), ENTRIES_AT_ONCE)]
    parts.append(members @ phrases[: len(corpus.words)])
    return np.concatenate([corpus.is_one_groups(part.T) for part in parts])


@dataclass(frozen=True)
class Candidates:
    """The corpus's phrases, by their columns, and then its families of words."""

    corpus: Corpus
    documents: Array  # by row
    weights: Array

    @classmethod
    def of(cls, corpus: Corpus, sample: Sample) -> Candidates:
        return cls(corpus, sample.covariates.documents, sample.weights)

    @property
    def n_phrases(self) -> int:
        return len(self.corpus.phrases.words)

    @cached_property
    def _summing(self) -> Sparse:
        """Documents x rows. All folds share the corpus's index, which is too large to copy."""
        rows = np.arange(len(self.documents))
        return tally(self.documents, rows, (len(self.corpus), len(rows)))

    @cached_property
    def frequency(self) -> Array:
        return self.totals(self.weights[:, None])[:, 0]

    @cached_property
    def cost(self) -> Array:
        """Each candidate's prior improbability, in nats."""
        corpus, frequency = self.corpus, self.frequency
        is_word = np.arange(len(frequency)) < len(corpus.words)
        lengths = np.strings.str_len(corpus.word_array)
        characters = [i for i in np.flatnonzero(lengths == 1) if UNSPACED.match(corpus.words[i])]
        is_word[characters] = False
        cost = np.where(is_word, WORD_COST, PHRASE_COST)
        cost[self.n_phrases :] = FAMILY_COST
        cost[characters] += CHARACTER_COST
        cost[: len(corpus.words)] -= LETTER_DISCOUNT * lengths.clip(max=20)
        for kind in (is_word, ~is_word):
            rows = np.rint(frequency[kind]).astype(int)
            ranks = np.cumsum(np.bincount(rows)[::-1])[::-1]
            cost[kind] += np.log(ranks + COMMONEST)[rows]
        cost[_of_one_group(corpus)] = np.inf
        return cost

    def totals(self, values: Array) -> Array:
        """Sums of row values for every candidate. For a family these count a row once a word."""
        totals = self.corpus.phrases.totals(self._summing @ values.astype(np.float32))
        return np.vstack([totals, self.corpus.families.members @ totals[: len(self.corpus.words)]])

    def word_totals(self, values: Array) -> Array:
        """The same, for the words alone."""
        by_document, corpus = self._summing @ values.astype(np.float32), self.corpus
        return corpus.phrases.totals(by_document, len(corpus.words))

    def members_of(self, candidate: int) -> Array:
        if candidate < self.n_phrases:
            return np.array([candidate])
        members = self.corpus.families.members
        family = candidate - self.n_phrases
        return members.indices[members.indptr[family] : members.indptr[family + 1]]

    def rows_with(self, phrases: Array, ending: str) -> Sparse:
        """Phrases x rows, counting only mentions in the settings of `ending`."""
        if not ending:
            return self.corpus.phrases.present(phrases).T[:, self.documents]
        keys = [self.corpus.key(phrase) + ending for phrase in phrases]
        return presence(self.corpus.mentions(keys))[self.documents].T.tocsr()

    def hits(self, phrases: Array, ending: str) -> Array:
        """How many of the phrases each row holds."""
        if ending:
            return self.rows_with(phrases, ending).sum(axis=0)
        index = self.corpus.phrases.by_phrase
        found = np.concatenate([index.indices[slice(*index.indptr[m : m + 2])] for m in phrases])
        return np.bincount(found, minlength=len(self.corpus))[self.documents]

    def columns(self, pool: Array) -> Sparse:
        """Rows x some candidates, given in ascending order: ones where they occur."""
        phrases, families = pool[pool < self.n_phrases], pool[pool >= self.n_phrases]
        members = self.corpus.families.members[families - self.n_phrases]
        starts = np.r_[np.arange(len(phrases)), len(phrases) + members.indptr].astype(np.int32)
        places = np.r_[phrases, members.indices].astype(np.int32)
        # Of the same types as the index, which scipy would otherwise convert whole.
        parts = np.ones(len(places), bool), places, starts
        chosen = sparse.csr_array(parts, (len(pool), self.n_phrases))
        return presence((chosen @ self.corpus.phrases.by_phrase).T.tocsr()[self.documents], float)
