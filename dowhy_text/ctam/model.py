"""CTAM for one fold: pool the text, learn the representation, and predict from it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import expit, softmax

from dowhy_text.arrays import Array
from dowhy_text.catr.heads import propensity_fits
from dowhy_text.catr.word_model import WordModel
from dowhy_text.ctam.matching import BLUR
from dowhy_text.ctam.network import Representation, train_representation
from dowhy_text.inputs.sample import Covariates, Predictions, Sample, Selection
from dowhy_text.neural.training import restore, to_array, to_tensor, weights_of
from dowhy_text.threads import one_torch_thread

LOGIT_WEIGHT = 3.0  # beside the network's output, which has a standard deviation of 1


def _word_logits(predictions: Predictions | None, shape: tuple[int, ...]) -> Array:
    logits = np.zeros(shape) if predictions is None else np.log(predictions.propensity + 1e-12)
    return logits - logits.mean(axis=1, keepdims=True)


def _pooled(covariates: Covariates, words: WordModel | None) -> tuple[Array, Predictions | None]:
    """The network's input, and the word model's predictions if there is one."""
    corpus, parts = covariates.corpus, [np.ones((len(covariates), 1)), covariates.table]
    if words is not None:
        # Predicted outcomes stand for the whole-document channel, too wide to learn from here.
        concepts = words.concepts(covariates)
        predictions = words.predict_from(covariates, concepts)
        parts += [concepts[number][:, None] for number in words.numbers[0]]
        return np.hstack([*parts, predictions.outcome]), predictions
    if corpus is not None:
        lengths = np.maximum(corpus.word_totals[covariates.documents], 1)[:, None]
        parts.append(corpus.counts[covariates.documents] @ corpus.vectors / lengths)
    return np.hstack(parts), None


@one_torch_thread()
def _run(weights: dict[str, Array], inputs: Array) -> tuple[Array, Array]:
    network = Representation(inputs.shape[1], len(weights["psi.bias"]), np.random.default_rng(0))
    restore(network, weights)
    with torch.no_grad():
        z, pseudo = network(to_tensor(inputs, torch.device("cpu")))
    return to_array(z), to_array(pseudo)


@dataclass(frozen=True)
class MatchingModel:
    words: WordModel | None  # None under the paper preset
    input_centre: Array
    input_scale: Array
    weights: dict[str, Array]
    centre: Array
    spread: float
    propensity: Array  # what the representation adds to the word model's logits
    binary: bool

    @property
    def selection(self) -> Selection:
        return Selection(whole_document=True) if self.words is None else self.words.selection

    def predict(self, covariates: Covariates) -> Predictions:
        inputs, predictions = _pooled(covariates, self.words)
        z, pseudo = _run(self.weights, (inputs - self.input_centre) / self.input_scale)
        z = (z - self.centre) / self.spread
        logits = _word_logits(predictions, pseudo.shape)
        propensity = softmax(logits + self.propensity[0] + z @ self.propensity[1:], axis=1)
        if predictions is not None:
            # The adversary also removes weak confounders, which the selector has vouched for.
            space = np.hstack([z, LOGIT_WEIGHT * logits])
            return replace(predictions, propensity=propensity, representation=space)
        outcome = expit(pseudo) if self.binary else pseudo
        channels = np.zeros((len(z), 3))
        channels[:, 2 if covariates.corpus is None else 1] = outcome.mean(axis=1)
        return Predictions(propensity, outcome, np.zeros_like(outcome), channels, z)


def train_matching_model(
    sample: Sample,
    words: WordModel | None,
    adversary_weight: float,
    distance_weight: float,
    device: torch.device,
    rng: np.random.Generator,
) -> MatchingModel:
    inputs, predictions = _pooled(sample.covariates, words)
    centre, scale = inputs.mean(axis=0), np.ones(inputs.shape[1])
    if words is None:
        vectors = slice(1 + sample.covariates.table.shape[1], None)
        scale[vectors] = np.sqrt(inputs[:, vectors].var(axis=0).sum()) / 4 + 1e-9
    inputs = (inputs - centre) / scale
    network = train_representation(inputs, sample, adversary_weight, distance_weight, device, rng)
    weights = weights_of(network)
    z = _run(weights, inputs)[0]
    z_centre, spread = z.mean(axis=0), float(np.sqrt(z.var(axis=0).sum())) + 1e-6

    # Like the matching, the propensity ignores directions that the representation barely uses.
    variances, directions = np.linalg.eigh(np.cov(z.T) / spread**2)
    used = directions[:, variances > (BLUR / 2) ** 2]
    design = np.column_stack([np.ones(len(z)), (z - z_centre) / spread @ used])
    coef = propensity_fits(design, sample, _word_logits(predictions, sample.indicators.shape))[0]
    propensity = np.vstack([coef[0], used @ coef[1:]])
    return MatchingModel(words, centre, scale, weights, z_centre, spread, propensity, sample.binary)
