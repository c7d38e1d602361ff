"""What an effect may vary with: the table, the concepts, the meaning, and the models' predictions.

What changes an effect is often seen far more clearly in the outcome or the treatment than in the
effect itself. So their predictions are features too.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from dowhy_text.arrays import Array, Sparse, presence
from dowhy_text.channels.base import Channel
from dowhy_text.channels.design_matrix import Role
from dowhy_text.channels.embeddings import Embeddings
from dowhy_text.channels.meaning import Meaning
from dowhy_text.channels.topics import Topics
from dowhy_text.estimation.nuisances import Predictions
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.stored import stored
from dowhy_text.text.hidden import HiddenKeys
from dowhy_text.text.tfidf import content_words, weighted

MAX_AXES = 300  # of the meaning: later ones hold too little to show in an effect
MIN_GROUPS = 10  # with a word or a concept, so that no saved weight is one person's outcome
PENALTIES = np.logspace(-1, 3, 17)  # of a ridge, on features whose variances add up to 1
LEAST_PROPENSITY = 0.02  # so that a logit cannot run away

type Text = tuple[Array, Sparse]  # rows x axes of meaning, and rows x words


def _best_penalty(meaning: Array, target: Array) -> float:
    """By marginal likelihood."""
    squares, axes = np.linalg.eigh((meaning.T @ meaning).astype(float))
    along, squares = (axes.T @ (meaning.T @ target)) ** 2, squares.clip(min=0)
    left = target @ target - (along / (squares + PENALTIES[:, None])).sum(axis=1)
    cost = np.log1p(squares / PENALTIES[:, None]).sum(axis=1)
    return float(PENALTIES[np.argmin(len(target) * np.log(left.clip(min=1e-12)) + cost)])


def _times(text: Text, coef: Array) -> Array:
    return text[0] @ coef[: text[0].shape[1]] + text[1] @ coef[text[0].shape[1] :]


def _ridge(text: Text, target: Array, penalty: float) -> Array:
    meaning, words = text

    def summed(values: Array) -> Array:
        values = (values - values.mean()).astype(np.float32)
        return np.r_[values @ meaning, values @ words]

    size = meaning.shape[1] + words.shape[1]
    normal = LinearOperator(
        (size, size), lambda coef: summed(_times(text, coef)) + penalty * coef, dtype=np.float32
    )
    squares = np.r_[np.einsum("ij,ij->j", meaning, meaning), words.power(2).sum(axis=0)]
    # On features of even size, it takes a quarter of the steps.
    scaling = sparse.diags_array((1 / (squares + penalty)).astype(np.float32))
    return cg(normal, summed(target), rtol=1e-3, maxiter=100, M=scaling)[0]


@stored("effect features")
@dataclass(frozen=True)
class EffectFeatures:
    channel: Channel | None  # of the meaning
    scale: float  # which brings its total variance to 1
    words: HiddenKeys
    idf: Array
    concepts: HiddenKeys
    directions: Array  # the text's features x those in which the outcome and each arm grow

    @classmethod
    def of(cls, sample: Sample, was_read: bool, concepts: list[str]) -> EffectFeatures:
        """Without directions, which `with_directions` learns."""
        channel = Embeddings.fit(sample) or (Meaning if was_read else Topics).fit(sample)
        words, idf = [], np.empty(0, np.float32)
        if (corpus := sample.covariates.corpus) is not None:
            ids, idf = content_words(corpus)
            common = corpus.count_groups(corpus.counts[:, ids]) >= MIN_GROUPS
            words, idf = [corpus.words[word] for word in ids[common]], idf[common]
            counts = corpus.count_groups(corpus.mentions(concepts))
            concepts = [key for key, n in zip(concepts, counts, strict=True) if n >= MIN_GROUPS]
        found = cls(channel, 1.0, HiddenKeys.of(words), idf, HiddenKeys.of(concepts), np.empty(0))
        spread = np.sqrt(found._meaning(sample.covariates).var(axis=0).sum())
        return replace(found, scale=float(1 / (spread or 1)))

    def _meaning(self, covariates: Covariates) -> Array:
        if self.channel is None:
            return np.zeros((len(covariates), 0), np.float32)
        design = self.channel.transform(covariates)
        return design[design.named(Role.RIDGE)[0]][:, :MAX_AXES] * np.float32(self.scale)

    @staticmethod
    def _mentions(keys: HiddenKeys, covariates: Covariates) -> Sparse:
        if (corpus := covariates.corpus) is None:
            return sparse.csr_array((len(covariates), 0), dtype=np.float32)
        return corpus.mentions(corpus.reveal(keys))[covariates.documents]

    def text(self, covariates: Covariates) -> Text:
        return self._meaning(covariates), weighted(self._mentions(self.words, covariates), self.idf)

    def with_directions(
        self, text: Text, targets: Array, folds: Array
    ) -> tuple[EffectFeatures, Array]:
        """A ridge for each target (rows x any); and its predictions for held-out rows.

        The nuisance models drop the text if it predicts little, and a little is of use here.
        """
        n_features, held_out = text[0].shape[1] + text[1].shape[1], np.zeros(targets.shape)
        directions, targets = np.zeros((n_features, targets.shape[1])), targets - targets.mean(0)
        if not text[0].size:
            return replace(self, directions=directions), held_out
        for at, target in enumerate(targets.T):
            penalty = _best_penalty(text[0], target)
            for fold in range(folds.max() + 1):
                inside, outside = ((text[0][r], text[1][r]) for r in (folds != fold, folds == fold))
                coef = _ridge(inside, target[folds != fold], penalty)
                held_out[folds == fold, at] = _times(outside, coef)
                directions[:, at] += coef / (folds.max() + 1)
        return replace(self, directions=directions), held_out

    def along_directions(self, text: Text) -> Array:
        return _times(text, self.directions)

    def blocks(
        self, covariates: Covariates, predicted: Predictions, meaning: Array, directions: Array
    ) -> list[Array]:
        """The concepts come first. The columns of a block share one prior variance."""
        logs = np.log(predicted.propensity.clip(min=LEAST_PROPENSITY))
        singles = [
            predicted.adjusted.mean(axis=1),
            predicted.contributions["document"],
            predicted.contributions["numbers"],
            *(logs[:, 1:] - logs[:, :1]).T,
            *directions.T,
        ]
        concepts = presence(self._mentions(self.concepts, covariates)).toarray()
        return [concepts, covariates.table, meaning, *(column[:, None] for column in singles)]
