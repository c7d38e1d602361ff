"""The whole-document channel: what a document is about, in a few hundred numbers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from dowhy_text.arrays import Array, Sparse, unit_rows

MAX_FIT_DOCUMENTS = 20_000
MAX_TOPIC_WORDS = 20_000
N_AXES = 128  # of TF-IDF
N_MEANINGS = 48  # axes of the mean pretrained vector
N_MAIN_AXES = 48  # those on which documents are compared; the later ones fade out
N_LANDMARKS = 256


@dataclass(frozen=True)
class Topics:
    """A map from word counts to uncorrelated features, learned without T or Y.

    Features mix the leading axes of TF-IDF and of pretrained vectors with a Gaussian kernel on
    the main axes. The kernel lets a linear head follow topic *shares*, which are not linear.
    """

    words: list[str]
    idf: Array
    axes: Array  # words x axes, orthonormal
    meanings: Array  # words x N_MEANINGS
    landmarks: Array
    centre: Array
    rotation: Array

    def same_as(self, other: Topics) -> bool:
        return self is other or (
            self.words == other.words and np.array_equal(self.rotation, other.rotation)
        )

    def blocks(self, tfidf: Sparse) -> list[Array]:
        coordinates = tfidf @ self.axes
        direction = _direction(coordinates)
        kernel = np.exp(1.5 * (direction @ self.landmarks.T - 1))
        return [coordinates, unit_rows(tfidf @ self.meanings), direction, kernel]

    def view(self, counts: Sparse) -> TopicView:
        tfidf = _tfidf(counts, self.idf)
        features = np.hstack(self.blocks(tfidf))
        features -= self.centre
        return TopicView(self, tfidf, features @ self.rotation)


@dataclass(frozen=True)
class TopicView:
    """Documents seen through some topics."""

    topics: Topics
    tfidf: Sparse
    features: Array

    @cached_property
    def leftover_kernel(self) -> tuple[float, float]:
        """The mean diagonal and mean squared off-diagonal of TF-IDF's kernel beyond the axes."""
        tfidf = self.tfidf[_sample(self.tfidf.shape[0], 1000)]
        coordinates = tfidf @ self.topics.axes
        kernel = (tfidf @ tfidf.T).toarray() - coordinates @ coordinates.T
        diagonal = kernel.diagonal().copy()
        np.fill_diagonal(kernel, 0)
        return float(diagonal.mean()), float((kernel**2).sum() / max(kernel.size - len(kernel), 1))


def _direction(coordinates: Array) -> Array:
    main = coordinates[:, :N_MAIN_AXES]
    return unit_rows(main / (1 + (np.arange(main.shape[1], dtype=np.float32) / 27) ** 6))


def _sample(n: int, size: int) -> Array:
    return np.random.default_rng(0).permutation(n)[:size]


def _tfidf(counts: Sparse, idf: Array) -> Sparse:
    weighted = sparse.csr_array(counts @ sparse.diags_array(idf), dtype=np.float32)
    return normalize(weighted, copy=False) if weighted.nnz else weighted


def content_words(counts: Sparse, words: list[str]) -> tuple[Array, Array]:
    """The ids of words that recur and are not function words, and their inverse frequencies."""
    n = counts.shape[0]
    frequency = np.bincount(counts.indices, minlength=len(words))
    recurring = np.flatnonzero((frequency >= 3) & (frequency <= max(0.6 * n, 20)))
    ids = np.array([i for i in recurring if _is_content(words[i])], int)
    ids = ids[np.argsort(-frequency[ids], kind="stable")[:MAX_TOPIC_WORDS]]
    return ids, (1 + np.log(n / frequency[ids])).astype(np.float32)


def _is_content(word: str) -> bool:
    return word not in ENGLISH_STOP_WORDS and not (len(word) == 1 and word.isascii())


def tfidf_of(counts: Sparse, words: list[str]) -> Sparse:
    ids, idf = content_words(counts, words)
    return _tfidf(counts[:, ids], idf)


def fit_topics(counts: Sparse, words: list[str], vectors: Array) -> TopicView:
    ids, idf = content_words(counts, words)
    counts = counts[:, ids]
    sample = _tfidf(counts[_sample(counts.shape[0], MAX_FIT_DOCUMENTS)], idf)
    n = sample.shape[0]
    rank = min(N_AXES, max(n // 8, min(n, 8)), len(ids))
    axes = np.zeros((len(ids), 0), np.float32)
    if sample.nnz:
        axes = randomized_svd(sample, rank, n_iter=3, random_state=0, transpose=False)[2].T
    meanings = vectors[ids] @ _principal(sample[:2000] @ vectors[ids], min(N_MEANINGS, rank))[0]
    landmarks = _direction(sample[: min(N_LANDMARKS, 2 * rank)] @ axes)
    unset = np.empty(0)
    axes = np.ascontiguousarray(axes)
    topics = Topics([words[i] for i in ids], idf, axes, meanings, landmarks, unset, unset)

    # Each block's total variance is its prior weight in a ridge head.
    blocks = topics.blocks(sample)
    scales = np.concatenate(
        [
            np.full(block.shape[1], weight / np.sqrt(block.var(axis=0).sum() + 1e-6), np.float32)
            for block, weight in zip(blocks, (0.4, 0.2, 0.4, 1.0), strict=True)
        ]
    )
    features = np.hstack(blocks)
    rotation, variances = _principal(features * scales, features.shape[1])
    rotation = (scales[:, None] * rotation)[:, variances > 1e-6]
    return replace(topics, centre=features.mean(axis=0), rotation=rotation).view(counts)


def _principal(matrix: Array, rank: int) -> tuple[Array, Array]:
    centred = matrix - matrix.mean(axis=0)
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    return directions[:, ::-1][:, :rank], variances[::-1][:rank]
