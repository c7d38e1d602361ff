"""TF-IDF on the words that carry content."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.preprocessing import normalize

from dowhy_text.arrays import Array, Sparse
from dowhy_text.text.corpus import Corpus, per_corpus

MAX_WORDS = 20_000  # the commonest; rarer ones add memory and little else
MIN_ROWS = 3
MAX_SHARE = 0.6  # of the rows: commoner words are function words, in any language


def weighted(counts: Sparse, idf: Array) -> Sparse:
    """Rows of length one."""
    values = idf.astype(np.float32).take(counts.indices)
    values *= counts.data
    tfidf = sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)
    return normalize(tfidf, copy=False) if tfidf.nnz else tfidf


@per_corpus
def content_words(corpus: Corpus) -> tuple[Array, Array]:
    """The ids of words that recur and are not function words, and their inverse frequencies."""
    n, words = corpus.copies.sum(), corpus.words
    frequency = corpus.rows_with_word
    recurring = (frequency >= MIN_ROWS) & (frequency <= max(MAX_SHARE * n, 20))
    recurring &= ~corpus.one_groups_words
    ids = np.array([i for i in np.flatnonzero(recurring) if _is_content(words[i])], int)
    ids = ids[np.argsort(-frequency[ids], kind="stable")[:MAX_WORDS]]
    return ids, (1 + np.log(n / frequency[ids])).astype(np.float32)


def _is_content(word: str) -> bool:
    return word not in ENGLISH_STOP_WORDS and not (len(word) == 1 and word.isascii())


def tfidf_of(corpus: Corpus) -> Sparse:
    ids, idf = content_words(corpus)
    return weighted(corpus.counts[:, ids], idf)
