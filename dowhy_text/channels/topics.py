"""What a document is about, in a few hundred numbers."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from joblib import delayed
from sklearn.metrics.pairwise import rbf_kernel

from dowhy_text.arrays import ENTRIES_AT_ONCE, Array, Sparse, batches, row_range, unit_rows
from dowhy_text.channels.base import Channel
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.parallel import side_by_side
from dowhy_text.products import sparse_times
from dowhy_text.stored import stored
from dowhy_text.text.corpus import Corpus, per_corpus
from dowhy_text.text.hidden import HiddenKeys
from dowhy_text.text.tfidf import content_words, weighted
from dowhy_text.text.tokens import PAUSE
from dowhy_text.threads import one_torch_thread

FEATURES = "topics/features"
WORDS = "topics/words"  # TF-IDF itself

# Documents, and distinct words in them all: more would not move the leading axes.
MAX_FIT_DOCUMENTS, MAX_FIT_ENTRIES = 20_000, 2_000_000
ROWS_AT_ONCE = 20_000  # the work takes three times the memory of the features
N_AXES = 128  # of TF-IDF; the extrapolation answers for what lies beyond
POWER_STEPS = 2  # of the randomised SVD
N_MEANINGS = 48  # axes of the mean pretrained vector
N_LANDMARKS = 256
# Documents are compared on the first axes, as later ones are mostly noise. A fade, not a cut,
# keeps the number of true topics from mattering.
FADING = 1 / (1 + (np.arange(48, dtype=np.float32) / 27) ** 6)
GAMMA = 0.75  # of the kernel: unrelated documents keep a likeness of a fifth
# Each block's total variance is its prior weight in a ridge: axes, meanings, direction, kernel.
BLOCK_WEIGHTS = (0.4, 0.2, 0.4, 1.0)
USUAL = 0.995  # no document counts as further from the centre than this share of them are


@stored("topics channel")
@dataclass(frozen=True)
class Topics(Channel):
    """A map from word counts to uncorrelated features, learned without T or Y.

    Features mix the leading axes of TF-IDF and of pretrained vectors with a Gaussian kernel on
    the main axes. The kernel lets a linear head follow topic *shares*, which are not linear.
    """

    name, source, diffuse = "topics", "document", True

    words: HiddenKeys
    idf: Array
    axes: Array  # words x axes, orthonormal
    meanings: Array  # words x N_MEANINGS
    fading: Array
    landmarks: Array
    gamma: float
    centre: Array
    rotation: Array
    blank: Array  # the features of a document that has none of the words
    # By feature: a document is drawn in to where its squares, times these, sum to 1.
    inverse_radius: Array | None = field(default=None, metadata={"stored_as": "inverse_reach"})
    gives_words: bool = True  # as a column, which only a model from format 1 can need

    @classmethod
    def prepare(cls, corpus: Corpus) -> None:
        topics_of(corpus).view(corpus)

    @classmethod
    def fit(cls, sample: Sample) -> Topics | None:
        corpus = sample.covariates.corpus
        if corpus is None or sample.covariates.vectors is not None:
            return None
        return topics_of(corpus) if topics_of(corpus).blank.size else None

    def transform(self, covariates: Covariates) -> DesignMatrix:
        corpus, documents = covariates.text, covariates.documents
        columns = {FEATURES: Column(self.view(corpus)[documents], self.name, Role.RIDGE)}
        if self.gives_words:
            tfidf = weighted(corpus.mentions(corpus.reveal(self.words)), self.idf)
            columns[WORDS] = Column(tfidf[documents], self.name, Role.PASSED)
        return DesignMatrix(len(covariates), columns)

    @cached_property
    def view_name(self) -> str:
        """The same for the copies that workers and files make."""
        digest = hashlib.sha256(self.words.digests.tobytes() + self.rotation.tobytes())
        return f"topics {digest.hexdigest()}"

    def view(self, corpus: Corpus) -> Array:
        """Documents x features."""

        def view() -> Array:
            features = np.empty((len(corpus), len(self.blank)), np.float32)
            ids = np.array([corpus.index.get(word, PAUSE) for word in corpus.reveal(self.words)])
            sizes = np.diff(corpus.counts.indptr) + ENTRIES_AT_ONCE // ROWS_AT_ONCE

            def fill(rows: slice) -> None:
                tfidf = weighted(row_range(corpus.counts, rows)[:, ids], self.idf)
                centred = np.hstack(self.blocks(tfidf)) - self.centre
                features[rows] = self.drawn_in(centred @ self.rotation, tfidf)

            if self.blank.size:
                side_by_side([delayed(fill)(rows) for rows in batches(sizes, ENTRIES_AT_ONCE)])
            return features

        return corpus.once(self.view_name, view)

    def drawn_in(self, features: Array, tfidf: Sparse) -> Array:
        """In place: no document lies further out than usual, and one without words is blank."""
        if self.inverse_radius is not None:
            features /= np.sqrt(np.maximum(features**2 @ self.inverse_radius, 1))[:, None]
        features[np.diff(tfidf.indptr) == 0] = self.blank
        return features

    def direction(self, coordinates: Array) -> Array:
        return unit_rows(coordinates[:, : len(self.fading)] * self.fading)

    def blocks(self, tfidf: Sparse) -> list[Array]:
        coordinates = tfidf @ self.axes
        direction = self.direction(coordinates)
        kernel = rbf_kernel(direction, self.landmarks, self.gamma)
        return [coordinates, unit_rows(tfidf @ self.meanings), direction, kernel]


def _leading_axes(tfidf: Sparse, rank: int) -> Array:
    """A randomised SVD's right vectors, with each decomposition on a small Gram matrix."""
    size = min(rank + 10, *tfidf.shape)
    by_word = tfidf.T.tocsr()
    random = np.random.default_rng(0).random((tfidf.shape[1], size), np.float32) - 0.5
    span = sparse_times(tfidf, random)
    for _ in range(POWER_STEPS):
        span = sparse_times(tfidf, sparse_times(by_word, span))
    return _orthonormal(sparse_times(by_word, _orthonormal(span)))[:, :rank]


