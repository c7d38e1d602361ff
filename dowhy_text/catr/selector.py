"""Train the selector network and its heads on CATR's objective.

A phrase's logit is the network's output plus an offset of its own. The sparsity term is the KL
divergence from each gate to the network's output alone. So frequent phrases are decided by their
own evidence and teach the network, and the network decides for rare ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn import functional

from dowhy_text.arrays import Array
from dowhy_text.catr import gates
from dowhy_text.catr.heads import propensity_fits
from dowhy_text.catr.warm_start import Search
from dowhy_text.catr.working import Side
from dowhy_text.neural import objective
from dowhy_text.neural.training import descend, to_array, to_tensor, train, weights_of
from dowhy_text.stats.regression import fit_regression
from dowhy_text.threads import one_torch_thread

MAX_ANCHORS = 12
NEIGHBOURS = 150  # words nearest to a concept's anchors whose gates are trained
STEPS_PER_EPOCH = 4
MAX_EPOCHS = 10
TEMPERATURE = 0.5
HSIC_ROWS = 192


@dataclass(frozen=True)
class Pairs:
    """The (phrase, concept) pairs that get a gate, and each of their mentions."""

    phrases: Array
    concepts: Array
    likeness: Array
    vectors: Array
    is_member: Array  # of the warm start
    pair_of_mention: Array
    cell_of_mention: Array  # concept * rows + row

    def evidence(self, logits: Array, gains: Array) -> Array:
        """Each pair's log-likelihood ratio, open to closed, given the other gates."""
        closed = -np.logaddexp(0, logits.clip(-20, 20))[self.pair_of_mention]
        cells = self.cell_of_mention
        others_closed = np.minimum(np.bincount(cells, closed)[cells] - closed, -1e-12)
        gain = gains.ravel()[cells]
        ratios = gain - np.logaddexp(others_closed, np.log(-np.expm1(others_closed)) + gain)
        return np.bincount(self.pair_of_mention, ratios, len(logits))


def _anchors(search: Search, columns: list[int]) -> gates.Anchors:
    corpus, vectors, families = search.corpus, [], []
    for concept in (search.concepts[column] for column in columns):
        words = concept.members[concept.members < len(corpus.words)]
        frequent = words[np.argsort(-search.frequency[words], kind="stable")[:MAX_ANCHORS]]
        vectors.append(corpus.vectors[frequent])
        numbers = [c - search.n_phrases for c in concept.entries if c >= search.n_phrases]
        families.append([corpus.families.names[number] for number in numbers])
    return gates.Anchors(vectors, families)


