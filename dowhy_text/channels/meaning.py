"""What a document means, by the encoder's reading of all of it, together with its topics."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, eigh
from sklearn.cluster import KMeans
from sklearn.metrics.pairwise import rbf_kernel

from dowhy_text.arrays import Array, tally, unit_rows
from dowhy_text.channels.base import Channel
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.channels.topics import Topics, principal_axes, topics_of
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.stored import stored
from dowhy_text.text.corpus import Corpus, per_corpus

MAX_FIT_DOCUMENTS = 8_000  # more would not move the landmarks or the axes
MAX_FEATURES = 600  # each fold's work grows with their square
MAX_LANDMARKS, DOCUMENTS_PER_LANDMARK = 400, 8
LEAST_POOLED = 3  # documents in a landmark, so that a saved one is nobody's own
GAMMA = 1.0  # of the kernel, on unit vectors: unrelated documents keep a likeness of a seventh
BLOCK_WEIGHTS = (0.6, 0.5, 1.0)  # in a ridge's prior: topics, the vector itself, the kernel


@stored("meaning channel")
@dataclass(frozen=True)
class Meaning(Channel):
    """Uncorrelated features, learned without T or Y. It takes the place of the topics channel."""

    name, source, diffuse = "meaning", "document", True

    topics: Topics
    mean: Array  # of the documents' vectors
    landmarks: Array
    centre: Array
    rotation: Array

    @classmethod
    def prepare(cls, corpus: Corpus) -> None:
        if meaning_of(corpus).rotation.size:
            meaning_of(corpus).view(corpus)

    @classmethod
    def fit(cls, sample: Sample) -> Meaning | None:
        corpus = sample.covariates.corpus
        return meaning_of(corpus) if corpus and meaning_of(corpus).rotation.size else None

    def transform(self, covariates: Covariates) -> DesignMatrix:
        column = Column(self.view(covariates.text)[covariates.documents], self.name, Role.RIDGE)
        return DesignMatrix(len(covariates), {"meaning/features": column})

    @cached_property
    def _identity(self) -> str:
        return hashlib.sha256(self.rotation.tobytes()).hexdigest()

    def blocks(self, corpus: Corpus, documents: Array | slice) -> list[Array]:
        vectors = unit_rows(unit_rows(corpus.spans.means[documents]) - self.mean)
        kernel = rbf_kernel(vectors, self.landmarks, GAMMA)
        return [self.topics.view(corpus)[documents], vectors, kernel]

    def view(self, corpus: Corpus) -> Array:
        def view() -> Array:
            features = (np.hstack(self.blocks(corpus, slice(None))) - self.centre) @ self.rotation
            return features * (corpus.word_totals > 0)[:, None]

        return corpus.once(f"meaning {self._identity}", view)


def find_landmarks(
    vectors: Array, copies: Array, of_one_group: Callable[[Array, int], Array]
) -> Array:
    """`of_one_group` takes each vector's cluster and their number, and marks the private ones."""
    count = min(MAX_LANDMARKS, max(int(copies.sum()) // DOCUMENTS_PER_LANDMARK, 1), len(vectors))
    clusters = KMeans(count, init="random", n_init=1, max_iter=4, random_state=0).fit(vectors)
    pooled = np.bincount(clusters.labels_, copies, count) >= LEAST_POOLED
    pooled &= ~of_one_group(clusters.labels_, count)
    return clusters.cluster_centers_[pooled] if pooled.any() else vectors.mean(axis=0)[None]


@per_corpus
def meaning_of(corpus: Corpus) -> Meaning:
    chosen = np.random.default_rng(0).permutation(len(corpus))[:MAX_FIT_DOCUMENTS]
    vectors, unset = unit_rows(corpus.spans.means[chosen]), np.empty(0, np.float32)
    mean = vectors.mean(axis=0)

    def of_one_group(clusters: Array, count: int) -> Array:
        return corpus.is_one_groups(tally(chosen, clusters, (len(corpus), count)))

    landmarks = find_landmarks(unit_rows(vectors - mean), corpus.copies[chosen], of_one_group)
    meaning = Meaning(topics_of(corpus), mean, landmarks, unset, unset)
    if len(chosen) < 2:
        return meaning
    centre, rotation = joint_rotation(meaning.blocks(corpus, chosen), landmarks)
    return replace(meaning, centre=centre, rotation=rotation)


def joint_rotation(blocks: list[Array], landmarks: Array) -> tuple[Array, Array]:
    """The centre and the map that turn the three blocks into uncorrelated features."""
    # Nystrom's map, under which a ridge on the likenesses is a ridge with the kernel itself.
    values, axes = eigh(rbf_kernel(landmarks, gamma=GAMMA))
    maps = [np.eye(block.shape[1]) for block in blocks[:2]] + [axes / np.sqrt(values.clip(1e-3))]
    mapped = [*blocks[:2], blocks[2] @ maps[2].astype(np.float32)]
    scales = [
        w / np.sqrt(m.var(axis=0).sum() + 1e-6) for w, m in zip(BLOCK_WEIGHTS, mapped, strict=True)
    ]
    variances, principal = principal_axes(
        np.hstack([s * m for s, m in zip(scales, mapped, strict=True)])
    )
    kept = principal[:, variances > 1e-6][:, :MAX_FEATURES]
    joined = block_diag(*(s * m for s, m in zip(scales, maps, strict=True)))
    return np.hstack(blocks).mean(axis=0), (joined @ kept).astype(np.float32)
