"""Train gates on the encoder's spans, with CATR's three terms; and, if asked, the encoder too."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor, nn

from dowhy_text.arrays import Array
from dowhy_text.channels.spans import SpanGates, in_batches, shares_of, tuned_network
from dowhy_text.inputs.sample import Sample
from dowhy_text.neural import objective
from dowhy_text.neural.training import descend, to_array, to_tensor, train, weights_of
from dowhy_text.stats.regression import best_ridge
from dowhy_text.text.spans import pooled
from dowhy_text.threads import one_torch_thread

BUDGET = 0.12  # the share of open gates that the sparsity term expects
# Training starts from a ridge on the mean state, so it is short. Rates suit each parameter's scale.
STEPS, STEPS_PER_CHECK, PATIENCE = 32, 4, 2
RATES = {"gate": 0.27, "value": 0.09}
OTHER_RATE = 0.02
GATE_DECAY = 0.05  # a prior under which a direction moves a gate's logit by about 3
SPARSITY_SCALE = 0.005  # nats a document for each nat of its gates' mean divergence
MAX_PENALTY = 30.0  # gates may find what the mean state does not show
HSIC_ROWS, LEAST_HSIC_ROWS = 96, 24  # its cost is quadratic; on fewer rows it is mostly noise
MAX_START_ROWS = 8_000  # more would not move the ridge that training starts from

# Fine-tuning, at the usual settings for small encoders.
TUNING_EPOCHS, TUNING_RATE, TUNING_ROWS = 3, 1e-4, 16
HEAD_RATE_SHARE = 0.05  # of their usual rates, as there are many more steps
VALIDATION_SHARE = 0.125
MAX_TUNING_SPANS = 1500  # in a step, which bounds its memory; a longer document is not trained on


@dataclass(frozen=True)
class Terms:
    hsic_weight: float
    sparsity_weight: float
    budget: float | None


class _Selectors(nn.Module):
    """Several selectors side by side. `trained_on` is rows x members."""

    def __init__(
        self, sample: Sample, target: Array, trained_on: Array, terms: Terms, device: torch.device
    ) -> None:
        super().__init__()
        assert sample.covariates.corpus is not None
        self.sample, self.spans, self.terms = sample, sample.covariates.corpus.spans, terms
        self.documents, self.device, n_members = (
            sample.covariates.documents,
            device,
            trained_on.shape[1],
        )
        self.target, self.arms = to_tensor(target, device), to_tensor(sample.indicators, device)
        self.weights = to_tensor(sample.weights[:, None] * trained_on, device)
        self.trained_on = trained_on
        self.held_out = to_tensor(sample.weights[:, None] * ~trained_on, device)

        rows = np.arange(len(sample))[:: 1 + len(sample) // MAX_START_ROWS]
        some = self.spans.encode_all()[
            self.spans.of(self.documents[rows])[0][:: 1 + len(rows) // 500]
        ]
        self.centre = some.mean(axis=0, dtype=np.float32)
        self.scale = float(np.sqrt(some.astype(np.float32).var(axis=0).sum())) + 1e-6
        corpus = sample.covariates.corpus
        means = (
            corpus.once("mean states", self.spans.means)[self.documents[rows]] - self.centre
        ) / self.scale
        # One regression serves to choose the penalty, and each member's is then a cheap solve.
        fitted = np.column_stack([means, np.ones(len(rows), np.float32)])
        gram, y = (fitted.T @ fitted).astype(float), target[rows]
        axes = np.linalg.eigh(gram[:-1, :-1])[1].astype(np.float32)
        centred = means - means.mean(axis=0)
        best = best_ridge(centred @ axes, y - y.mean(), sample.weights[rows], sample.units[rows])[0]
        self.penalty = min(best, MAX_PENALTY)
        gram += np.diag(np.r_[np.full(len(axes), self.penalty), 1e-3])
        ridges = np.array(
            [
                np.linalg.solve(gram - fitted[~own].T @ fitted[~own], y[own] @ fitted[own])
                for own in trained_on[rows].T
            ]
        )
        start = {
            "gate": np.zeros((len(self.centre), n_members)),
            "value": ridges[:, :-1].T,
            "bias": np.full(n_members, logit(terms.budget or BUDGET)),
            "level": ridges[:, -1],
            "arm_level": np.tile(np.log(sample.shares + 1e-9)[:, None], n_members),
            "arm_slope": np.zeros((sample.n_arms, n_members)),
        }
        self.own = nn.ParameterDict(
            {k: nn.Parameter(to_tensor(v, device)) for k, v in start.items()}
        )

    def groups(self, share: float = 1.0) -> list[dict[str, object]]:
        return [
            {"params": [p], "lr": share * RATES.get(k, OTHER_RATE)} for k, p in self.own.items()
        ]

    def standard(self, states: Tensor) -> Tensor:
        return (states.to(self.device).float() - to_tensor(self.centre, self.device)) / self.scale

    def frozen(self, rows: Array) -> Tensor:
        at = self.spans.of(self.documents[rows])[0]
        return self.standard(torch.from_numpy(self.spans.encode_all()[at]))

    def scores(self, rows: Array, states: Tensor) -> tuple[Tensor, Tensor]:
        """Rows x members, and the gates' logits."""
        at, owners_of = self.spans.of(self.documents[rows])
        owners, sizes = (
            to_tensor(owners_of, self.device),
            to_tensor(self.spans.sizes[at], self.device),
        )
        logits, values = (states @ torch.cat([self.own["gate"], self.own["value"]], dim=1)).chunk(
            2, 1
        )
        logits = logits + self.own["bias"]
        added = shares_of(logits, sizes, owners, len(rows)) * values
        return added.new_zeros(len(rows), added.shape[1]).index_add(0, owners, added), logits

    def loss(self, rows: Array, states: Tensor) -> Tensor:
        """Equation 1 for some rows, with their share of the priors."""
        (scores, logits), at, terms = (
            self.scores(rows, states),
            to_tensor(rows, self.device),
            self.terms,
        )
        weights, arms = self.weights[at], self.arms[at].T[:, :, None]
        r_y = self.target[at, None] - scores - self.own["level"]
        # The treatment's head sees only what spans say of the outcome, which keeps instruments out.
        arm_logits = self.own["arm_level"][:, None] + self.own["arm_slope"][:, None] * scores
        supervised = ((r_y**2 / 2 + objective.treatment_loss(arm_logits, arms)) * weights).sum()
        prior = logits.new_full((), logit(terms.budget or BUDGET))
        sparsity = objective.gate_divergence(logits, prior).mean(dim=0) @ weights.sum(dim=0)
        r_t, hsic = (arms - arm_logits.softmax(dim=0))[1:], r_y.new_zeros(())
        for k, own in enumerate(self.trained_on[rows].T if terms.hsic_weight and len(r_t) else []):
            if own.sum() >= LEAST_HSIC_ROWS:
                some = to_tensor(np.flatnonzero(own)[:HSIC_ROWS], self.device)
                hsic = hsic + own.sum() * objective.residual_hsic(r_t[:, some, k], r_y[some, k])
        decay = (
            self.penalty * self.own["value"].square().sum()
            + GATE_DECAY * self.own["gate"].square().sum()
        )
        penalties = SPARSITY_SCALE * terms.sparsity_weight * sparsity + terms.hsic_weight * hsic
        return supervised + penalties + decay * len(rows) / len(self.sample)

    def error(self, rows: Array, states: Tensor) -> Tensor:
        at = to_tensor(rows, self.device)
        residual = self.target[at, None] - self.scores(rows, states)[0] - self.own["level"]
        return (residual**2 * self.held_out[at]).sum()

    def channel(self, tuned: dict[str, Array] | None = None) -> SpanGates:
        own = weights_of(self.own)
        return SpanGates(self.centre, self.scale, own["gate"], own["value"], own["bias"], tuned)


