"""CATR on contextual token states: the paper's network and its Algorithm 1.

This is the paper preset. Models of format 1 can also have it on top of a pipeline.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import torch
from scipy.special import logit, softmax
from torch import Tensor, nn

from dowhy_text.arrays import Array
from dowhy_text.channels.base import Finding
from dowhy_text.channels.spans import standardised
from dowhy_text.estimation.nuisances import Nuisances, Predictions
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.neural import objective, training
from dowhy_text.neural.adam import Adam, Group
from dowhy_text.neural.training import dense, perceptron, to_array, to_tensor
from dowhy_text.stats.links import Link
from dowhy_text.stored import stored
from dowhy_text.text.tokens import FIRST_WORD

HIDDEN = 32  # a few thousand documents cannot train more
CLOSED = -3.0  # the gates' first logit: from open gates, the predictor learns every token by heart
# Without strong decay, one open gate lets the predictor learn the rest of its document.
RATE, DECAY = 4e-3, 0.8
MOST_EPOCHS, MOST_STEPS, STEPS_PER_CHECK = 30, 560, 40  # gates open within 200 steps
BATCH, PREDICTION_BATCH = 64, 256
STEPS_PER_EPOCH, SMALLEST_BATCH = 20, 24  # a small sample has smaller batches, for steps enough
READ_SHARE = 0.125  # of the tokens in a step: the others' gates are all but shut, so are skipped
STATE_SD = 0.7  # of each coordinate, as the network sees them in training
NOISE = 0.7  # the SD that the loss assumes for a standardised outcome
NORM_SCALE, DIVERGENCE_SCALE = 1.5, 0.1  # mu: at twice the first, rare words begin to be lost
REPORTED_WORDS = 200  # as many as a saved model lists


def _sparsity(logits: Tensor, penalties: objective.Penalties) -> Tensor:
    """The norm of the gates, or with a budget their divergence from it. The paper's third choice,
    entropy, is as low for open gates as for closed ones, and so selects nothing."""
    if penalties.budget is None:
        return NORM_SCALE * penalties.sparsity_weight * logits.sigmoid().mean()
    divergence = objective.gate_divergence(logits, logits.new_full((), logit(penalties.budget)))
    return DIVERGENCE_SCALE * penalties.sparsity_weight * divergence.mean()


class TokenNetwork(nn.Module):
    """Figure 3. Token states are centred and scaled first."""

    def __init__(
        self, centre: Array, scale: float, n_table: int, n_arms: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.centre, self.scale, width = centre, scale, len(centre)
        self.selector = perceptron([width, HIDDEN, 1], rng)
        self.values = dense(width, HIDDEN, rng)
        self.table = perceptron([n_table + 1, HIDDEN, HIDDEN], rng)
        self.query = dense(HIDDEN, HIDDEN, rng)
        self.shared = perceptron([3 * HIDDEN, 2 * HIDDEN, HIDDEN], rng)
        self.outcome = dense(HIDDEN, n_arms, rng)
        self.propensity = dense(HIDDEN, n_arms, rng)
        self.coupling = nn.Parameter(self.outcome.bias.new_zeros(n_arms))
        nn.init.zeros_(self.outcome.weight)
        nn.init.constant_(self.selector.get_parameter("2.bias"), CLOSED)

    def read(self, covariates: Covariates, documents: Array) -> tuple[Tensor, Tensor]:
        """Tokens x width, and the position in `documents` of each token's own."""
        device = self.coupling.device
        states, owners = covariates.text.states.batch(documents)
        return standardised(states, self.centre, self.scale, device), to_tensor(owners, device)

    def forward(
        self, states: Tensor, owners: Tensor, table: Tensor, noisy: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gates' logits, then each arm's outcome and logit (both rows x arms)."""
        drawn = logits = self.selector(states)[:, 0]
        if noisy is not None:
            noise = torch.rand(logits.shape, generator=noisy, device=logits.device).logit(1e-6)
            drawn = objective.relaxed_logits(logits, noise)
            drawn, at = drawn.topk(math.ceil(READ_SHARE * len(drawn)), sorted=False)
            states, owners = states[at], owners[at]
        gates = drawn.sigmoid()[:, None]
        values = gates * self.values(states).relu()
        empty = values.new_zeros(len(table), HIDDEN)
        text = empty.scatter_reduce(0, owners[:, None].expand_as(values), values, "amax")
        columns = attended = empty
        if table.shape[1]:  # cross-attention: the table asks, the selected tokens answer
            columns = self.table(nn.functional.pad(table, (0, 1)))
            scores = (self.query(columns)[owners] * values).sum(dim=1, keepdim=True) / HIDDEN**0.5
            attention = gates * scores.clamp(-10, 10).exp()
            total = empty[:, :1].index_add(0, owners, attention) + 1e-6
            attended = empty.index_add(0, owners, attention * values) / total
        hidden = nn.functional.elu(self.shared(torch.cat([text, attended, columns], dim=1)))
        return logits, self.outcome(hidden), self.propensity(hidden)

    def heads(
        self, covariates: Covariates, start: Tensor | None, noisy: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`forward` for some rows, on top of any base model's `start` (2 x rows x arms)."""
        table = to_tensor(covariates.table, self.coupling.device)
        logits, outcome, arms = self(*self.read(covariates, covariates.documents), table, noisy)
        if start is None:
            return logits, outcome, arms
        # The propensity sees only what the tokens say of the outcome, which keeps instruments out.
        said = outcome.detach().mean(dim=1, keepdim=True)
        return logits, start[0] + outcome, start[1] + 10 * self.coupling * said


def _start(predictions: Predictions, link: Link) -> Array:
    return np.stack([link.linear(predictions.outcome), np.log(predictions.propensity + 1e-12)])


def _chunks(rows: Array) -> list[Array]:
    return np.array_split(rows, math.ceil(len(rows) / PREDICTION_BATCH))


@stored("token network")
@dataclass(frozen=True)
class TokenModel:
    base: Nuisances | None  # None under the paper preset
    weights: dict[str, Array]
    link: Link
    centre: Array | None = None  # of the states, like the next
    scale: float = 1.0

    @torch.no_grad()
    def predict(self, covariates: Covariates) -> Predictions:
        states, n = covariates.text.states, len(covariates)
        centre = np.zeros(states.width) if self.centre is None else self.centre
        shape = covariates.table.shape[1], len(self.weights["coupling"])
        network = TokenNetwork(centre, self.scale, *shape, np.random.default_rng(0))
        training.restore(network, self.weights)
        network.to(states.device)
        base = None if self.base is None else self.base.predict(covariates)
        start = None if base is None else to_tensor(_start(base, self.link), states.device)
        parts = [
            torch.stack(
                network.heads(covariates.take(rows), None if start is None else start[:, rows])[1:]
            )
            for rows in _chunks(np.arange(n))
        ]
        linear, arm_logits = to_array(torch.cat(parts, dim=1))
        outcome, propensity = self.link.mean(linear), softmax(arm_logits, axis=1)
        if base is None:
            base = Predictions.plain(propensity, np.zeros_like(outcome))
        # Every state has seen its whole window, so these gates count as whole-document.
        document = base.contributions["document"] + (outcome - base.outcome).mean(axis=1)
        contributions = base.contributions | {"document": document}
        return replace(base, propensity=propensity, outcome=outcome, contributions=contributions)


@torch.no_grad()
def _word_gates(network: TokenNetwork, covariates: Covariates) -> list[Finding]:
    """The words with the highest mean gate over their pieces, as in the paper's Figure 4."""
    corpus = covariates.text
    totals, counts = np.zeros((2, len(corpus.words)))
    for documents in _chunks(np.unique(covariates.documents)):
        states = network.read(covariates, documents)[0]
        words = np.concatenate([corpus.states.words[d] for d in documents])
        totals += np.bincount(
            words, to_array(network.selector(states).sigmoid())[:, 0], len(totals)
        )
        counts += np.bincount(words, minlength=len(counts))
    means = totals / (counts + 2)  # a word seen once should not top the list
    best = FIRST_WORD + np.argsort(-means[FIRST_WORD:], kind="stable")[:REPORTED_WORDS]
    return [Finding(corpus.words[w], "context", means[w], means[w]) for w in best if counts[w]]


def train_token_model(
    sample: Sample, penalties: objective.Penalties, device: torch.device, rng: np.random.Generator
) -> tuple[TokenModel, list[Finding]]:
    covariates = sample.covariates
    some = covariates.text.states.batch(np.unique(covariates.documents)[:PREDICTION_BATCH])[0]
    centre, scale = to_array(some.mean(dim=0)), float(some.std(dim=0).mean()) / STATE_SD + 1e-6
    network = TokenNetwork(centre, scale, covariates.table.shape[1], sample.n_arms, rng).to(device)
    optimiser = Adam(Group(network.parameters(), RATE, DECAY))
    noisy = torch.Generator(device).manual_seed(int(rng.integers(2**31)))
    outcome, arms, weights = (
        to_tensor(a, device) for a in (sample.y, sample.indicators, sample.weights)
    )

    def losses(rows: Array, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
        """The rows' total supervised loss, and Equation 1's two penalties."""
        at = to_tensor(rows, device)
        logits, linear, arm_logits = network.heads(covariates.take(rows), None, generator)
        factual = (linear * arms[at]).sum(dim=1)
        supervised = objective.outcome_loss(factual, outcome[at], sample.outcome.binary, NOISE)
        supervised = supervised + objective.treatment_loss(arm_logits.T, arms[at].T)
        r_t = (arms[at] - arm_logits.softmax(dim=1)).T[1:]
        r_y = outcome[at] - (factual.sigmoid() if sample.outcome.binary else factual)
        hsic = penalties.hsic_weight * objective.residual_hsic(r_t, r_y)
        return supervised @ weights[at], _sparsity(logits, penalties) + hsic

    held_out = sample.validation_rows(rng)

    trained_on = np.flatnonzero(~held_out)
    size = int(np.clip(len(trained_on) // STEPS_PER_EPOCH, SMALLEST_BATCH, BATCH))
    epochs = (training.batches(trained_on, size, rng) for _ in range(MOST_EPOCHS))
    steps = list(islice(chain.from_iterable(epochs), MOST_STEPS))

    def rounds() -> Iterator[None]:
        for step, rows in enumerate(steps, 1):
            supervised, penalty = losses(rows, noisy)
            pace = min(1, 2 * (1 - (step - 1) / len(steps)))  # a settled end calibrates the heads
            optimiser.descend(supervised / len(rows) + penalty, pace)
            if (len(steps) - step) % STEPS_PER_CHECK == 0:
                yield

    def held_out_loss() -> Tensor:
        return torch.stack(
            [losses(rows, None)[0] for rows in _chunks(np.flatnonzero(held_out))]
        ).sum()

    # The loss is flat until the first gates open, so training keeps its best and never stops early.
    training.train(network, rounds(), held_out_loss, patience=len(steps))

    learned = bool(network.outcome.weight.any())
    model = TokenModel(None, training.weights_of(network), sample.outcome.link, centre, scale)
    return model, _word_gates(network, covariates) if learned else []
