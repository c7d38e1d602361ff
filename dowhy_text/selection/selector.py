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
from scipy import sparse
from scipy.special import expit
from torch import Tensor, nn
from torch.nn import functional

from dowhy_text.arrays import Array
from dowhy_text.channels.phrases import (
    SHUT,
    UNRELATED,
    Anchors,
    GateNetwork,
    HiddenGates,
    Phrases,
    network_logits,
    scaled_likeness,
    snap,
)
from dowhy_text.neural import objective
from dowhy_text.neural.adam import Adam, Group
from dowhy_text.neural.training import to_array, to_tensor, train, weights_of
from dowhy_text.selection.search import Search, members
from dowhy_text.stats.multinomial import fit_multinomial
from dowhy_text.stats.regression import fit_regression
from dowhy_text.threads import one_torch_thread

# Which gates are trained. The rest are closed, which keeps training to a few hundred of them.
MAX_ANCHORS = 12  # a concept's commonest words
NEIGHBOURS = 150  # words nearest to the anchors, shared among the concepts
HOPEFUL = 8.0  # nats of likeness and evidence together, at which any other word joins them
ANCHOR_LIKENESS = 0.6  # a good synonym's: an anchor's likeness to itself would demand too much

# The network starts with only a near-synonym or a relative of an anchor likely to be open.
INITIAL_BIAS, INITIAL_LIKENESS = -8.5, (1.0, 0.3, 1.0)
SURE, LIKELY = 8.0, 3.0  # the logits at which the search's phrases start, at most and at least
DAMPING = 1.0  # nats by which any other word is held back while the start is found

# Training starts near its end, so it is short. Each rate suits the scale of its parameter.
STEPS_PER_EPOCH, MAX_EPOCHS, PATIENCE = 4, 10, 2
LEAST_TO_TEACH = 4  # words in a concept; with fewer, one epoch learns what there is
RATES = {"offset": 0.15, "bias": 0.1, "direction": 0.05, "likeness": 0.02}
HEAD_RATE = 0.003
DIRECTION_DECAY = 0.05  # a prior under which a direction moves a logit by about 3
HSIC_ROWS = 192  # its cost is quadratic


@dataclass(frozen=True)
class Pairs:
    """The (phrase, concept) pairs that get a gate, and each of their mentions."""

    phrases: Array
    concepts: Array
    likeness: Array
    vectors: Array
    is_member: Array  # of a concept that the search found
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


def _anchors(search: Search, names: list[str]) -> Anchors:
    candidates, vectors, families = search.candidates, [], []
    corpus, first_family = candidates.corpus, candidates.n_phrases
    for concept in (search.concepts[name] for name in names):
        words = members(concept)[members(concept) < len(corpus.words)]
        frequent = words[np.argsort(-candidates.frequency[words], kind="stable")[:MAX_ANCHORS]]
        vectors.append(corpus.vectors[frequent])
        families.append(
            [corpus.families.names[c - first_family] for c in concept if c >= first_family]
        )
    return Anchors(vectors, families)


