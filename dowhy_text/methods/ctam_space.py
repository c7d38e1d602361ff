"""CTAM for one fold: pool the text, learn the representation, and predict from it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import softmax

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import Role
from dowhy_text.channels.offered import SELECTED_FROM_TEXT
from dowhy_text.channels.topics import principal_axes
from dowhy_text.estimation.matching import BLUR
from dowhy_text.estimation.nuisances import Predictions
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.methods.ctam_network import Game, Representation, train_representation
from dowhy_text.methods.pipeline import Pipeline
from dowhy_text.neural.training import restore, to_array, to_tensor, weights_of
from dowhy_text.stats.links import Link
from dowhy_text.stats.multinomial import fit_multinomial
from dowhy_text.stored import stored
from dowhy_text.threads import one_torch_thread

# What the span selector read enters on its main axes, and beside the outcome counts for little.
N_READ_AXES, READ_WEIGHT = 8, 0.5
LOGIT_WEIGHT = 3.0  # beside the network's output, which has a standard deviation of 1


def _base_logits(predictions: Predictions | None, shape: tuple[int, ...]) -> Array:
    logits = np.zeros(shape) if predictions is None else np.log(predictions.propensity + 1e-12)
    return logits - logits.mean(axis=1, keepdims=True)


def _pooled(covariates: Covariates, base: Pipeline | None) -> tuple[Array, Predictions | None]:
    """The network's input, and the pipeline's predictions if there is one."""
    corpus, parts = covariates.corpus, [np.ones((len(covariates), 1)), covariates.table]
    if base is not None:
        # Predicted outcomes stand for the whole-document channel, too wide to learn from here.
        design = base.design(covariates)
        predictions = base.predict_from(design)
        found = design.named(Role.CONCEPT, Role.REQUIRED)
        parts += [
            design[n][:, None] for n in found if design.columns[n].channel in SELECTED_FROM_TEXT
        ]
        return np.hstack([*parts, predictions.outcome]), predictions
    if corpus is not None:
        lengths = np.maximum(corpus.word_totals[covariates.documents], 1)[:, None]
        parts.append(corpus.counts[covariates.documents] @ corpus.vectors / lengths)
    return np.hstack(parts), None


def _with_reading(inputs: Array, predictions: Predictions | None, axes: Array | None) -> Array:
    if predictions is None or axes is None:
        return inputs
    return np.hstack([inputs, predictions.vectors @ axes])


@one_torch_thread()
def _run(weights: dict[str, Array], inputs: Array) -> tuple[Array, Array]:
    network = Representation(inputs.shape[1], len(weights["psi.bias"]), np.random.default_rng(0))
    restore(network, weights)
    with torch.no_grad():
        z, pseudo = network(to_tensor(inputs, torch.device("cpu")))
    return to_array(z), to_array(pseudo)


@stored("matching space")
@dataclass(frozen=True)
class MatchingSpace:
    base: Pipeline | None  # None under the paper preset
    input_centre: Array
    input_scale: Array
    weights: dict[str, Array]
    centre: Array
    spread: float
    propensity: Array  # what the representation adds to the pipeline's logits
    link: Link
    read_axes: Array | None = None

    def predict(self, covariates: Covariates) -> Predictions:
        inputs, predictions = _pooled(covariates, self.base)
        inputs = _with_reading(inputs, predictions, self.read_axes)
        z, pseudo = _run(self.weights, (inputs - self.input_centre) / self.input_scale)
        z = (z - self.centre) / self.spread
        logits = _base_logits(predictions, pseudo.shape)
        propensity = softmax(logits + self.propensity[0] + z @ self.propensity[1:], axis=1)
        if predictions is not None:
            # The adversary also removes weak confounders, which the selector has vouched for.
            space = np.hstack([z, LOGIT_WEIGHT * logits])
            return replace(predictions, propensity=propensity, representation=space)
        outcome, source = (
            self.link.mean(pseudo),
            "table" if covariates.corpus is None else "document",
        )
        plain = Predictions.plain(propensity, outcome, **{source: outcome.mean(axis=1)})
        return replace(plain, representation=z)


def train_matching_space(
    sample: Sample,
    base: Pipeline | None,
    game: Game,
    device: torch.device,
    rng: np.random.Generator,
) -> MatchingSpace:
    inputs, predictions = _pooled(sample.covariates, base)
    axes = None
    if predictions is not None and predictions.vectors.size:
        variances, principal = principal_axes(predictions.vectors)
        spread = np.sqrt(max(variances[0], 0)) + 1e-9
        axes = np.ascontiguousarray(principal[:, :N_READ_AXES] * READ_WEIGHT / spread)
    inputs = _with_reading(inputs, predictions, axes)
    centre, scale = inputs.mean(axis=0), np.ones(inputs.shape[1])
    if base is None:
        vectors = slice(1 + sample.covariates.table.shape[1], None)
        scale[vectors] = np.sqrt(inputs[:, vectors].var(axis=0).sum()) / 4 + 1e-9
    inputs = (inputs - centre) / scale
    network = train_representation(inputs, sample, game, device, rng)
    weights = weights_of(network)
    z = _run(weights, inputs)[0]
    z_centre, spread = z.mean(axis=0), float(np.sqrt(z.var(axis=0).sum())) + 1e-6

    # Like the matching, the propensity ignores directions that the representation barely uses.
    variances, directions = np.linalg.eigh(np.cov(z.T) / spread**2)
    used = directions[:, variances > (BLUR / 2) ** 2]
    design = np.column_stack([np.ones(len(z)), (z - z_centre) / spread @ used])
    start = _base_logits(predictions, sample.indicators.shape)
    coef = fit_multinomial(design, sample.indicators, sample.weights, start)[0]
    propensity = np.vstack([coef[0], used @ coef[1:]])
    return MatchingSpace(
        base, centre, scale, weights, z_centre, spread, propensity, sample.outcome.link, axes
    )
