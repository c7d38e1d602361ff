"""Omitted-variable bounds (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, 2022)."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.stats import norm

from dowhy_text.arrays import Array
from dowhy_text.options import check_number
from dowhy_text.stats.scores import Inference, standard_error

MAX_SHARE = 0.99  # at 1 there are no bounds
# A column must explain about this over n of a variance before n rows can tell it from noise.
DETECTABLE = 1.96**2


def _strength(outcome_share: float, treatment_share: float) -> float:
    return float(np.sqrt(outcome_share * treatment_share / (1 - treatment_share)))


def _equal_shares(strength: float) -> float:
    """The share of both the outcome and the treatment that makes up a strength."""
    return float(2 * strength / (strength + np.sqrt(strength**2 + 4)))


def _percent(share: float) -> str:
    """To two digits, so that a small share does not read as none."""
    return np.format_float_positional(100 * share, 2, fractional=False, trim="-") + "%"


@dataclass(frozen=True)
class Confounder:
    """The shares that it explains of what is left of the outcome and of the treatment."""

    outcome_share: float
    treatment_share: float
    share_errors: tuple[float, float] = (0.0, 0.0)  # if they were measured on a benchmark
    benchmark: str = ""

    def __post_init__(self) -> None:
        check_number("outcome_share", self.outcome_share, below=1)
        check_number("treatment_share", self.treatment_share, below=1)

    @property
    def strength(self) -> float:
        """The most bias that it can cause, over the SDs of the noise and of the representer."""
        return _strength(self.outcome_share, self.treatment_share)

    @property
    def strength_error(self) -> float:
        shares = np.array([self.outcome_share, self.treatment_share])
        raised = np.minimum(shares + self.share_errors, np.maximum(shares, MAX_SHARE))
        return _strength(*raised) - self.strength


def measured_share(
    larger: Array, smaller: Array, clusters: Array | None, n_rows: float
) -> tuple[float, float]:
    """By what share one mean exceeds another that it cannot truly be below, and the error of that.

    Chance often puts a weak confounder's gain below zero, and cutting it off there would call the
    confounder harmless. So this is the mean of the shares from zero up, each weighted by its
    likelihood. For a clear gain that is the gain itself.
    """
    base = smaller.mean() or np.inf
    gain = (larger - smaller).mean() / base
    sampling = standard_error((larger - (1 + gain) * smaller) / base, clusters)
    # Two fits that both ignore a faint confounder agree exactly, which does not make it nothing.
    # A gain below zero shows how far the fits differ by chance.
    error = float(np.linalg.norm([sampling, DETECTABLE / n_rows, min(gain, 0)]))
    z = max(gain, 0) / error
    return float(min(error * (z + norm.pdf(z) / norm.cdf(z)), MAX_SHARE)), error


@dataclass(frozen=True)
class Sensitivity:
    """How far a confounder that is in neither the text nor the table could move the effect.

    Attributes
    ----------
    outcome_share, treatment_share : float
        What the confounder is taken to explain.
    bounds : tuple of float
        The least and the greatest effect that it leaves possible.
    interval, level
        The same, widened for sampling error at that level.
    robustness_value, robustness_value_interval : float
        The share of both that it would need to remove the effect, or to make it insignificant.
    benchmark, share_errors
        The observed confounders that the shares were measured on, and their standard errors.
    """

    outcome_share: float
    treatment_share: float
    level: float
    bounds: tuple[float, float]
    interval: tuple[float, float]
    robustness_value: float
    robustness_value_interval: float
    benchmark: str = ""
    share_errors: tuple[float, float] = (0.0, 0.0)

    def __repr__(self) -> str:
        like, shares = "", [_percent(self.outcome_share), _percent(self.treatment_share)]
        if self.benchmark:
            like = f"as strong as {self.benchmark}, one "
            measured = zip(shares, self.share_errors, strict=True)
            shares = [f"{share} (give or take {_percent(error)})" for share, error in measured]
        to_chance = ". The estimate's interval already includes no effect"
        if self.robustness_value_interval > 0:
            to_chance = f", and {_percent(self.robustness_value_interval)} to make it insignificant"
        return (
            f"An unobserved confounder {like}that explained {shares[0]} of the outcome's remaining "
            f"variance and {shares[1]} of the treatment's would put the effect between "
            f"{self.bounds[0]:.4g} and {self.bounds[1]:.4g} ({100 * self.level:g}% interval "
            f"{self.interval[0]:.4g} to {self.interval[1]:.4g}). It would have to explain "
            f"{_percent(self.robustness_value)} of both to remove the effect{to_chance}."
        )


def omitted_variable_bounds(
    estimate: Inference,
    influence: Array,
    squared_residuals: Array,
    representer_scores: Array,
    clusters: Array | None,
    confounder: Confounder,
) -> Sensitivity:
    """`influence` is the estimate's. The next two arrays have as their means the noise variance
    and the Riesz representer's."""
    noise, size = squared_residuals.mean(), representer_scores.mean()
    scale = float(np.sqrt(noise * size))  # the bias at a strength of 1
    scale_influence = (size * (squared_residuals - noise) + noise * (representer_scores - size)) / (
        2 * scale or np.inf
    )
    # All else that the estimate's interval allows for holds for its bounds too.
    allowed_variance = estimate.std_error**2 - standard_error(influence, clusters) ** 2

    def bound(strength: float, strength_error: float = 0.0) -> Inference:
        """The upper bound, or for a negative strength the lower."""
        sampling = standard_error(influence + strength * scale_influence, clusters)
        variance = max(sampling**2 + allowed_variance, 0) + (strength_error * scale) ** 2
        value = estimate.value + strength * scale
        return replace(estimate, value=value, std_error=float(np.sqrt(variance)))

    def clearance(strength: float) -> float:
        """How far from zero the nearer end of the interval stays."""
        return max(bound(-strength).interval()[0], -bound(strength).interval()[1])

    if not scale:  # an outcome without noise leaves a confounder nothing to explain
        to_zero, to_chance = float(estimate.value != 0), float(clearance(0) > 0)
    else:
        enough = abs(estimate.value) / scale
        to_zero = _equal_shares(enough)
        to_chance = _equal_shares(brentq(clearance, 0, 2 * enough)) if clearance(0) > 0 else 0.0
    low, high = (bound(sign * confounder.strength, confounder.strength_error) for sign in (-1, 1))
    return Sensitivity(
        confounder.outcome_share,
        confounder.treatment_share,
        estimate.level,
        (low.value, high.value),
        (low.interval()[0], high.interval()[1]),
        to_zero,
        to_chance,
        confounder.benchmark,
        confounder.share_errors,
    )
