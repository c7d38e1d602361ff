"""CTAM for one fold: pool the text, learn the representation, and predict from it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import expit, softmax

from dowhy_text.arrays import Array
from dowhy_text.catr.heads import calibrated_propensity
from dowhy_text.catr.instruments import UNTESTABLE
from dowhy_text.catr.word_model import WordModel
from dowhy_text.ctam.matching import BLUR
from dowhy_text.ctam.network import Representation, train_representation
from dowhy_text.inputs.sample import Covariates, Predictions, Sample, Selection
from dowhy_text.neural.training import restore, to_array, to_tensor, weights_of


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
    propensity: Array | None  # None where the word model's propensity is to be used
    binary: bool

    @property
    def selection(self) -> Selection:
        return Selection(whole_document=True) if self.words is None else self.words.selection

    def predict(self, covariates: Covariates) -> Predictions:
        inputs, predictions = _pooled(covariates, self.words)
        z, pseudo = _run(self.weights, (inputs - self.input_centre) / self.input_scale)
        z = (z - self.centre) / self.spread
        if predictions is None:
            outcome = expit(pseudo) if self.binary else pseudo
            channels = np.zeros((len(z), 3))
            channels[:, 2 if covariates.corpus is None else 1] = outcome.mean(axis=1)
            predictions = Predictions(np.empty(0), outcome, np.zeros_like(outcome), channels, z)
        if self.propensity is None:
            return replace(predictions, representation=z)
        propensity = softmax(self.propensity[0] + z @ self.propensity[1:], axis=1)
        return replace(predictions, propensity=propensity, representation=z)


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
    coef = calibrated_propensity(design, sample)
    propensity: Array | None = np.vstack([coef[0], used @ coef[1:]])
    if predictions is not None:
        # The adversary must not hide that the confounders fix the treatment.
        unexplained = (sample.indicators - predictions.propensity).var(axis=0)
        if (unexplained < UNTESTABLE * sample.indicators.var(axis=0)).any():
            propensity = None
    return MatchingModel(words, centre, scale, weights, z_centre, spread, propensity, sample.binary)
