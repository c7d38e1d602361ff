"""The terms of CATR's Equation 1 (Zhang and Cai), for word gates and token gates alike."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

TEMPERATURE = 0.5  # the paper's
SATURATED = 20.0  # logits beyond this only make denormal numbers, which are slow


class Penalties(NamedTuple):
    hsic_weight: float
    sparsity_weight: float
    budget: float | None  # the prior share of open gates; None for each network's default


def relaxed_logits(logits: Tensor, logistic_noise: Tensor) -> Tensor:
    """The logit of a draw from the relaxed Bernoulli distribution."""
    return ((logits + logistic_noise) / TEMPERATURE).clamp(-SATURATED, SATURATED)


def gate_divergence(logits: Tensor, prior_logits: Tensor) -> Tensor:
    """KL(gate || prior), for each gate."""
    logits = logits.clamp(-SATURATED, SATURATED)
    softplus = functional.softplus
    return logits.sigmoid() * (logits - prior_logits) - softplus(logits) + softplus(prior_logits)


def outcome_loss(linear: Tensor, outcome: Tensor, binary: bool, noise: float = 1.0) -> Tensor:
    """Each row's negative log-likelihood."""
    if binary:
        return functional.binary_cross_entropy_with_logits(linear, outcome, reduction="none")
    return ((linear - outcome) / noise) ** 2 / 2


def treatment_loss(logits: Tensor, indicators: Tensor) -> Tensor:
    """Each row's cross-entropy. Both are arms x rows, the layout that is fast for few arms."""
    return -(indicators * logits.log_softmax(dim=0)).sum(dim=0)


def median_bandwidth(values: Tensor) -> Tensor:
    """The median squared distance between values."""
    squares = functional.pdist(values.detach()[:, None]).square()
    return squares.nanmedian().nan_to_num(1).clamp(min=1e-6)


def residual_hsic(
    treatment: Tensor, outcome: Tensor, squared_bandwidth: Tensor | None = None
) -> Tensor:
    """tr(KHLH) / (n - 1)^2: a linear kernel on treatment residuals (arms x rows), and a Gaussian
    one on outcome residuals."""
    if squared_bandwidth is None:
        squared_bandwidth = median_bandwidth(outcome)
    exponent = (outcome[:, None] - outcome) ** 2 / (-2 * squared_bandwidth)
    centred = treatment - treatment.mean(dim=1, keepdim=True)
    kernel = exponent.clamp(min=-SATURATED).exp()
    return ((centred @ kernel) * centred).sum() / max(len(outcome) - 1, 1) ** 2