def _orthonormal(matrix: Array) -> Array:
    """The left singular vectors, the largest first."""
    exact = matrix.astype(float)
    values, axes = np.linalg.eigh(exact.T @ exact)
    lengths = np.sqrt(values.clip(1e-6 + 1e-13 * values[-1]))  # below which all is rounding
    return (exact @ (axes / lengths)[:, ::-1]).astype(np.float32)


@per_corpus
def topics_of(corpus: Corpus) -> Topics:
    ids, idf = content_words(corpus)
    chosen = np.random.default_rng(0).permutation(len(corpus))[:MAX_FIT_DOCUMENTS]
    chosen = chosen[np.cumsum(np.diff(corpus.counts.indptr)[chosen]) <= MAX_FIT_ENTRIES]
    tfidf, unset = weighted(corpus.counts[chosen][:, ids], idf), np.empty(0, np.float32)
    words, n = HiddenKeys.of([corpus.words[i] for i in ids]), len(chosen)
    topics = Topics(
        words,
        idf,
        axes=unset,
        meanings=unset,
        fading=unset,
        landmarks=unset,
        gamma=GAMMA,
        centre=unset,
        rotation=unset,
        blank=unset,
        gives_words=False,
    )
    if not tfidf.nnz:
        return topics
    rank = min(N_AXES, max(int(corpus.copies.sum()) // 8, 8), n, len(ids))
    axes = _leading_axes(tfidf, rank)
    vectors = corpus.vectors[ids]
    main_meanings = principal_axes(sparse_times(tfidf[:2000], vectors))[1]
    meanings = vectors @ main_meanings[:, : min(N_MEANINGS, rank)]
    topics = replace(
        topics, axes=np.ascontiguousarray(axes), meanings=meanings, fading=FADING[:rank]
    )
    topics = replace(topics, landmarks=topics.direction(tfidf[: min(N_LANDMARKS, 2 * rank)] @ axes))

    blocks = topics.blocks(tfidf)
    scales = np.concatenate(
        [
            np.full(block.shape[1], weight / np.sqrt(block.var(axis=0).sum() + 1e-6), np.float32)
            for block, weight in zip(blocks, BLOCK_WEIGHTS, strict=True)
        ]
    )
    features = np.hstack(blocks)
    variances, principal = principal_axes(features * scales)
    kept, centre = variances > 1e-6, features.mean(axis=0)
    rotation, precision = principal[:, kept] * scales[:, None], 1 / variances[kept]
    features -= centre
    features = features @ rotation
    radius = np.quantile(features[:2000] ** 2 @ precision, USUAL) + 1e-6
    blank = np.zeros(rotation.shape[1], np.float32)
    topics = replace(
        topics, centre=centre, rotation=rotation, blank=blank, inverse_radius=precision / radius
    )
    if n == len(corpus):  # then the corpus's view is all but made
        view = topics.drawn_in(features, tfidf)[np.argsort(chosen)]
        corpus.once(topics.view_name, lambda: view)
    return topics


@one_torch_thread()
def principal_axes(matrix: Array) -> tuple[Array, Array]:
    """The variances, the largest first, and their axes as columns."""
    import torch  # which decomposes in single precision, and lets other threads run

    centred = matrix - matrix.mean(axis=0)
    covariance = torch.from_numpy(centred.T @ centred / max(len(matrix) - 1, 1))
    variances, axes = (part.flip(-1).numpy() for part in torch.linalg.eigh(covariance))
    return variances, axes
