"""The span selector's network, and CATR's three terms on it."""

from __future__ import annotations

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor, nn
from torch.nn import functional

from dowhy_text.arrays import Array
from dowhy_text.channels.spans import SpanGates, shares_of, standardised
from dowhy_text.inputs.sample import Sample
from dowhy_text.neural import objective
from dowhy_text.neural.adam import Group
from dowhy_text.neural.objective import Penalties
from dowhy_text.neural.training import to_tensor, weights_of
from dowhy_text.stats.regression import best_ridge

BUDGET = 0.12  # the share of open gates that the sparsity term expects
RATES, OTHER_RATE = {"gate": 0.27, "value": 0.09}, 0.02  # each suits its parameter's scale
GATE_DECAY = 0.05  # a prior under which a direction moves a gate's logit by about 3
SPARSITY_SCALE = 0.005  # nats a document for each nat of its gates' mean divergence
MAX_PENALTY = 30.0  # gates may find what the mean state does not show
HSIC_ROWS, LEAST_HSIC_ROWS = 96, 24  # its cost is quadratic; on fewer rows it is mostly noise
MAX_START_ROWS = 8_000  # more would not move the ridge that training starts from


def _ridges(means: Array, target: Array, sample: Sample, trained_on: Array) -> tuple[float, Array]:
    """The best penalty, and each member's slopes and level, on its own rows."""
    columns = np.column_stack([means, np.ones(len(means), np.float32)])
    gram = (columns.T @ columns).astype(float)
    axes = np.linalg.eigh(gram[:-1, :-1])[1].astype(np.float32)
    rotated = (means - means.mean(axis=0)) @ axes
    best = best_ridge(rotated, target - target.mean(), sample.weights, sample.units)[0]
    penalty = min(best, MAX_PENALTY)
    gram += np.diag(np.r_[np.full(len(axes), penalty), 1e-3])
    coef = [
        np.linalg.solve(gram - columns[~rows].T @ columns[~rows], target[rows] @ columns[rows])
        for rows in trained_on.T
    ]
    return penalty, np.array(coef)


class Selectors(nn.Module):
    """Several selectors side by side. `trained_on` is rows x members.

    Each starts with even gates, as a ridge on the mean state.
    """

    def __init__(
        self,
        sample: Sample,
        target: Array,
        trained_on: Array,
        terms: Penalties,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.corpus, self.documents = sample.covariates.text, sample.covariates.documents
        self.trained_on, self.terms, self.device = trained_on, terms, device
        self.target, self.arms = to_tensor(target, device), to_tensor(sample.indicators, device)
        self.weights = to_tensor(sample.weights[:, None] * trained_on, device)
        self.held_out = to_tensor(sample.weights[:, None] * ~trained_on, device)

        spans, n_members = self.corpus.spans, trained_on.shape[1]
        rows = np.arange(len(sample))[:: 1 + len(sample) // MAX_START_ROWS]
        some = spans.encode_all()[spans.of(self.documents[rows])[0][:: 1 + len(rows) // 500]]
        self.centre = some.mean(axis=0, dtype=np.float32)
        self.scale = float(np.sqrt(some.astype(np.float32).var(axis=0).sum())) + 1e-6
        means = (spans.means[self.documents[rows]] - self.centre) / self.scale
        self.penalty, ridges = _ridges(means, target[rows], sample.take(rows), trained_on[rows])
        start = {
            "gate": np.zeros((len(self.centre), n_members)),
            "value": ridges[:, :-1].T,
            "bias": np.full(n_members, logit(terms.budget or BUDGET)),
            "level": ridges[:, -1],
            "arm_level": np.tile(np.log(sample.shares + 1e-9)[:, None], n_members),
            "arm_slope": np.zeros((sample.n_arms, n_members)),
        }
        parameters = {name: nn.Parameter(to_tensor(value, device)) for name, value in start.items()}
        self.parts = nn.ParameterDict(parameters)

    def groups(self, share: float = 1.0) -> list[Group]:
        """For an optimiser, at a share of the usual rates."""
        return [
            Group([weight], share * RATES.get(name, OTHER_RATE))
            for name, weight in self.parts.items()
        ]

    def standard(self, states: Tensor) -> Tensor:
        return standardised(states, self.centre, self.scale, self.device)

    def frozen(self, rows: Array) -> Tensor:
        spans = self.corpus.spans
        at = spans.of(self.documents[rows])[0]
        return self.standard(torch.from_numpy(spans.encode_all()[at]))

    def scores(self, rows: Array, states: Tensor) -> tuple[Tensor, Tensor]:
        """Rows x members, and the gates' logits."""
        at, places = self.corpus.spans.of(self.documents[rows])
        owners = to_tensor(places, self.device)
        sizes = to_tensor(self.corpus.spans.sizes[at], self.device)
        # In this layout the product and its gradient are five times as fast as with `@`.
        both = functional.linear(states, torch.cat([self.parts["gate"].T, self.parts["value"].T]))
        logits, values = both.chunk(2, dim=1)
        logits = logits + self.parts["bias"]
        added = shares_of(logits, sizes, owners, len(rows)) * values
        return added.new_zeros(len(rows), added.shape[1]).index_add(0, owners, added), logits

    def loss(self, rows: Array, states: Tensor) -> Tensor:
        """Equation 1 for some rows, with their share of the priors."""
        scores, logits = self.scores(rows, states)
        at, terms = to_tensor(rows, self.device), self.terms
        weights, arms = self.weights[at], self.arms[at].T[:, :, None]
        r_y = self.target[at, None] - scores - self.parts["level"]
        # The treatment's head sees only what spans say of the outcome, which keeps instruments out.
        arm_logits = self.parts["arm_level"][:, None] + self.parts["arm_slope"][:, None] * scores
        supervised = ((r_y**2 / 2 + objective.treatment_loss(arm_logits, arms)) * weights).sum()
        prior = logits.new_full((), logit(terms.budget or BUDGET))
        sparsity = objective.gate_divergence(logits, prior).mean(dim=0) @ weights.sum(dim=0)
        r_t = (arms - arm_logits.softmax(dim=0))[1:]
        hsic = self._hsic(rows, r_t, r_y) if terms.hsic_weight and len(r_t) else 0.0
        decay = self.penalty * self.parts["value"].square().sum()
        decay = decay + GATE_DECAY * self.parts["gate"].square().sum()
        penalties = SPARSITY_SCALE * terms.sparsity_weight * sparsity + terms.hsic_weight * hsic
        return supervised + penalties + decay * len(rows) / len(self.documents)

    def _hsic(self, rows: Array, r_t: Tensor, r_y: Tensor) -> Tensor:
        """Summed over the members, each on some of its own rows."""
        total = r_y.new_zeros(())
        for k, trained in enumerate(self.trained_on[rows].T):
            if trained.sum() >= LEAST_HSIC_ROWS:
                some = to_tensor(np.flatnonzero(trained)[:HSIC_ROWS], self.device)
                found = objective.residual_hsic(r_t[:, some, k], r_y[some, k])
                total = total + trained.sum() * found
        return total

    def error(self, rows: Array, states: Tensor) -> Tensor:
        """Of each member, on those of the rows that it holds out."""
        at = to_tensor(rows, self.device)
        residual = self.target[at, None] - self.scores(rows, states)[0] - self.parts["level"]
        return (residual**2 * self.held_out[at]).sum()

    def channel(self, tuned: dict[str, Array] | None = None) -> SpanGates:
        found = weights_of(self.parts)
        return SpanGates(
            self.centre, self.scale, found["gate"], found["value"], found["bias"], tuned
        )
