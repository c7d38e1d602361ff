"""Everything that the search may put into a concept, and what each costs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from dowhy_text.arrays import Array, Sparse, presence
from dowhy_text.inputs.sample import Sample
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.tokens import UNSPACED

# A candidate costs the log of its rank by frequency, as frequent ones can do the most confounding,
# plus these nats. Chance then seldom pays for one, and a longer form must beat a plain word.
WORD_COST, PHRASE_COST, FAMILY_COST = 2.5, 4.0, 5.0
COMMONEST = 50  # added to each rank: the very commonest words are no likelier than these
# These two only break ties.
CHARACTER_COST = 0.1  # in a script without spaces a character is part of a word, so phrases win
LETTER_DISCOUNT = 0.01  # of words that always come together, the longest usually says the most


@dataclass(frozen=True)
class Candidates:
    """The corpus's phrases, by their columns, and then its families of words."""

    corpus: Corpus
    present: Sparse  # phrases x rows
    documents: Array
    weights: Array

    @classmethod
    def of(cls, corpus: Corpus, sample: Sample) -> Candidates:
        documents = sample.covariates.documents
        return cls(corpus, corpus.phrases.present[documents].T.tocsr(), documents, sample.weights)

    @property
    def n_phrases(self) -> int:
        return int(self.present.shape[0])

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
        return cost

    def totals(self, values: Array) -> Array:
        """Sums of row values for every candidate. For a family these count a row once a word."""
        totals = self.present @ values.astype(np.float32)
        return np.vstack([totals, self.corpus.families.members @ totals[: len(self.corpus.words)]])

    def members_of(self, candidate: int) -> Array:
        if candidate < self.n_phrases:
            return np.array([candidate])
        members = self.corpus.families.members
        family = candidate - self.n_phrases
        return members.indices[members.indptr[family] : members.indptr[family + 1]]

    def rows_with(self, phrases: Array, ending: str) -> Sparse:
        """Phrases x rows, counting only mentions in the settings of `ending`."""
        if not ending:
            return self.present[phrases]
        keys = [self.corpus.key(phrase) + ending for phrase in phrases]
        return presence(self.corpus.mentions(keys))[self.documents].T.tocsr()

    def hits(self, phrases: Array, ending: str) -> Array:
        """How many of the phrases each row holds."""
        if ending:
            return self.rows_with(phrases, ending).sum(axis=0)
        starts, rows = self.present.indptr, self.present.indices
        found = np.concatenate([rows[starts[m] : starts[m + 1]] for m in phrases])
        return np.bincount(found, minlength=self.present.shape[1])

    def columns(self, pool: Array) -> Sparse:
        """Rows x some candidates, given in ascending order: ones where they occur."""
        phrases, families = pool[pool < self.n_phrases], pool[pool >= self.n_phrases]
        members = self.corpus.families.members[families - self.n_phrases]
        starts = np.r_[np.arange(len(phrases)), len(phrases) + members.indptr].astype(np.int32)
        places = np.r_[phrases, members.indices].astype(np.int32)
        # Of the same types as `present`, which scipy would otherwise convert whole.
        parts = np.ones(len(places), np.float32), places, starts
        chosen = sparse.csr_array(parts, (len(pool), self.n_phrases))
        return presence(chosen @ self.present, float).T
