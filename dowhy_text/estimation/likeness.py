"""How much of an outcome goes with the likeness of documents, at two scales.

The *broad* kernel is that of the topics, which a few thousand rows can learn. The *fine* one is on
meaning and exact wording, of which they can learn only a part.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from joblib import delayed
from scipy.linalg import orth
from sklearn.utils.extmath import randomized_svd

from dowhy_text.arrays import Array, Sparse, unit_rows
from dowhy_text.channels.topics import topics_of
from dowhy_text.inputs.sample import Sample
from dowhy_text.parallel import side_by_side
from dowhy_text.stats.variance_components import Block, Components, fit_components
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.tfidf import weighted

BLOCK_ROWS = 1000  # twice as many cost four times the time, and gain little
MAX_ROWS = 24_000  # bounds the time and the memory
MAX_REPEATED = 10  # rows in a unit that may be one case; a larger one is a cluster of cases
WORDING = 0.45  # the share of exact wording in the fine kernel: about as much as of meaning
DENSE_SHARE = 0.03
CLEAR = 2.5  # the z-score from which the text is taken to explain anything
SUGGESTIVE = 1.6  # is enough to run the encoder, which sees far more, and costs only time
# A fine part that stays under this share of the signal, with a margin of these standard errors,
# leaves the topics enough.
NEGLIGIBLE, MARGIN = 0.25, 1.5
# The two parts are told apart on the main axes, but the trend is followed far beyond those. Where
# subjects confound, the fitted mix stopped short of the truth. With this share of its broad part it
# reached the truth or passed it.
STEEPER = 0.25
DECISIVE = 5.0  # a gain in log likelihood: odds of 150 to 1


def independent_rows(sample: Sample, most: int = MAX_ROWS) -> Array:
    """Rows of which no two are one case. Copies would look like likeness, and leave no noise."""
    large = np.bincount(sample.units)[sample.units] > MAX_REPEATED
    facts = {
        "unit": sample.units,
        "text": large * sample.covariates.documents,
        "y": large * sample.y,
    }
    rows = np.flatnonzero(~pd.DataFrame(facts).duplicated().to_numpy() & (sample.weights > 0))
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])


def _wording(corpus: Corpus) -> Sparse:
    """TF-IDF on the words and pairs that recur."""
    phrases = corpus.phrases
    rows = corpus.copies @ phrases.present
    kept = np.flatnonzero((phrases.settings == "") & (phrases.words[:, 2] == 0) & (rows > 1))
    return weighted(phrases.present[:, kept], 1 + np.log(corpus.copies.sum() / rows[kept]))


def _products(words: Sparse) -> Array:
    """Rows x rows. The few common words make most of the work, which is far quicker dense."""
    common = np.bincount(words.indices, minlength=words.shape[1]) > DENSE_SHARE * words.shape[0]
    dense, rest = words[:, common].toarray(), words[:, ~common]
    return dense @ dense.T + (rest @ rest.T).toarray()


def _alike(vectors: Array, rows: Array) -> list[Array]:
    """Blocks of rows, cut across their main axis so that like documents stay together."""
    if (count := -(-len(rows) // BLOCK_ROWS)) == 1:
        return [rows]
    centred = vectors[rows] - vectors[rows].mean(axis=0)
    axis = randomized_svd(centred, 1, random_state=0)[2][0]
    parts = np.split(
        rows[np.argsort(centred @ axis, kind="stable")], [len(rows) * (count // 2) // count]
    )
    return [block for part in parts for block in _alike(vectors, part)]


@dataclass(frozen=True)
class Likeness:
    components: Components
    was_read: bool  # by the encoder, which takes earlier evidence of a fine part

    @property
    def _evidence(self) -> float:
        """The z-score of either part, or of their sum."""
        signal, covariance = self.components.variances[:2], self.components.covariance[:2, :2]
        z = signal / np.sqrt(covariance.diagonal())
        return float(max(signal.sum() / np.sqrt(covariance.sum()), *z))

    @property
    def _may_be_fine(self) -> bool:
        (broad, fine, _), variance = self.components.variances, self.components.covariance[1, 1]
        return bool(fine + MARGIN * np.sqrt(variance) > NEGLIGIBLE * (broad + fine))

    @property
    def matters(self) -> bool:
        return self._evidence > CLEAR

    @property
    def goes_beyond_topics(self) -> bool:
        return self.matters and self._may_be_fine

    @property
    def is_worth_reading(self) -> bool:
        return self._evidence > SUGGESTIVE and self._may_be_fine

    @property
    def trends(self) -> list[Components]:
        """What to extrapolate: the fitted mix of the two parts, and a steeper one if both count.

        A fine part that may be noise would be magnified, so it goes.
        """
        fine, variance = self.components.variances[1], self.components.covariance[1, 1]
        least = (MARGIN if self.was_read else CLEAR) * np.sqrt(variance)
        if not self.goes_beyond_topics and fine <= least:
            return [self.components.without(1)]
        return [self.components, self.components.scaled(0, STEEPER)]


def _likelier(usual: Components, content: Sparse, outcome: Array) -> Components:
    """With the counts of content words as the fine kernel, if that fits decisively better.

    Where the words themselves confound, the usual kernel is mostly beside the point. The fit then
    takes their effect for noise, and nothing would be extrapolated.
    """

    def block(rows: Array, kernels: list[Array]) -> Block:
        return rows, [kernels[0], _products(content[rows])]

    blocks = side_by_side([delayed(block)(*own) for own in usual.blocks])
    rival = fit_components(blocks, usual.fixed, outcome)
    gain = rival.log_likelihood(outcome) - usual.log_likelihood(outcome)
    return rival if gain > DECISIVE else usual


def fit_likeness(
    sample: Sample, vectors: Array | None, fixed: Array, outcome: Array, quick: bool = False
) -> Likeness:
    """Beyond the `fixed` columns. Without `vectors` from the encoder, only wording counts.

    A `quick` fit tries only the usual fine kernel.
    """
    corpus, documents = sample.covariates.corpus, sample.covariates.documents
    assert corpus is not None
    if vectors is not None:
        vectors = unit_rows(vectors.astype(np.float32))
        vectors = unit_rows(vectors - vectors.mean(axis=0))
    content, topics = topics_of(corpus).view(corpus)
    topics = topics[documents]
    topics = topics / np.float32(np.sqrt(topics.var(axis=0).sum()) + 1e-6)
    wording = corpus.once("wording", partial(_wording, corpus))[documents]

    def block(rows: Array) -> Block:
        fine = _products(wording[rows])
        if vectors is not None:
            meaning = np.exp(vectors[rows] @ vectors[rows].T - 1)
            fine = np.float32(WORDING) * fine + np.float32(1 - WORDING) * meaning
        broad = topics[rows]
        return rows, [broad @ broad.T, fine]

    parts = _alike(topics if vectors is None else vectors, np.arange(len(sample)))
    blocks = side_by_side([delayed(block)(rows) for rows in parts])
    fixed = np.column_stack([np.ones(len(sample)), fixed])
    fixed = orth(fixed / (np.linalg.norm(fixed, axis=0) + 1e-300), 1e-5)
    outcome = outcome - fixed @ (fixed.T @ outcome)
    found = Likeness(fit_components(blocks, fixed, outcome), was_read=vectors is not None)
    if quick or not (found.is_worth_reading or (found.was_read and found.matters)):
        return found
    return replace(found, components=_likelier(found.components, content[documents], outcome))