def _train_frozen(selectors: _Selectors, rng: np.random.Generator) -> Array:
    """Train, and give each row's score by the member that held it out."""
    corpus, order = selectors.sample.covariates.corpus, rng.permutation(len(selectors.sample))
    assert corpus is not None
    batches = [order[at] for at in in_batches(corpus, selectors.documents[order])]
    few = len(batches) <= STEPS_PER_CHECK  # then their states are kept, in single precision
    kept = [selectors.frozen(rows) for rows in batches] if few else []
    optimiser = torch.optim.Adam(selectors.groups(), fused=True)

    def batch(number: int) -> tuple[Array, Tensor]:
        rows = batches[number % len(batches)]
        return rows, kept[number % len(batches)] if few else selectors.frozen(rows)

    def rounds() -> Iterator[None]:
        for step in range(STEPS):
            descend(optimiser, selectors.loss(*batch(step)))
            if step % STEPS_PER_CHECK == STEPS_PER_CHECK - 1:
                yield

    def held_out_error() -> Tensor:
        return torch.stack(
            [selectors.error(*batch(k)) for k in range(min(len(batches), STEPS_PER_CHECK))]
        ).sum()

    train(selectors, rounds(), held_out_error, PATIENCE, keep_start=True)
    with torch.no_grad():
        scores = torch.cat([selectors.scores(*batch(k))[0] for k in range(len(batches))])
    return (to_array(scores)[np.argsort(order)] * (to_array(selectors.held_out) > 0)).sum(axis=1)