def _pairs(search: Search, names: list[str], anchors: Anchors, gains: Array) -> tuple[Pairs, Array]:
    """The pairs, and the likeness down to which they include each concept's neighbours."""
    corpus = search.candidates.corpus
    likeness, n_words = anchors.likeness(corpus), len(corpus.words)
    rank = min(n_words - 1, NEIGHBOURS // int(np.sqrt(len(names))))
    least = np.maximum(-np.partition(-likeness[:, :, 0], rank, axis=0)[rank], UNRELATED)
    lacking = 1 - np.array([search.model.design[name] for name in names])
    alone = search.candidates.word_totals((gains * lacking).T)
    chosen = np.zeros((search.candidates.n_phrases, len(names)), bool)
    chosen[:n_words] = (likeness[:, :, 0] >= least) | (likeness[:, :, 2] > 0)
    chosen[:n_words] |= alone + scaled_likeness(likeness).sum(axis=2) > HOPEFUL
    chosen[:n_words][corpus.one_groups_words] = False
    found = np.zeros_like(chosen)
    for k, name in enumerate(names):
        found[members(search.concepts[name]), k] = True
    phrases, concepts = np.nonzero(chosen | found)

    is_word, word = phrases < n_words, np.minimum(phrases, n_words - 1)
    alike = likeness[word, concepts] * is_word[:, None]
    alike[alike[:, 0] > 0.999, :2] = ANCHOR_LIKENESS
    order = np.argsort(concepts, kind="stable")
    by_concept = [
        search.candidates.rows_with(phrases[concepts == k], search.exceptions.get(name, ""))
        for k, name in enumerate(names)
    ]
    mentions = sparse.vstack(by_concept, format="csr")[np.argsort(order)].tocoo()
    cells = concepts[mentions.row] * gains.shape[1] + mentions.col
    inputs = scaled_likeness(alike), corpus.vectors[word] * is_word[:, None]
    return Pairs(phrases, concepts, *inputs, found[phrases, concepts], mentions.row, cells), least


def _starting_heads(search: Search, names: list[str]) -> tuple[Array, Array, Array]:
    """The search's outcome and arm logits with every concept absent ((1 + arms) x rows),
    what each concept adds to them (concepts x the same), and the outcome to train on."""
    model, sample = search.model, search.model.sample
    outcome = model.outcome
    if sample.outcome.binary:
        design, target = outcome.with_ridge, sample.y
        penalty = np.full(design.shape[1], 0.1)
        fit = fit_regression(design, target, sample.weights, penalty, logistic=True)
        outcome, fitted = replace(outcome, coef=fit.coef[:, None]), fit.linear
    else:
        fitted = (sample.y - outcome.residual[:, 0]) / outcome.scale
        target = fitted + outcome.standard[:, 0]
        outcome = replace(outcome, coef=outcome.coef / outcome.scale)
    design = model.treatment.with_ridge
    coef = fit_multinomial(design, sample.indicators, sample.weights)[0]
    treatment = replace(model.treatment, coef=coef)
    slopes = np.array(
        [np.hstack([model.slope(outcome, c), model.slope(treatment, c)]).T for c in names]
    )
    present = np.array([model.design[name] for name in names])
    linear = np.vstack([fitted, (design @ treatment.coef).T])
    return linear - (slopes * present[:, None]).sum(axis=0), slopes, target


@one_torch_thread()
def train_selector(
    search: Search,
    names: list[str],
    hsic_weight: float,
    sparsity_weight: float,
    device: torch.device,
    rng: np.random.Generator,
) -> Phrases:
    """Gates for some of the search's concepts."""
    sample, n_concepts = search.model.sample, len(names)
    held_out = sample.validation_rows(rng)
    gains = np.array([search.model.switch_gain(name) for name in names])
    anchors = _anchors(search, names)
    pairs, least = _pairs(search, names, anchors, gains)

    def on_device(*arrays: Array) -> list[Tensor]:
        return [to_tensor(array, device) for array in arrays]

    start = {
        "bias": np.full(n_concepts, INITIAL_BIAS),
        "likeness": np.tile(INITIAL_LIKENESS, (n_concepts, 1)),
        "direction": np.zeros((n_concepts, pairs.vectors.shape[1])),
        "offset": np.zeros(len(pairs.phrases)),
        "outcome": np.zeros((sample.n_arms, n_concepts + 1)),
        "propensity": np.zeros((sample.n_arms, n_concepts + 1)),
    }
    network = nn.ParameterDict({k: nn.Parameter(to_tensor(v, device)) for k, v in start.items()})
    features = on_device(
        np.arange(len(pairs.phrases)), pairs.concepts, pairs.likeness, pairs.vectors
    )

    def prior() -> Tensor:
        return network_logits(dict(network.items()), *features)

    first_prior = to_array(prior())
    logits = np.where(pairs.is_member, SURE, first_prior)
    for _ in range(3):  # damped, as two words of one document explain each other away
        updated = first_prior + pairs.evidence(logits, gains * ~held_out) / sparsity_weight
        logits = np.where(pairs.is_member, np.maximum(updated, LIKELY), updated)
        start["offset"] = logits - first_prior
        logits = logits.clip(-SURE, SURE) - np.where(pairs.is_member, 0, DAMPING)
    network["offset"].data = to_tensor(start["offset"], device)

    base, slopes, outcome, arms = on_device(*_starting_heads(search, names), sample.indicators.T)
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
        loss = objective.outcome_loss(predicted, outcome, sample.outcome.binary)
        return loss + objective.treatment_loss(arm_logits, arms)

    def held_out_loss() -> Tensor:
        logits = (prior() + network["offset"]).clamp(-objective.SATURATED, objective.SATURATED)
        return supervised(*heads(logits)) @ validated_on

    groups = [Group([network[name]], rate) for name, rate in RATES.items()]
    optimiser = Adam(*groups, Group([network["outcome"], network["propensity"]], HEAD_RATE))
    teaches = max(map(len, anchors.vectors)) >= LEAST_TO_TEACH

    def epochs() -> Iterator[None]:
        bandwidth = None
        for _ in range(MAX_EPOCHS if teaches else 1):
            noises, subsets = on_device(
                rng.logistic(size=(STEPS_PER_EPOCH, len(pairs.phrases))),
                rng.choice(np.flatnonzero(~held_out), (STEPS_PER_EPOCH, HSIC_ROWS)),
            )
            for noise, rows in zip(noises, subsets, strict=True):
                before = prior()
                logits = before + network["offset"]
                predicted, arm_logits = heads(objective.relaxed_logits(logits, noise))
                mean = predicted.sigmoid() if sample.outcome.binary else predicted
                r_y = (outcome - mean).index_select(0, rows)
                r_t = arms[:, rows] - arm_logits.index_select(1, rows).softmax(dim=0)
                bandwidth = objective.median_bandwidth(r_y) if bandwidth is None else bandwidth
                loss = (
                    supervised(predicted, arm_logits) @ trained_on
                    + sparsity_weight * objective.gate_divergence(logits, before).sum()
                    + hsic_weight * n_trained * objective.residual_hsic(r_t[1:], r_y, bandwidth)
                    + DIRECTION_DECAY * network["direction"].square().sum()
                )
                optimiser.descend(loss)
            yield

    train(network, epochs(), held_out_loss, PATIENCE)

    # Their work of stopping done, the held-out rows add their evidence to the trained gates.
    before = to_array(prior())
    logits = before + to_array(network["offset"])
    values = snap(expit(logits + pairs.evidence(logits, gains * held_out) / sparsity_weight))
    moved = np.flatnonzero((values > 0) | (expit(before) >= SHUT / 2) | pairs.is_member)
    keys = [search.candidates.corpus.key(phrase) for phrase in pairs.phrases[moved]]
    weights = {
        k: v for k, v in weights_of(network).items() if k in ("bias", "likeness", "direction")
    }
    trained = HiddenGates.of(keys, pairs.concepts[moved], values[moved])
    return Phrases(names, trained, GateNetwork(anchors, weights, least), dict(search.exceptions))
