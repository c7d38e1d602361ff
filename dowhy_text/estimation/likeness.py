"""Three ways for documents to be alike: in topics, in wording, and in meaning."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from sklearn.kernel_approximation import RBFSampler

from dowhy_text.arrays import Array, Sparse, unit_rows
from dowhy_text.channels.topics import principal_axes, topics_of
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.stats.spectrum import Gram, Kernel, blocks_of
from dowhy_text.text.corpus import Corpus, per_corpus
from dowhy_text.text.tfidf import content_words, weighted

MAX_ROWS = 100_000  # bounds the time and the memory
BLOCK_ROWS = 5000  # that are compared with each other: more would take many more steps to settle
MAIN_TOPICS = 32  # by which rows are sorted into blocks
MAX_REPEATED = 10  # rows in a unit that may be one case; a larger one is a cluster of cases
# Half of a kernel is broad: the topics, or what the encoder read. The other half is the words
# themselves, with function words and pairs counting for a little more than content words alone.
BROAD, PHRASES, CONTENT = 0.5, 0.33, 0.17
FREE_ENTRIES, ENTRIES_PER_ROW = 1_000_000, 150  # of words and pairs: all, in a paragraph
# Without words, a Gaussian kernel on the user's vectors is the fine half. At the narrower width,
# unrelated documents are as little alike (0.02) as they are in wording.
WIDE_GAMMA, NARROW_GAMMA, GAUSSIAN_FEATURES = 1.0, 2.0, 2048


def independent_rows(sample: Sample, most: int = MAX_ROWS) -> Array:
    """Rows of which no two are one case. Copies would look like likeness, and leave no noise."""
    in_cluster = np.bincount(sample.units)[sample.units] > MAX_REPEATED
    facts = {
        "unit": sample.units,
        "text": np.where(in_cluster, sample.covariates.documents, 0),
        "y": np.where(in_cluster, sample.y, 0),
    }
    rows = np.flatnonzero(~pd.DataFrame(facts).duplicated().to_numpy() & (sample.weights > 0))
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])


def _alike(vectors: Array, rows: Array) -> list[Array]:
    """Blocks of rows, cut across their main axis so that like documents stay together."""
    if (count := math.ceil(len(rows) / BLOCK_ROWS)) == 1:
        return [rows]
    position = vectors[rows] @ principal_axes(vectors[rows])[1][:, 0]
    parts = np.split(rows[np.argsort(position, kind="stable")], [len(rows) * (count // 2) // count])
    return [block for part in parts for block in _alike(vectors, part)]


def _blocks(topics: Array, documents: Array) -> list[Array]:
    # The main axes are first, and the padding serves a text that has no topics at all.
    main_topics = np.pad(topics[documents, :MAIN_TOPICS], ((0, 0), (0, 1)))
    return _alike(main_topics, np.arange(len(documents)))


def _weighted_sample(corpus: Corpus, phrases: Array, n_rows: Array, by_count: bool) -> Sparse:
    """TF-IDF of some phrases. Of long documents' it takes a random share, which leaves their
    likeness the same on average."""
    total = corpus.copies.sum()
    share = max(FREE_ENTRIES, ENTRIES_PER_ROW * total) / (n_rows[phrases].sum() + 1)
    kept = phrases[np.random.default_rng(0).random(len(phrases)) < share]
    found = corpus.counts[:, kept] if by_count else corpus.phrases.by_phrase[kept].T.tocsr()
    return weighted(found, 1 + np.log(total / n_rows[kept]))


@per_corpus
def _wording(corpus: Corpus) -> list[tuple[float, Sparse]]:
    """Weights, and documents x features: words and pairs, and then content words alone."""
    index = corpus.phrases
    n_rows = index.totals(corpus.copies)
    short = np.flatnonzero(index.is_plain & (index.words[:, 2] == 0) & (n_rows > 1))
    return [
        (PHRASES, _weighted_sample(corpus, short, n_rows, by_count=False)),
        (CONTENT, _weighted_sample(corpus, content_words(corpus)[0], n_rows, by_count=True)),
    ]


def _gaussian(vectors: Array, gamma: float) -> Array:
    sampler = RBFSampler(gamma=gamma, n_components=GAUSSIAN_FEATURES, random_state=0)
    return sampler.fit_transform(vectors) * np.float32(np.sqrt(1 - BROAD))


@dataclass(frozen=True)
class Likeness:
    """Kernels on some rows."""

    topics: Kernel
    words: Kernel  # the fine half of a kernel
    meaning: Kernel | None  # if the encoder was run, or the user gave vectors
    unique_share: float  # of the rows: no other has their text
    users_vectors: Kernel | None = None
    has_words: bool = True

    @classmethod
    def of(cls, covariates: Covariates, vectors: Array | None = None) -> Likeness:
        """`vectors` holds what the encoder's selector read of each row."""
        corpus, documents = covariates.corpus, covariates.documents
        given = None if covariates.vectors is None else covariates.vectors.values
        if corpus is None:
            assert given is not None
            return cls._of_vectors(given)
        topics, rows = topics_of(corpus).view(corpus), np.arange(len(documents))
        weight = BROAD / float(topics[documents].var(axis=0).sum() + 1e-9)
        blocks = _blocks(topics, documents)
        words = [(share, Gram(found, documents, blocks)) for share, found in _wording(corpus)]

        meaning: Kernel | None = None
        if (read := vectors if vectors is not None and vectors.size else given) is not None:
            read = unit_rows(read.astype(np.float32))
            meaning = [(BROAD, Gram(unit_rows(read - read.mean(axis=0)), rows, blocks)), *words]
        return cls(
            topics=[(weight, Gram(topics, documents, blocks))],
            words=words,
            meaning=meaning,
            unique_share=float(np.mean(np.bincount(documents)[documents] == 1)),
            users_vectors=None if given is None else [(BROAD, Gram(given, rows, blocks))],
        )

    @classmethod
    def _of_vectors(cls, vectors: Array) -> Likeness:
        """They are on their main axes. The first few hold mostly the subject, so for meaning all
        are brought halfway to one spread."""
        even = unit_rows((vectors - vectors.mean(axis=0)) / np.sqrt(vectors.std(axis=0) + 1e-6))
        rows = np.arange(len(vectors))
        gram = partial(Gram, documents=rows, blocks=_blocks(vectors, rows))
        linear = [(BROAD, gram(vectors))]
        return cls(
            topics=linear,
            words=[(1, gram(_gaussian(vectors, WIDE_GAMMA)))],
            meaning=[(BROAD, gram(even)), (1, gram(_gaussian(even, NARROW_GAMMA)))],
            unique_share=float(np.mean(~pd.Index(vectors[:, 0]).duplicated(keep=False))),
            users_vectors=linear,
            has_words=False,
        )

    @property
    def n_blocks(self) -> int:
        return len(blocks_of(self.topics))

    @property
    def mostly_topics(self) -> Kernel:
        """With a fifth for the words."""
        return [*self.topics, *((weight / 4, gram) for weight, gram in self.words)]

    @property
    def wording(self) -> Kernel:
        return [*self.topics, *self.words]
