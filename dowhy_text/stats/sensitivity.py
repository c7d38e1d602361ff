"""Omitted-variable bounds (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, 2022)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.options import check_number
from dowhy_text.stats.scores import Score, cluster_totals


@dataclass(frozen=True)
class Sensitivity:
    """How far a confounder that is in neither the text nor the table could move the effect."""

    outcome_share: float
    treatment_share: float
    level: float
    bounds: tuple[float, float]
    interval: tuple[float, float]
    robustness_value: float
    robustness_value_interval: float
    benchmark: str = ""  # the observed confounders that the two shares were measured on

    def __repr__(self) -> str:
        like = f"as strong as {self.benchmark}, one " * bool(self.benchmark)
        return (
            f"An unobserved confounder {like}that explained {self.outcome_share:.0%} of the "
            f"outcome's remaining variance and {self.treatment_share:.0%} of the treatment's "
            "would put the "
            f"effect between {self.bounds[0]:.4g} and {self.bounds[1]:.4g} ({self.level:.0%} "
            f"interval {self.interval[0]:.4g} to {self.interval[1]:.4g}). It would have to explain "
            f"{self.robustness_value:.1%} of both to remove the effect, and "
            f"{self.robustness_value_interval:.1%} to make it insignificant."
        )


def omitted_variable_bounds(
    effect: Score,
    squared_residuals: Array,
    representer_scores: Array,
    clusters: Array | None,
    outcome_share: float,
    treatment_share: float,
    level: float,
) -> Sensitivity:
    """The two arrays have as their means the noise variance and the Riesz representer's."""
    from econml.validate.sensitivity_analysis import RV, sensitivity_interval

    check_number("outcome_share", outcome_share, below=1)
    check_number("treatment_share", treatment_share, below=1)
    check_number("level", level, positive=True, below=1)
    unit = np.sqrt(squared_residuals.mean()) or 1.0  # EconML's search has an absolute tolerance
    noise, size = squared_residuals / unit**2, representer_scores.mean()
    influences = effect.influence / unit, noise - 1, representer_scores - size
    totals = np.array([cluster_totals(influence, clusters) for influence in influences])
    moments = effect.value / unit, 1.0, size, totals @ totals.T, 1 - level

    def ends(kind: str) -> tuple[float, float]:
        low, high = sensitivity_interval(*moments, outcome_share, treatment_share, 1.0, kind)
        return float(low * unit), float(high * unit)

    to_zero, to_chance = (float(RV(*moments, interval_type=kind)) for kind in ("theta", "ci"))
    bounds = ends("theta"), ends("ci")
    return Sensitivity(outcome_share, treatment_share, level, *bounds, to_zero, to_chance)
