"""Scales on which two means can be compared, and the E-value."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dowhy_text.stats.scores import Inference, Score

# A difference of one standard deviation is about this log risk ratio (VanderWeele, 2017).
LOG_RATIO_PER_SD = 0.91


def log_of(mean: Score) -> Score:
    """nan if the mean is not positive."""
    value = mean.value if mean.value > 0 else np.nan
    return Score(float(np.log(value)), mean.influence / value)


def log_odds_of(risk: Score) -> Score:
    return log_of(risk) - log_of(Score(1 - risk.value, -risk.influence))


@dataclass(frozen=True)
class Ratio:
    """Its error, interval and p-value are worked out on the log scale."""

    log: Inference

    def row(self) -> dict[str, float]:
        row = self.log.row()
        with np.errstate(over="ignore"):
            return row | {key: float(np.exp(row[key])) for key in ("effect", "ci_low", "ci_high")}

    def e_values(self) -> tuple[float, float]:
        """Of the estimate, and of its interval's end nearest to 1 (VanderWeele and Ding, 2017)."""
        if np.isnan(self.log.value):
            return np.nan, np.nan
        low, high = self.log.interval()
        ratios = np.exp([abs(self.log.value), max(low, -high, 0)])
        estimate, interval = ratios + np.sqrt(ratios * (ratios - 1))
        return float(estimate), float(interval)