def _fine_tune(selectors: _Selectors, rng: np.random.Generator) -> tuple[SpanGates, Array]:
    corpus, device = selectors.sample.covariates.corpus, selectors.device
    assert corpus is not None
    network, documents = tuned_network(corpus, {}).to(device), selectors.documents
    words = network.get_input_embeddings().weight
    layers = {name: own for name, own in network.named_parameters() if own is not words}
    tuned = nn.ModuleList([selectors, nn.ParameterList(layers.values())])
    held_out = np.flatnonzero(to_array(selectors.held_out)[:, 0])
    short = np.diff(corpus.spans.offsets)[documents] <= MAX_TUNING_SPANS
    rows = np.setdiff1d(np.flatnonzero(short), held_out)
    size = min(MAX_TUNING_SPANS, TUNING_ROWS * np.diff(corpus.spans.offsets)[documents].mean())
    lengths = np.bincount(corpus.spans.owners, corpus.spans.sizes)[documents]
    n_steps = TUNING_EPOCHS * len(in_batches(corpus, documents[rows], int(size)))
    groups = [*selectors.groups(HEAD_RATE_SHARE), {"params": [*layers.values()], "lr": TUNING_RATE}]
    optimiser = torch.optim.Adam(groups, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser,
        lambda step: max(min(10 * (step + 1) / n_steps, 1.1 * (1 - step / n_steps), 1), 0),
    )

    def states(own: Array) -> Tensor:
        windows = corpus.spans.windows(documents[own])
        return selectors.standard(pooled(network, corpus.reading, windows, device))

    def epochs() -> Iterator[None]:
        for _ in range(TUNING_EPOCHS):
            # Documents of like length go together, as padding would double the work.
            order = rows[np.argsort(lengths[rows] * rng.uniform(0.85, 1.15, len(rows)))]
            batches = in_batches(corpus, documents[order], int(size))
            for at in (batches[k] for k in rng.permutation(len(batches))):
                optimiser.zero_grad()
                loss = selectors.loss(order[at], states(order[at])) / TUNING_ROWS
                loss.backward(inputs=list(tuned.parameters()))
                nn.utils.clip_grad_norm_(layers.values(), 1.0)
                optimiser.step()
                schedule.step()
            yield

    parts = [held_out[at] for at in in_batches(corpus, documents[held_out])]
    train(
        tuned,
        epochs(),
        lambda: torch.stack([selectors.error(p, states(p)) for p in parts]).sum(),
        PATIENCE,
        True,
    )
    scores = np.full(len(documents), np.nan)
    with torch.no_grad():
        scores[held_out] = to_array(torch.cat([selectors.scores(p, states(p))[0] for p in parts]))[
            :, 0
        ]
    return selectors.channel(
        {k: v.detach().half().cpu().numpy() for k, v in layers.items()}
    ), scores


@one_torch_thread()
def train_span_gates(
    sample: Sample,
    target: Array,
    held_out: list[Array],
    terms: Terms,
    fine_tune: bool,
    device: torch.device,
    rng: np.random.Generator,
) -> tuple[SpanGates, Array]:
    """Gates that read `target`, and each row's score when it is held out (NaN if it never is).

    `held_out` has the rows of each inner fold. Fine-tuning is too dear for more than one member.
    """
    target = (target - target.mean()) / (target.std() + 1e-9)
    if fine_tune:
        units = np.unique(sample.units[held_out[0]])
        units = rng.permutation(units)[
            : max(1, round(VALIDATION_SHARE * len(held_out) * len(units)))
        ]
        held_out = [np.flatnonzero(np.isin(sample.units, units))]
    trained_on = np.column_stack([~np.isin(np.arange(len(sample)), rows) for rows in held_out])
    selectors = _Selectors(sample, target, trained_on, terms, device)
    scores = _train_frozen(selectors, rng)
    return _fine_tune(selectors, rng) if fine_tune else (selectors.channel(), scores)