def _pairs(
    search: Search, columns: list[int], anchors: gates.Anchors, gains: Array
) -> tuple[Pairs, Array]:
    """The pairs, and the likeness down to which they include each concept's neighbours."""
    corpus, n_words = search.corpus, len(search.corpus.words)
    likeness = anchors.likeness(corpus)
    rank = min(n_words - 1, NEIGHBOURS // int(np.sqrt(len(columns))))
    reach = np.maximum(-np.partition(-likeness[:, :, 0], rank, axis=0)[rank], gates.UNRELATED)
    lacking = 1 - np.array([search.model.columns[column] for column in columns])
    alone = search.present @ (gains * lacking).T.astype(np.float32)
    chosen = np.zeros((search.n_phrases, len(columns)), bool)
    chosen[:n_words] = (likeness[:, :, 0] >= reach) | (likeness[:, :, 2] > 0)
    chosen[:n_words] |= alone[:n_words] + gates.scaled_likeness(likeness).sum(axis=2) > 8
    members = np.zeros_like(chosen)
    for k, column in enumerate(columns):
        members[search.concepts[column].members, k] = True
    phrases, concepts = np.nonzero(chosen | members)

    is_word, word = phrases < n_words, np.minimum(phrases, n_words - 1)
    own = likeness[word, concepts] * is_word[:, None]
    # An anchor is trivially like itself, which must not teach the network to demand as much.
    own[own[:, 0] > 0.999, :2] = 0.6
    mentions = search.present[phrases].tocoo()
    cells = concepts[mentions.row] * gains.shape[1] + mentions.col
    vectors = corpus.vectors[word] * is_word[:, None]
    own = gates.scaled_likeness(own)
    is_member = members[phrases, concepts]
    return Pairs(phrases, concepts, own, vectors, is_member, mentions.row, cells), reach


def _starting_heads(search: Search, columns: list[int]) -> tuple[Array, Array, Array]:
    """The warm start's outcome and arm logits with every concept absent ((1 + arms) x rows),
    what each concept adds to them (concepts x the same), and the outcome to train on."""
    model, sample = search.model, search.model.sample

    def with_wide(side: Side) -> Array:
        return np.hstack([side.design, side.unexplained - side.residual])

    outcome = model.outcome
    if sample.binary:
        design, target = with_wide(outcome), sample.outcome
        penalty = np.full(design.shape[1], 0.1)
        fit = fit_regression(design, target, sample.weights, penalty, logistic=True)
        outcome, fitted = replace(outcome, coef=fit.coef[:, None]), fit.linear
    else:
        fitted = (sample.outcome - outcome.residual[:, 0]) / outcome.scale
        target = fitted + outcome.standard[:, 0]
        outcome = replace(outcome, coef=outcome.coef / outcome.scale)
    design = with_wide(model.treatment)
    treatment = replace(model.treatment, coef=propensity_fits(design, sample)[0])
    slopes = np.array(
        [np.hstack([model.slope(outcome, c), model.slope(treatment, c)]).T for c in columns]
    )
    present = np.array([model.columns[column] for column in columns])
    linear = np.vstack([fitted, (design @ treatment.coef).T])
    return linear - (slopes * present[:, None]).sum(axis=0), slopes, target


@one_torch_thread()
def train_selector(
    search: Search,
    columns: list[int],
    hsic_weight: float,
    sparsity_weight: float,
    device: torch.device,
    rng: np.random.Generator,
) -> gates.Selector:
    """Gates for the concepts at `columns` of the search's model."""
    sample, n_concepts = search.model.sample, len(columns)
    held_out = sample.validation_rows(rng)
    gains = np.array([search.model.switch_gain(column) for column in columns])
    anchors = _anchors(search, columns)
    pairs, reach = _pairs(search, columns, anchors, gains)

    def on_device(*arrays: Array) -> list[Tensor]:
        return [to_tensor(array, device) for array in arrays]

    start = gates.initial_weights(n_concepts, pairs.vectors.shape[1]) | {
        "offset": np.zeros(len(pairs.phrases)),
        "outcome": np.zeros((sample.n_arms, n_concepts + 1)),
        "propensity": np.zeros((sample.n_arms, n_concepts + 1)),
    }
    network = nn.ParameterDict({k: nn.Parameter(to_tensor(v, device)) for k, v in start.items()})
    features = on_device(pairs.concepts, pairs.likeness, pairs.vectors)

    def prior() -> Tensor:
        return gates.prior_logits(dict(network.items()), *features)

    first_prior = to_array(prior())
    logits = np.where(pairs.is_member, 8.0, first_prior)
    for _ in range(3):  # damped, as two words of one document explain each other away
        updated = first_prior + pairs.evidence(logits, gains * ~held_out) / sparsity_weight
        logits = np.where(pairs.is_member, np.maximum(updated, 3), updated)
        start["offset"], logits = logits - first_prior, logits.clip(-8, 8) - ~pairs.is_member
    network["offset"].data = to_tensor(start["offset"], device)

    base, slopes, outcome, arms = on_device(*_starting_heads(search, columns), sample.indicators.T)
    pair_of_mention, cell_of_mention = on_device(pairs.pair_of_mention, pairs.cell_of_mention)
    trained_on, validated_on = on_device(sample.weights * ~held_out, sample.weights * held_out)
    n_trained = float(sample.weights @ ~held_out)

    def heads(logits: Tensor) -> tuple[Tensor, Tensor]:
        """The factual outcome's linear predictor, and the arms' logits."""
        closed = functional.softplus(logits).index_select(0, pair_of_mention)
        sums = closed.new_zeros(n_concepts * len(sample)).index_add(0, cell_of_mention, closed)
        mentioned = 1 - (-sums.clamp(max=objective.SATURATED)).exp().view(n_concepts, -1)
        linear = base + (slopes * mentioned[:, None]).sum(dim=0)
        inputs = functional.pad(mentioned, (0, 0, 0, 1), value=1.0)
        by_arm = (network["outcome"] @ inputs * arms).sum(dim=0)
        return linear[0] + by_arm, linear[1:] + network["propensity"] @ inputs

    def supervised(predicted: Tensor, arm_logits: Tensor) -> Tensor:
        loss = objective.outcome_loss(predicted, outcome, sample.binary)
        return loss + objective.treatment_loss(arm_logits, arms)

    def held_out_loss() -> Tensor:
        logits = (prior() + network["offset"]).clamp(-objective.SATURATED, objective.SATURATED)
        return supervised(*heads(logits)) @ validated_on

    rates = {"offset": 0.15, "bias": 0.1, "direction": 0.05, "likeness": 0.02}
    groups = [{"params": [p], "lr": rates.get(name, 0.003)} for name, p in network.items()]
    optimiser = torch.optim.Adam(groups, fused=True)

    def epochs() -> Iterator[None]:
        bandwidth = None
        for _ in range(MAX_EPOCHS):
            noises, subsets = on_device(
                rng.logistic(size=(STEPS_PER_EPOCH, len(pairs.phrases))),
                rng.choice(np.flatnonzero(~held_out), (STEPS_PER_EPOCH, HSIC_ROWS)),
            )
            for noise, rows in zip(noises, subsets, strict=True):
                before = prior()
                logits = before + network["offset"]
                predicted, arm_logits = heads(objective.relaxed_logits(logits, noise, TEMPERATURE))
                mean = predicted[rows].sigmoid() if sample.binary else predicted[rows]
                r_y, r_t = outcome[rows] - mean, arms[:, rows] - arm_logits[:, rows].softmax(dim=0)
                bandwidth = objective.median_bandwidth(r_y) if bandwidth is None else bandwidth
                loss = (
                    supervised(predicted, arm_logits) @ trained_on
                    + sparsity_weight * objective.gate_divergence(logits, before).sum()
                    + hsic_weight * n_trained * objective.residual_hsic(r_t[1:], r_y, bandwidth)
                    + network["direction"].square().sum() / 20
                )
                descend(optimiser, loss)
            yield

    train(network, epochs(), held_out_loss, patience=2)

    # Their work of stopping done, the held-out rows add their evidence to the trained gates.
    before = to_array(prior())
    logits = before + to_array(network["offset"])
    values = gates.snap(expit(logits + pairs.evidence(logits, gains * held_out) / sparsity_weight))
    moved = np.flatnonzero((values > 0) | (expit(before) >= gates.SHUT / 2) | pairs.is_member)
    keys = [search.corpus.key(phrase) for phrase in pairs.phrases[moved]]
    weights = {k: v for k, v in weights_of(network).items() if k in gates.initial_weights(0, 0)}
    return gates.Selector(
        anchors, weights, reach, gates.OpenGates(keys, pairs.concepts[moved], values[moved])
    )
