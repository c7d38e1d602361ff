"""The user's own vectors, which get what the encoder's do in the meaning channel."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from dowhy_text.arrays import Array, presence, tally
from dowhy_text.channels.base import Channel
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.channels.meaning import GAMMA, MAX_FIT_DOCUMENTS, find_landmarks, joint_rotation
from dowhy_text.channels.topics import ROWS_AT_ONCE, Topics, topics_of
from dowhy_text.inputs.embeddings import Vectors
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.stored import stored
from dowhy_text.text.corpus import Corpus


@stored("embeddings channel")
@dataclass(frozen=True)
class Embeddings(Channel):
    """Uncorrelated features, learned without T or Y. It takes the place of the topics channel."""

    name, source, diffuse = "embeddings", "document", True

    topics: Topics | None  # if there is text as well
    landmarks: Array
    centre: Array
    rotation: Array

    @classmethod
    def fit(cls, sample: Sample) -> Embeddings | None:
        return embeddings_of(sample.covariates)

    @cached_property
    def _identity(self) -> str:
        return hashlib.sha256(self.rotation.tobytes()).hexdigest()

    def blocks(self, vectors: Vectors, corpus: Corpus | None, rows: Array | slice) -> list[Array]:
        values = vectors.every[rows]
        topics = values[:, :0]
        if self.topics is not None and corpus is not None:
            topics = self.topics.view(corpus)[vectors.documents[rows]]
        return [topics, values, rbf_kernel(values, self.landmarks, GAMMA)]

    def features(self, covariates: Covariates) -> Array:
        vectors = covariates.vectors
        assert vectors is not None

        def of_rows(start: int) -> Array:
            blocks = self.blocks(vectors, covariates.corpus, slice(start, start + ROWS_AT_ONCE))
            return (np.hstack(blocks) - self.centre) @ self.rotation

        starts = range(0, len(vectors.every), ROWS_AT_ONCE)
        return vectors.once(self._identity, lambda: np.vstack([*map(of_rows, starts)]))[
            vectors.rows
        ]

    def transform(self, covariates: Covariates) -> DesignMatrix:
        column = Column(self.features(covariates), self.name, Role.RIDGE)
        return DesignMatrix(len(covariates), {"embeddings/features": column})


def _fit_embeddings(vectors: Vectors, corpus: Corpus | None) -> Embeddings:
    chosen = np.random.default_rng(0).permutation(len(vectors.every))[:MAX_FIT_DOCUMENTS]
    groups, unset = vectors.groups[chosen], np.empty(0, np.float32)

    def of_one_group(clusters: Array, count: int) -> Array:
        return presence(tally(groups, clusters, (groups.max() + 1, count))).sum(axis=0) == 1

    landmarks = find_landmarks(vectors.every[chosen], np.ones(len(chosen)), of_one_group)
    channel = Embeddings(None if corpus is None else topics_of(corpus), landmarks, unset, unset)
    blocks = channel.blocks(vectors, corpus, chosen)
    centre, rotation = joint_rotation(blocks, landmarks)
    return replace(channel, centre=centre, rotation=rotation)


def embeddings_of(covariates: Covariates) -> Embeddings | None:
    if (vectors := covariates.vectors) is None:
        return None
    return vectors.once("channel", lambda: _fit_embeddings(vectors, covariates.corpus))
